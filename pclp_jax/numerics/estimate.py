"""How well a model tags new rows like the pool's, judged from a few of those that were chosen and labelled.

AP over the labelled rows alone misleads: chosen rows are the hard ones, and a handful of positives gives a noisy and
biased AP. So the labelled rows only teach what a held-out score says of its label. Curves drawn from that posterior
then make up labels for the whole pool, whose scores are all known, and the model is scored on each made-up set.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from pclp_jax.numerics import calibration, platt
from pclp_jax.numerics.similarity import subsample

LEVEL = 0.9
# The constants were set on training rows of three picture sets, with 60 to 100 labels.
# The prior is looser than calibration's, since AP depends on where and how sharply each class's own curve rises.
_OWN_LOG_SLOPE_VARIANCE, _OWN_SHIFT_VARIANCE = 0.5, 25.0
# A class's only positive is held out of the one fit that could find it, so its scores say little of the final model.
# Such a class counts for less, and follows the others more closely.
_LONE_WEIGHT, _LONE_SHIFT_VARIANCE = 0.3, 1.0
# What the draws leave out: curves that are not logistic, and held-out fits that are not the final one. It is a standard
# deviation on the logit of a score, shared by the classes. It grows as the labelled rows fall below this many.
_MODEL_ERROR, _SETTLED_FROM = 0.2, 60
# These bound the work: the rows that are scored in a draw, the draws, and the product of both with the classes.
_ROWS, _DRAWS, _CELLS = (500, 2000), (30, 200), 5 * 10**6


class Interval(NamedTuple):
    """A score from 0 to 100, and the ends of its 90% interval. Each is a number, or (c,). NaN if it does not exist."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Estimate(NamedTuple):
    """The estimated mAP, and each class's AP, precision and recall, on rows like the pool's."""

    mean_average_precision: Interval
    average_precision: Interval
    precision: Interval
    recall: Interval


def estimate(
    probabilities: np.ndarray,
    labels: np.ndarray,
    thresholds: np.ndarray,
    weights: np.ndarray | None = None,
    inferred: bool = False,
    given: np.ndarray | None = None,
) -> Estimate:
    """Estimates a model's scores with no test set.

    Args:
      probabilities: (n, c) for the whole pool. In labelled rows they must come from fits that did not see the labels.
      labels: (n, c) of 1, 0 and NaN, with at least one labelled row.
      thresholds: (c,). A class whose threshold is 1 is never predicted, and is taken to be ranked at random.
      weights: (n, c), the labels' importance weights, from `importance.entry_weights`.
      inferred: whether many of the labels are a model's. They then only teach the curves, and are not scored.
      given: (n, c), the labels as people gave them, if those are not `labels`.
    """
    rng, classes = np.random.default_rng(0), labels.shape[1]
    weights = np.broadcast_to(1.0, labels.shape) if weights is None else weights
    labeled = np.flatnonzero(~np.isnan(labels).all(axis=1))
    # Labelled rows stay in the pool: without them, finding a tag's clear examples would leave only its hard ones.
    pool = subsample(np.arange(len(labels)), int(np.clip(_CELLS // (_DRAWS[0] * classes), *_ROWS)), rng)
    draws = int(np.clip(_CELLS // (len(pool) * classes), *_DRAWS))

    pool_logits = _logits(probabilities[pool])
    centre, spread = pool_logits.mean(axis=0), pool_logits.std(axis=0)
    scale = np.where(thresholds < 1, 1 / np.maximum(spread, 1e-3), 0)
    fitted_rows = subsample(labeled, 10 * len(pool), rng)
    base = calibration.frequency(labels[labeled], weights[labeled])
    base = np.where(np.isnan(labels[labeled]).all(axis=0), expit(pool_logits).mean(axis=0), base)
    held_out = (_logits(probabilities[fitted_rows]) - centre) * scale
    mode, others = posterior(held_out, labels[fitted_rows], weights[fitted_rows], base, draws, rng)

    scores = (pool_logits - centre) * scale
    ranking = np.argsort(-scores, axis=0, kind="stable")
    # Real labels are scored only where a class has mostly those. A few chosen ones would bring their bias back.
    real = np.where((np.isnan(labels[pool]).mean(axis=0) < 0.5) & (not inferred), labels[pool], np.nan)
    unsorted = scores, real, probabilities[pool] > thresholds
    ranked = _Ranked(*(np.take_along_axis(each, ranking, axis=0) for each in unsorted))
    expected = ranked.expected(*mode)
    drawn = np.array([ranked.drawn(slope, shift, rng) for slope, shift in zip(*others, strict=True)])
    # Real labels leave the curves nothing to get wrong.
    deviation = _MODEL_ERROR * max(1, _SETTLED_FROM / len(labeled)) * np.isnan(ranked.given).mean()
    drawn = expit(logit(drawn.clip(0, 1)) + deviation * rng.standard_normal((draws, 1, 1)))
    # With no positive or no negative, nothing has checked a class's scores. One that was looked for in vain, and so is
    # never predicted, still counts.
    given = labels if given is None else given
    unchecked = ~((given == 0).any(axis=0) & ((given == 1).any(axis=0) | (thresholds >= 1)))
    expected[:, unchecked], drawn[..., unchecked] = np.nan, np.nan
    by_class = (_interval(expected[measure], drawn[:, measure]) for measure in range(3))
    return Estimate(_interval(_nanmean(expected[0]), _nanmean(drawn[:, 0])), *by_class)


def widest(estimates: Sequence[Estimate]) -> Estimate:
    """Returns the middle one of some estimates, with intervals that reach as far as any of theirs."""

    def joined(*intervals: Interval) -> Interval:
        values, lows, highs = np.array(intervals).swapaxes(0, 1)
        value = values[len(values) // 2]
        return Interval(value, *np.where(np.isnan(value), np.nan, [np.fmin.reduce(lows), np.fmax.reduce(highs)]))

    return Estimate(*map(joined, *estimates))


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.astype(np.float64)).clip(-2 * platt.SATURATED, 2 * platt.SATURATED).astype(np.float32)


def posterior(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, base: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Returns the (c,) Platt slopes and shifts at the mode, and (count, c) draws. `base` is each class's frequency."""
    positives = (labels == 1).sum(axis=0)
    class_weight = np.select([positives > 1, positives == 1], [1, _LONE_WEIGHT], 0)
    scores, weights = scores.astype(np.float32), (weights * ~np.isnan(labels) * class_weight).astype(np.float32)
    shift_variance = np.where(positives > 1, _OWN_SHIFT_VARIANCE, _LONE_SHIFT_VARIANCE)
    prior = platt.CurvePrior(_OWN_LOG_SLOPE_VARIANCE, shift_variance)
    slope, shift = platt.fit(scores, platt.log_loss(np.nan_to_num(labels), weights), prior, logit(base))
    return (slope, shift), platt.draw(slope, shift, scores, weights, prior, count, rng)


class _Ranked(NamedTuple):
    """The pool's (rows, c) arrays, each column by falling score. The methods give (3, c): AP, precision and recall."""

    scores: np.ndarray
    given: np.ndarray
    predicted: np.ndarray

    def expected(self, slope: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Measures with each unknown label at its probability under these curves."""
        positive = np.where(np.isnan(self.given), expit(slope * self.scores + shift), self.given)
        return self._measures(positive, np.ones(positive.shape))

    def drawn(self, slope: np.ndarray, shift: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Measures with unknown labels drawn from these curves, and real ones weighed by the Bayesian bootstrap."""
        known, mass = ~np.isnan(self.given), np.ones(self.scores.shape)
        positive = np.where(known, self.given == 1, rng.random(mass.shape) < expit(slope * self.scores + shift))
        mass[known] = rng.standard_exponential(known.sum())
        return self._measures(positive, mass)

    def _measures(self, positive: np.ndarray, mass: np.ndarray) -> np.ndarray:
        hits = mass * positive
        # The precision down to each row, given that the row itself is a positive.
        precision_at = (hits.cumsum(axis=0) - hits + mass) / mass.cumsum(axis=0)
        actual, found, claimed = (each.sum(axis=0) for each in (hits, hits * self.predicted, mass * self.predicted))
        with np.errstate(invalid="ignore"):
            return np.array([(hits * precision_at).sum(axis=0) / actual, found / claimed, found / actual])


def _nanmean(values: np.ndarray) -> np.ndarray:
    """Averages what is not NaN along the last axis. Unlike `np.nanmean`, it does not warn where all is NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1)


def _interval(value: np.ndarray, drawn: np.ndarray) -> Interval:
    """Places the spread of the draws, which lie along the first axis, about `value`.

    Most curves near the likeliest one are worse than it, so the draws' median is too low; it is moved to `value`.
    """
    exists = ~np.isnan(value) & ~np.isnan(drawn).all(axis=0)
    low, median, high = np.nanquantile(np.where(exists, drawn, 0), [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2], axis=0)
    ends = value, low + value - median, high + value - median
    return Interval(*(np.where(exists, 100 * np.clip(each, 0, 1), np.nan) for each in ends))
