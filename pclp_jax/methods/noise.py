"""How often an absent label is a candidate, estimated from the candidates alone."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import expit, logit

from pclp_jax import calibration

_SPREAD = 0.3  # Of the logits of the classes' rates.


class Noise(NamedTuple):
    """A label is true with probability sigmoid(slope * score + shift); otherwise it is a candidate with `rate`."""

    slope: float
    shift: np.ndarray
    rate: np.ndarray


def estimate(scores: np.ndarray, candidates: np.ndarray) -> Noise:
    """The maximum of the likelihood, given held-out logits of being a candidate.

    The rate is the floor under which the share of candidates does not fall, however low the score. Each
    class's is drawn towards a common one.
    """
    scores, candidates = calibration.thinned(scores), calibration.thinned(candidates)
    known, given, count = ~np.isnan(candidates), candidates == 1, candidates.shape[1]
    centre = scores.mean(axis=0, dtype=float)
    scores = (scores - centre).astype(np.float32)

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        slope, common, shift, own = values[0], values[1], values[2 : 2 + count], values[2 + count :]
        odds = np.exp(np.clip(np.float32(slope) * scores + shift.astype(np.float32), -60, 60))
        rate = expit(common + own).astype(np.float32).clip(1e-12, 1 - 1e-6)
        true, present = odds / (1 + odds), (odds + rate) / (1 + odds)
        loss = -(known * np.log(np.where(given, present, (1 - rate) / (1 + odds)))).sum(dtype=float)
        loss += own @ own / (2 * _SPREAD**2) + ((shift - centre) ** 2).sum() / 20 + (slope - 1) ** 2 / 2
        error = known * (1 - given / present)
        by_logit, by_rate = error * true, error.sum(axis=0, dtype=float) * rate
        by_slope = (by_logit * scores).sum(dtype=float) + slope - 1
        by_shift = by_logit.sum(axis=0, dtype=float) + (shift - centre) / 10
        return loss, np.concatenate([[by_slope, by_rate.sum()], by_shift, by_rate + own / _SPREAD**2])

    first = np.concatenate([[1.5, logit(calibration.frequency(candidates).min() / 2)], centre - 1, np.zeros(count)])
    bounds = [(0.5, 20), (-12, 2)] + [(None, None)] * (2 * count)
    best = scipy.optimize.minimize(objective, first, jac=True, bounds=bounds, options={"maxiter": 150, "ftol": 1e-7}).x
    return Noise(float(best[0]), best[2 : 2 + count] - best[0] * centre, expit(best[1] + best[2 + count :]))


def unbiased_labels(candidates: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """u = (s - rho) / (1 - rho), whose expectation is the true label. It takes JAX arrays too."""
    return (candidates - rate) / (1 - rate)
