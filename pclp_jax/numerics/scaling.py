"""Brings feature vectors to about unit length. A saved model holds the statistics.

The kinds:
  "root": a rectified backbone's vectors. Square root, length 1, centred, length 1 again.
  "unit": another backbone's. The same, without the root.
  "tamed": a dense table. Each column standardised, a missing value at its column's mean, and a wild one drawn in.
  "columns": the same, with wild values left as they are. Models of the first release have it.
  "rows": a sparse table. Each column over its mean non-zero size, then length 1. Zeros stay zeros.
  "none": a backbone that trains from scratch.

A wild value, such as 99999 for "not measured", never enters its column's statistics.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

Statistics = dict[str, Any]

_BLOCK = 8192  # The rows worked on at once.
_ROOT_OFFSET = 1e-4  # Bounds the root's gradient at 0.
_TAIL = 0.02  # A column's usual range leaves out this share of its values at each end, and at least one.
_WILD_RANGES = 10  # A dense value is wild this many usual ranges beyond the range: 43 deviations, if it is normal.
_WILD_RATIO = 100  # A sparse value is wild at this many times the geometric mean of its column's non-zero sizes.
_TAME_DEVIATIONS = 8  # Beyond, a standardised value grows only by its logarithm, which still keeps the order.


def unit(x: Any, xp: Any = np) -> Any:
    """`x`, (..., d), scaled to length 1 along its last axis. `xp` is numpy or jax.numpy."""
    return x / xp.sqrt((x * x).sum(axis=-1, keepdims=True) + 1e-12)


def _directions(kind: str, x: Any, xp: Any) -> Any:
    return unit(xp.sqrt(x + _ROOT_OFFSET) - _ROOT_OFFSET**0.5 if kind == "root" else x, xp)


def _tamed(x: Any, scale: Any, xp: Any) -> Any:
    deviation = xp.maximum((scale > 0).sum(), 1).astype(x.dtype) ** -0.5  # Of one column, once scaled.
    limit = _TAME_DEVIATIONS * deviation
    excess = xp.maximum(xp.abs(x) - limit, 0)
    return xp.clip(x, -limit, limit) + xp.sign(x) * deviation * xp.log1p(excess / deviation)


def apply(kind: str, statistics: Statistics, x: Any, xp: Any = np) -> Any:
    """Scales dense rows.

    Args:
      kind: one of the module's.
      statistics: from `fit`.
      x: (..., d).
      xp: numpy or jax.numpy.
    """
    if kind in ("root", "unit"):
        return unit(_directions(kind, x, xp) - statistics["shift"], xp)
    x = xp.where(xp.isnan(x), 0, (x - statistics["shift"]) * statistics["scale"])
    if kind == "tamed":
        return _tamed(x, statistics["scale"], xp)
    return unit(x, xp) if kind == "rows" else x


def _column_sums(term: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    sums = [np.nansum(term(x[i : i + _BLOCK]), axis=0, dtype=np.float64) for i in range(0, len(x), _BLOCK)]
    return np.sum(sums, axis=0)


def _plausible_range(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the bounds outside which a value is wild. One that is nearly constant has none."""
    ordered = np.sort(x[:: 1 + len(x) // _BLOCK], axis=0)  # Missing values come last.
    last = np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    tail = np.minimum(np.ceil(_TAIL * last).astype(int), last // 2)
    columns = np.arange(x.shape[1])
    low, high = ordered[tail, columns].astype(float), ordered[last - tail, columns].astype(float)
    margin = np.where(high > low, _WILD_RANGES * (high - low), np.inf)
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
    mean_size = column_means(sizes, sizes < _WILD_RATIO * typical[columns])
    return (mean_size > 0) / np.maximum(mean_size, 1e-30)


def fit(kind: str, x: Any) -> Statistics:
    """The "shift" and "scale", each (d,), of the training rows `x`, (n, d). They are sparse for the kind "rows"."""
    rows, width = x.shape
    shift, scale = np.zeros(width), np.ones(width)
    if kind in ("root", "unit"):
        shift = _column_sums(lambda block: _directions(kind, block, np), x) / rows
    elif kind in ("tamed", "columns"):
        shift, scale = _fit_dense(x)
    elif kind == "rows":
        scale = _fit_sparse(x)
    return {"shift": shift.astype(np.float32), "scale": scale.astype(np.float32)}


def apply_to_all(kind: str, statistics: Statistics, x: Any) -> Any:
    """`apply` for a whole NumPy or sparse matrix, with no large temporary. Sparse rows stay sparse."""
    if scipy.sparse.issparse(x):
        values = np.nan_to_num(x.data) * statistics["scale"][x.indices]
        x = scipy.sparse.csr_array((values, x.indices, x.indptr), x.shape)
        lengths = np.sqrt(x.power(2).sum(axis=1) + 1e-12)
        x.data /= np.repeat(lengths, np.diff(x.indptr))
        return x
    scaled = np.empty(x.shape, np.float32)
    for i in range(0, len(x), _BLOCK):
        scaled[i : i + _BLOCK] = apply(kind, statistics, x[i : i + _BLOCK])
    return scaled
