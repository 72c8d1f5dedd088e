"""What a person should know and do after a fit: how good it is, what to label next, and which labels to check.

The command line writes this into a run's files, and the labelling page shows it after every refit.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pclp_jax import progress
from pclp_jax.data.dataset import is_labeled
from pclp_jax.numerics import coverage, estimate, mistakes, shares

# A method that cleans candidates gives the probability that each is true, which needs no model of the noise.
_CLEANED_FROM = 0.5


class Entry(NamedTuple):
    """A row, a class, and the model's probability that the row has the class."""

    row: int
    column: int
    probability: float


@dataclasses.dataclass(frozen=True)
class Adviser:
    """One fit, as the advice needs it.

    Attributes:
      labels: (n, c), the training labels.
      probabilities: (n, c), the model's on those rows.
      thresholds: (c,).
      held_out: (labelled rows, c), the probabilities of fits that did not see the row's labels, if there are any.
      features: (n, d), or None where a backbone was trained. Rows are then compared by their probabilities.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    thresholds: np.ndarray
    held_out: np.ndarray | None = None
    features: Any = None

    def label_next(self, count: int = 200) -> list[Entry]:
        """The unlabelled rows that are most worth labelling, each with the class that the model is least sure of."""
        rows = coverage.suggest(self._features, count, is_labeled(self.labels), self.probabilities)
        columns = np.abs(self.probabilities[rows] - 0.5).argmin(axis=1)
        return [Entry(int(i), int(j), float(self.probabilities[i, j])) for i, j in zip(rows, columns, strict=True)]

    def likely_mistakes(self, prior: Any = None, cleaned: np.ndarray | None = None) -> list[Entry]:
        """Given labels that deserve a second look, the likeliest mistake first.

        Args:
          prior: the model's `LabelPrior`, through which a row's other labels have their say.
          cleaned: (n, c), from a method that takes the labels as candidates. It is then believed as it is.
        """
        rows = np.flatnonzero(is_labeled(self.labels))
        if not len(rows):
            return []
        labels = self.labels[rows]
        if cleaned is not None:
            beliefs = cleaned[rows]
            found = mistakes.listed(np.nan_to_num(np.abs(labels - beliefs)), _CLEANED_FROM)
        else:
            beliefs = self.probabilities[rows] if self.held_out is None else self.held_out
            beliefs = beliefs if prior is None else prior.each_given_rest(beliefs, labels)
            found = mistakes.listed(mistakes.doubts(beliefs, labels))
        return [Entry(int(rows[i]), j, float(beliefs[i, j])) for i, j, _ in found]

    def estimate(self, classes: Sequence[str], history: Sequence[Mapping[str, Any]] = ()) -> dict[str, Any] | None:
        """What `progress.describe` gives, or None where no class has both a held-out positive and a negative."""
        if self.held_out is None or not ((self.labels == 1).any(axis=0) & (self.labels == 0).any(axis=0)).any():
            return None
        unseen = self.probabilities.copy()
        unseen[is_labeled(self.labels)] = self.held_out
        weights = shares.entry_weights(self._features, self.labels)
        found = estimate.estimate(unseen, self.labels, self.thresholds, weights)
        return progress.describe(found, self.labels, classes, history)

    @property
    def _features(self) -> Any:
        return self.probabilities if self.features is None else self.features
