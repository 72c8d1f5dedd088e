"""Features that are a label again, and so would let a model read off the answer."""

import numpy as np
import scipy.sparse
from scipy.special import gammaln

from pclp_jax.data.dataset import Dataset, Matrix, dense
from pclp_jax.data.tags import fold

_FALSE_ALARMS = 1e-3  # The chance that some feature of an honest table matches some label.
_FEWEST = 3  # Rows on the rarer side of a label.
# Among many words, one often decides a rare class for good reason. There it takes more rows, or most of the classes.
_MANY_FLAGS, _FEWEST_AMONG_MANY = 100, 100
_SAMPLED_ROWS, _BLOCK = 5000, 1024


def column_ranges(features: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each column; NaN for one that has no value."""
    if isinstance(features, np.ndarray):
        return np.fmin.reduce(features, axis=0), np.fmax.reduce(features, axis=0)
    has_zero = np.bincount(features.indices, minlength=features.shape[1]) < features.shape[0]
    low, high = (np.where(has_zero, 0.0, np.nan) for _ in range(2))
    np.fmin.at(low, features.indices, features.data)
    np.fmax.at(high, features.indices, features.data)
    return low, high


def repeated_labels(dataset: Dataset) -> dict[int, int]:
    """Each feature with two values that follow a label or its inverse too closely for chance, with that class."""
    rows = np.flatnonzero(dataset.train.labeled)
    if len(rows) < 2 * _FEWEST:
        return {}
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    features, labels = dataset.train.inputs, dataset.train.labels[rows]
    assert isinstance(features, np.ndarray | scipy.sparse.csr_array)
    features = features[rows] if isinstance(features, np.ndarray) else scipy.sparse.csc_array(features[rows])
    matches, flags = _matches(features, labels)
    found: dict[int, int] = {}
    are_most = 2 * len({label for _, label, _, _ in matches}) > labels.shape[1]
    for feature, label, present, absent in matches:
        is_named = dataset.columns is not None and fold(dataset.columns[feature]) == fold(dataset.classes[label])
        fewest = _FEWEST_AMONG_MANY if flags > _MANY_FLAGS and not (are_most or is_named) else _FEWEST
        orders = gammaln(present + absent + 1) - gammaln(present + 1) - gammaln(absent + 1)
        tries = 1 if is_named else 2 * flags * labels.shape[1]
        if min(present, absent) >= fewest and np.log(tries) - orders < np.log(_FALSE_ALARMS):
            found.setdefault(feature, label)
    return found


def _matches(
    features: np.ndarray | scipy.sparse.csc_array, labels: np.ndarray
) -> tuple[list[tuple[int, int, int, int]], int]:
    """Each (feature, class, positives, negatives) that never disagree, and how many features have two values."""
    positive, negative = ((labels == value).astype(np.float32) for value in (1, 0))
    used = (
        np.arange(features.shape[1]) if isinstance(features, np.ndarray) else np.flatnonzero(np.diff(features.indptr))
    )
    matches, flags = [], 0
    for start in range(0, len(used), _BLOCK):
        block = dense(features[:, used[start : start + _BLOCK]])
        low, high = column_ranges(block)
        is_flag = (high > low) & ((block == low) | (block == high) | np.isnan(block)).all(axis=0)
        flags += int(is_flag.sum())
        on, off = ((block == end)[:, is_flag].T.astype(np.float32) for end in (high, low))
        on_present, on_absent, off_present, off_absent = on @ positive, on @ negative, off @ positive, off @ negative
        present, absent = on_present + off_present, on_absent + off_absent
        agrees = (on_absent + off_present == 0) | (on_present + off_absent == 0)
        positions = used[start : start + _BLOCK][is_flag]
        for j, k in np.argwhere(agrees & (np.minimum(present, absent) >= _FEWEST)).tolist():
            matches.append((int(positions[j]), k, int(present[j, k]), int(absent[j, k])))
    return matches, flags
