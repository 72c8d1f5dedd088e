"""What a person should know and do after a fit: how good it is, what to label next, and which labels to check.

The command line writes this into a run's files, and the labelling page shows it after every refit.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.active import stopping
from pclp_jax.data.dataset import is_checked, is_labeled
from pclp_jax.numerics import coverage, estimate, importance, mistakes, omission
from pclp_jax.numerics.omission import Omission

# A method that cleans candidates gives the probability that each is true, which needs no model of the noise.
_CLEANED_FROM = 0.5
_MISSING_FROM = 0.6  # The probability from which a tag is listed as missing.
_ASKED_A_CLASS = 3  # Questions about each withheld class, ahead of all others.


class Entry(NamedTuple):
    """A row, a class, and the model's probability that the row has the class."""

    row: int
    column: int
    probability: float


@dataclasses.dataclass(frozen=True)
class Advisor:
    """Gives the advice that follows from one fit.

    Attributes:
      labels: (n, c), the training labels.
      probabilities: (n, c), the model's probabilities for those rows.
      thresholds: (c,), the model's thresholds.
      held_out: (labelled rows, c), the probabilities of fits that did not see the row's labels, if there are any.
      features: (n, d), or None where a backbone was trained. Rows are then compared by their probabilities.
      omission: what the labels leave out, if they leave tags out.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    thresholds: np.ndarray
    held_out: np.ndarray | None = None
    features: Any = None
    omission: Omission | None = None

    def label_next(
        self, count: int = 200, withheld: Sequence[int] = (), passed: np.ndarray | None = None
    ) -> list[Entry]:
        """Returns the rows that are most worth labelling, each with the class that the model is least sure of.

        Args:
          count: how many rows are wanted.
          withheld: the columns of classes that wait for labels. Their likeliest examples come first.
          passed: (n,), the rows not to ask about. By default those that have a label.
        """
        taken = is_labeled(self.labels) if passed is None else passed.copy()
        asked: list[tuple[int, int]] = []
        for column in [*withheld] * _ASKED_A_CLASS:
            if len(asked) < count and not taken.all():
                row = int(np.where(taken, -1, self.probabilities[:, column]).argmax())
                asked.append((row, column))
                taken[row] = True
        rows = coverage.suggest(self._features, count - len(asked), taken, self.probabilities)
        asked += zip(rows.tolist(), np.abs(self.probabilities[rows] - 0.5).argmin(axis=1).tolist(), strict=True)
        return [Entry(i, j, float(self.probabilities[i, j])) for i, j in asked]

    def missing_tags(self, found: Omission) -> list[Entry]:
        """Returns the tags that the lists of labelled rows probably left out, surest first."""
        is_open = found.lists.left_out & is_labeled(self.labels)[:, None] & (self.thresholds < 1)
        chances = np.where(is_open, found.truth, 0)
        return [Entry(i, j, float(chances[i, j])) for i, j in mistakes.listed(chances, _MISSING_FROM, chances.size)]

    def likely_mistakes(self, prior: Any = None, cleaned: np.ndarray | None = None) -> list[Entry]:
        """Returns the given labels that deserve a second look, the likeliest mistake first.

        Args:
          prior: the model's `LabelPrior`, which conditions each label on the others in its row.
          cleaned: (n, c), from a method that takes the labels as candidates. It is then believed as it is.
        """
        rows = np.flatnonzero(is_labeled(self.labels))
        if not len(rows):
            return []
        labels = (self.omission.stated if self.omission else self.labels)[rows]
        if cleaned is not None:
            beliefs = cleaned[rows]
            found = mistakes.listed(np.nan_to_num(np.abs(labels - beliefs)), _CLEANED_FROM)
        else:
            beliefs = self.probabilities[rows] if self.held_out is None else self.held_out
            beliefs = beliefs if prior is None else prior.each_given_rest(beliefs, labels)
            doubts = mistakes.doubts(beliefs, self.omission.drawn()[rows] if self.omission else labels)
            # Drawn labels are no examples: the fit that held a yes out must have seen others that somebody gave.
            has_few_yeses = (labels == 1).sum(axis=0) < mistakes.FEWEST_ALIKE
            found = mistakes.listed(doubts * ((labels == 0) | ((labels == 1) & ~has_few_yeses)))
        return [Entry(int(rows[i]), j, float(beliefs[i, j])) for i, j in found]

    def estimate(
        self, classes: Sequence[str], history: Sequence[Mapping[str, Any]] = (), remaining: int | None = None
    ) -> dict[str, Any] | None:
        """Returns what `stopping.describe` gives, or None if no class has both a held-out positive and a negative."""
        # With an omission, unlabelled rows that stood in for noes have no held-out scores here.
        labels = self.labels if self.omission is None else self._of_labeled(self.omission.lists.as_absent)
        if self.held_out is None or not is_checked(self.labels).any():
            return None
        unseen = self.probabilities.copy()
        unseen[is_labeled(self.labels)] = self.held_out
        weights = importance.entry_weights(self._features, labels)
        readings = [self._of_labeled(self.omission.drawn(by)) for by in omission.DOUBTS] if self.omission else [labels]
        inferred = bool(self.omission)
        found = [estimate.estimate(unseen, each, self.thresholds, weights, inferred, self.labels) for each in readings]
        return stopping.describe(estimate.widest(found), self.labels, classes, history, remaining)

    def _of_labeled(self, labels: np.ndarray) -> np.ndarray:
        return np.where(is_labeled(self.labels)[:, None], labels, np.float32(np.nan))

    @property
    def _features(self) -> Any:
        return self.probabilities if self.features is None else self.features
