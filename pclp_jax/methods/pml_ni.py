"""PML-NI (Xie and Huang, AAAI 2020): the map to the candidates is a low-rank classifier plus sparse noise."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from pclp_jax import linear
from pclp_jax.methods import start
from pclp_jax.methods.base import Fit, Method, Task


def shrink(values: np.ndarray, amount: float) -> np.ndarray:
    return np.asarray(np.sign(values) * np.maximum(np.abs(values) - amount, 0))


def shrink_singular_values(matrix: np.ndarray, amount: float) -> np.ndarray:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left * shrink(values, amount) @ right)


@dataclasses.dataclass(frozen=True)
class PmlNi(Method):
    """Minimises |S - XW|² / 2 + ridge |W|² / 2 + rank |U|_* + sparsity |V|_1 with W = U + V, by ADMM."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    ridge: float = 10.0
    rank: float = 0.5
    sparsity: float = 0.5
    iterations: int = 200

    def split(self, x: Any, targets: np.ndarray, basis: linear.Basis) -> tuple[np.ndarray, np.ndarray]:
        """U and V, for centred targets. The one basis serves every value of mu."""
        moments = np.asarray(x.T @ targets)
        u, v, multiplier, mu = np.zeros_like(moments), np.zeros_like(moments), np.zeros_like(moments), 1.0
        for _ in range(self.iterations):
            right, diagonal = moments + mu * (u + v) + multiplier, self.ridge + mu
            w = (
                right - basis.axes @ ((basis.energy / (basis.energy + diagonal))[:, None] * (basis.axes.T @ right))
            ) / diagonal
            before, u = u, shrink_singular_values(w - v - multiplier / mu, self.rank / mu)
            v = shrink(w - u - multiplier / mu, self.sparsity / mu)
            multiplier += mu * (u + v - w)
            if max(np.linalg.norm(w - u - v), np.linalg.norm(u - before)) < 1e-4 * np.linalg.norm(w):
                break
            mu = min(1.1 * mu, self.ridge + 1)
        return u, v

    def fit(self, task: Task) -> Fit:
        statistics, x = task.scaled
        x, candidates = x[task.labeled], start.filled(task.labels[task.labeled])
        basis, base = linear.principal_axes(x, linear.column_means(x)), candidates.mean(axis=0)
        u, _ = self.split(x, candidates - base, basis)
        return Fit(task.network, start.linear_variables(statistics, u, base - basis.mean @ u), "raw")
