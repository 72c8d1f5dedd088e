"""Brings feature vectors to about unit length. A saved model holds the statistics.

The kinds:
  "root": a rectified backbone's vectors. Square root, length 1, centred, length 1 again.
  "unit": another backbone's vectors. Length 1, centred, length 1 again.
  "tamed": a dense table. Each column standardised, a missing value at its column's mean, and an outlier drawn in.
  "columns": as "tamed", with outliers left as they are. Models of the first release have it.
  "rows": a sparse table. Each column over its mean non-zero size, then length 1. Zeros stay zeros.
  "none": a backbone that trains from scratch.

An outlier, such as 99999 for "not measured", never enters its column's statistics.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from pclp_jax import _parallel

Statistics = dict[str, Any]

_BLOCK = 8192  # The rows worked on at once.
ROOT_OFFSET = 1e-4  # Bounds the root's gradient at 0.
_TAIL = 0.02  # A column's usual range leaves out this share of its values at each end, and at least one.
# A dense value is an outlier this many usual ranges beyond the range: 43 deviations, if it is normal.
_OUTLIER_RANGES = 10
# A sparse value is an outlier at this many times the geometric mean of its column's non-zero sizes.
_OUTLIER_RATIO = 100
_CLIP_DEVIATIONS = 8  # Beyond, a standardised value grows only by its logarithm, which still keeps the order.


def unit(x: Any, xp: Any = np) -> Any:
    """Scales `x`, (..., d), to length 1 along its last axis. `xp` is numpy or jax.numpy."""
    return x / xp.sqrt((x * x).sum(axis=-1, keepdims=True) + 1e-12)


def _normalized(kind: str, x: Any, xp: Any) -> Any:
    return unit(xp.sqrt(x + ROOT_OFFSET) - ROOT_OFFSET**0.5 if kind == "root" else x, xp)


def _soft_clip(x: Any, scale: Any, xp: Any) -> Any:
    deviation = xp.maximum((scale > 0).sum(), 1).astype(x.dtype) ** -0.5  # A scaled column's standard deviation.
    limit = _CLIP_DEVIATIONS * deviation
    excess = xp.maximum(xp.abs(x) - limit, 0)
    return xp.clip(x, -limit, limit) + xp.sign(x) * deviation * xp.log1p(excess / deviation)


def apply(kind: str, statistics: Statistics, x: Any, xp: Any = np) -> Any:
    """Scales dense rows `x`, (..., d), by the `statistics` that `fit` gave for `kind`. `xp` is numpy or jax.numpy."""
    if kind in ("root", "unit"):
        return unit(_normalized(kind, x, xp) - statistics["shift"], xp)
    x = xp.where(xp.isnan(x), 0, (x - statistics["shift"]) * statistics["scale"])
    if kind == "tamed":
        return _soft_clip(x, statistics["scale"], xp)
    return unit(x, xp) if kind == "rows" else x


def _column_sums(term: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    sums = [np.nansum(term(x[rows]), axis=0, dtype=np.float64) for rows in _parallel.blocks(len(x), _BLOCK)]
    return np.sum(sums, axis=0)


def _plausible_range(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each column's bounds, outside which a value is an outlier. A nearly constant column has none."""
    ordered = np.sort(x[:: 1 + len(x) // _BLOCK], axis=0)  # Missing values come last.
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    tail = np.minimum(np.ceil(_TAIL * last).astype(int), last // 2)
    columns = np.arange(x.shape[1])
    low, high = ordered[tail, columns].astype(float), ordered[last - tail, columns].astype(float)
    margin = np.where(high > low, _OUTLIER_RANGES * (high - low), np.inf)
    return low - margin, high + margin


def _fit_dense(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = _plausible_range(x)

    def plausible(block: np.ndarray) -> np.ndarray:
        return (low <= block) & (block <= high)

    count = np.maximum(_column_sums(plausible, x), 1)
    mean = _column_sums(lambda block: block * plausible(block), x) / count
    deviation = np.sqrt(_column_sums(lambda block: plausible(block) * (block - mean) ** 2, x) / count)
    varies = deviation > 1e-7 * np.abs(mean) + 1e-30  # By more than float32's rounding.
    return mean, varies / np.where(varies, deviation, 1) / np.sqrt(max(varies.sum(), 1))


def _fit_sparse(x: scipy.sparse.csr_array) -> np.ndarray:
    sizes = np.abs(np.nan_to_num(x.data))
    columns, sizes = x.indices[sizes > 0], sizes[sizes > 0]

    def column_means(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        total, count = (np.bincount(columns, each, x.shape[1]) for each in (values * counted, counted))
        return total / np.maximum(count, 1)

    typical = np.exp(column_means(np.log(sizes), np.ones(len(sizes))))
    mean_size = column_means(sizes, sizes < _OUTLIER_RATIO * typical[columns])
    return (mean_size > 0) / np.maximum(mean_size, 1e-30)


def fit(kind: str, x: Any) -> Statistics:
    """Returns the (d,) "shift" and "scale" of the training rows `x`, (n, d), which are sparse for the kind "rows"."""
    rows, width = x.shape
    shift, scale = np.zeros(width), np.ones(width)
    if kind in ("root", "unit"):
        shift = _column_sums(lambda block: _normalized(kind, block, np), x) / rows
    elif kind in ("tamed", "columns"):
        shift, scale = _fit_dense(x)
    elif kind == "rows":
        scale = _fit_sparse(x)
    return {"shift": shift.astype(np.float32), "scale": scale.astype(np.float32)}


def apply_to_all(kind: str, statistics: Statistics, x: Any) -> Any:
    """Scales a whole NumPy or sparse matrix as `apply` does, with no large temporary. Sparse rows stay sparse."""
    if scipy.sparse.issparse(x):
        values = np.nan_to_num(x.data) * statistics["scale"][x.indices]
        x = scipy.sparse.csr_array((values, x.indices, x.indptr), x.shape)
        lengths = np.sqrt(x.power(2).sum(axis=1) + 1e-12)
        x.data /= np.repeat(lengths, np.diff(x.indptr))
        return x
    scaled = np.empty(x.shape, np.float32)
    for rows in _parallel.blocks(len(x), _BLOCK):
        scaled[rows] = apply(kind, statistics, x[rows])
    return scaled
