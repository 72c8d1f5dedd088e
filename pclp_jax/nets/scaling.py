"""Brings feature vectors to about unit length. A saved model holds the statistics.

The kinds:
  "root": a rectified backbone's vectors. Square root, length 1, centred, length 1 again.
  "unit": another backbone's. The same, without the root.
  "columns": a dense table. Each column standardised, and a missing value at its column's mean.
  "rows": a sparse table. Each column over its mean non-zero size, then length 1. Zeros stay zeros.
  "none": a backbone that trains from scratch.
"""

from typing import Any

import numpy as np
import scipy.sparse

Statistics = dict[str, Any]

_BLOCK = 8192


def unit(x: Any, xp: Any = np) -> Any:
    return x / xp.sqrt((x * x).sum(axis=-1, keepdims=True) + 1e-12)


def _first(kind: str, x: Any, xp: Any) -> Any:
    # The offset bounds the root's gradient at 0.
    return unit(xp.sqrt(x + 1e-4) - 1e-2 if kind == "root" else x, xp)


def apply(kind: str, statistics: Statistics, x: Any, xp: Any = np) -> Any:
    """`xp` is numpy or jax.numpy."""
    if kind in ("root", "unit"):
        return unit(_first(kind, x, xp) - statistics["shift"], xp)
    x = xp.where(xp.isnan(x), 0, (x - statistics["shift"]) * statistics["scale"])
    return unit(x, xp) if kind == "rows" else x


def fit(kind: str, x: Any) -> Statistics:
    rows, width = x.shape
    shift, scale = np.zeros(width), np.ones(width)

    def total(term: Any) -> np.ndarray:
        sums = [np.nansum(term(x[i : i + _BLOCK]), axis=0, dtype=np.float64) for i in range(0, rows, _BLOCK)]
        return np.sum(sums, axis=0)

    if kind in ("root", "unit"):
        shift = total(lambda block: _first(kind, block, np)) / rows
    elif kind == "columns":
        count = np.maximum(total(lambda block: ~np.isnan(block)), 1)
        shift = total(lambda block: block) / count
        spread = np.sqrt(total(lambda block: (block - shift) ** 2) / count)
        varies = spread > 1e-7 * np.abs(shift) + 1e-30
        scale = varies / np.where(varies, spread, 1) / np.sqrt(max(varies.sum(), 1))
    elif kind == "rows":
        sizes = np.abs(np.nan_to_num(x.data))
        scale = np.bincount(x.indices, sizes > 0, width) / np.maximum(np.bincount(x.indices, sizes, width), 1e-30)
    return {"shift": shift.astype(np.float32), "scale": scale.astype(np.float32)}


def apply_to_all(kind: str, statistics: Statistics, x: Any) -> Any:
    """`apply` for a whole NumPy or sparse matrix, with no large temporary. Sparse rows stay sparse."""
    if scipy.sparse.issparse(x):
        x = scipy.sparse.csr_array(
            (np.nan_to_num(x.data) * statistics["scale"][x.indices], x.indices, x.indptr), x.shape
        )
        x.data /= np.repeat(np.sqrt(x.power(2).sum(axis=1) + 1e-12), np.diff(x.indptr))
        return x
    scaled = np.empty(x.shape, np.float32)
    for i in range(0, len(x), _BLOCK):
        scaled[i : i + _BLOCK] = apply(kind, statistics, x[i : i + _BLOCK])
    return scaled
