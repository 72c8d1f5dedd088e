"""Closed-form linear algebra on dense or sparse rows. Memory grows with the rows, never their square."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from pclp_jax.numerics import calibration

MOST_AXES = 2048  # An exact decomposition of this size takes about a second.
PENALTIES = 2.0 ** np.arange(-5, 8)  # These suit rows of about unit length, as `scaling` leaves them.

_SKETCHED_AXES = 1024
_SKETCH_PASSES = 2  # The power iterations of the randomised SVD (Halko et al., 2011).
_MOST_AXIS_CELLS = 2**28  # The axes of very wide rows take at most 1 GB.
_VALIDATION_ROWS, _VALIDATION_CLASSES = 8192, 512  # This many are enough to choose one penalty.
_MOST_PATTERNS = 8  # Each pattern of known rows costs a decomposition.
_ONE = 1 + 1e-6  # A leverage that rounds to 1 must not make a system singular.


class Basis(NamedTuple):
    """The principal axes of some rows, as PCA finds them.

    Attributes:
      mean: (d,), the origin of the coordinates.
      axes: (d, k), the orthogonal axes.
      energy: (k,): the sum of the rows' squared coordinates along each axis.
    """

    mean: np.ndarray
    axes: np.ndarray
    energy: np.ndarray

    def project(self, x: Any) -> np.ndarray:
        """Returns the (n, k) coordinates of rows (n, d)."""
        coordinates = x @ self.axes
        coordinates -= self.mean @ self.axes
        return coordinates

    def lift(self, weights: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernel (..., d, c) and bias that do on rows what `weights` and `bias` do on coordinates."""
        kernel = self.axes @ weights.astype(np.float32)
        return kernel, (bias - self.mean @ kernel).astype(np.float32)


def column_means(x: Any) -> np.ndarray:
    """Returns the (d,) means of dense or sparse rows (n, d), summed in float64."""
    return np.asarray(x.mean(axis=0, dtype=np.float64), np.float32).ravel()


def _product(a: Any, b: Any) -> np.ndarray:
    product = a @ b
    return np.asarray(product if isinstance(product, np.ndarray) else product.toarray(), np.float32)


# The three ways to the rising energies and the axes of `x - mean`. None forms that difference, which would be dense.


def _axes_from_columns(x: Any, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own = column_means(x)
    scatter = _product(x.T, x) + x.shape[0] * (np.outer(own - mean, own - mean) - np.outer(own, own))
    return scipy.linalg.eigh(scatter, driver="evd")


def _axes_from_rows(x: Any, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    along_mean = x @ mean
    gram = _product(x, x.T) - along_mean[:, None] - along_mean + mean @ mean
    energy, left = scipy.linalg.eigh(gram, driver="evd")
    return energy, (x.T @ left - np.outer(mean, left.sum(axis=0))) / np.sqrt(np.maximum(energy, 1e-12))


def _axes_from_sketch(x: Any, mean: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    sketch = np.random.default_rng(0).standard_normal((x.shape[1], count), np.float32)
    for _ in range(_SKETCH_PASSES):
        image = x @ sketch - mean @ sketch
        sketch = scipy.linalg.qr(x.T @ image - np.outer(mean, image.sum(axis=0)), mode="economic")[0]
    image = x @ sketch - mean @ sketch
    energy, rotation = scipy.linalg.eigh(image.T @ image, driver="evd")
    return energy, sketch @ rotation


def principal_axes(x: Any, mean: np.ndarray, most: int = MOST_AXES) -> Basis:
    """Returns the orthonormal principal axes of `x - mean`, strongest first.

    Args:
      x: (n, d), dense or sparse.
      mean: (d,). It need not be that of these rows.
      most: the limit on the axes. They are exact if n or d is at most this, and otherwise come from a random sketch.
    """
    rows, width = x.shape
    most = min(most, max(64, _MOST_AXIS_CELLS // width))
    if width <= min(rows, most):
        energy, axes = _axes_from_columns(x, mean)
    elif rows <= most:
        energy, axes = _axes_from_rows(x, mean)
    else:
        energy, axes = _axes_from_sketch(x, mean, min(most, _SKETCHED_AXES))
    rounding = max(1e-6 * energy[-1], 1e-8)
    kept = np.flatnonzero(energy > rounding)[::-1]
    if len(kept) == 0:  # Every row is the same.
        return Basis(mean, np.zeros((width, 1), np.float32), np.ones(1, np.float32))
    return Basis(mean, np.ascontiguousarray(axes[:, kept], np.float32), energy[kept].astype(np.float32))


class RidgeFit(NamedTuple):
    """A fitted ridge regression, in which `x @ kernel + bias` estimates the labels.

    Attributes:
      kernel: (d, c), the coefficients.
      bias: (c,), the intercepts.
      held_out: (n, c), each fitted row's leave-one-out estimate.
      penalty: the ridge penalty that was chosen.
      precision: the precision of the normal prior on the kernel which `penalty` amounts to.
    """

    kernel: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray
    penalty: float
    precision: float


def _leave_one_out(
    z: np.ndarray, targets: np.ndarray, moments: np.ndarray, penalised_energy: np.ndarray, tied: list[np.ndarray]
) -> np.ndarray:
    """Returns each row's estimate by the fit to all other rows: (fitted - h y) / (1 - h), for its leverage h.

    The rows of each group in `tied`, which is from `_tied_rows`, are left out together.
    """
    damped = z / penalised_energy
    leverage = np.einsum("nk,nk->n", damped, z)[:, None]
    estimate = damped @ moments
    estimate -= leverage * targets
    estimate /= np.maximum(1 - leverage, 1e-6)

    root = np.sqrt(penalised_energy.astype(np.float64))
    for rows in tied:
        own, answers = z[rows] / root, targets[rows]
        transposed = own.transpose(0, 2, 1)
        residuals = answers - own @ (moments / root[:, None])
        # The left-out residuals are (I - H)^-1 times the fitted ones. Woodbury's identity suits a large group.
        if rows.shape[1] <= z.shape[1]:
            residuals = np.linalg.solve(_ONE * np.eye(rows.shape[1]) - own @ transposed, residuals)
        else:
            residuals += own @ np.linalg.solve(_ONE * np.eye(z.shape[1]) - transposed @ own, transposed @ residuals)
        estimate[rows] = answers - residuals
    return estimate


def _tied_rows(groups: np.ndarray | None) -> list[np.ndarray]:
    """Returns, for each group size above 1, the (groups, size) indices of the rows of the groups that have it."""
    if groups is None:
        return []
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)[np.sort(groups)]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes[sizes > 1])]


def ridge(
    x: Any, labels: np.ndarray, mean: np.ndarray, penalties: np.ndarray = PENALTIES, groups: np.ndarray | None = None
) -> RidgeFit:
    """Fits ridge regression, with the penalty of least leave-one-out error.

    Args:
      x: (n, d), dense or sparse.
      labels: (n, c). An unknown entry stands at its class's frequency, where it pulls neither way.
      mean: (d,), the row at which the estimate is the class frequencies: usually the mean of all training rows.
      penalties: the ridge penalties to choose from.
      groups: (n,) numbers. Rows that share one, such as copies, are left out together.
    """
    basis = principal_axes(x, mean)
    z, base = basis.project(x), calibration.frequency(labels).astype(np.float32)
    targets = np.nan_to_num(labels - base, copy=False)
    moments = z.T @ targets

    rows, classes = _validation_rows(len(z), groups), slice(None, None, 1 + len(base) // _VALIDATION_CLASSES)
    val_z, tied = z[rows], _tied_rows(None if groups is None else groups[rows])
    known, val_targets = ~np.isnan(labels[rows, classes]), targets[rows, classes]

    def error(penalty: float) -> float:
        estimate = _leave_one_out(val_z, val_targets, moments[:, classes], basis.energy + penalty, tied)
        return float((known * (estimate - val_targets) ** 2).sum() / max(known.sum(), 1))

    least_error, penalty = min((error(penalty), penalty) for penalty in penalties.tolist())
    held_out = _leave_one_out(z, targets, moments, basis.energy + penalty, _tied_rows(groups))
    held_out += base
    kernel, bias = basis.lift(moments / (basis.energy + penalty)[:, None], base)
    return RidgeFit(kernel, bias, held_out, penalty, penalty / (least_error + 1e-6))


def _validation_rows(count: int, groups: np.ndarray | None) -> np.ndarray:
    """Returns enough rows to choose a penalty by, in whole groups."""
    numbers = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    return np.flatnonzero(numbers % (1 + count // _VALIDATION_ROWS) == 0)


def ridge_on_known(x: Any, labels: np.ndarray, mean: np.ndarray, groups: np.ndarray | None = None) -> RidgeFit:
    """Fits ridge regression in which a class that is known on fewer than half of the rows sees those rows alone.

    A tag that was added late is unknown on the older rows, which would otherwise outvote the few that have it.
    Classes with the same known rows share a fit. If there are many such patterns, the gaps are taken to be
    scattered, and this is plain `ridge`. `penalty` and `precision` are always those of plain `ridge`.
    """
    fit = ridge(x, labels, mean, groups=groups)
    known = ~np.isnan(labels)
    patterns: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(known.any(axis=0) & (known.mean(axis=0) < 0.5)).tolist():
        patterns.setdefault(np.packbits(known[:, column]).tobytes(), []).append(column)
    if len(patterns) > _MOST_PATTERNS:
        return fit
    for columns in map(np.array, patterns.values()):
        rows = np.flatnonzero(known[:, columns[0]])
        own = ridge(x[rows], labels[np.ix_(rows, columns)], mean, groups=None if groups is None else groups[rows])
        fit.kernel[:, columns], fit.bias[columns] = own.kernel, own.bias
        fit.held_out[:, columns] = x @ own.kernel + own.bias
        fit.held_out[np.ix_(rows, columns)] = own.held_out
    return fit


def as_logits(fit: RidgeFit, labels: np.ndarray) -> RidgeFit:
    """Rescales `fit` to give calibrated logits, by Platt scaling of its leave-one-out scores against `labels`."""
    base = calibration.frequency(labels)
    slope, shift = calibration.platt_scaling(fit.held_out, labels, base, base)
    return fit._replace(
        kernel=slope * fit.kernel,
        bias=slope * fit.bias + shift,
        held_out=slope * fit.held_out + shift,
        precision=fit.precision / float(slope.mean()) ** 2,
    )
