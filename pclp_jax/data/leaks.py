"""Features that are a label again, and so would let a model read off the answer."""

import numpy as np
import scipy.sparse
from scipy.special import gammaln

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.table import Matrix, dense, matrix_of
from pclp_jax.data.tags import normalize_name

_FALSE_ALARMS = 1e-3  # The chance that some feature of an honest table matches some label.
_FEWEST = 3  # Rows on the rarer side of a label.
_FEWEST_REPEATS = 12  # Rows whose set of labels an earlier row has too.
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
    features, labels = matrix_of(dataset.train.inputs), dataset.train.labels[rows]
    features = features[rows] if isinstance(features, np.ndarray) else scipy.sparse.csc_array(features[rows])
    matches, flags = _matches(features, labels)
    found: dict[int, int] = {}
    are_most = 2 * len({label for _, label, _, _ in matches}) > labels.shape[1]
    for feature, label, present, absent in matches:
        is_named = dataset.columns is not None and normalize_name(dataset.columns[feature]) == normalize_name(
            dataset.classes[label]
        )
        fewest = _FEWEST_AMONG_MANY if flags > _MANY_FLAGS and not (are_most or is_named) else _FEWEST
        orders = gammaln(present + absent + 1) - gammaln(present + 1) - gammaln(absent + 1)
        tries = 1 if is_named else 2 * flags * labels.shape[1]
        if min(present, absent) >= fewest and np.log(tries) - orders < np.log(_FALSE_ALARMS):
            found.setdefault(feature, label)
    return found


def label_codes(dataset: Dataset) -> list[int]:
    """The features that number the sets of labels, as a `label_id` beside a `label` does: a number for each set."""
    features, labels = matrix_of(dataset.train.inputs), dataset.train.labels
    rows = np.flatnonzero(~np.isnan(labels).any(axis=1))
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    _, firsts, set_of_row = np.unique(labels[rows], axis=0, return_index=True, return_inverse=True)
    if len(firsts) < _FEWEST or len(rows) - len(firsts) < _FEWEST_REPEATS:
        return []
    # Three rows rule out nearly every column, so that a wide table costs little.
    few = dense(features[rows[firsts[:_FEWEST]]])
    are_whole, differ = (few == few.round()).all(axis=0), (np.diff(np.sort(few, axis=0), axis=0) > 0).all(axis=0)
    candidates = np.flatnonzero(are_whole & differ)
    values = dense(features[rows][:, candidates]) if len(candidates) else np.zeros((len(rows), 0))
    follows_set = (values == values[firsts][set_of_row.ravel()]).all(axis=0)
    codes = np.sort(values[firsts], axis=0)
    # The rows may lack some of the sets, and so skip their numbers.
    are_numbers = (np.diff(codes, axis=0) >= 1).all(axis=0) & (codes[-1] - codes[0] < 2 * len(firsts))
    return candidates[follows_set & are_numbers].tolist()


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
