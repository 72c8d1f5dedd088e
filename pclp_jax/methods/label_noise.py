"""How often an absent label is a candidate, estimated from the candidates alone."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import expit, logit

from pclp_jax.numerics import calibration

# The variances of the normal priors. The first two are weak, and matter only for a class with few candidates.
_SLOPE_VARIANCE = 1.0  # The slope is expected near 1.
_SHIFT_VARIANCE = 10.0  # A shift is expected near its class's mean score.
_OWN_RATE_VARIANCE = 0.3**2  # A class's logit of rho is expected near the common one.

_SLOPE_RANGE = (0.5, 20)
_COMMON_RATE_RANGE = (-12, 2)  # The bounds of the common rho as logits: from none to nearly nine in ten.
_FIRST_SLOPE = 1.5  # Noise flattens the scores, so the true labels' curve is steeper than the candidates'.
_LARGEST_LOGIT = 60  # Its exponential is still finite in float32.


class NoiseModel(NamedTuple):
    """A label is true with probability sigmoid(slope * score + shift); otherwise it is a candidate with `rate`.

    Attributes:
      slope: one factor for all classes.
      shift: (c,), each class's offset.
      rate: (c,), each class's noise rate rho.
    """

    slope: float
    shift: np.ndarray
    rate: np.ndarray


def estimate(scores: np.ndarray, candidates: np.ndarray) -> NoiseModel:
    """Fits the most probable `NoiseModel` to the candidates.

    The rate is the floor under which the share of candidates does not fall, however low the score. Each
    class's rate is drawn towards a common one.

    Args:
      scores: (n, c), held-out logits of being a candidate.
      candidates: (n, c), with NaN for unknown.
    """
    scores, candidates = calibration.thinned(scores), calibration.thinned(candidates)
    known, is_candidate, classes = ~np.isnan(candidates), candidates == 1, candidates.shape[1]
    centre = scores.mean(axis=0, dtype=float)
    scores = (scores - centre).astype(np.float32)

    def unpack(values: np.ndarray) -> tuple[float, float, np.ndarray, np.ndarray]:
        return values[0], values[1], values[2 : 2 + classes], values[2 + classes :]

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope, common_rate, shift, own_rate = unpack(values)
        logits = np.float32(slope) * scores + shift.astype(np.float32)
        odds = np.exp(np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT))
        rate = expit(common_rate + own_rate).astype(np.float32).clip(1e-12, 1 - 1e-6)
        p_true, p_candidate, p_other = odds / (1 + odds), (odds + rate) / (1 + odds), (1 - rate) / (1 + odds)

        loss = -(known * np.log(np.where(is_candidate, p_candidate, p_other))).sum(dtype=float)
        loss += (slope - 1) ** 2 / (2 * _SLOPE_VARIANCE)
        loss += ((shift - centre) ** 2).sum() / (2 * _SHIFT_VARIANCE)
        loss += own_rate @ own_rate / (2 * _OWN_RATE_VARIANCE)

        error = known * (1 - is_candidate / p_candidate)
        by_logit, by_rate = error * p_true, error.sum(axis=0, dtype=float) * rate
        by_slope = (by_logit * scores).sum(dtype=float) + (slope - 1) / _SLOPE_VARIANCE
        by_shift = by_logit.sum(axis=0, dtype=float) + (shift - centre) / _SHIFT_VARIANCE
        by_own_rate = by_rate + own_rate / _OWN_RATE_VARIANCE
        return loss, np.concatenate([[by_slope, by_rate.sum()], by_shift, by_own_rate])

    # rho cannot exceed the rarest class's share of candidates, so it starts at half of that.
    first_rate = logit(calibration.frequency(candidates).min() / 2)
    first = np.concatenate([[_FIRST_SLOPE, first_rate], centre - 1, np.zeros(classes)])
    bounds = [_SLOPE_RANGE, _COMMON_RATE_RANGE] + [(None, None)] * (2 * classes)
    options = {"maxiter": 150, "ftol": 1e-7}
    slope, common_rate, shift, own_rate = unpack(
        scipy.optimize.minimize(loss_and_gradient, first, jac=True, bounds=bounds, options=options).x
    )
    return NoiseModel(float(slope), shift - slope * centre, expit(common_rate + own_rate))


def unbiased_labels(candidates: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Returns u = (s - rho) / (1 - rho), whose expectation is the true label, for s (n, c) and rho (c,)."""
    return (candidates - rate) / (1 - rate)
