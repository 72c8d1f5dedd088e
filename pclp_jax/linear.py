"""Closed-form linear algebra on dense or sparse rows. Memory grows with the rows, never their square."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from pclp_jax import calibration

MOST_AXES = 2048
_SKETCHED_AXES = 1024
PENALTIES = 2.0 ** np.arange(-5, 8)


class Basis(NamedTuple):
    """Attributes:
    mean: (d,).
    axes: (d, k), orthonormal.
    energy: (k,), falling: the sum of the squared coordinates along each axis.
    """

    mean: np.ndarray
    axes: np.ndarray
    energy: np.ndarray

    def project(self, x: Any) -> np.ndarray:
        coordinates = x @ self.axes
        coordinates -= self.mean @ self.axes
        return coordinates

    def lift(self, weights: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and bias on rows that do what `weights` and `bias` do on coordinates."""
        kernel = self.axes @ weights.astype(np.float32)
        return kernel, (bias - self.mean @ kernel).astype(np.float32)


def column_means(x: Any) -> np.ndarray:
    return np.asarray(x.mean(axis=0, dtype=np.float64), np.float32).ravel()


def _product(a: Any, b: Any) -> np.ndarray:
    product = a @ b
    return np.asarray(product if isinstance(product, np.ndarray) else product.toarray(), np.float32)


def principal_axes(x: Any, mean: np.ndarray, most: int = MOST_AXES) -> Basis:
    """The axes of `x - mean`: exact if either side is at most `most`, and otherwise a random sketch."""
    rows, width = x.shape
    most = min(most, max(64, 2**28 // width))
    if width <= min(rows, most):
        own = column_means(x)
        scatter = _product(x.T, x) + rows * (np.outer(own - mean, own - mean) - np.outer(own, own))
        energy, axes = scipy.linalg.eigh(scatter, driver="evd")
    elif rows <= most:
        along = x @ mean
        gram = _product(x, x.T) - along[:, None] - along + mean @ mean
        energy, left = scipy.linalg.eigh(gram, driver="evd")
        axes = (x.T @ left - np.outer(mean, left.sum(axis=0))) / np.sqrt(np.maximum(energy, 1e-12))
    else:
        sketch = np.random.default_rng(0).standard_normal((width, min(most, _SKETCHED_AXES)), np.float32)
        for _ in range(2):
            image = x @ sketch - mean @ sketch
            sketch = scipy.linalg.qr(x.T @ image - np.outer(mean, image.sum(axis=0)), mode="economic")[0]
        image = x @ sketch - mean @ sketch
        energy, turn = scipy.linalg.eigh(image.T @ image, driver="evd")
        axes = sketch @ turn
    kept = np.flatnonzero(energy > max(1e-6 * energy[-1], 1e-8))[::-1]
    if len(kept) == 0:  # Every row is the same.
        return Basis(mean, np.zeros((width, 1), np.float32), np.ones(1, np.float32))
    return Basis(mean, np.ascontiguousarray(axes[:, kept], np.float32), energy[kept].astype(np.float32))


class Ridge(NamedTuple):
    """`x @ kernel + bias` estimates the labels. `held_out` has each fitted row's leave-one-out estimate.

    `precision` is that of the normal prior on the kernel which `penalty` amounts to.
    """

    kernel: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray
    penalty: float
    precision: float


def ridge(x: Any, labels: np.ndarray, mean: np.ndarray, penalties: np.ndarray = PENALTIES) -> Ridge:
    """Ridge regression about `mean`, with the penalty of least leave-one-out error.

    An unknown entry stands at its class's frequency, where it pulls neither way.
    """
    basis = principal_axes(x, mean)
    z, base = basis.project(x), calibration.frequency(labels).astype(np.float32)
    known = ~np.isnan(labels)
    targets = np.where(known, labels - base, 0)
    moments = z.T @ targets
    leverages = np.einsum("nk,nk,pk->pn", z, z, 1 / (basis.energy + penalties[:, None]).astype(np.float32))

    def solve(index: int) -> tuple[np.ndarray, np.ndarray]:
        weights, leverage = (moments / (basis.energy + float(penalties[index]))[:, None], leverages[index, :, None])
        return weights, (z @ weights - leverage * targets) / np.maximum(1 - leverage, 1e-6)

    best = min(range(len(penalties)), key=lambda index: (known * (solve(index)[1] - targets) ** 2).sum())
    weights, held_out = solve(best)
    error = float(((held_out - targets) ** 2)[known].mean()) + 1e-6
    return Ridge(*basis.lift(weights, base), held_out + base, float(penalties[best]), float(penalties[best]) / error)


def as_logits(fit: Ridge, labels: np.ndarray) -> Ridge:
    """The same ranking as calibrated logits, by a logistic curve through the leave-one-out scores."""
    base = calibration.frequency(labels)
    slope, shift = calibration.fit_centred(fit.held_out, labels, base, base)
    return Ridge(
        slope * fit.kernel,
        slope * fit.bias + shift,
        slope * fit.held_out + shift,
        fit.penalty,
        fit.precision / float(slope.mean()) ** 2,
    )
