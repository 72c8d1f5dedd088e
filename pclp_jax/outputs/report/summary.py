"""The summary of a finished run, and the statistics that the report draws from it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pclp_jax.active.advisor import Entry
from pclp_jax.data.dataset import Split, impute_means
from pclp_jax.data.inputs import Inputs
from pclp_jax.joint import Constraints
from pclp_jax.numerics.omission import Omission
from pclp_jax.numerics.precision import PrecisionCurves

FEW_POSITIVES = 10
"""A class with fewer labelled positives is marked as unsure."""

_FEW_ROWS = 20  # With no more unlabelled rows than this, correlations are taken over all the rows.
_SAMPLED_ROWS = 20_000  # Enough for a correlation to 0.01.


@dataclasses.dataclass(frozen=True)
class RunSummary:
    """Everything that the report and the run's tables are made from.

    Attributes:
      probabilities: the model's (n, c) probabilities for the rows of `train`.
      held_out: (labelled rows, c), the probabilities of fits that did not see the row's labels.
      cleaned, details: the cleaned candidate labels and the method's own arrays, as in `FitResult`.
      logged_metrics: the points of the training curves.
      results: the contents of results.json.
      label_next: the unlabelled rows that are most worth labelling, best first.
      mistakes: the given labels that deserve a second look, likeliest first.
      breaches: an example's name and a rule in words, wherever the given labels of any split break a rule.
      takes_answers: whether the same command would learn from answers typed into the run's lists.
      missing: the tags that labelled rows probably lack, surest first. None if the labels are no lists.
      omission: the estimate of what the labels leave out, if they leave tags out.
      explain: the model's `explain`, if it has evidence to give.
    """

    classes: Sequence[str]
    train: Split
    probabilities: np.ndarray
    thresholds: np.ndarray
    held_out: np.ndarray | None
    cleaned: np.ndarray | None
    details: Mapping[str, np.ndarray]
    logged_metrics: Sequence[Mapping[str, Any]]
    results: Mapping[str, Any]
    label_next: Sequence[Entry] = ()
    mistakes: Sequence[Entry] = ()
    breaches: Sequence[tuple[str, str]] = ()
    takes_answers: bool = True
    constraints: Constraints = dataclasses.field(default_factory=Constraints)
    missing: Sequence[Entry] | None = None
    omission: Omission | None = None
    precision_curves: PrecisionCurves | None = None
    explain: Callable[[Inputs], Any] | None = None

    @functools.cached_property
    def tags(self) -> np.ndarray:
        """The model's tags as an (n, c) mask, in which the rules hold as they do in the run's tables."""
        above = self.probabilities > self.thresholds
        return self.constraints.constrain_tags(above, self.probabilities).astype(bool) if self.constraints else above


def surest_tags(summary: RunSummary, unlabeled: np.ndarray, column: int, most: int) -> list[Entry]:
    """Returns up to `most` of the `unlabeled` rows that are tagged with a class, the likeliest first."""
    probabilities = summary.probabilities[unlabeled, column]
    tagged = np.flatnonzero(summary.tags[unlabeled, column])
    best = tagged[np.argsort(-probabilities[tagged], kind="stable")[:most]]
    return [Entry(int(unlabeled[place]), column, float(probabilities[place])) for place in best]


def correlation(flags: np.ndarray) -> np.ndarray:
    """Returns the correlations between 0/1 columns; 0 for a constant one. An unknown entry is its column's mean."""
    centred = impute_means(flags).astype(float)
    centred -= centred.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0) + 1e-12
    return np.asarray(centred.T @ centred)


def co_occurrence(summary: RunSummary, columns: np.ndarray) -> dict[str, np.ndarray]:
    """Returns Figure 2 of the PCLP paper: correlations of `columns` in the labels, the predictions and the prior."""

    def sample(matrix: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(wanted)
        return matrix[np.ix_(rows[:: 1 + len(rows) // _SAMPLED_ROWS], columns)]

    labeled = summary.train.labeled
    given = sample(summary.omission.drawn() if summary.omission else summary.train.labels, labeled)
    shown = ~labeled if (~labeled).sum() > _FEW_ROWS else np.ones_like(labeled)
    flags = {"Labelled": given} if len(given) > 1 else {}
    flags["Predicted"] = sample(summary.tags, shown)
    if "prior_samples" in summary.details and len(given):
        # The prior's samples are cut so that each class keeps its labelled frequency.
        samples = summary.details["prior_samples"][:, columns]
        ranks = np.argsort(np.argsort(-samples, axis=0), axis=0)
        flags["Prior"] = ranks < (given == 1).mean(axis=0) * len(samples)
    return {title: correlation(values.astype(float)) for title, values in flags.items()}
