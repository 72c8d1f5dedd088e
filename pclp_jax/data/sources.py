"""Where a network's inputs come from: pixels for a backbone that trains, vectors for everything else."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from pclp_jax.backbones.cache import Cache
from pclp_jax.backbones.features import Features
from pclp_jax.data import augment, pictures
from pclp_jax.data.dataset import Matrix, Pictures, dense
from pclp_jax.data.store import Store

_QUADRANT_BYTES = 2**29  # Up to here they are kept in memory; beyond, read for each batch.


@dataclasses.dataclass(frozen=True)
class Pixels:
    """Pictures, squashed to a square of `size` by the filter `resample`. Each is decoded once."""

    pictures: Pictures
    size: int
    resample: str = "bicubic"
    _store: Store = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_store", Store((self.size, self.size, 3)))

    def __len__(self) -> int:
        return len(self.pictures)

    def plain(self, rows: np.ndarray, parts: Sequence[str] = ()) -> np.ndarray:
        """(len(rows), size, size, 3) bytes."""
        return np.stack([self._load(row) for row in rows])

    def views(
        self, rows: np.ndarray, seeds: np.ndarray, cutout: float, weak: bool, parts: Sequence[str]
    ) -> tuple[Any, Any]:
        """The strong view, and the weak one or None. Each row's randomness comes from its own seed."""
        views = np.empty((1 + weak, len(rows), self.size, self.size, 3), np.uint8)
        for place, (row, seed) in enumerate(zip(rows, seeds, strict=True)):
            image, rng = Image.fromarray(self._load(row)), np.random.default_rng(seed)
            views[0, place] = np.asarray(augment.strong(image, rng, cutout))
            if weak:
                views[1, place] = np.asarray(augment.weak(image, rng))
        return views[0], views[1] if weak else None

    def _load(self, row: int) -> np.ndarray:
        return self._store.get(
            row, lambda: pictures.squash(pictures.read(self.pictures, row), self.size, self.resample)
        )


@dataclasses.dataclass(frozen=True)
class Vectors:
    """A table, or with `cache` a frozen backbone's features.

    In place of an augmented picture, the strong view is a random mix of the four quadrants, much as a
    crop or a cutout would give. A table has none. On both, the network adds dropout when it trains.
    """

    matrix: Matrix
    cache: Cache | None = None

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def plain(self, rows: np.ndarray, parts: Sequence[str] = ()) -> Features:
        """`parts` names the fields of `Features` that are wanted besides the vector."""
        return Features(dense(self.matrix[rows]), **{part: self._read(rows, part) for part in parts if self.cache})

    def views(
        self, rows: np.ndarray, seeds: np.ndarray, cutout: float, weak: bool, parts: Sequence[str]
    ) -> tuple[Any, Any]:
        plain = strong = self.plain(rows, parts)
        if self.cache is not None:
            # Each 16 bits of a seed make an exponential draw, so the mix is uniform over the simplex.
            mix = -np.log((seeds.astype("<u8").view("<u2").reshape(-1, 1, 4) + np.float32(0.5)) / 2**16)
            mixed = mix / mix.sum(axis=2, keepdims=True) @ self._read(rows, "quadrants")
            strong = plain._replace(vector=mixed[:, 0])
        return strong, plain if weak else None

    def _read(self, rows: np.ndarray, part: str) -> np.ndarray:
        assert self.cache is not None
        if part == "quadrants" and 4 * self.matrix.data.nbytes <= _QUADRANT_BYTES:
            return self._quadrants[rows]
        values = self.cache.read(rows, part)
        return values.astype(np.float32) if part == "quadrants" else values

    @functools.cached_property
    def _quadrants(self) -> np.ndarray:
        assert self.cache is not None
        return self.cache.read(range(len(self)), "quadrants").astype(np.float32)


Source = Pixels | Vectors
