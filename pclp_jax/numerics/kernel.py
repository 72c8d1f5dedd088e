"""Gaussian kernel regression through a bounded number of rows, the landmarks (Williams and Seeger, 2001).

Rows may be dense or sparse throughout. Memory grows with the rows and the landmarks, never with the rows' square.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

_BLOCK = 4096  # The rows whose kernel is in memory at once.
# Added to the landmarks' own kernel, so that it can be factorised where they coincide. Coarser numbers need more.
_JITTER = {"float32": 1e-2, "float64": 1e-5}


def rbf_kernel(x: Any, landmarks: Any, gamma: Any, xp: Any = np) -> Any:
    """The Gaussian kernel exp(-gamma |x - landmark|²).

    Args:
      x: (n, d).
      landmarks: (k, d), dense.
      gamma: a scalar.
      xp: numpy or jax.numpy.

    Returns:
      (n, k).
    """
    square_lengths = (x * x).sum(axis=1)[:, None] + (landmarks * landmarks).sum(axis=1)
    return xp.exp(-gamma * (square_lengths - 2 * (x @ landmarks.T)))


def gamma_for(landmarks: np.ndarray, sharpness: float) -> np.float32:
    """The gamma at which two typical rows of `landmarks`, (k, d), have a nearness of exp(-sharpness)."""
    typical_square_distance = 2 * landmarks.var(axis=0).sum()
    return np.float32(sharpness / (typical_square_distance + 1e-12))


class Nystrom(NamedTuple):
    """Features in which ridge regression is kernel ridge regression. `nystrom` makes it.

    Attributes:
      landmarks: (k, d).
      gamma: the kernel's.
      root: (k, k), the lower Cholesky factor of the kernel among the landmarks.
    """

    landmarks: np.ndarray
    gamma: np.float32
    root: np.ndarray

    def _blocks(self, x: Any) -> Iterator[tuple[slice, np.ndarray]]:
        for first in range(0, x.shape[0], _BLOCK):
            rows = slice(first, first + _BLOCK)
            near = rbf_kernel(x[rows], self.landmarks, self.gamma)
            yield rows, scipy.linalg.solve_triangular(self.root, near.T, lower=True, overwrite_b=True).T

    def features(self, x: Any) -> np.ndarray:
        """(n, k) for rows (n, d). The product of two rows' features is about their nearness."""
        return np.concatenate([features for _, features in self._blocks(x)])

    def moments(self, x: Any, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """F'F, (k, k), and F' targets, (k, c), for F = `features(x)`, which is never in memory as a whole."""
        gram = np.zeros(self.root.shape, np.float32)
        with_targets = np.zeros((len(self.root), targets.shape[1]), np.float32)
        for rows, features in self._blocks(x):
            gram += features.T @ features
            with_targets += features.T @ targets[rows]
        return gram, with_targets

    def mix(self, weights: np.ndarray) -> np.ndarray:
        """The (k, c) with which `nearness(x, landmarks, gamma) @ mix` is `features(x) @ weights`."""
        return scipy.linalg.solve_triangular(self.root, weights, trans="T", lower=True)


def nystrom(landmarks: np.ndarray, sharpness: float, precision: str = "float64") -> Nystrom:
    """The kernel's features through these rows.

    Args:
      landmarks: (k, d), dense float32. They may coincide.
      sharpness: see `gamma_for`.
      precision: of the factorisation. "float32" halves its time and memory, for an error of about 1%.
    """
    gamma, exact = gamma_for(landmarks, sharpness), landmarks.astype(precision, copy=False)
    among = rbf_kernel(exact, exact, gamma)
    among[np.diag_indices_from(among)] += _JITTER[precision]
    root = scipy.linalg.cholesky(among, lower=True, overwrite_a=True)
    return Nystrom(landmarks, gamma, root.astype(np.float32, copy=False))


def ridge_weights(gram: np.ndarray, with_targets: np.ndarray, penalty: float) -> np.ndarray:
    """The (k, c) weights of ridge regression, from `Nystrom.moments`. Those serve any number of penalties."""
    penalised = gram.copy()
    penalised[np.diag_indices_from(gram)] += penalty
    # It is symmetric, and its transpose has the layout that LAPACK can factorise in place.
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(penalised.T, overwrite_a=True), with_targets)
