"""Training batches, each a pure function of the seed and the step number."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.sources import Source


class Batch(NamedTuple):
    """Labelled and unlabelled rows together; a step tells them apart by the NaNs in `labels`.

    Attributes:
      rows: (n,), each row's number in the training set.
      labels: the (n, c) labels.
      strong: the strongly augmented view, as pixels or `Features`.
      weak: the weakly augmented view, or None if the step does not need it.
    """

    rows: Any
    labels: Any
    strong: Any
    weak: Any = None


@functools.lru_cache(maxsize=8)
def _permutation(seed: int, stream: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, epoch]).permutation(count)


@dataclasses.dataclass(frozen=True)
class Batches:
    """The sampler of a stage's batches, which draws a fixed number of rows from each stream.

    Attributes:
      streams: pairs of (rows, how many of them a batch takes). Each is shuffled anew whenever it runs out, so no
        batch is ever short. An epoch is one pass over the last.
      weak: whether to make the weak view.
      cutout: the side of the strong view's cutout, as a share of the picture's.
      parts: the fields of `Features` that the network reads besides the vector.
      weak_labeled: whether labelled rows have the weak view in place of the strong one.
      added: the rows by which the last stream grew, so that the devices can share a batch.
    """

    source: Source
    labels: np.ndarray
    streams: tuple[tuple[np.ndarray, int], ...]
    seed: int
    weak: bool = False
    cutout: float = 0.0
    parts: tuple[str, ...] = ()
    weak_labeled: bool = False
    added: int = 0

    @property
    def size(self) -> int:
        """The number of rows in a batch, over all processes."""
        return sum(count for _, count in self.streams)

    @property
    def steps_per_epoch(self) -> int:
        rows, count = self.streams[-1]
        return -(-len(rows) // count)

    def steps(self, epochs: float) -> int:
        """Returns the number of steps in that many epochs."""
        return math.ceil(epochs * self.steps_per_epoch)

    def at(self, step: int, share: slice = slice(None)) -> Batch:
        """Returns the batch of a step. `share` is the part of it that this process reads."""
        chosen = []
        for stream, (rows, count) in enumerate(self.streams):
            epochs, places = np.divmod(np.arange(step * count, (step + 1) * count), len(rows))
            for epoch in range(epochs[0], epochs[-1] + 1):
                chosen.append(rows[_permutation(self.seed, stream, epoch, len(rows))[places[epochs == epoch]]])
        rows = np.concatenate(chosen).astype(np.int32)[share]
        seeds = np.random.SeedSequence([self.seed, step]).generate_state(self.size, np.uint64)[share]
        labels = self.labels[rows]
        strong, weak = self.source.views(rows, seeds, self.cutout, self.weak or self.weak_labeled, self.parts)
        if self.weak_labeled:
            labeled = is_labeled(labels)
            for into, source in zip(jax.tree.leaves(strong), jax.tree.leaves(weak), strict=True):
                into[labeled] = source[labeled]
        return Batch(rows, labels, strong, weak if self.weak else None)
