"""RBF kernel regression through a bounded number of landmark rows: Nyström's method (Williams and Seeger, 2001).

Rows may be dense or sparse throughout. Memory grows with the rows and the landmarks, never with the rows' square.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from pclp_jax import _parallel

_BLOCK = 4096  # The rows whose kernel is in memory at once.
# Added to the landmarks' own kernel, so that it can be factorised where they coincide. Coarser numbers need more.
_JITTER = {"float32": 1e-2, "float64": 1e-5}


def rbf_kernel(x: Any, landmarks: Any, gamma: Any, xp: Any = np) -> Any:
    """Returns the (n, k) Gaussian kernel exp(-gamma |x - landmark|²) of rows (n, d) and dense landmarks (k, d).

    `xp` is numpy or jax.numpy.
    """
    square_lengths = (x * x).sum(axis=1)[:, None] + (landmarks * landmarks).sum(axis=1)
    return xp.exp(-gamma * (square_lengths - 2 * (x @ landmarks.T)))


class Nystrom(NamedTuple):
    """Features in which ridge regression is kernel ridge regression. `nystrom` makes it.

    Attributes:
      landmarks: (k, d), the rows that all others are compared with.
      gamma: the RBF kernel's inverse squared width.
      root: (k, k), the lower Cholesky factor of the kernel among the landmarks.
    """

    landmarks: np.ndarray
    gamma: np.float32
    root: np.ndarray

    def _blocks(self, x: Any) -> Iterator[tuple[slice, np.ndarray]]:
        for rows in _parallel.blocks(x.shape[0], _BLOCK):
            kernel = rbf_kernel(x[rows], self.landmarks, self.gamma)
            yield rows, scipy.linalg.solve_triangular(self.root, kernel.T, lower=True, overwrite_b=True).T

    def features(self, x: Any) -> np.ndarray:
        """Returns the (n, k) features of rows (n, d). The product of two rows' features is about their kernel."""
        return np.concatenate([features for _, features in self._blocks(x)])

    def moments(self, x: Any, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns F'F, (k, k), and F' targets, (k, c), for F = `features(x)`, which is never in memory as a whole."""
        gram = np.zeros(self.root.shape, np.float32)
        moments = np.zeros((len(self.root), targets.shape[1]), np.float32)
        for rows, features in self._blocks(x):
            gram += features.T @ features
            moments += features.T @ targets[rows]
        return gram, moments

    def mix(self, weights: np.ndarray) -> np.ndarray:
        """Returns the (k, c) dual coefficients M for which `rbf_kernel(x, ...) @ M` is `features(x) @ weights`."""
        return scipy.linalg.solve_triangular(self.root, weights, trans="T", lower=True)


def nystrom(landmarks: np.ndarray, sharpness: float, precision: str = "float64") -> Nystrom:
    """Returns the Nyström approximation through these landmarks.

    Args:
      landmarks: (k, d), dense float32. They may coincide.
      sharpness: sets the kernel's width, so that two typical landmarks have a kernel of exp(-sharpness).
      precision: the dtype of the factorisation. "float32" halves its time and memory, for an error of about 1%.
    """
    typical_square_distance = 2 * landmarks.var(axis=0).sum()
    gamma = np.float32(sharpness / (typical_square_distance + 1e-12))
    exact = landmarks.astype(precision, copy=False)
    gram = rbf_kernel(exact, exact, gamma)
    gram[np.diag_indices_from(gram)] += _JITTER[precision]
    root = scipy.linalg.cholesky(gram, lower=True, overwrite_a=True)
    return Nystrom(landmarks, gamma, root.astype(np.float32, copy=False))


def ridge_weights(gram: np.ndarray, moments: np.ndarray, penalty: float) -> np.ndarray:
    """Solves for ridge regression's (k, c) weights, from `Nystrom.moments`. Those serve any number of penalties."""
    penalised = gram.copy()
    penalised[np.diag_indices_from(gram)] += penalty
    # It is symmetric, and its transpose has the layout that LAPACK can factorise in place.
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(penalised.T, overwrite_a=True), moments)
