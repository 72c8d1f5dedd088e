"""Precision curves: the precision that the labels support at each class's thresholds, and the recall left there.

A class has too few held-out positives to read a high precision off them: fifteen right out of fifteen says little, and
the best-looking threshold is mostly luck. So the labels teach what a score says of its label, as for the estimate, and
precision is worked out over all the training rows. What counts as supported is a low quantile of its posterior, and no
more than the held-out rows above the threshold bear out.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, expit

from pclp_jax.numerics import calibration, estimate

_POINTS = 64  # Each class gets this many thresholds. The numbers of rows above them grow geometrically.
_DRAWS = 100
# The constants were set on training rows of four picture sets, with 300 labels.
_QUANTILE = 0.2
# Among many weak classes some look clean by luck. So a count of held-out rows starts from this many more, at no higher
# a precision than the classes usually have at this recall.
_PRIOR_ROWS, _EASY_RECALL = 5.0, 0.2
_FEWEST_HITS = 3  # Held-out positives above a threshold, without which it supports nothing.


class PrecisionCurves(NamedTuple):
    """A model's precision and recall at each threshold. Each field is (points, c), by falling threshold.

    Attributes:
      thresholds: the cuts on the model's probabilities.
      precision, recall: what is expected of new rows, from 0 to 1.
      supported: the precision that can be promised. It is 0 where the labels say too little.
    """

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    supported: np.ndarray

    @classmethod
    def unsupported(cls, classes: int) -> "PrecisionCurves":
        """Returns the curves of a model that no label has checked."""
        return cls(np.ones((1, classes)), *np.zeros((3, 1, classes), np.float32))

    def thresholds_for(self, precision: float) -> np.ndarray:
        """Returns each class's lowest threshold at which `precision` is supported, or 1 for a class that has none."""
        return np.where(self.supported >= precision, self.thresholds, 1).min(axis=0)


def fit(pool: np.ndarray, held_out: np.ndarray, labels: np.ndarray) -> PrecisionCurves:
    """Fits the precision curves of one model.

    Args:
      pool: (n, c), the model's logits on rows like those that it will tag.
      held_out: (m, c), the logits of fits that did not see these rows.
      labels: (m, c), the labels of those rows, of 1, 0 and NaN.
    """
    pool = -np.sort(-calibration.thinned(pool), axis=0)
    held_out, labels = calibration.thinned(held_out), calibration.thinned(labels)
    above = np.unique(np.geomspace(1, len(pool), _POINTS).round().astype(int))
    starts = np.concatenate([[0], above[:-1]])
    sizes = (above - starts)[:, None]
    cuts = (pool[above - 1] + pool[np.minimum(above, len(pool) - 1)]) / 2

    centre, spread = pool.mean(axis=0), np.maximum(pool.std(axis=0), 1e-3)
    steps = (np.add.reduceat(pool, starts) / sizes - centre) / spread
    weights, rng = np.ones(labels.shape, np.float32), np.random.default_rng(0)
    base = calibration.frequency(labels)
    mode, drawn = estimate.posterior((held_out - centre) / spread, labels, weights, base, _DRAWS, rng)

    def hits(slope: np.ndarray, shift: np.ndarray) -> np.ndarray:
        return (sizes * expit(slope * steps + shift)).cumsum(axis=0).astype(np.float32)

    expected = hits(*mode)
    precision, recall = expected / above[:, None], expected / np.maximum(expected[-1], 1e-9)
    low = np.quantile([hits(*curve) for curve in zip(*drawn, strict=True)], _QUANTILE, axis=0) / above[:, None]
    right, wrong = (np.array([((held_out > cut) & (labels == value)).sum(axis=0) for cut in cuts]) for value in (1, 0))
    usual = np.where(recall >= _EASY_RECALL, precision, 0).max(axis=0)[(labels == 1).any(axis=0)]
    prior = _PRIOR_ROWS * np.minimum(precision, usual.mean() if len(usual) else 0).clip(0.01, 0.99)
    counted = betaincinv(right + prior, wrong + _PRIOR_ROWS - prior, _QUANTILE)
    is_checked = (right >= _FEWEST_HITS) & (labels == 0).any(axis=0)
    supported = np.where(is_checked, np.minimum(low, counted), 0)
    return PrecisionCurves(expit(cuts), *(each.astype(np.float32) for each in (precision, recall, supported)))
