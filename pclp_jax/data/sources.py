"""The sources of a network's inputs: pixels for a backbone that trains, vectors for everything else."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
from PIL import Image

from pclp_jax.data import augment, decoding
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.pixel_store import PixelStore
from pclp_jax.data.table import Matrix, dense
from pclp_jax.errors import UserError
from pclp_jax.features import Features

UNREAD_SCORE = -1e4
"""The score of every class for a row that `is_unread`. Any calibration makes a probability of 0 of it."""


class TokenRows(Protocol):
    """The tokens of n texts: their (n,) `counts`, each text's `ids`, and the `capacity` of a window."""

    counts: np.ndarray
    ids: list[np.ndarray]
    capacity: int

    def read(self, rows: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        """Returns the (tokens, C) features of each of these rows."""


class Source(abc.ABC):
    """The rows of one split, in the form that a network reads. An `Encoder` makes it from `Inputs`.

    Attributes:
      is_fixed: whether the rows are vectors that no training changes. Other rows go through a trunk, and are slow
        enough to read that threads are worth their while.
    """

    is_fixed: ClassVar[bool]

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @property
    @abc.abstractmethod
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row: (d,) for a vector, and (H, W, 3) for pixels."""

    @abc.abstractmethod
    def plain(self, rows: np.ndarray, parts: Sequence[str] = ()) -> Any:
        """Returns these rows unaugmented. `parts` names the fields of `Features` to give besides the vector."""

    @abc.abstractmethod
    def views(
        self, rows: np.ndarray, seeds: np.ndarray, cutout: float, weak: bool, parts: Sequence[str]
    ) -> tuple[Any, Any]:
        """Returns the strong view of these rows, and the weak one or None. Each row has its own random seed."""

    def vectors(self) -> Matrix:
        """Returns the (n, d) vectors of all rows. Only a source that `is_fixed` has them."""
        raise UserError("A backbone that trains has no fixed features. Set backbone.frozen=True.")

    @property
    def patch_count(self) -> int:
        """The number of patches that `plain` can give for each row. A table has none."""
        return 0

    @property
    def tokens(self) -> TokenRows | None:
        """The rows' tokens. Only texts have them."""
        return None

    @property
    def is_unread(self) -> np.ndarray:
        """The (n,) mask of the rows whose features say nothing of them, such as empty texts."""
        return np.zeros(len(self), bool)

    def without_unread(self, scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns a network's (m, c) `scores` of these rows, with `UNREAD_SCORE` for those that must get no tags."""
        is_unread = self.is_unread[rows]
        return np.where(is_unread[:, None], np.float32(UNREAD_SCORE), scores) if is_unread.any() else scores

    def groups_by_shape(self, rows: np.ndarray, parts: Sequence[str], most: int) -> list[tuple[np.ndarray, int]]:
        """Groups the `rows` that `plain` pads alike. Returns each group's places among them, and its batch size.

        `most` is the batch size that suits rows of one shape.
        """
        return [(np.arange(len(rows)), most)]

    @property
    def quarters(self) -> "Source | None":
        """A source whose row 4 i + k is quarter k of row i, as large as a whole row. Only pixels have one."""
        return None

    @property
    def second(self) -> "Source | None":
        """The source of these rows as `backbone.second` sees them, if that is set."""
        return None


@dataclasses.dataclass(frozen=True)
class Vectors(Source):
    """Rows that are vectors already. Both views are the vector itself, to which a network adds dropout."""

    is_fixed: ClassVar[bool] = True

    matrix: Matrix

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.matrix.shape[1],)

    def plain(self, rows: np.ndarray, parts: Sequence[str] = ()) -> Features:
        return Features(dense(self.matrix[rows]))

    def views(
        self, rows: np.ndarray, seeds: np.ndarray, cutout: float, weak: bool, parts: Sequence[str]
    ) -> tuple[Any, Any]:
        plain = self.plain(rows, parts)
        return plain, plain if weak else None

    def vectors(self) -> Matrix:
        return self.matrix


class Pixels(Source):
    """Pictures, resized to a square of `size` by the filter `resample`. Each is decoded once."""

    is_fixed: ClassVar[bool] = False

    def __init__(self, pictures: Pictures, size: int, resample: str = "bicubic") -> None:
        self.pictures, self.size, self.resample = pictures, size, resample
        self._store = PixelStore(self.row_shape)

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.size, self.size, 3

    def plain(self, rows: np.ndarray, parts: Sequence[str] = ()) -> np.ndarray:
        return np.stack([self._load(row) for row in rows])

    def views(
        self, rows: np.ndarray, seeds: np.ndarray, cutout: float, weak: bool, parts: Sequence[str]
    ) -> tuple[Any, Any]:
        views = np.empty((2 if weak else 1, len(rows), *self.row_shape), np.uint8)
        for place, (row, seed) in enumerate(zip(rows, seeds, strict=True)):
            image, rng = Image.fromarray(self._load(row)), np.random.default_rng(seed)
            views[0, place] = np.asarray(augment.strong(image, rng, cutout))
            if weak:
                views[1, place] = np.asarray(augment.weak(image, rng))
        return views[0], views[1] if weak else None

    @property
    def quarters(self) -> Source:
        return _Quarters(self.pictures, self.size, self.resample)

    def _load(self, row: int) -> np.ndarray:
        return self._store.get(row, lambda: decoding.decode_square(self.pictures.load(row), self.size, self.resample))


class _Quarters(Pixels):
    """The quarters of each picture, row by row. They are only scored, and once, so they are not kept."""

    def __len__(self) -> int:
        return 4 * len(self.pictures)

    def plain(self, rows: np.ndarray, parts: Sequence[str] = ()) -> np.ndarray:
        of_picture = {picture: self._quarters_of(picture) for picture in np.unique(rows // 4).tolist()}
        return np.stack([of_picture[row // 4][row % 4] for row in rows.tolist()])

    def _quarters_of(self, picture: int) -> np.ndarray:
        doubled = decoding.decode_square(self.pictures.load(picture), 2 * self.size, self.resample)
        return doubled.reshape(2, self.size, 2, self.size, 3).swapaxes(1, 2).reshape(4, *self.row_shape)
