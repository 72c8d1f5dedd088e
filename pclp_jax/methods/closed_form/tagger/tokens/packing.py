"""Batches in which the tokens of many texts lie end to end, so that one compiled shape serves all lengths."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.data.sources import TokenRows
from pclp_jax.methods.closed_form.tagger.tokens import head
from pclp_jax.ops import backend

_FEWEST_TOKENS, _MOST_TOKENS = 2**9, 2**13  # The size of a batch, unless one text is longer.
_TOKENS_A_TEXT = 8  # A batch has room for one text, and for one window, in this many tokens.


class Batch(NamedTuple):
    """B tokens, in R windows of R texts. Whatever is padding has an index of R, which no sum takes in.

    Attributes:
      tokens: (B, C), the tokens' features.
      window: (B,), the window of each token.
      lengths: (R,), the number of each window's tokens.
      text: (R,), the text of each window.
    """

    tokens: Any
    window: Any
    lengths: Any
    text: Any

    def best_windows(self, shift: Any, kernel: Array, length_slope: Array, count_slope: Array) -> Array:
        """Returns the (R, c) score of each text's best window, as `TokenHead` has it."""
        count, powers = len(self.lengths), head.token_powers(self.tokens, shift, kernel)
        sums = jax.ops.segment_sum(powers, self.window, count, indices_are_sorted=True)
        scores = head.window_scores(sums, self.lengths, length_slope)
        best = jax.ops.segment_max(scores, self.text, count, indices_are_sorted=True)
        windows = jax.ops.segment_sum(jnp.ones(count), self.text, count, indices_are_sorted=True)
        return head.text_scores(best, windows, count_slope)


_best_windows = backend.jit_exact_lazily(Batch.best_windows)


@dataclasses.dataclass(frozen=True)
class Packing:
    """A division of some rows of `source` into batches of `size` tokens. `parts` has each batch's rows."""

    source: TokenRows
    size: int
    parts: list[np.ndarray]

    @classmethod
    def of(cls, source: TokenRows, rows: np.ndarray) -> "Packing":
        """Fills batches with `rows`, in their order."""
        counts = source.counts[rows]
        windows = np.maximum(-(-counts // source.capacity), 1)
        room = np.maximum(counts, _TOKENS_A_TEXT * windows)
        size = 2 ** int(max(np.clip(room.sum(), _FEWEST_TOKENS, _MOST_TOKENS), room.max()) - 1).bit_length()
        starts, used = [], 0
        for place, needed in enumerate(room.tolist()):
            if used + needed > size:
                starts.append(place)
                used = 0
            used += needed
        return cls(source, size, np.split(rows, starts))

    @property
    def texts(self) -> int:
        """The number of texts for which a batch has room."""
        return self.size // _TOKENS_A_TEXT

    def batch(self, rows: np.ndarray) -> Batch:
        """Reads one of the `parts`."""
        capacity, counts = self.source.capacity, self.source.counts[rows]
        lengths = [min(capacity, count - start) for count in counts.tolist() for start in range(0, count, capacity)]
        window = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        text = np.repeat(np.arange(len(rows), dtype=np.int32), -(-counts // capacity))
        return Batch(
            padded(np.concatenate(self.source.read(rows)), self.size),
            padded(window, self.size, self.texts),
            padded(np.array(lengths, np.int32), self.texts),
            padded(text, self.texts, self.texts),
        )

    def batches(self) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yields each batch with its rows."""
        return ((rows, self.batch(rows)) for rows in self.parts)

    def best_windows(self, shift: np.ndarray, kernel: np.ndarray, *slopes: np.ndarray) -> np.ndarray:
        """Returns `Batch.best_windows` for all the rows."""
        scored = ((rows, _best_windows(batch, shift, kernel, *slopes)) for rows, batch in self.batches())
        return np.concatenate([np.asarray(scores)[: len(rows)] for rows, scores in scored])


def padded(values: np.ndarray, length: int, filling: float = 0) -> np.ndarray:
    """Extends `values` along their first axis to this length."""
    return np.concatenate([values, np.full((length - len(values), *values.shape[1:]), filling, values.dtype)])
