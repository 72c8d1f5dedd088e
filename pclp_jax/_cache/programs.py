"""Brings the compiled programs, which JAX reads and writes by itself, under the cache's bound.

JAX's own bound needs locks, and fails on programs that were stored without it. Its log is the one place where it
names the programs that it looks up. They need no claim, since a job holds in memory what it has read.
"""

import atexit
import contextlib
import logging
import re
import time
from pathlib import Path

from pclp_jax._cache import contents, eviction

_LOOKUP = re.compile(r"Cache (?:hit|miss) for key: '(.+)'")


def track(folder: Path) -> None:
    """Records each use of a program in `folder`, and at exit makes room for those that this process added."""
    logger, missed = logging.getLogger("jax._src.lru_cache"), set[Path]()
    budget = eviction.Budget(folder.parent, spare_since=time.time_ns())

    def note(record: logging.LogRecord) -> bool:
        if lookup := _LOOKUP.fullmatch(record.getMessage()):
            program = folder / f"{lookup[1]}-cache"
            if not contents.touch(program):
                missed.add(program)
        return logging.getLogger("jax._src").isEnabledFor(record.levelno)

    def record_added() -> None:
        size = 0
        for program in missed:
            with contextlib.suppress(OSError):  # One that compiles quickly is not stored.
                size += program.stat().st_size
        budget.record(size)

    logger.setLevel(logging.DEBUG)
    logger.addFilter(note)
    atexit.register(record_added)
