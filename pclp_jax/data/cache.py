"""A frozen backbone's features, computed once and kept on disk.

A folder is named for the format, the weights and the preprocessing; an entry for its picture's bytes.
An entry holds the three `Maps` in turn, each followed by its CRC-32.
"""

import hashlib
import logging
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from pclp_jax import files
from pclp_jax.data import pictures, stream
from pclp_jax.data.dataset import Pictures
from pclp_jax.maps import Maps

FORMAT = 1
DTYPES = Maps(np.dtype("<f4"), np.dtype("<f2"), np.dtype("<f2"))

log = logging.getLogger("pclp_jax")


def rounded(maps: Maps) -> Maps:
    """The values as they come back from the cache, so that prediction sees what training saw."""
    return Maps(*(np.asarray(part).astype(dtype) for part, dtype in zip(maps, DTYPES, strict=True)))


class Extractor(NamedTuple):
    """Attributes:
    run: from (batch, size, size, 3) pixels to maps.
    shapes: of one picture's maps.
    identity: names the backbone and its weights.
    """

    run: Callable[[np.ndarray], Maps]
    batch: int
    size: int
    shapes: Maps
    identity: str


def compute(source: Pictures, rows: Sequence[int], extractor: Extractor) -> Iterator[Maps]:
    """The maps of each row in turn, with no cache."""

    def work(block: slice) -> list[Maps]:
        pixels = np.zeros((extractor.batch, extractor.size, extractor.size, 3), np.uint8)
        for position, row in enumerate(rows[block]):
            pixels[position] = pictures.squash(pictures.read(source, row), extractor.size)
        maps = rounded(extractor.run(pixels))
        return [Maps(*(part[position] for part in maps)) for position in range(len(rows[block]))]

    # Several batches at once keep the cores busy through the operations that XLA does not divide.
    for batch in stream.ahead(work, stream.blocks(len(rows), extractor.batch)):
        yield from batch


class Cache:
    """The features of some pictures. Those that are not yet on disk are computed at once."""

    def __init__(self, source: Pictures, extractor: Extractor) -> None:
        self.shapes = extractor.shapes
        self._source, self._extractor = source, extractor
        self._folder = files.cache_root() / f"features-{FORMAT}" / f"{extractor.identity}-squash{extractor.size}"
        self._keys = [hashlib.sha256(pictures.read(source, i)).hexdigest()[:32] for i in range(len(source))]
        first = {key: row for row, key in reversed(list(enumerate(self._keys)))}
        self._compute(sorted(row for row in first.values() if not self._path(row).exists()))

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, rows: Sequence[int] | np.ndarray, part: str) -> np.ndarray:
        """One field of `Maps` for these rows. A damaged entry is computed again."""
        index = Maps._fields.index(part)
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in zip(self.shapes, DTYPES, strict=True)]
        place = sum(sizes[:index]) + 4 * index, sizes[index]
        values = np.empty((len(rows), *self.shapes[index]), DTYPES[index])
        for position, row in enumerate(rows):
            data = self._checked(row, *place)
            if data is None:
                log.warning("The cache entry %s is damaged, so it is computed again.", self._path(row))
                self._compute([row])
                data = self._checked(row, *place)
            if data is None:
                raise OSError(f"{self._path(row)} does not read back as it was written")
            values[position] = np.frombuffer(data, DTYPES[index]).reshape(self.shapes[index])
        return values

    def _path(self, row: int) -> Path:
        return self._folder / self._keys[row][:2] / self._keys[row]

    def _checked(self, row: int, offset: int, size: int) -> bytes | None:
        try:
            with self._path(row).open("rb") as entry:
                entry.seek(offset)
                data, check = entry.read(size), entry.read(4)
        except FileNotFoundError:
            return None
        return data if len(data) == size and check == zlib.crc32(data).to_bytes(4, "little") else None

    def _compute(self, rows: list[int]) -> None:
        computed = compute(self._source, rows, self._extractor)
        for row, maps in zip(rows, tqdm(computed, "features", len(rows), delay=2, mininterval=1), strict=True):
            parts = [part.tobytes() for part in maps]
            with files.atomic(self._path(row)) as scratch:
                scratch.write_bytes(b"".join(part + zlib.crc32(part).to_bytes(4, "little") for part in parts))
