"""What a finished run has to show."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pclp_jax.active.advisor import Entry
from pclp_jax.data.dataset import Split, impute_means
from pclp_jax.joint import Constraints
from pclp_jax.numerics.omission import Omission
from pclp_jax.numerics.precision import PrecisionCurves

FEW_POSITIVES = 10
"""A class with fewer labelled positives is marked as unsure."""

_FEW_ROWS = 20  # With no more unlabelled rows than this, correlations are taken over all the rows.
_SAMPLED_ROWS = 20_000  # Enough for a correlation to 0.01.


@dataclasses.dataclass(frozen=True)
class RunSummary:
    """All that the report and the run's tables are made from.

    Attributes:
      classes: the names of the c classes.
      train: the n training rows.
      probabilities: (n, c), the model's.
      thresholds: (c,).
      held_out: (labelled rows, c), the probabilities of fits that did not see the row's labels.
      cleaned: as in `FitResult`.
      details: as in `FitResult`.
      logged_metrics: the points of the training curves.
      results: the contents of results.json.
      label_next: the unlabelled rows that are most worth labelling, best first.
      mistakes: the given labels that deserve a second look, likeliest first.
      breaches: where the given labels of any split break one of the user's rules.
      takes_answers: whether the same command would learn from answers typed into the run's lists.
      constraints: the user's.
      missing: the tags that labelled rows probably lack, surest first. None if the labels are no lists.
      omission: if the labels leave tags out.
      precision_curves: the model's.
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

    @functools.cached_property
    def tags(self) -> np.ndarray:
        """(n, c) of True and False: the model's tags, in which the rules hold as they do in the run's tables."""
        above = self.probabilities > self.thresholds
        return self.constraints.constrain_tags(above, self.probabilities).astype(bool) if self.constraints else above


def surest_tags(summary: RunSummary, unlabeled: np.ndarray, column: int, most: int) -> list[Entry]:
    """Of the `unlabeled` row numbers, the `most` that are likeliest to have a class and are tagged with it."""
    probabilities = summary.probabilities[unlabeled, column]
    tagged = np.flatnonzero(summary.tags[unlabeled, column])
    best = tagged[np.argsort(-probabilities[tagged], kind="stable")[:most]]
    return [Entry(int(unlabeled[place]), column, float(probabilities[place])) for place in best]


def correlation(flags: np.ndarray) -> np.ndarray:
    """Between columns of 0 and 1; 0 for a constant column. An unknown entry stands at its column's mean."""
    centred = impute_means(flags).astype(float)
    centred -= centred.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0) + 1e-12
    return np.asarray(centred.T @ centred)


def co_occurrence(summary: RunSummary, columns: np.ndarray) -> dict[str, np.ndarray]:
    """Figure 2 of the PCLP paper: correlations between `columns` in the labels, the predictions and the prior."""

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
