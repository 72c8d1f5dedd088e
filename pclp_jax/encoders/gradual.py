"""Features that are computed a few rows at a time, while those that are done are already in use."""

import threading
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from pclp_jax.data.inputs import Inputs
from pclp_jax.data.sources import Source


class GradualFeatures:
    """The features of some inputs. While one thread calls `fill`, others may ask for the rows that are `done`.

    Args:
      keep, source: an encoder's `keep_features` and `source`.

    Attributes:
      chunk: how many rows to `fill` at a time.
    """

    chunk: ClassVar[int] = 128

    def __init__(self, inputs: Inputs, keep: Callable[[Inputs], None], source: Callable[[Inputs], Source]) -> None:
        self._inputs, self._keep, self._source = inputs, keep, source
        self._done = np.zeros(len(inputs), bool)

    @property
    def done(self) -> np.ndarray:
        """The (n,) mask of the rows whose features are ready."""
        return self._done.copy()

    @property
    def broken(self) -> dict[int, str]:
        """The rows that were found to be unreadable, and why."""
        return {}

    def retry(self, rows: Sequence[int]) -> None:
        """Forgets that these rows are `broken`."""

    def fill(self, rows: np.ndarray, progress: Callable[[int, int], object], stop: threading.Event) -> None:
        """Computes these rows. It may tell `progress` the steps done and their total, and return early on `stop`."""
        self._keep(self._inputs.take(rows))
        self._done[rows] = True

    def source(self, rows: np.ndarray) -> Source:
        """Returns what a network reads for these rows."""
        return self._source(self._inputs.take(rows))

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Returns the (len(rows), d) vectors of these rows."""
        return np.asarray(self.source(rows).vectors())

    @property
    def reads_phrases(self) -> bool:
        """Whether it has `phrase_vector`."""
        return self._inputs.has_texts

    def phrase_vector(self, phrase: str) -> np.ndarray:
        """Returns the (d,) vector of a phrase, in the space of `vectors`."""
        return np.asarray(self._source(self._inputs.coerce([phrase])).vectors())[0]
