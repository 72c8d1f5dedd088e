"""Nyström's features, against scikit-learn's exact kernel ridge regression."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.kernel_ridge import KernelRidge

from pclp_jax.numerics import kernel


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("precision", "error"), [("float32", 0.02), ("float64", 1e-4)])
def test_regression_through_every_row_is_kernel_ridge(layout, precision, error, monkeypatch):
    monkeypatch.setattr(kernel, "_BLOCK", 32)
    rng = np.random.default_rng(0)
    x, new, targets = (rng.standard_normal(shape, np.float32) for shape in ((80, 9), (20, 9), (80, 2)))
    space = kernel.nystrom(x, 3.6, precision)
    moments = space.moments(layout(x), targets)
    for penalty in (2, 5):
        expected = KernelRidge(alpha=penalty, kernel="rbf", gamma=float(space.gamma)).fit(x, targets).predict(new)
        weights = kernel.ridge_weights(*moments, penalty)
        by_features = space.features(layout(new)) @ weights
        by_landmarks = kernel.rbf_kernel(new, x, space.gamma) @ space.mix(weights)
        for got in (by_features, by_landmarks):
            np.testing.assert_allclose(got, expected, atol=error * np.abs(expected).max())


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_landmarks_may_coincide(precision):
    x = np.random.default_rng(0).standard_normal((3, 4), np.float32).repeat(100, axis=0)
    space = kernel.nystrom(x, 2.0, precision)
    features = space.features(x)
    exact = np.exp(-space.gamma * np.square(x[:, None] - x).sum(axis=2))
    np.testing.assert_allclose(features @ features.T, exact, atol=1e-3)
