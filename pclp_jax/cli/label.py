"""The command `pclp label`, which serves the labelling page until it is interrupted."""

import contextlib
import logging
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Any

from pclp_jax._progress import heartbeat
from pclp_jax.config.settings import Settings
from pclp_jax.labelling import project, server

# How long a refit may keep the interpreter from a request, in seconds. A request needs it back dozens of times.
_SWITCH_INTERVAL = 0.0005

log = logging.getLogger("pclp_jax")


def serve(settings: Settings, workdir: Path | None, port: int, browser: bool) -> dict[str, Any]:
    """Prints the page's address, and serves it until Ctrl-C. Returns where the answers are, and their counts."""
    settings, answers = project.locate_answers(settings, workdir)
    sys.setswitchinterval(_SWITCH_INTERVAL)
    with contextlib.ExitStack() as stack:
        with heartbeat():
            opened = stack.enter_context(project.opened(settings, project.read(settings), answers))
        listener, address = server.listen(opened, port)
        log.info("Each answer is saved at once, in %s. Press Ctrl-C to stop.", answers)
        print(address, flush=True)
        if browser:
            # Where only a text browser is found, opening it does not return.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        listener.run()
        listener.close()
        log.info("Stopped. The same command goes on from here.")
        if (state := opened.state())["labeled"]:
            log.info("To train on the answers:\n%s", opened.training_command(settings.precision, only_checked=True))
    return {"answers": str(answers), opened.collection.inputs.kind: state["pictures"], "labeled": state["labeled"]}
