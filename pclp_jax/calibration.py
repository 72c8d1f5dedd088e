"""From a network's scores to probabilities, and to a threshold for each class."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import expit, logit

# What scores mean before calibration, as (slope, shift) to a logit. For ASL it is the line that
# `losses.asymmetric_probability` follows from 10% to 75%.
LINKS = {"bce": (1.0, 0.0), "asl": (2.0, -2.85)}
LOWEST_THRESHOLD = 0.2
MOST_ROWS = 20_000


class Calibration(NamedTuple):
    """p = sigmoid(scale * score + shift); a class is predicted where p is above its threshold."""

    scale: np.ndarray
    shift: np.ndarray
    thresholds: np.ndarray

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(np.asarray(scores, np.float64) * self.scale + self.shift)


def thinned(rows: np.ndarray) -> np.ndarray:
    """Enough rows, evenly spaced, to fit a few numbers."""
    return rows[:: max(1, len(rows) // MOST_ROWS)]


def frequency(labels: np.ndarray) -> np.ndarray:
    """Each class's share of positives among its known entries, smoothed to lie inside (0, 1)."""
    known = (~np.isnan(labels)).sum(axis=0)
    return np.where(known > 0, (np.nansum(labels, axis=0).clip(0) + 0.25) / (known + 0.5), 0.01)


def fit_curve(
    scores: np.ndarray, labels: np.ndarray, expected: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A logistic slope and shift for each class. Labels may be soft, or NaN.

    Slopes are drawn towards a common one, and shifts towards `expected` plus a common offset, so a class
    with few positives follows the others.
    """
    scores, labels = thinned(scores), thinned(labels)
    known = ~np.isnan(labels) & ~np.isnan(scores)
    spread = scores[known].std(dtype=np.float64) + 1e-6 if known.any() else 1.0
    labels, scores = (np.where(known, each, 0).astype(np.float32) for each in (labels, scores / spread))
    centre = np.zeros(labels.shape[1]) if expected is None else expected
    # Column 0 is what the classes share. Its weak prior keeps the slope finite on separable labels.
    variances = np.array([[4.0] + [0.04] * len(centre), [25.0] + [1.0] * len(centre)])

    def curve(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_slopes, shifts = values.reshape(2, -1)
        return np.exp(log_slopes[0] + log_slopes[1:]), centre + shifts[0] + shifts[1:]

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope, shift = curve(values)
        logits = slope.astype(np.float32) * scores + shift.astype(np.float32)
        softplus = np.maximum(logits, 0) + np.log(1 + np.exp(-np.abs(logits)))  # `logaddexp` is far slower.
        error = known * (np.exp(logits - softplus) - labels)
        by_class = np.array([slope * (error * scores).sum(axis=0, dtype=float), error.sum(axis=0, dtype=float)])
        pull = values / variances.ravel()
        loss = (known * (softplus - labels * logits)).sum(dtype=float) + values @ pull / 2
        return loss, np.column_stack([by_class.sum(axis=1), by_class]).ravel() + pull

    bounds, options = [(-20, 20)] * variances.size, {"ftol": 1e-7, "maxiter": 100}
    slope, shift = curve(
        scipy.optimize.minimize(objective, 0 * variances.ravel(), jac=True, bounds=bounds, options=options).x
    )
    return (slope / spread).astype(np.float32), shift


def fit_centred(
    scores: np.ndarray, labels: np.ndarray, centre: np.ndarray, base: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`fit_curve` for scores whose usual value `centre` goes with the frequency `base`."""
    slope, shift = fit_curve(scores - centre, labels, expected=logit(base))
    return slope, (shift - slope * centre).astype(np.float32)


def match_frequency(logits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The shift for each class at which its mean probability is `wanted`."""
    logits = thinned(logits)
    low, high = -logits.max(axis=0) - 20, -logits.min(axis=0) + 20
    for _ in range(20):
        middle = (low + high) / 2
        above = expit(logits + middle).mean(axis=0) > wanted
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2


def best_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """Half of the best expected F1, which is where F1 peaks if the probabilities are right (Lipton et
    al., 2014). It needs no labels, so it is steady for classes that have only a few."""
    ranked = -np.sort(-thinned(probabilities), axis=0)
    expected = 2 * ranked.cumsum(axis=0) / (np.arange(1, len(ranked) + 1)[:, None] + ranked.sum(axis=0))
    return np.maximum(expected.max(axis=0) / 2, LOWEST_THRESHOLD)


def calibrate(
    scores: np.ndarray, labels: np.ndarray, link: str, held_out: tuple[np.ndarray, np.ndarray] | None
) -> Calibration:
    """Args:
    scores: the model's, on training rows; the unlabelled ones, if there are enough.
    labels: the training labels.
    link: a key of `LINKS`, or "raw" for scores that only rank.
    held_out: scores and labels of rows that the model was not fitted to, if there are any.
    """
    slope = np.full(scores.shape[1], 1.5 / (scores.std() + 1e-9) if link == "raw" else LINKS[link][0])
    if held_out is not None:
        slope, shift = fit_centred(*held_out, scores.mean(axis=0), frequency(labels))
    else:
        shift = match_frequency(slope * scores, frequency(labels))
    thresholds = best_thresholds(expit(slope * scores.astype(np.float64) + shift))
    thresholds[~(labels > 0).any(axis=0)] = 1
    return Calibration(slope.astype(np.float64), shift.astype(np.float64), thresholds)
