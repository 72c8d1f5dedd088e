"""Regression on labelled and unlabelled rows together, in their principal axes. s is the size of the folds' sample."""

import dataclasses
from typing import Any

import numpy as np
import scipy.linalg

from pclp_jax.methods.closed_form.readouts import Readout
from pclp_jax.numerics import linear

_MOST_AXES = 768


@dataclasses.dataclass(frozen=True)
class PcaSpace:
    """Rows in the coordinates of their principal axes. It depends on no label, so a session makes it once.

    Attributes:
      basis: from a row to its coordinates.
      z: (s, k), the coordinates.
      gram: (k, k), z'z.
    """

    basis: linear.Basis
    z: np.ndarray
    gram: np.ndarray

    @classmethod
    def of(cls, x: Any, level: int | None = None, damping: int = 0) -> "PcaSpace":
        """The space of the rows `x`, (s, d).

        With a `level`, the axes stronger than that one are evened out, so that none dominates. Weaker ones, which
        are mostly noise, are damped to the power `damping`. Rows then have a mean square length of 1.
        """
        basis = mean, axes, energy = linear.principal_axes(x, linear.column_means(x), _MOST_AXES)
        if level is not None:
            softened = energy + energy[min(level, len(energy) - 1)]
            square_scale = (energy / softened) ** damping / softened
            square_scale *= x.shape[0] / (square_scale @ energy)
            basis = linear.Basis(mean, axes * np.sqrt(square_scale), energy * square_scale)
        return cls(basis, basis.project(x), np.diag(basis.energy))

    def readout(self, weights: np.ndarray) -> Readout:
        """The standardised scores `z @ weights`, for weights (fits, k, c)."""
        kernels, bias = self.basis.lift(weights, np.zeros(1))
        return Readout(self.z @ weights, {"linear": kernels, "bias": bias}).standardized()


class Regression:
    """Weighted ridge regression in a space, factorised once for any number of targets.

    Args:
      space: the rows.
      heavy: (fits, s), the rows that weigh 1 in each fit.
      light: the weight of the others.
      penalty: on the square of the weights.
    """

    def __init__(self, space: PcaSpace, heavy: np.ndarray, light: float, penalty: float) -> None:
        self.space, self.row_weights = space, np.where(heavy, 1, light).astype(np.float32)[..., None]
        all_light = light * space.gram + penalty * np.eye(len(space.gram), dtype=np.float32)
        grams = (all_light + (1 - light) * (z.T @ z) for z in (space.z[rows] for rows in heavy))
        self._factors = [scipy.linalg.cho_factor(gram, check_finite=False) for gram in grams]

    def weights(self, targets: np.ndarray) -> np.ndarray:
        """(fits, k, c) for each fit's targets, (fits, s, c)."""
        moments = self.space.z.T @ (self.row_weights * (targets - targets.mean(axis=1, keepdims=True)))
        solved = [scipy.linalg.cho_solve(factor, each) for factor, each in zip(self._factors, moments, strict=True)]
        return np.stack(solved).astype(np.float32)
