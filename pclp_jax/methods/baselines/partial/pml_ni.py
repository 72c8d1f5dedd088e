"""PML-NI (Xie and Huang, AAAI 2020): the map to the candidates is a low-rank classifier plus sparse noise."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from pclp_jax._ranges import Epochs
from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.numerics import linear

_GROWTH = 1.1  # The factor by which ADMM's mu grows in each iteration, as in the authors' code.
_TOLERANCE = 1e-4  # ADMM stops at this change relative to |W|, which is within reach of float32.


def shrink(values: np.ndarray, amount: float) -> np.ndarray:
    """Moves each entry towards 0 by `amount`: the proximal step of the L1 norm."""
    return np.asarray(np.sign(values) * np.maximum(np.abs(values) - amount, 0))


def shrink_singular_values(matrix: np.ndarray, amount: float) -> np.ndarray:
    """The proximal step of the trace norm."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left * shrink(values, amount) @ right)


def _solve(basis: linear.Basis, diagonal: float, right: np.ndarray) -> np.ndarray:
    """Returns (X'X + diagonal I)⁻¹ right, from the principal axes of X. The one basis serves every diagonal."""
    along_axes = (basis.energy / (basis.energy + diagonal))[:, None] * (basis.axes.T @ right)
    return (right - basis.axes @ along_axes) / diagonal


@dataclasses.dataclass(frozen=True)
class PmlNi(Method):
    """Minimises |S - XW|² / 2 + ridge |W|² / 2 + rank |U|_* + sparsity |V|_1 with W = U + V, by ADMM."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    ridge: NonNegativeFloat = 10.0
    """The ridge penalty on the whole map W from features to candidates; the paper's lambda."""
    rank: NonNegativeFloat = 0.5
    """The penalty on the trace norm of the classifier U; the paper's beta."""
    sparsity: NonNegativeFloat = 0.5
    """The penalty on the L1 norm of the noise map V; the paper's gamma."""
    iterations: Epochs = 200
    """The most iterations of the ADMM solver."""

    def split(self, x: Any, targets: np.ndarray, basis: linear.Basis) -> tuple[np.ndarray, np.ndarray]:
        """Solves for U and V, each (d, c), given rows (n, d), their centred candidates and their principal axes."""
        xty = np.asarray(x.T @ targets)
        u, v, multiplier = (np.zeros_like(xty) for _ in range(3))
        mu = 1.0
        for _ in range(self.iterations):
            previous = u
            w = _solve(basis, self.ridge + mu, xty + mu * (u + v) + multiplier)
            u = shrink_singular_values(w - v - multiplier / mu, self.rank / mu)
            v = shrink(w - u - multiplier / mu, self.sparsity / mu)
            multiplier += mu * (u + v - w)
            if max(np.linalg.norm(w - u - v), np.linalg.norm(u - previous)) < _TOLERANCE * np.linalg.norm(w):
                break
            mu = min(_GROWTH * mu, self.ridge + 1)  # Far above the ridge, the steps stall short of the minimum.
        return u, v

    def fit(self, task: Task) -> FitResult:
        x, candidates = task.scaled[1][task.labeled], start.impute(task.labels[task.labeled])
        basis, base = linear.principal_axes(x, linear.column_means(x)), candidates.mean(axis=0)
        u, _ = self.split(x, candidates - base, basis)
        return FitResult(task.network, start.linear_variables(task, u, base - basis.mean @ u), "raw")
