"""In the style of fPML (Yu et al., ICDM 2018): candidates and features share one low-rank factor."""

import dataclasses
import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from pclp_jax import linear
from pclp_jax.methods import start
from pclp_jax.methods.base import Fit, Method, Task


class Factors(NamedTuple):
    g: np.ndarray  # (rows, rank), not negative.
    a: np.ndarray  # (classes, rank), not negative.
    b: np.ndarray  # (features, rank).
    w: np.ndarray  # (features, classes).


def _descend(factor: np.ndarray, pull: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """One sweep of exact non-negative updates, a column at a time, on tr(F gram F') / 2 - tr(F' pull)."""
    factor = np.array(factor, order="F")
    for k in range(len(gram)):
        factor[:, k] = np.maximum(factor[:, k] + (pull[:, k] - factor @ gram[k]) / (gram[k, k] + 1e-9), 0)
    return factor


@dataclasses.dataclass(frozen=True)
class Fpml(Method):
    """Minimises |S - GA'|² + features |X - GB'|² + agreement |GA' - XW - b|² + ridge |W|², by turns."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    features: float = 1.0
    agreement: float = 1.0
    ridge: float = 10.0
    rank_share: float = 0.8  # The rank, as a share of the classes.
    iterations: int = 20

    def factorize(self, z: np.ndarray, s: np.ndarray, rng: np.random.Generator) -> Iterator[Factors]:
        """Yields the factors after each turn. The columns of `z` are centred and orthogonal."""
        rank, energy = max(1, math.ceil(self.rank_share * s.shape[1])), (z * z).sum(axis=0)[:, None]
        g, a = (rng.random((count, rank), np.float32) / rank**0.5 for count in s.shape)
        b, predicted = np.zeros((z.shape[1], rank), np.float32), s
        for _ in range(max(self.iterations, 1)):
            wanted, weight = s + self.agreement * predicted, 1 + self.agreement
            g = _descend(g, wanted @ a + self.features * (z @ b), weight * a.T @ a + self.features * b.T @ b)
            a = _descend(a, wanted.T @ g, weight * g.T @ g)
            b = np.linalg.lstsq(g.T @ g, g.T @ z)[0].T
            w = self.agreement * (z.T @ g) @ a.T / (self.agreement * energy + self.ridge + 1e-9)
            predicted = z @ w + g.mean(axis=0) @ a.T
            yield Factors(g, a, b, w)

    def fit(self, task: Task) -> Fit:
        statistics, x = task.scaled
        x = x[task.labeled]
        basis = linear.principal_axes(x, linear.column_means(x))
        *_, last = self.factorize(basis.project(x), start.filled(task.labels[task.labeled]), task.rng(1))
        return Fit(
            task.network, start.linear_variables(statistics, *basis.lift(last.w, last.g.mean(axis=0) @ last.a.T)), "raw"
        )
