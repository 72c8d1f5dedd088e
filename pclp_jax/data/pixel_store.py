"""Decoded pictures, kept on disk for the life of a run. Decoding and resizing are most of the input's work."""

import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from pclp_jax import _files

# The share of the disk's free space to use, so that checkpoints still fit. Pictures past it are decoded each time.
_MAX_DISK_SHARE = 0.5


class PixelStore:
    """An on-disk cache of uint8 arrays of one `shape`, by row. Safe to share between threads.

    The file has no name, so not even a kill leaves it behind. The system keeps as much of it in memory as fits.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._size = shape, math.prod(shape)
        self._offsets: dict[int, int] = {}
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._room = math.inf

    def __getstate__(self) -> dict[str, Any]:
        """Makes a copy in a worker process keep nothing, or each worker would fill a file of its own."""
        return {"_offsets": {}, "_room": 0}

    def get(self, row: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Returns this row's array from the cache, or else from `compute`."""
        if row in self._offsets:
            assert self._file is not None
            with self._lock:
                self._file.seek(self._offsets[row])
                data = self._file.read(self._size)
            return np.frombuffer(data, np.uint8).reshape(self._shape)
        value = compute()
        if self._room > 0:
            with self._lock:
                self._keep(row, value)
        return value

    def _keep(self, row: int, value: np.ndarray) -> None:
        try:
            if self._file is None:
                folder = _files.cache_root()
                folder.mkdir(parents=True, exist_ok=True)
                self._room = _MAX_DISK_SHARE * shutil.disk_usage(folder).free
                self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, 2)
            if self._file.write(value.tobytes()) == self._size:
                self._offsets[row] = offset
            self._room -= self._size
        except OSError:  # A full or read-only disk costs time here, and nothing else.
            self._room = 0
