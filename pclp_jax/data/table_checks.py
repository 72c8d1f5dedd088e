"""Features that are a label again, and so would let a model read off the answer."""

import logging
from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy.special import gammaln

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.table import Matrix, dense, matrix_of
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list

_FALSE_ALARMS = 1e-3  # The chance that some feature of an honest table matches some label.
_FEWEST = 3  # Rows on the rarer side of a label.
_FEWEST_REPEATS = 12  # Rows whose set of labels an earlier row has too.
# Among many words, one often decides a rare class for good reason. There it takes more rows, or most of the classes.
_MANY_FLAGS, _FEWEST_AMONG_MANY = 100, 100
_SAMPLED_ROWS, _BLOCK = 5000, 1024
_FAR_OUT = 50  # Times the range of the other values. Standardising by such a value flattens all the others.
_TAIL = 0.01  # The share at each end of a column that does not count toward its range.
_FEWEST_ROWS, _RANGE_SAMPLE = 10, 2000

log = logging.getLogger("pclp_jax")


def check_features(dataset: Dataset) -> None:
    """Refuses a table whose training rows all have the same features, or in which a feature repeats a label."""
    features = matrix_of(dataset.train.inputs)
    if len(dataset.train) < 2:
        return
    low, high = column_ranges(features)
    if not (high > low).any():
        what = "missing (NaN)" if np.isnan(low).all() else "constant"
        raise UserError(
            f"Every feature is {what} in all {len(dataset.train)} training rows, so nothing can be learned. Check "
            "how the features were made, and that data.label_columns and data.ignore_columns leave some."
        )
    repeats = {j: dataset.classes[k] for j, k in repeated_labels(dataset).items()}
    repeats |= dict.fromkeys(label_codes(dataset), "the labels as numbers")
    if repeats:
        titles = [dataset.columns[j] if dataset.columns else f"column {j + 1}" for j in repeats]
        pairs = [f"{title} repeats {what}" for title, what in zip(titles, repeats.values(), strict=True)]
        raise UserError(
            f"Some features give the labels away, so any score would be too high: {format_list(pairs)}. "
            "Remove them, or leave "
            f"them out with --config.data.ignore_columns='{','.join(titles)}'."
        )


def warn_of_outliers(dataset: Dataset) -> None:
    """Logs the features of a table that lie far outside the rest of their column."""
    if cells := list(_far_out_cells(dataset)):
        log.warning(
            "These features lie so far from the rest of their column that they can drown it: %s. "
            "If one stands for a missing value, leave its cell empty or write NaN.",
            format_list(cells),
        )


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


def _far_out_cells(dataset: Dataset) -> Iterator[str]:
    """The farthest cell of each column that has one far outside the range of nearly all the others."""
    rows, features = dataset.train, matrix_of(dataset.train.inputs)
    if len(rows) < _FEWEST_ROWS:
        return
    places = _far_out_dense(features) if isinstance(features, np.ndarray) else _far_out_sparse(features)
    for row, column, value in places:
        title = dataset.columns[column] if dataset.columns else f"feature {column + 1}"
        yield f"{value:g} in row {rows.names[row]}, {title}"


def _far_out_dense(features: np.ndarray) -> Iterator[tuple[int, int, float]]:
    sample = np.sort(features[:: 1 + len(features) // _RANGE_SAMPLE], axis=0).astype(float)  # NaN sorts last.
    known = (~np.isnan(sample)).sum(axis=0)
    trimmed = np.ceil(_TAIL * known).astype(int)
    low, high = (sample[at.clip(0, len(sample) - 1), np.arange(len(known))] for at in (trimmed, known - 1 - trimmed))
    beyond = np.fmax(np.fmax.reduce(features, axis=0) - high, low - np.fmin.reduce(features, axis=0))
    for column in np.flatnonzero((known >= _FEWEST_ROWS) & (high > low) & (beyond > _FAR_OUT * (high - low))):
        row = int(np.nanargmax(np.abs(features[:, column] - low[column])))
        yield row, int(column), features[row, column]


def _far_out_sparse(features: scipy.sparse.csr_array) -> Iterator[tuple[int, int, float]]:
    """A sparse column is scaled by the mean size of its entries, so each is compared with the mean of the others."""
    sizes = np.abs(np.nan_to_num(features.data)).astype(float)
    counts = np.bincount(features.indices, sizes > 0)[features.indices]
    others = (np.bincount(features.indices, sizes)[features.indices] - sizes) / np.maximum(counts - 1, 1)
    for entry in np.flatnonzero((counts >= _FEWEST_ROWS) & (sizes > _FAR_OUT * np.maximum(counts, _FAR_OUT) * others)):
        row = int(np.searchsorted(features.indptr, entry, "right")) - 1
        yield row, int(features.indices[entry]), features.data[entry]
