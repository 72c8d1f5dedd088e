"""Class frequencies, probabilities and thresholds: from the names where labels are few, and otherwise from those."""

import numpy as np
from scipy.special import expit

from pclp_jax.numerics import calibration
from pclp_jax.numerics.calibration import Calibration

_NAMES_WORTH = 4.0  # A name that is wholly trusted counts as this many labelled positives.
_SLOPE = 2.5  # With no labels, the logits that one standard deviation of the final score is worth.


def say_of_labels(labels: np.ndarray, expected: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """(c,) from 0 to 1: how far the labels, rather than the name, decide how common a class is.

    Args:
      labels: (m, c).
      expected: (c,), the frequencies by the names. Positives that they expect in vain are evidence too.
      trust: (c,), each name's share of its class's score.
    """
    known = (~np.isnan(labels)).sum(axis=0)
    positives = (labels == 1).sum(axis=0)
    rarer_seen = np.minimum(positives, known - positives)
    rarer_expected = known * np.minimum(expected, 1 - expected)
    evidence = np.maximum(np.maximum(rarer_seen, rarer_expected), np.abs(positives - known * expected))
    return evidence / (evidence + _NAMES_WORTH * trust**2 + 1e-6)


def calibrate(
    scores: np.ndarray,
    expected: np.ndarray,
    trust: np.ndarray,
    held_out: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
    stated: np.ndarray,
) -> Calibration:
    """A curve for each class, between the one that gives the names' frequency and the one through the labels.

    Args:
      scores: (s, c), standardised, of training rows.
      expected: (c,), the frequencies by the names.
      trust: (c,), as for `say_of_labels`.
      held_out: (m, c), scores of labelled rows by fits that did not see them. There may be none.
      labels: (m, c), theirs, soft or hard.
      weights: (m, c), as for `calibration.frequency`.
      stated: those of the labels that somebody gave, and NaN for any that were inferred. Only they outweigh a name.
    """
    slope = np.full(len(expected), _SLOPE)
    shift = calibration.match_frequency(_SLOPE * scores, expected).astype(float)
    if len(labels):
        base, say = calibration.frequency(labels, weights), say_of_labels(stated, expected, trust)
        own_slope, own_shift = calibration.fit_centred(held_out, labels, scores.mean(axis=0), base)
        slope, shift = slope + say * (own_slope - slope), shift + say * (own_shift - shift)
    return Calibration(slope, shift, calibration.best_thresholds(expit(slope * scores + shift)))
