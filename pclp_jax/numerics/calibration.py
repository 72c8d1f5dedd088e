"""Calibration, which turns a network's scores into probabilities and gives each class a threshold."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from pclp_jax.numerics import platt

# What scores mean before calibration, as (slope, shift) to a logit. For ASL it is the line that
# `losses.asymmetric_probability` follows from 10% to 75%.
LINKS = {"bce": (1.0, 0.0), "asl": (2.0, -2.85)}
# A class with weak scores would otherwise be predicted nearly everywhere.
LOWEST_THRESHOLD = 0.2
# A few numbers a class are fitted to about this many rows; with many classes to fewer, so that the cells are bounded.
MOST_ROWS = 20_000
_FEWEST_ROWS = 2000
_MOST_CELLS = 2**23

# With nothing held out, the logits that one standard deviation of a raw score is taken to be worth.
_RAW_SLOPE = 1.5
# The frequency of a class that has no known entry.
_UNSEEN_FREQUENCY = 0.01


class Calibration(NamedTuple):
    """Each class's p = sigmoid(scale * score + shift), and the threshold that p must pass. Each field is (c,)."""

    scale: np.ndarray
    shift: np.ndarray
    thresholds: np.ndarray

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """Returns the calibrated float64 logits of (n, c) scores."""
        return np.asarray(scores, np.float64) * self.scale + self.shift

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Returns the calibrated float64 probabilities of (n, c) scores."""
        return expit(self.logits(scores))


def thinned(rows: np.ndarray) -> np.ndarray:
    """Returns enough evenly spaced rows of an (n,) or (n, c) array to fit a few numbers a class."""
    classes = max(1, rows.shape[1]) if rows.ndim == 2 else 1
    enough = min(MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // classes))
    return rows[:: max(1, len(rows) // enough)]


def frequency(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns each class's share of positives among its known entries, (c,), smoothed to lie inside (0, 1).

    Args:
      labels: (n, c), soft or hard, with NaN for unknown.
      weights: (n, c), the entries' importance weights, from `importance.entry_weights`.
    """
    known = ~np.isnan(labels)
    if weights is not None:
        known, labels = known * weights, labels * weights
    count, positives = known.sum(axis=0, dtype=np.float64), np.nansum(labels, axis=0).clip(0)
    return np.where(count > 0, (positives + 0.25) / (count + 0.5), _UNSEEN_FREQUENCY)


def platt_scaling(
    scores: np.ndarray, labels: np.ndarray, centre: np.ndarray, base: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fits a logistic curve to each class, under a prior that lets a class with few positives follow the others.

    Choosing rows by their features changes which scores are seen, and hardly what a score says of its label, so
    only `base` needs to allow for it.

    Args:
      scores: (n, c), held-out scores. NaN entries are ignored.
      labels: (n, c), soft or hard, with NaN for unknown.
      centre: (c,), each class's usual score.
      base: (c,), the frequency that the prior expects at `centre`, up to a shift that the classes share.

    Returns:
      The slopes and the shifts, each (c,).
    """
    scores, labels = thinned(scores) - centre, thinned(labels)
    known = ~np.isnan(labels) & ~np.isnan(scores)
    spread = scores[known].std(dtype=np.float64) + 1e-6 if known.any() else 1.0
    labels, scores = (np.where(known, each, 0).astype(np.float32) for each in (labels, scores / spread))
    slope, shift = platt.fit(scores, platt.log_loss(labels, known), platt.CurvePrior(), logit(base))
    slope = (slope / spread).astype(np.float32)
    return slope, (shift - slope * centre).astype(np.float32)


def match_frequency(logits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Finds by bisection the (c,) shifts at which the mean probabilities of (n, c) `logits` are `wanted`."""
    logits = thinned(logits)
    low, high = -logits.max(axis=0) - platt.SATURATED, -logits.min(axis=0) + platt.SATURATED
    for _ in range(20):
        middle = (low + high) / 2
        above = expit(logits + middle).mean(axis=0) > wanted
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return (low + high) / 2


def best_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """Returns half of the best expected F1, where F1 peaks if the probabilities are right (Lipton et al., 2014).

    It needs no labels, so it is steady for classes that have only a few. It maps (n, c) probabilities to (c,).
    """
    return np.maximum(best_f1(thinned(probabilities)) / 2, LOWEST_THRESHOLD)


def best_f1(probabilities: np.ndarray) -> np.ndarray:
    """Returns the (c,) F1 that is expected at the best threshold, if the (n, c) probabilities are right."""
    ranked = -np.sort(-probabilities, axis=0)
    hits, predicted, actual = ranked.cumsum(axis=0), np.arange(1, len(ranked) + 1)[:, None], ranked.sum(axis=0)
    return (2 * hits / (predicted + actual)).max(axis=0)


def calibrate(
    scores: np.ndarray,
    labels: np.ndarray,
    link: str,
    held_out: tuple[np.ndarray, np.ndarray] | None,
    weights: np.ndarray | None = None,
) -> Calibration:
    """Fits a curve and a threshold for each class. A class with no labelled positive is never predicted.

    Args:
      scores: (u, c), the model's scores of training rows: the unlabelled ones, if there are enough.
      labels: (n, c), the training labels.
      link: a key of `LINKS`, or "raw" for scores that only rank.
      held_out: scores and labels of rows that the model was not fitted to, if there are any. Without them the
        slope is the link's, and each class is held to its labelled frequency.
      weights: (n, c), the labels' importance weights.
    """
    base = frequency(labels, weights)
    if held_out is not None:
        slope, shift = platt_scaling(*held_out, scores.mean(axis=0), base)
    else:
        slope = np.full(scores.shape[1], _RAW_SLOPE / (scores.std() + 1e-9) if link == "raw" else LINKS[link][0])
        shift = match_frequency(slope * scores, base)
    thresholds = best_thresholds(expit(slope * scores.astype(np.float64) + shift))
    thresholds[~(labels > 0).any(axis=0)] = 1
    return Calibration(slope.astype(np.float64), shift.astype(np.float64), thresholds)
