"""What a prior's edges gain, on rows that neither the predictor nor the edges were fitted to."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pclp_jax import metrics

_MOST_ENTRIES = 20_000  # Every fit pays for this measurement, so it takes a sample of this many entries.
_FEWEST_ROWS = 200  # The sample never has fewer rows than this.


class MeasuredPrior(Protocol):
    """The methods of a `LabelPrior` that are measured."""

    def condition(self, probabilities: np.ndarray, known: np.ndarray) -> np.ndarray: ...
    def likeliest(self, probabilities: np.ndarray) -> np.ndarray: ...
    def log_prob(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray: ...
    def tags(self, probabilities: np.ndarray, thresholds: np.ndarray | float) -> np.ndarray: ...


def measure(
    independent: MeasuredPrior,
    by_fold: Sequence[tuple[np.ndarray, MeasuredPrior]],
    probabilities: np.ndarray,
    labels: np.ndarray,
    thresholds: np.ndarray | float,
    rng: np.random.Generator,
) -> dict[str, tuple[float, float]]:
    """Returns each measure that the labels allow, as its value without the edges and with them.

    Args:
      independent: the prior with no edges.
      by_fold: the rows of each fold, in random order, and the prior that was fitted without them.
      probabilities: (n, c), the predictor's held-out probabilities.
      labels: (n, c) of 1, 0 and NaN.
      thresholds: the predictor's thresholds, whose tags the likeliest sets are compared with.
      rng: draws the half of the entries that is given.
    """
    most = max(_MOST_ENTRIES // labels.shape[1], _FEWEST_ROWS) // len(by_fold)
    sample = [(rows[:most], prior) for rows, prior in by_fold]
    known = np.where(rng.random(labels.shape) < 0.5, labels, np.nan)
    given_half = np.vstack([prior.condition(probabilities[rows], known[rows]) for rows, prior in sample])
    likeliest = np.vstack([prior.likeliest(probabilities[rows]) for rows, prior in sample])
    log_prob = np.concatenate([prior.log_prob(probabilities[rows], labels[rows]) for rows, prior in sample])

    sampled = np.concatenate([rows for rows, _ in sample])
    probabilities, labels, known = probabilities[sampled], labels[sampled], known[sampled]
    hidden = np.where(np.isnan(known), labels, np.nan)
    pairs = {
        "mAP_given_half": (_mean_ap(hidden, independent.condition(probabilities, known)), _mean_ap(hidden, given_half)),
        "exact_set_accuracy": (
            metrics.exact_set_accuracy(labels, independent.tags(probabilities, thresholds)),
            metrics.exact_set_accuracy(labels, likeliest),
        ),
        "joint_log_loss": (
            metrics.joint_log_loss(labels, probabilities),
            metrics.joint_log_loss(labels, probabilities, log_prob=log_prob),
        ),
    }
    return {name: (old, new) for name, (old, new) in pairs.items() if old is not None and new is not None}


def _mean_ap(targets: np.ndarray, scores: np.ndarray) -> float | None:
    return 100 * float(np.nanmean(metrics.average_precision(targets, scores))) if (targets == 1).any() else None
