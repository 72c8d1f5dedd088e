"""Class frequencies, probabilities and thresholds: from the names where labels are few, and otherwise from those."""

import numpy as np
from scipy.special import expit, logit

from pclp_jax.methods.base import FitResult, Task
from pclp_jax.methods.closed_form.tagger.presence import Presence
from pclp_jax.methods.closed_form.tagger.zero_shot import ZeroShot
from pclp_jax.numerics import calibration
from pclp_jax.numerics.calibration import Calibration

_NAMES_WORTH = 4.0  # A name that is wholly trusted counts as this many labelled positives.
_SLOPE = 2.0  # With no labels, the logits that one standard deviation of the final score is worth.
# For a name that fits the subject: the highest probability in the training pictures, which leaves new ones room below
# 0.9, and the lowest slope.
_SUREST, _FLATTEST = 0.8, 0.3
_WHOLLY_DOUBTED, _ALL_DOUBTED = 0.5, 0.25  # Those apply in full from this `fits_subject`, or this mean of all names'.
_HIGHEST_THRESHOLD = 0.999  # A threshold of 1 means that a class is withheld.


def label_weight(labels: np.ndarray, expected: np.ndarray, name_weight: np.ndarray) -> np.ndarray:
    """Returns (c,) weights from 0 to 1: how far the labels, rather than the name, decide how common a class is.

    Args:
      labels: (m, c), with NaN for unknown.
      expected: (c,), the frequencies by the names. Positives that they expect in vain are evidence too.
      name_weight: (c,), each name's share of its class's score.
    """
    known = (~np.isnan(labels)).sum(axis=0)
    positives = (labels == 1).sum(axis=0)
    rarer_seen = np.minimum(positives, known - positives)
    rarer_expected = known * np.minimum(expected, 1 - expected)
    evidence = np.maximum(np.maximum(rarer_seen, rarer_expected), np.abs(positives - known * expected))
    return evidence / (evidence + _NAMES_WORTH * name_weight**2 + 1e-6)


def calibrate(
    scores: np.ndarray,
    zero_shot: ZeroShot,
    name_weight: np.ndarray,
    is_picked: np.ndarray,
    held_out: np.ndarray,
    labels: np.ndarray,
    stated: np.ndarray,
    weights: np.ndarray | None = None,
) -> Calibration:
    """Fits each class's curve, between the one that gives the name's frequency and Platt scaling of the labels.

    A class whose name cannot tell is withheld until somebody has given an example of it.

    Args:
      scores: (s, c), the standardised scores of training rows.
      zero_shot: what the names say.
      name_weight: (c,), each name's share of its class's score.
      is_picked: (c,), the classes whose labels are no fair sample. The name alone says how common they are.
      held_out: (m, c), scores of labelled rows by fits that did not see them. There may be none.
      labels: (m, c), the soft or hard labels of those rows.
      stated: those of the labels that somebody gave, and NaN for any that were inferred. Only they outweigh a name.
      weights: (m, c), the labels' importance weights.
    """
    presence, expected = zero_shot.presence, zero_shot.presence.frequencies
    pull, of_labels = np.zeros(len(expected)), np.zeros((2, len(expected)))
    if len(labels):
        base = calibration.frequency(labels, weights)
        pull = np.where(is_picked, 0, label_weight(stated, expected, name_weight))
        of_labels = np.array(calibration.platt_scaling(held_out, labels, scores.mean(axis=0), base))

    def curve(names_slope: np.ndarray) -> np.ndarray:
        of_names = np.array([names_slope, calibration.match_frequency(names_slope * scores, expected)])
        return of_names + pull * (of_labels - of_names)

    # A flatter curve says how unsure the names are. It is no reason to tag other pictures.
    slope, shift = curve(np.full(len(expected), _SLOPE))
    damped_slope, damped_shift = curve(_damped_slopes(scores, presence))
    cuts = (logit(calibration.best_thresholds(expit(slope * scores + shift))) - shift) / slope
    thresholds = expit(damped_slope * cuts + damped_shift).clip(max=_HIGHEST_THRESHOLD)
    is_withheld = (presence.in_doubt | zero_shot.lacks_text) & ~(stated == 1).any(axis=0)
    return Calibration(damped_slope, damped_shift, np.where(is_withheld, 1, thresholds))


def _damped_slopes(scores: np.ndarray, presence: Presence) -> np.ndarray:
    """Returns (c,) slopes. A name that fits the subject also fits its class's lookalikes, so it is never sure."""
    room = logit(_SUREST) - logit(presence.frequencies)
    flat = (room / np.maximum(scores.max(axis=0), 1e-6)).clip(_FLATTEST, _SLOPE)
    # In an archive of one subject the other names are doubted too, but for those of classes in most of its pictures.
    of_archive = presence.fits_subject.mean() * (presence.frequencies < 0.5)
    doubt = np.maximum(presence.fits_subject / _WHOLLY_DOUBTED, of_archive / _ALL_DOUBTED).clip(max=1)
    return _SLOPE + doubt * (flat - _SLOPE)


def held_out_rows(task: Task, fit: FitResult) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the held-out scores, labels and importance weights of the labelled rows and any validation rows."""
    held_out = task.score_val(fit.network, fit.variables)
    labels = task.val[1] if task.val else held_out
    weights = np.vstack([task.weights[task.labeled], np.ones_like(labels)])
    if fit.held_out is not None:
        held_out, labels = np.vstack([fit.held_out, held_out]), np.vstack([task.labels[task.labeled], labels])
    return held_out, labels, weights
