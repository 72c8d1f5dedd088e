"""Finding the pictures that cannot be decoded, before any training starts."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax import _files, _parallel
from pclp_jax._cache import contents
from pclp_jax._progress import ProgressMeter
from pclp_jax.data import decoding, limits
from pclp_jax.data.dataset import Split
from pclp_jax.data.pictures import Pictures
from pclp_jax.readers.reader import Report

_AT_ONCE = 256
_CHECKS = 2  # Raise it when `decoding.decode` refuses more, so that pictures are checked again.
_WORTH_REMEMBERING = 1000  # Fewer pictures than this are decoded again in well under a second.


def without(split: Split, report: Report) -> Split:
    """Returns the rows whose pictures decode, and reports the others."""
    source = split.inputs
    assert isinstance(source, Pictures)
    names = source.paths or split.names
    record = _record(source.paths)
    if record and contents.touch(record):
        return split

    def faults(block: slice) -> dict[int, str]:
        found = {}
        for row in range(block.start, block.stop):
            try:
                decoding.decode(source.load(row), min_side=1)
            except decoding.BrokenPicture as error:
                found[row] = f"{names[row]}: {error}"
        return found

    blocks = _parallel.blocks(len(split), _AT_ONCE)
    checked = ProgressMeter(
        _parallel.prefetch(faults, blocks), "checking pictures", total=len(blocks), leave=False, delay=5
    )
    broken = {row: fault for found in checked for row, fault in found.items()}
    for fault in broken.values():
        report(fault)
    if broken:
        return split.take(np.setdiff1d(np.arange(len(split)), list(broken)))
    if record:
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()
    return split


def _record(paths: Sequence[str]) -> Path | None:
    """Returns the path of the empty file in the cache which says that these pictures, unchanged, all decode."""
    if len(paths) < _WORTH_REMEMBERING:
        return None
    try:
        states = [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in map(os.stat, paths)]
    except OSError:
        return None
    name = hashlib.sha256(repr((_CHECKS, limits.PIXELS, states)).encode()).hexdigest()
    return _files.cache_root() / "checked" / name
