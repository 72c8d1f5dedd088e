"""Hierarchical Platt scaling, with a curve for each class: logit = exp(a + a_j) score + expected_j + b + b_j.

Calibration, the estimate and the search for mistakes each fit such curves, under a loss and a prior of their own.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import expit

# A logit this far from 0 is a probability of 0 or 1 for every purpose here.
SATURATED = 20

# A loss maps (n, c) logits to its sum, and its (n, c) derivative by each logit.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class CurvePrior(NamedTuple):
    """The variances of normal priors about 0, for scores of unit spread.

    Attributes:
      own_log_slope, own_shift: the variances of a_j and b_j; a number, or one for each class.
      shared_log_slope, shared_shift: those of a and b, which only keep the slope finite on separable labels.
    """

    own_log_slope: float | np.ndarray = 0.04
    own_shift: float | np.ndarray = 1.0
    shared_log_slope: float = 4.0
    shared_shift: float = 25.0

    def variances(self, classes: int) -> np.ndarray:
        """Returns (2, 1 + classes) variances: log-slopes above shifts, and in each row the shared one first."""
        variances = np.empty((2, 1 + classes))
        variances[:, 0] = self.shared_log_slope, self.shared_shift
        variances[0, 1:], variances[1, 1:] = self.own_log_slope, self.own_shift
        return variances


def log_loss(labels: np.ndarray, weights: np.ndarray) -> Loss:
    """Returns the cross-entropy to (n, c) soft or hard `labels`, without NaN. An entry of weight 0 is ignored."""

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        softplus = np.maximum(logits, 0) + np.log(1 + np.exp(-np.abs(logits)))  # `logaddexp` is far slower.
        total = (weights * (softplus - labels * logits)).sum(dtype=float)
        return total, weights * (np.exp(logits - softplus) - labels)

    return loss


def fit(
    scores: np.ndarray, loss: Loss, prior: CurvePrior, expected: np.ndarray | float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (c,) slopes and shifts at the posterior's mode, for (n, c) float32 scores without NaN."""
    variances = prior.variances(scores.shape[1]).ravel()

    def curve(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_slopes, shifts = unknowns.reshape(2, -1)
        return np.exp(log_slopes[0] + log_slopes[1:]), expected + shifts[0] + shifts[1:]

    def objective_and_gradient(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        slope, shift = curve(unknowns)
        total, by_logit = loss(slope.astype(np.float32) * scores + shift.astype(np.float32))
        by_log_slope, by_shift = slope * (by_logit * scores).sum(axis=0, dtype=float), by_logit.sum(axis=0, dtype=float)
        gradient = np.concatenate([[by_log_slope.sum()], by_log_slope, [by_shift.sum()], by_shift])
        pull = unknowns / variances
        return total + unknowns @ pull / 2, gradient + pull

    best = scipy.optimize.minimize(
        objective_and_gradient,
        np.zeros(len(variances)),
        jac=True,
        bounds=[(-SATURATED, SATURATED)] * len(variances),
        options={"ftol": 1e-7, "maxiter": 100},
    )
    return curve(best.x)


def draw(
    slope: np.ndarray,
    shift: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    prior: CurvePrior,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws (count, c) slopes and shifts from Laplace's approximation about a mode that `fit` found under `log_loss`.

    Given the shared pair (a, b) the classes are independent, so only 2 x 2 matrices are inverted.
    """
    probabilities = expit(slope * scores + shift)
    curvature = weights * probabilities * (1 - probabilities)
    by_unknown = np.stack([slope * scores, np.ones_like(scores)])  # How a logit moves with the log-slope and the shift.
    information = np.einsum("nc,inc,jnc->cij", curvature, by_unknown, by_unknown)
    precisions = 1 / prior.variances(len(slope)).T[:, :, None] * np.eye(2)

    own_covariance = np.linalg.inv(information + precisions[1:])
    # How far a class's own pair moves back when the shared pair moves.
    undoing = own_covariance @ information
    shared_covariance = np.linalg.inv(precisions[0] + (information - information @ undoing).sum(axis=0))

    shared = rng.standard_normal((count, 2)) @ np.linalg.cholesky(shared_covariance).T
    own = np.einsum("cij,dcj->dci", np.linalg.cholesky(own_covariance), rng.standard_normal((count, len(slope), 2)))
    moved = shared[:, None] - np.einsum("cij,dj->dci", undoing, shared) + own
    return slope * np.exp(moved[..., 0]), shift + moved[..., 1]
