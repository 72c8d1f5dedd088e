"""The SCM prior of Eq. 7 with affine g and h, over standardised labels. It is then a normal distribution.

This is `scm.fit(labels, pieces=1)` in NumPy: a labelling loop refits on a new number of rows each time, and JAX would
compile for each.
"""

import numpy as np
import scipy.linalg

from pclp_jax.data.dataset import impute_means
from pclp_jax.methods.closed_form.folds import Folds

MOST_CLASSES = 2000  # The work grows with their cube.
_SHRINKAGE = 0.1  # Of the correlations, towards none.
_SAMPLES = 4000  # For the report.


def correlation(labels: np.ndarray) -> np.ndarray:
    """(c, c) for labels (n, c). An unknown entry stands at its class's mean, where it adds no correlation."""
    centred = impute_means(labels)
    centred -= centred.mean(axis=0)
    centred /= centred.std(axis=0) + 1e-6
    shrunk = (1 - _SHRINKAGE) * (centred.T @ centred) / len(centred)
    np.fill_diagonal(shrunk, 1)
    return shrunk


def correlations(folds: Folds) -> np.ndarray:
    """(fits, c, c), each from the labels that its fit may see."""
    return np.stack([correlation(folds.given[seen]) for seen in folds.seen])


def posterior_mode(precision: np.ndarray, strength: float) -> np.ndarray:
    """M such that d = s @ M maximises log p(d) - |d - s|² / (2 strength), for a prior of `precision` (..., c, c)."""
    return np.linalg.inv(np.eye(precision.shape[-1], dtype=np.float32) + np.float32(strength) * precision)


def details(covariance: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The label graph and draws from the prior, as `FitResult.details` holds them."""
    root = np.linalg.cholesky(covariance)  # It is (I - A^T)^-1 diag(h's slopes).
    unmixing = scipy.linalg.solve_triangular(root / np.diag(root), np.eye(len(root), dtype=root.dtype), lower=True)
    noise = rng.standard_normal((_SAMPLES, len(root)), np.float32)
    return {"adjacency": np.triu(-unmixing.T, 1), "prior_samples": noise @ root.T}
