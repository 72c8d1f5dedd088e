"""A reconstruction of MILI-PML (Gong, Yuan and Bao, NeurIPS 2021), from its abstract: no paper or code was at hand.

It alternates between a linear predictor and the choice, within the candidates, of the labels that have the most
mutual information with the features. The estimate of that information is our own.
"""

import dataclasses
from typing import ClassVar

import numpy as np
from scipy.special import expit

from pclp_jax._ranges import Rounds
from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.numerics import calibration, linear


def most_informative(probabilities: np.ndarray, frequency: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The labels y within the candidates that maximise the sum of log p(y_j | x) / p(y_j), an estimate of I(x; y).

    Each entry adds more as a 1 than as a 0 just where p(y_j = 1 | x) is above the class's frequency. A row that
    has candidates keeps at least one: that whose odds are raised most.

    Args:
      probabilities: (n, c), p(y_j = 1 | x), from a fit that did not see the row.
      frequency: (c,), p(y_j = 1), inside (0, 1).
      candidates: (n, c), with NaN for unknown.

    Returns:
      (n, c): 1, 0, and NaN where the candidates have it.
    """
    probabilities = probabilities.clip(1e-6, 1 - 1e-6)  # A regression can leave (0, 1).
    gain = np.log(probabilities / frequency) - np.log((1 - probabilities) / (1 - frequency))
    gain = np.where(candidates == 1, gain, -np.inf)
    kept = (gain > 0) | (gain == gain.max(axis=1, keepdims=True))
    return candidates * kept


@dataclasses.dataclass(frozen=True)
class MiliPml(Method):
    """MILI-PML, reconstructed: ridge regression, by turns with keeping the candidates that the features speak for."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    iterations: Rounds = 5
    """The rounds in which true labels are chosen among the candidates. With 0, every candidate is taken as true."""

    def fit(self, task: Task) -> FitResult:
        x, candidates = task.scaled[1][task.labeled], task.labels[task.labeled]
        basis = linear.principal_axes(x, linear.column_means(x))
        z, origin = basis.project(x), np.zeros(len(basis.energy), np.float32)

        labels, fit = candidates, linear.ridge(z, candidates, origin, groups=task.groups_of(task.labeled))
        for _ in range(self.iterations):
            labels = most_informative(fit.held_out, calibration.frequency(labels), candidates)
            # The penalty stays: labels that a predictor chose would make it seem better than it is.
            fit = linear.ridge(z, labels, origin, np.array([fit.penalty]))

        fit = linear.as_logits(fit, labels)
        kernel, bias = basis.lift(fit.kernel, fit.bias)
        cleaned = expit(task.scaled[1] @ kernel + bias)  # It stands where an entry is unknown.
        cleaned[task.labeled] = np.where(np.isnan(labels), cleaned[task.labeled], labels)
        return FitResult(task.network, start.linear_variables(task, kernel, bias), "bce", cleaned=cleaned)
