"""Gaussian kernel regression through a bounded number of rows, the landmarks (Nyström's method)."""

from typing import Any

import numpy as np
import scipy.linalg

_BLOCK = 4096
_JITTER = 1e-2  # Keeps float32 factorisations sound where landmarks coincide.


def nearness(x: Any, landmarks: Any, gamma: Any, xp: Any = np) -> Any:
    """The kernel between rows, which may be sparse, and landmarks. `xp` is numpy or jax.numpy."""
    distances = (x * x).sum(axis=1)[:, None] + (landmarks * landmarks).sum(axis=1) - 2 * (x @ landmarks.T)
    return xp.exp(-gamma * distances)


def gamma_for(landmarks: np.ndarray, sharpness: float) -> np.float32:
    """Two typical rows then have a nearness of exp(-sharpness)."""
    return np.float32(sharpness / (2 * landmarks.var(axis=0).sum() + 1e-12))


def regress(
    x: Any, targets: np.ndarray, landmarks: np.ndarray, gamma: np.float32 | float, penalty: float
) -> np.ndarray:
    """The weights with which `nearness(x, landmarks, gamma)` estimates the targets, by kernel ridge regression."""
    among = nearness(landmarks, landmarks, gamma)
    among.flat[:: len(among) + 1] += _JITTER
    root = scipy.linalg.cholesky(among, lower=True, overwrite_a=True)
    gram = np.diag(np.full(len(root), penalty, np.float32))
    moments = np.zeros((len(root), targets.shape[1]), np.float32)
    for start in range(0, len(targets), _BLOCK):
        near = nearness(x[start : start + _BLOCK], landmarks, gamma)
        features = scipy.linalg.solve_triangular(root, near.T, lower=True, overwrite_b=True)
        gram += features @ features.T
        moments += features @ targets[start : start + _BLOCK]
    weights = scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram, overwrite_a=True), moments)
    return scipy.linalg.solve_triangular(root, weights, trans="T", lower=True)
