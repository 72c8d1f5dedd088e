"""Checks of a table's features: label leakage, which lets a model read off the answer, and outliers."""

import logging
from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy.special import gammaln

from pclp_jax import _parallel
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.table import Matrix, dense, matrix_of
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list

_FALSE_ALARMS = 1e-3  # The chance that some feature of an honest table matches some label.
_MIN_MINORITY = 3  # The fewest rows on the rarer side of a label.
_MIN_REPEATS = 12  # The fewest rows whose set of labels an earlier row has too.
# Among many words, one often decides a rare class for good reason. There it takes more rows, or most of the classes.
_MANY_FLAGS, _MIN_AMONG_MANY = 100, 100
_SAMPLED_ROWS, _BLOCK = 5000, 1024
_OUTLIER = 50  # An outlier lies this many ranges beyond the other values. Standardising by it flattens them.
_TAIL = 0.01  # The share at each end of a column that does not count toward its range.
_MIN_ROWS, _RANGE_SAMPLE = 10, 2000

log = logging.getLogger("pclp_jax")


def check_features(dataset: Dataset) -> None:
    """Refuses a table whose training rows all have the same features, or in which a feature repeats a label."""
    features = matrix_of(dataset.train.inputs)
    if len(dataset.train) < 2:
        return
    low, high = _column_ranges(features)
    if not (high > low).any():
        what = "missing (NaN)" if np.isnan(low).all() else "constant"
        raise UserError(
            f"Every feature is {what} in all {len(dataset.train)} training rows, so nothing can be learned. Check "
            "how the features were made, and that data.label_columns and data.ignore_columns leave some."
        )
    repeats = {j: dataset.classes[k] for j, k in _repeated_labels(dataset).items()}
    repeats |= dict.fromkeys(_label_codes(dataset), "the labels as numbers")
    if repeats:
        titles = [dataset.columns[j] if dataset.columns else f"column {j + 1}" for j in repeats]
        pairs = [f"{title} repeats {what}" for title, what in zip(titles, repeats.values(), strict=True)]
        raise UserError(
            f"Some features give the labels away, so any score would be too high: {format_list(pairs)}. "
            f"Remove them, or leave them out with --config.data.ignore_columns='{','.join(titles)}'."
        )


def warn_of_outliers(dataset: Dataset) -> None:
    """Logs the features of a table that lie far outside the rest of their column."""
    rows, features = dataset.train, matrix_of(dataset.train.inputs)
    if len(rows) < _MIN_ROWS:
        return
    cells = []
    for row, j, value in _dense_outliers(features) if isinstance(features, np.ndarray) else _sparse_outliers(features):
        title = dataset.columns[j] if dataset.columns else f"feature {j + 1}"
        cells.append(f"{value:g} in row {rows.names[row]}, {title}")
    if cells:
        log.warning(
            "These features lie so far from the rest of their column that they can drown it: %s. "
            "If one stands for a missing value, leave its cell empty or write NaN.",
            format_list(cells),
        )


def _column_ranges(features: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Returns the least and the greatest value of each column; NaN for one that has no value."""
    if isinstance(features, np.ndarray):
        return np.fmin.reduce(features, axis=0), np.fmax.reduce(features, axis=0)
    return features.nanmin(axis=0).toarray(), features.nanmax(axis=0).toarray()


def _repeated_labels(dataset: Dataset) -> dict[int, int]:
    """Finds the binary features that follow a label or its inverse too closely for chance, each with that class."""
    rows = np.flatnonzero(dataset.train.labeled)
    if len(rows) < 2 * _MIN_MINORITY:
        return {}
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    features, labels = matrix_of(dataset.train.inputs), dataset.train.labels[rows]
    features = features[rows] if isinstance(features, np.ndarray) else scipy.sparse.csc_array(features[rows])
    matches, flags = _matches(features, labels)
    found: dict[int, int] = {}
    are_most = 2 * len({label for _, label, _, _ in matches}) > labels.shape[1]
    for feature, label, present, absent in matches:
        title = None if dataset.columns is None else normalize_name(dataset.columns[feature])
        is_named = title == normalize_name(dataset.classes[label])
        fewest = _MIN_AMONG_MANY if flags > _MANY_FLAGS and not (are_most or is_named) else _MIN_MINORITY
        log_orders = gammaln(present + absent + 1) - gammaln(present + 1) - gammaln(absent + 1)
        tries = 1 if is_named else 2 * flags * labels.shape[1]
        if min(present, absent) >= fewest and np.log(tries) - log_orders < np.log(_FALSE_ALARMS):
            found.setdefault(feature, label)
    return found


def _label_codes(dataset: Dataset) -> list[int]:
    """Finds the features that give each set of labels a number, as a `label_id` beside a `label` does."""
    features, labels = matrix_of(dataset.train.inputs), dataset.train.labels
    rows = np.flatnonzero(~np.isnan(labels).any(axis=1))
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    _, firsts, set_of_row = np.unique(labels[rows], axis=0, return_index=True, return_inverse=True)
    if len(firsts) < _MIN_MINORITY or len(rows) - len(firsts) < _MIN_REPEATS:
        return []
    # Three rows rule out nearly every column, so that a wide table costs little.
    few = dense(features[rows[firsts[:_MIN_MINORITY]]])
    are_whole, differ = (few == few.round()).all(axis=0), (np.diff(np.sort(few, axis=0), axis=0) > 0).all(axis=0)
    candidates = np.flatnonzero(are_whole & differ)
    values = dense(features[rows][:, candidates])
    follows_set = (values == values[firsts][set_of_row.ravel()]).all(axis=0)
    codes = np.sort(values[firsts], axis=0)
    # The rows may lack some of the sets, and so skip their numbers.
    are_numbers = (np.diff(codes, axis=0) >= 1).all(axis=0) & (codes[-1] - codes[0] < 2 * len(firsts))
    return candidates[follows_set & are_numbers].tolist()


def _matches(
    features: np.ndarray | scipy.sparse.csc_array, labels: np.ndarray
) -> tuple[list[tuple[int, int, int, int]], int]:
    """Returns each (feature, class, positives, negatives) that never disagree, and the count of binary features."""
    positive, negative = ((labels == value).astype(np.float32) for value in (1, 0))
    used = np.arange(features.shape[1])
    if not isinstance(features, np.ndarray):
        used = used[np.diff(features.indptr) > 0]
    matches, flags = [], 0
    for part in _parallel.blocks(len(used), _BLOCK):
        block = dense(features[:, used[part]])
        low, high = _column_ranges(block)
        is_flag = (high > low) & ((block == low) | (block == high) | np.isnan(block)).all(axis=0)
        flags += int(is_flag.sum())
        on, off = ((block == end)[:, is_flag].T.astype(np.float32) for end in (high, low))
        on_present, on_absent, off_present, off_absent = on @ positive, on @ negative, off @ positive, off @ negative
        present, absent = on_present + off_present, on_absent + off_absent
        agrees = (on_absent + off_present == 0) | (on_present + off_absent == 0)
        positions = used[part][is_flag]
        for j, k in np.argwhere(agrees & (np.minimum(present, absent) >= _MIN_MINORITY)).tolist():
            matches.append((int(positions[j]), k, int(present[j, k]), int(absent[j, k])))
    return matches, flags


def _dense_outliers(features: np.ndarray) -> Iterator[tuple[int, int, float]]:
    """Yields (row, column, value) for the farthest cell of each column that has an outlier."""
    sample = np.sort(features[:: 1 + len(features) // _RANGE_SAMPLE], axis=0).astype(float)  # NaN sorts last.
    known = (~np.isnan(sample)).sum(axis=0)
    trimmed = np.ceil(_TAIL * known).astype(int)
    low, high = (sample[at.clip(0, len(sample) - 1), np.arange(len(known))] for at in (trimmed, known - 1 - trimmed))
    beyond = np.fmax(np.fmax.reduce(features, axis=0) - high, low - np.fmin.reduce(features, axis=0))
    for column in np.flatnonzero((known >= _MIN_ROWS) & (high > low) & (beyond > _OUTLIER * (high - low))):
        row = int(np.nanargmax(np.abs(features[:, column] - low[column])))
        yield row, int(column), features[row, column]


def _sparse_outliers(features: scipy.sparse.csr_array) -> Iterator[tuple[int, int, float]]:
    """Compares each entry with the mean of its column's others, since a sparse column is scaled by its mean size."""
    sizes = np.abs(np.nan_to_num(features.data)).astype(float)
    counts = np.bincount(features.indices, sizes > 0)[features.indices]
    others = (np.bincount(features.indices, sizes)[features.indices] - sizes) / np.maximum(counts - 1, 1)
    for entry in np.flatnonzero((counts >= _MIN_ROWS) & (sizes > _OUTLIER * np.maximum(counts, _OUTLIER) * others)):
        row = int(np.searchsorted(features.indptr, entry, "right")) - 1
        yield row, int(features.indices[entry]), features.data[entry]
