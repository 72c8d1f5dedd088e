"""A method after fPML (Yu et al., ICDM 2018): candidates and features share one low-rank factor.

Only the method's outline was available, so this is a reconstruction.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat

from pclp_jax._ranges import Epochs, Probability
from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.numerics import linear

_TINY = 1e-9  # Keeps a divisor above 0 where a factor's column, or a weight, is 0.


class Factors(NamedTuple):
    """The factors of fPML: GA' is the denoised candidates, GB' the features, and XW the prediction.

    Attributes:
      g: (rows, rank), not negative.
      a: (classes, rank), not negative.
      b: (features, rank).
      w: (features, classes).
    """

    g: np.ndarray
    a: np.ndarray
    b: np.ndarray
    w: np.ndarray


def _descend(factor: np.ndarray, pull: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """One sweep of exact non-negative updates, a column at a time, on tr(F gram F') / 2 - tr(F' pull)."""
    factor = np.array(factor, order="F")
    for k in range(len(gram)):
        newton_step = (pull[:, k] - factor @ gram[k]) / (gram[k, k] + _TINY)
        factor[:, k] = np.maximum(factor[:, k] + newton_step, 0)
    return factor


@dataclasses.dataclass(frozen=True)
class Fpml(Method):
    """Minimises |S - GA'|² + features |X - GB'|² + agreement |GA' - XW - b|² + ridge |W|², by turns."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    features: NonNegativeFloat = 1.0
    """The weight of the error in the low-rank factorisation of the features."""
    agreement: NonNegativeFloat = 1.0
    """The weight of the predictor's fit to the denoised candidates."""
    ridge: NonNegativeFloat = 10.0
    """The ridge penalty on the predictor's weights."""
    rank_share: Probability = 0.8
    """The rank of the factorisation, as a share of the number of classes."""
    iterations: Epochs = 20
    """The rounds of alternating minimisation, each through all four factors. At least one is made."""

    def factorize(self, z: np.ndarray, s: np.ndarray, rng: np.random.Generator) -> Iterator[Factors]:
        """Yields the factors after each turn.

        Args:
          z: (n, k), the features, in centred and orthogonal columns.
          s: (n, c), the candidates.
          rng: draws the first G and A.
        """
        rank = max(1, math.ceil(self.rank_share * s.shape[1]))
        energy = (z * z).sum(axis=0)[:, None]
        g, a = (rng.random((count, rank), np.float32) / rank**0.5 for count in s.shape)
        b, predicted = np.zeros((z.shape[1], rank), np.float32), s
        for _ in range(max(self.iterations, 1)):
            # GA' is drawn to the candidates and to the prediction at once.
            wanted, weight = s + self.agreement * predicted, 1 + self.agreement
            pull = wanted @ a + self.features * (z @ b)
            g = _descend(g, pull, weight * a.T @ a + self.features * b.T @ b)
            a = _descend(a, wanted.T @ g, weight * g.T @ g)
            b = np.linalg.lstsq(g.T @ g, g.T @ z)[0].T
            w = self.agreement * (z.T @ g) @ a.T / (self.agreement * energy + self.ridge + _TINY)
            predicted = z @ w + g.mean(axis=0) @ a.T
            yield Factors(g, a, b, w)

    def fit(self, task: Task) -> FitResult:
        x, candidates = task.scaled[1][task.labeled], start.impute(task.labels[task.labeled])
        basis = linear.principal_axes(x, linear.column_means(x))
        *_, last = self.factorize(basis.project(x), candidates, task.rng(1))
        kernel, bias = basis.lift(last.w, last.g.mean(axis=0) @ last.a.T)
        return FitResult(task.network, start.linear_variables(task, kernel, bias), "raw")
