"""Texts as a network reads them: their vectors, and on request their tokens."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pclp_jax.backbones.text.backbone import TOKEN_DTYPE
from pclp_jax.data.sources import Vectors
from pclp_jax.encoders.texts.cache import TextCache
from pclp_jax.features import Features, Tokens

_SHORT = 32  # Texts of up to this many tokens are padded to it, and all others to whole windows.
_TOKENS_AT_ONCE = 2048


@dataclasses.dataclass(frozen=True)
class TextSource(Vectors):
    """The vectors of texts, with their tokens in `cache`. `is_foreign` marks those in a language that is not read."""

    cache: TextCache
    is_foreign: np.ndarray

    @property
    def tokens(self) -> TextCache:
        return self.cache

    @property
    def is_unread(self) -> np.ndarray:
        return self.is_foreign | (self.cache.counts == 0)

    def plain(self, rows: np.ndarray, parts: Sequence[str] = ()) -> Features:
        if "tokens" not in parts:
            return Features(self.matrix[rows])
        counts = self.cache.counts[rows]
        windows, length = self._padded_shape(int(counts.max()))
        values = np.zeros((len(rows), windows * length, self.row_shape[0]), TOKEN_DTYPE)
        ids = np.zeros(values.shape[:2], np.int32)
        for place, (row, tokens) in enumerate(zip(rows, self.cache.read(rows), strict=True)):
            values[place, : len(tokens)], ids[place, : len(tokens)] = tokens, self.cache.ids[row]
        mask, shape = np.arange(windows * length) < counts[:, None], (len(rows), windows, length)
        return Features(
            self.matrix[rows], tokens=Tokens(values.reshape(*shape, -1), ids.reshape(shape), mask.reshape(shape))
        )

    def groups_by_shape(self, rows: np.ndarray, parts: Sequence[str], most: int) -> list[tuple[np.ndarray, int]]:
        if "tokens" not in parts:
            return super().groups_by_shape(rows, parts, most)
        counts, which = np.unique(self.cache.counts[rows], return_inverse=True)
        sizes = np.array([np.prod(self._padded_shape(count)) for count in counts.tolist()])[which]
        return [(np.flatnonzero(sizes == size), max(1, _TOKENS_AT_ONCE // size)) for size in np.unique(sizes).tolist()]

    def _padded_shape(self, count: int) -> tuple[int, int]:
        """Returns the windows, which are a power of two, and their length, for a text of `count` tokens."""
        capacity = self.cache.capacity
        if count <= min(_SHORT, capacity):
            return 1, min(_SHORT, capacity)
        return 2 ** ((count - 1) // capacity).bit_length(), capacity
