"""Signs of life on standard error: bars at a terminal, plain lines in a log, and a word where all else is silent."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from tqdm import tqdm

SILENCE_SECONDS = 20.0
"""The time between two lines of progress in a log. `heartbeat` waits a quarter longer."""
_LINE_WITH_TOTAL = "{desc}: {n_fmt} of {total_fmt} after {elapsed}, with {remaining} to go{postfix}"
_LINE = "{desc}: {n_fmt} after {elapsed}{postfix}"

log = logging.getLogger("pclp_jax")

_last_output = time.monotonic()


def _note_output(*_: Any) -> bool:
    """Records that something was just shown. As a filter of the log, it lets every message pass."""
    global _last_output
    _last_output = time.monotonic()
    return True


class ProgressMeter(tqdm):
    """A tqdm bar at a terminal. Anywhere else it is a plain line now and then, so that a log file stays readable."""

    def __init__(self, iterable: Iterable[Any] | None = None, desc: str = "", **options: Any) -> None:
        self.is_bar = sys.stderr.isatty()
        options = {"delay": 2, "mininterval": 1} | options
        if not self.is_bar:
            options |= {"delay": SILENCE_SECONDS, "mininterval": SILENCE_SECONDS, "miniters": 1, "leave": False}
        super().__init__(iterable, desc, **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        """Shows the progress. tqdm gives an empty `msg` to wipe a bar, and expects to hear whether one was drawn."""
        if self.is_bar:
            _note_output()
            return super().display(msg, pos)
        if msg is None and self.n > self.initial:
            _note_output()
            line = _LINE_WITH_TOTAL if self.total else _LINE
            print(self.format_meter(**self.format_dict | {"bar_format": line}), file=sys.stderr, flush=True)
        return False


@contextlib.contextmanager
def heartbeat() -> Iterator[None]:
    """Says that the work goes on, whenever neither the log nor a `ProgressMeter` has shown anything for a while."""
    began, done = time.monotonic(), threading.Event()
    patience = 1.25 * SILENCE_SECONDS  # A `ProgressMeter` says more, so it goes first.

    def watch() -> None:
        while not done.wait(patience / 20):
            if time.monotonic() - _last_output >= patience:
                # At a terminal the line takes the place of any bar, which is drawn anew at its next step.
                start = "\r\x1b[K" if sys.stderr.isatty() else ""
                elapsed = tqdm.format_interval(time.monotonic() - began)
                print(f"{start}Still working, after {elapsed}.", file=sys.stderr, flush=True)
                _note_output()

    _note_output()
    log.addFilter(_note_output)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        log.removeFilter(_note_output)
