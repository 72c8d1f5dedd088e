"""`pclp label`: serves the labelling page for a folder of pictures, until it is interrupted."""

import dataclasses
import logging
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Any

from pclp_jax import readers
from pclp_jax.config.settings import Settings
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.errors import UserError
from pclp_jax.labelling import project, server
from pclp_jax.readers.rules import read_rules
from pclp_jax.runs.corrections import PAGE_ANSWERS, page_workdir

_METHODS = ("pclp_direct", "tagger")
_HIGHEST_PORT = 65535
# How long a refit may keep the interpreter from a request, in seconds. A request needs it back dozens of times.
_SWITCH_INTERVAL = 0.0005

log = logging.getLogger("pclp_jax")


def serve(settings: Settings, workdir: Path | None, port: int, browser: bool) -> dict[str, Any]:
    """Prints the page's address, and serves it until Ctrl-C.

    Args:
      settings: `fast` or `tagger`, with `data.path` a folder of pictures.
      workdir: where the answers are kept; by default under runs/, named for the folder.
      port: on loopback; 0 for any free one.
      browser: whether to open the page.

    Returns:
      Where the answers are, and how many pictures have them.
    """
    folder = _checked_folder(settings)
    if not 0 <= port <= _HIGHEST_PORT:
        raise UserError(f"--port must be from 0 to {_HIGHEST_PORT}, not {port}.")
    answers = (workdir or page_workdir(folder)) / PAGE_ANSWERS
    given = readers.label_files(settings.data.labels)
    if len(given) == 1 and given[0].suffix == Path(PAGE_ANSWERS).suffix and given[0].is_file() and not workdir:
        answers, settings = given[0], settings.replace(data={"labels": "none"})
    if answers.parent.is_file():
        raise UserError(f"--workdir={answers.parent} is a file. Name a folder.")

    sys.setswitchinterval(_SWITCH_INTERVAL)
    with project.opened(settings, read(settings), answers) as opened:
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


def _checked_folder(settings: Settings) -> Path:
    if settings.method_name not in _METHODS:
        raise UserError(
            f"The page refits after every answer, which {settings.method_name} is too slow for. "
            "Use --config=tagger or fast."
        )
    folder = Path(settings.data.path).expanduser()
    if not settings.data.path or not folder.is_dir():
        found = f"{folder} is not one" if settings.data.path else "it is not set"
        raise UserError(f"`pclp label` needs a folder of pictures in --config.data.path, and {found}.")
    read_rules(settings.rules, (), skip_unknown=True, encoding=settings.data.encoding)
    return folder


def read(settings: Settings) -> Dataset:
    """The folder and its labels, if any. No picture is decoded, and one that has gone is a warning, not a stop."""
    options = readers.options_from(
        dataclasses.asdict(settings.data), needs_labels=False, check_pictures=False, skip_bad=True
    )
    return splits.divide(readers.read_dataset(settings.data.path, options), settings.data, settings.seed)
