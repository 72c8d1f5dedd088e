"""Scores for multi-label predictions, on NumPy arrays of (rows, classes).

A NaN target is an unknown entry, and is ignored. Scores only need to rank: their range means nothing.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def _checked(targets: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    y, s = np.asarray(targets, np.float64), np.asarray(scores, np.float64)
    if y.shape != s.shape or y.ndim not in (1, 2):
        raise ValueError(f"Targets have the shape {y.shape} and scores {s.shape}; both must be (rows, classes).")
    if not np.isin(y[~np.isnan(y)], (0, 1)).all():
        raise ValueError("Targets must be 1, 0, or NaN for unknown.")
    if np.isnan(s[~np.isnan(y)]).any():
        raise ValueError("Some scores are NaN.")
    return (y, s) if y.ndim == 2 else (y[:, None], s[:, None])


def _ranked(targets: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sorts each row by falling score. For each place: whether it is a positive, and how many known
    entries and how many positives score at least as high. Ties therefore count against a positive."""
    order = np.argsort(-scores, axis=1)
    targets, scores = np.take_along_axis(targets, order, 1), np.take_along_axis(scores, order, 1)
    width = scores.shape[1]
    last = np.ones(scores.shape, bool)
    last[:, :-1] = scores[:, 1:] != scores[:, :-1]
    end = np.minimum.accumulate(np.where(last, np.arange(width), width)[:, ::-1], axis=1)[:, ::-1]
    rank, hits = (np.take_along_axis(flags.cumsum(axis=1), end, 1) for flags in (~np.isnan(targets), targets == 1))
    return targets == 1, rank, hits


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)


def _mean(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))


def average_precision(targets: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """Each class's AP from 0 to 1, as scikit-learn defines it; NaN for a class with no positive."""
    y, s = _checked(targets, scores)
    positive, rank, hits = _ranked(np.ascontiguousarray(y.T), np.ascontiguousarray(s.T))
    return _ratio((positive * hits / np.maximum(rank, 1)).sum(axis=1), positive.sum(axis=1))


def mean_average_precision(targets: ArrayLike, scores: ArrayLike, classes: Sequence[str] | None = None) -> float:
    """From 0 to 100. A class with no positive is left out, with a warning that names it."""
    by_class = average_precision(targets, scores)
    if np.isnan(by_class).all():
        raise ValueError("No class has a positive target, so there is no average precision.")
    if missing := [str(classes[j] if classes else j) for j in np.flatnonzero(np.isnan(by_class)).tolist()]:
        warnings.warn(f"Classes with no positive are left out of the mAP: {', '.join(missing)}.", stacklevel=2)
    return 100 * float(np.nanmean(by_class))


def f1(targets: ArrayLike, predicted: ArrayLike) -> tuple[float | None, float | None]:
    """Micro and macro F1, from 0 to 100. Classes with no positive are left out of the macro mean."""
    y, p = _checked(targets, predicted)
    hits, actual = ((y == 1) & (p == 1)).sum(axis=0), (y == 1).sum(axis=0)
    total = actual + (~np.isnan(y) & (p == 1)).sum(axis=0)
    micro = _ratio(200 * hits.sum(keepdims=True), total.sum(keepdims=True))
    return _mean(micro), _mean(_ratio(200 * hits, total * (actual > 0)))


def example_based(targets: ArrayLike, probabilities: ArrayLike) -> dict[str, Any]:
    """The five metrics of PARD's tables, from 0 to 1.

    Coverage is divided by the number of classes, and Hamming loss cuts at 0.5. Rows with no true label
    have no ranking: they are left out of the other four, and counted.
    """
    y, p = _checked(targets, probabilities)
    positive, rank, hits = _ranked(y, p)
    count, known = positive.sum(axis=1), (~np.isnan(y)).sum(axis=1)
    top_is_right = (positive & (rank == hits)).any(axis=1)
    return {
        "average_precision": _mean(_ratio((positive * hits / np.maximum(rank, 1)).sum(axis=1), count)),
        "ranking_loss": _mean(_ratio((positive * (rank - hits)).sum(axis=1), count * (known - count))),
        "hamming_loss": _mean(np.abs(y - (p > 0.5))),
        "one_error": _mean(np.where(count > 0, ~top_is_right, np.nan)),
        "coverage": _mean(_ratio((positive * rank).max(axis=1) - 1, known * (count > 0))),
        "rows_without_label": int((count == 0).sum()),
    }


def summary(
    targets: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """The `test` object of results.json. A score that does not exist is None."""
    by_class = 100 * average_precision(targets, probabilities)
    micro, macro = f1(targets, probabilities > thresholds)
    return {
        "mAP": _mean(by_class),
        "micro_f1": micro,
        "macro_f1": macro,
        **example_based(targets, probabilities),
        "AP": {name: _mean(value) for name, value in zip(classes, by_class, strict=True)},
    }
