"""The files of the caches: arrays in turn, each followed by its CRC-32, so that one can be read and checked alone."""

import contextlib
import os
import time
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pclp_jax import _files
from pclp_jax._cache import contents

CHECK_BYTES = 4
_TOUCH_SECONDS = 60  # Training reads an entry many times, and need not record each use.


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(CHECK_BYTES, "little")


def path(folder: Path, key: str) -> Path:
    """Returns the path of the entry of a hexadecimal `key`. Subfolders keep any one folder small."""
    return folder / key[:2] / key


def pack(arrays: Iterable[np.ndarray]) -> bytes:
    """Returns the content of the entry that holds these arrays."""
    return b"".join(data + _checksum(data) for data in (array.tobytes() for array in arrays))


def write(entry: Path, content: bytes) -> None:
    """Writes an entry whole or not at all. One that a power cut spoils fails its checksum."""
    # The cache may be deleted by hand at any time. The entry is then computed again when it is read.
    with contextlib.suppress(FileNotFoundError), _files.atomic(entry, durable=False) as scratch:
        scratch.write_bytes(content)


def read(entry: Path, offset: int, size: int) -> bytes | None:
    """Reads the `size` bytes of the array at `offset`, or gives None if the entry is missing or they are damaged."""
    try:
        with entry.open("rb") as file:
            file.seek(offset)
            data, check = file.read(size), file.read(CHECK_BYTES)
            if abs(time.time() - os.fstat(file.fileno()).st_mtime) > _TOUCH_SECONDS:
                contents.touch(entry)
    except OSError:
        return None
    return data if len(data) == size and check == _checksum(data) else None
