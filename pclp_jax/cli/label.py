"""`pclp label`: serves the labelling page for a folder of pictures, until it is interrupted."""

import logging
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pclp_jax import config as settings
from pclp_jax.cli.answers import PAGE_ANSWERS, page_workdir
from pclp_jax.data import readers, splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.errors import UserError
from pclp_jax.joint import Rules
from pclp_jax.labelling import project, server

_METHODS = ("pclp_direct", "tagger")
_HIGHEST_PORT = 65535
# How long a refit may keep the interpreter from a request, in seconds. A request needs it back dozens of times.
_SWITCH_INTERVAL = 0.0005

log = logging.getLogger("pclp_jax")


def serve(config: ConfigDict, workdir: Path | None, port: int, browser: bool) -> dict[str, Any]:
    """Prints the page's address, and serves it until Ctrl-C.

    Args:
      config: `fast` or `tagger`, with `data.path` a folder of pictures.
      workdir: where the answers are kept; by default under runs/, named for the folder.
      port: on loopback; 0 for any free one.
      browser: whether to open the page.

    Returns:
      Where the answers are, and how many pictures have them.
    """
    folder = _checked_folder(config)
    if not 0 <= port <= _HIGHEST_PORT:
        raise UserError(f"--port must be from 0 to {_HIGHEST_PORT}, not {port}.")
    answers = (workdir or page_workdir(folder)) / PAGE_ANSWERS
    given = readers.label_files(config.data.labels)
    if len(given) == 1 and given[0].suffix == Path(PAGE_ANSWERS).suffix and given[0].is_file() and not workdir:
        answers, config = given[0], settings.updated(config, {"data.labels": "none"})
    if answers.parent.is_file():
        raise UserError(f"--workdir={answers.parent} is a file. Name a folder.")

    sys.setswitchinterval(_SWITCH_INTERVAL)
    with project.opened(config, read(config), answers) as opened:
        listener, address = server.listen(opened, port)
        log.info("Each answer is saved at once, in %s. Press Ctrl-C to stop.", answers)
        print(address, flush=True)
        if browser:
            # Where only a text browser is found, opening it does not return.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        listener.run()
        listener.close()
        log.info("Stopped. The same command goes on from here. To train on the answers:\n%s", opened.training_command())
        state = opened.state()
    return {"answers": str(answers), "pictures": state["pictures"], "labeled": state["labeled"]}


def _checked_folder(config: ConfigDict) -> Path:
    settings.validate(config)
    if config.method not in _METHODS:
        raise UserError(
            f"The page refits after every answer, which {config.method} is too slow for. Use --config=tagger or fast."
        )
    folder = Path(config.data.path).expanduser()
    if not config.data.path or not folder.is_dir():
        found = f"{folder} is not one" if config.data.path else "it is not set"
        raise UserError(f"`pclp label` needs a folder of pictures in --config.data.path, and {found}.")
    Rules.read(config.rules, (), skip_unknown=True, encoding=config.data.encoding)
    return folder


def read(config: ConfigDict) -> Dataset:
    """The folder and its labels, if any. No picture is decoded, and one that has gone is a warning, not a stop."""
    options = readers.Options.from_settings(
        config.data.to_dict(), needs_labels=False, check_pictures=False, skip_bad=True
    )
    return splits.divide(readers.read_dataset(config.data.path, options), config)
