"""The SCM prior of Eq. 7 with affine g and h, over standardised labels. It is then a normal distribution.

This is `scm.fit(labels, pieces=1)` in NumPy: a labelling loop refits on a new number of rows each time, and JAX would
compile for each.
"""

import numpy as np
import scipy.linalg

from pclp_jax.data.dataset import impute_means

MOST_CLASSES = 2000  # The work grows with their cube.
_SHRINKAGE = 0.1  # How far the correlations are shrunk towards 0.
_SAMPLES = 4000  # The draws from the prior that the report gets.


def correlation(labels: np.ndarray) -> np.ndarray:
    """Returns the (c, c) correlations of (n, c) labels. Unknown entries take their class's mean, and so add none."""
    centred = impute_means(labels)
    centred -= centred.mean(axis=0)
    centred /= centred.std(axis=0) + 1e-6
    shrunk = (1 - _SHRINKAGE) * (centred.T @ centred) / len(centred)
    np.fill_diagonal(shrunk, 1)
    return shrunk


def posterior_mode(precision: np.ndarray, strength: float) -> np.ndarray:
    """Returns M such that d = s @ M maximises log p(d) - |d - s|² / (2 strength), given p's (..., c, c) `precision`."""
    return np.linalg.inv(np.eye(precision.shape[-1], dtype=np.float32) + np.float32(strength) * precision)


def details(covariance: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns the label graph and draws from the prior, as `FitResult.details` holds them."""
    root = np.linalg.cholesky(covariance)  # It is (I - A^T)^-1 diag(h's slopes).
    unmixing = scipy.linalg.solve_triangular(root / np.diag(root), np.eye(len(root), dtype=root.dtype), lower=True)
    noise = rng.standard_normal((_SAMPLES, len(root)), np.float32)
    return {"adjacency": np.triu(-unmixing.T, 1), "prior_samples": noise @ root.T}
