"""From a network's scores to probabilities, and to a threshold for each class."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import expit

# What scores mean before calibration, as (slope, shift) to a logit. For ASL it is the line that
# `losses.asymmetric_probability` follows from 10% to 75%; "raw" scores only rank.
LINKS = {"bce": (1.0, 0.0), "asl": (2.0, -2.85), "raw": (1.0, 0.0)}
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
    return np.where(known > 0, (np.nansum(labels, axis=0) + 0.25) / (known + 0.5), 0.01)


def fit_curve(scores: np.ndarray, labels: np.ndarray, expected: np.ndarray | None = None) -> tuple[float, np.ndarray]:
    """One logistic slope, and a shift for each class. Labels may be soft, or NaN.

    Shifts are drawn towards `expected` plus a common offset, which matters for classes with few positives.
    """
    scores, labels = thinned(scores), thinned(labels)
    known = ~np.isnan(labels) & ~np.isnan(scores)
    labels, scores = np.where(known, labels, 0), np.where(known, scores, 0).astype(np.float64)
    spread = scores[known].std() + 1e-6 if known.any() else 1.0
    scores /= spread
    centre = np.zeros(labels.shape[1]) if expected is None else expected

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope, offset, own = values[0], values[1], values[2:]
        logits = slope * scores + offset + centre + own
        error = known * (expit(logits) - labels)
        loss = (known * (np.logaddexp(0, logits) - labels * logits)).sum()
        # Weak priors keep the slope finite when the scores separate the labels.
        loss += ((slope - 1) ** 2 + offset**2) / 20 + own @ own / 2
        gradient = [(error * scores).sum() + (slope - 1) / 10, error.sum() + offset / 10]
        return loss, np.concatenate([gradient, error.sum(axis=0) + own])

    start = np.concatenate([[1.0], np.zeros(labels.shape[1] + 1)])
    bounds = [(0.05, None)] + [(None, None)] * (len(start) - 1)
    best = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-7}).x
    return float(best[0] / spread), centre + best[1] + best[2:]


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
    link: a key of `LINKS`.
    held_out: scores and labels of rows that the model was not fitted to, if there are any.
    """
    slope = LINKS[link][0]
    if held_out is not None:
        slope, _ = fit_curve(*held_out)
    shift = match_frequency(slope * scores, frequency(labels))
    if held_out is not None:
        slope, shift = fit_curve(*held_out, expected=shift)
    thresholds = best_thresholds(expit(slope * scores.astype(np.float64) + shift))
    thresholds[np.nansum(labels, axis=0) == 0] = 1
    return Calibration(np.full(len(shift), slope), shift.astype(np.float64), thresholds)
