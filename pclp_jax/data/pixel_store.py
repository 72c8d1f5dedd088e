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

# Of the disk's free space, so that checkpoints still fit. Pictures past that are decoded each time.
_LARGEST_SHARE = 0.5


class PixelStore:
    """Arrays of one `shape` of bytes, by row. Safe to share between threads.

    The file has no name, so not even a kill leaves it behind. The system keeps as much of it in memory as fits.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._size = shape, math.prod(shape)
        self._places: dict[int, int] = {}
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._room = math.inf

    def __getstate__(self) -> dict[str, Any]:
        """A copy in a worker process keeps nothing, or each worker would fill a file of its own."""
        return {"_places": {}, "_room": 0}

    def get(self, row: int, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """What `compute` gave for this row, which is called if that was not kept."""
        if row in self._places:
            assert self._file is not None
            with self._lock:
                self._file.seek(self._places[row])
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
                self._room = _LARGEST_SHARE * shutil.disk_usage(folder).free
                self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            place = self._file.seek(0, 2)
            if self._file.write(value.tobytes()) == self._size:
                self._places[row] = place
            self._room -= self._size
        except OSError:  # A full or read-only disk costs time here, and nothing else.
            self._room = 0
