"""Ridge regression on labelled and unlabelled rows, in their principal axes. s is the size of the folds' sample."""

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
      basis: maps a row to its coordinates.
      z: (s, k), the coordinates.
      gram: (k, k), z'z.
    """

    basis: linear.Basis
    z: np.ndarray
    gram: np.ndarray

    @classmethod
    def of(cls, x: Any, whitened: int | None = None, damping: int = 0) -> "PcaSpace":
        """Returns the space of the (s, d) rows `x`.

        If `whitened` is given, about that many leading axes are whitened, so that none dominates. Weaker ones, which
        are mostly noise, are damped to the power `damping`. Rows then have a mean square length of 1.
        """
        basis = mean, axes, energy = linear.principal_axes(x, linear.column_means(x), _MOST_AXES)
        if whitened is not None:
            softened = energy + energy[min(whitened, len(energy) - 1)]
            square_scale = (energy / softened) ** damping / softened
            square_scale *= x.shape[0] / (square_scale @ energy)
            basis = linear.Basis(mean, axes * np.sqrt(square_scale), energy * square_scale)
        return cls(basis, basis.project(x), np.diag(basis.energy))

    def readout(self, weights: np.ndarray) -> Readout:
        """Returns the standardised readout `z @ weights`, for weights (fits, k, c)."""
        kernels, bias = self.basis.lift(weights, np.zeros(1))
        return Readout(self.z @ weights, {"linear": kernels, "bias": bias}).standardized()


class WeightedRidge:
    """Ridge regression with sample weights, factorised once for any number of targets.

    Args:
      space: the rows.
      labeled: (fits, s), the rows that weigh 1 in each fit.
      unlabeled_weight: the sample weight of the other rows.
      penalty: the ridge penalty.
    """

    def __init__(self, space: PcaSpace, labeled: np.ndarray, unlabeled_weight: float, penalty: float) -> None:
        self.space, self.sample_weights = space, np.where(labeled, 1, unlabeled_weight).astype(np.float32)[..., None]
        all_unlabeled = unlabeled_weight * space.gram + penalty * np.eye(len(space.gram), dtype=np.float32)
        grams = (all_unlabeled + (1 - unlabeled_weight) * (z.T @ z) for z in (space.z[rows] for rows in labeled))
        self._factors = [scipy.linalg.cho_factor(gram, check_finite=False) for gram in grams]

    def solve(self, targets: np.ndarray) -> np.ndarray:
        """Returns the (fits, k, c) coefficients for each fit's targets, (fits, s, c)."""
        moments = self.space.z.T @ (self.sample_weights * (targets - targets.mean(axis=1, keepdims=True)))
        solved = [scipy.linalg.cho_solve(factor, each) for factor, each in zip(self._factors, moments, strict=True)]
        return np.stack(solved).astype(np.float32)
