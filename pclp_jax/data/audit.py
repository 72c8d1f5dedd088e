"""Checks of data that reads well and would still spoil a result."""

import collections
import contextlib
import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import scipy.sparse

from pclp_jax.data import leaks
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.table import matrix_of
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list

_RARE = 5  # A misspelling is at least this many times rarer than the tag that was meant.
_SHORTEST_MISSPELT = 5  # Shorter words differ by one letter all the time: cat and car, boat and coat.
_FAR_OUT = 50  # Times the range of the other values. Standardising by such a value flattens all the others.
_TAIL = 0.01  # The share at each end of a column that does not count toward its range.
_FEWEST_ROWS, _SAMPLED_ROWS = 10, 2000

log = logging.getLogger("pclp_jax")


def warn_of_misspellings(dataset: Dataset) -> None:
    """Logs the pairs of classes that may be one class, spelled in two ways."""
    if pairs := near_duplicates(dataset.classes, (dataset.train.labels == 1).sum(axis=0).tolist()):
        log.warning("These classes may be one, spelled in two ways: %s. If so, correct the labels.", format_list(pairs))


def warn_of_outliers(dataset: Dataset) -> None:
    """Logs the features of a table that lie far outside the rest of their column."""
    if cells := list(_far_out_cells(dataset)):
        log.warning(
            "These features lie so far from the rest of their column that they can drown it: %s. "
            "If one stands for a missing value, leave its cell empty or write NaN.",
            format_list(cells),
        )


def check_features(dataset: Dataset) -> None:
    """Refuses a table whose training rows all have the same features, or in which a feature repeats a label."""
    features = matrix_of(dataset.train.inputs)
    if len(dataset.train) < 2:
        return
    low, high = leaks.column_ranges(features)
    if not (high > low).any():
        what = "missing (NaN)" if np.isnan(low).all() else "constant"
        raise UserError(
            f"Every feature is {what} in all {len(dataset.train)} training rows, so nothing can be learned. Check "
            "how the features were made, and that data.label_columns and data.ignore_columns leave some."
        )
    repeats = {j: dataset.classes[k] for j, k in leaks.repeated_labels(dataset).items()}
    repeats |= dict.fromkeys(leaks.label_codes(dataset), "the labels as numbers")
    if repeats:
        titles = [dataset.columns[j] if dataset.columns else f"column {j + 1}" for j in repeats]
        pairs = [f"{title} repeats {what}" for title, what in zip(titles, repeats.values(), strict=True)]
        raise UserError(
            f"Some features give the labels away, so any score would be too high: {format_list(pairs)}. "
            "Remove them, or leave "
            f"them out with --config.data.ignore_columns='{','.join(titles)}'."
        )


def identical(paths: Sequence[str]) -> list[list[int]]:
    """The groups of files that hold the same bytes, as indices. Only those of equal size are read."""
    by_size, by_content = collections.defaultdict(list), collections.defaultdict(list)
    for row, path in enumerate(paths):
        with contextlib.suppress(OSError):
            by_size[Path(path).stat().st_size].append(row)
    for rows in by_size.values():
        for row in rows if len(rows) > 1 else ():
            with contextlib.suppress(OSError):
                by_content[hashlib.sha256(Path(paths[row]).read_bytes()).digest()].append(row)
    return [rows for rows in by_content.values() if len(rows) > 1]


def near_duplicates(classes: Sequence[str], positives: Sequence[int]) -> list[str]:
    """Pairs that differ by a plural, a hyphen, an accent or a slip; and classes that are two others run together."""
    plain = [_plain(name) for name in classes]
    alike = collections.defaultdict(list)
    for j, name in enumerate(plain):
        alike[name].append(j)
    pairs = {(group[0], other) for name, group in alike.items() for other in group[1:] if name}
    # Two names are one slip apart if leaving a letter out of each, or of one, makes them equal.
    shortened = collections.defaultdict(list)
    for j, name in enumerate(plain):
        if len(name) >= _SHORTEST_MISSPELT and name.isalpha():
            for variant in {name, *(name[:cut] + name[cut + 1 :] for cut in range(len(name)))}:
                shortened[variant].append(j)
    for group in (group for group in shortened.values() if len(group) > 1):
        commonest = max(group, key=positives.__getitem__)
        slips = (j for j in group if 0 < _RARE * positives[j] <= positives[commonest] and positives[j] <= 2)
        pairs.update((min(j, commonest), max(j, commonest)) for j in slips)

    def counted(j: int) -> str:
        return f"{classes[j]} ({positives[j]})"

    names = set(map(normalize_name, classes))
    words = [re.split(r" and |\s*[ /+&.]\s*", normalize_name(name)) for name in classes]
    joined = [
        j for j, parts in enumerate(words) if len(parts) > 1 and names.issuperset(parts) and 0 < positives[j] <= 2
    ]
    return [f"{counted(a)} and {counted(b)}" for a, b in sorted(pairs)] + [
        f"{counted(j)} and its parts" for j in joined
    ]


def _plain(name: str) -> str:
    """Without accents, spaces, hyphens and a plural's ending."""
    letters = "".join(
        each for each in unicodedata.normalize("NFKD", normalize_name(name)) if not unicodedata.combining(each)
    )
    return re.sub(
        r"(?<=...)(ies|y|es|e|s)$", lambda end: "y" * (end[0] in ("ies", "y")), re.sub(r"[\s_'.-]", "", letters)
    )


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
    sample = np.sort(features[:: 1 + len(features) // _SAMPLED_ROWS], axis=0).astype(float)  # NaN sorts last.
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
