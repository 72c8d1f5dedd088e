"""Class frequencies, probabilities and thresholds: from the names where labels are few, and otherwise from those."""

import numpy as np
from scipy.special import expit, logit

from pclp_jax.methods.closed_form.tagger.presence import Presence
from pclp_jax.numerics import calibration
from pclp_jax.numerics.calibration import Calibration

_NAMES_WORTH = 4.0  # A name that is wholly trusted counts as this many labelled positives.
_SLOPE = 2.0  # With no labels, the logits that one standard deviation of the final score is worth.
# For a name that fits the subject: the highest probability in the training pictures, which leaves new ones room below
# 0.9, and the lowest slope.
_SUREST, _FLATTEST = 0.8, 0.3
_WHOLLY_DOUBTED, _ALL_DOUBTED = 0.5, 0.25  # They hold from this `fits_subject` of a name, and this mean of all names.
_HIGHEST = 0.999  # Of the thresholds, since 1 means that a class is withheld.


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
    by_names: Presence,
    trust: np.ndarray,
    held_out: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
    stated: np.ndarray,
) -> Calibration:
    """A curve for each class, between the one that gives the names' frequency and the one through the labels.

    Args:
      scores: (s, c), standardised, of training rows.
      by_names: what the names say.
      trust: (c,), as for `say_of_labels`.
      held_out: (m, c), scores of labelled rows by fits that did not see them. There may be none.
      labels: (m, c), theirs, soft or hard.
      weights: (m, c), as for `calibration.frequency`.
      stated: those of the labels that somebody gave, and NaN for any that were inferred. Only they outweigh a name.
    """
    expected, say, own = by_names.frequencies, np.zeros(len(trust)), np.zeros((2, len(trust)))
    if len(labels):
        base, say = calibration.frequency(labels, weights), say_of_labels(stated, expected, trust)
        own = np.array(calibration.platt_scaling(held_out, labels, scores.mean(axis=0), base))

    def curve(names_slope: np.ndarray) -> np.ndarray:
        of_names = np.array([names_slope, calibration.match_frequency(names_slope * scores, expected)])
        return of_names + say * (own - of_names)

    # A flatter curve says how unsure the names are. It is no reason to tag other pictures.
    (slope, shift), (modest_slope, modest_shift) = curve(np.full(len(trust), _SLOPE)), curve(_modest(scores, by_names))
    cuts = (logit(calibration.best_thresholds(expit(slope * scores + shift))) - shift) / slope
    return Calibration(modest_slope, modest_shift, expit(modest_slope * cuts + modest_shift).clip(max=_HIGHEST))


def _modest(scores: np.ndarray, by_names: Presence) -> np.ndarray:
    """(c,) slopes. A name that fits the subject also fits what only resembles its class, so it is never sure."""
    room = logit(_SUREST) - logit(by_names.frequencies)
    flat = (room / np.maximum(scores.max(axis=0), 1e-6)).clip(_FLATTEST, _SLOPE)
    # In an archive of one subject the other names are doubted too, but for those of classes in most of its pictures.
    of_archive = by_names.fits_subject.mean() * (by_names.frequencies < 0.5)
    doubt = np.maximum(by_names.fits_subject / _WHOLLY_DOUBTED, of_archive / _ALL_DOUBTED).clip(max=1)
    return _SLOPE + doubt * (flat - _SLOPE)
