"""The multi-label libsvm format: labels with commas between them, then index:value pairs."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table, feature_matrix
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, text, untitled
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.reader import Reader, ReadingContext

_ROW = re.compile(rb"(?m)^[\d, ]*\s\d+:[-\d.e+]+\s+\d+:[-\d.]")
_HEADER = re.compile(r"\d+\s+(\d{1,18})\s+\d+")  # Extreme classification's files count rows, features and labels.


def _recognizes(file: ReadingContext) -> bool:
    if file.ending in (".txt", ".t", ""):
        return _ROW.search(text.start_of(file.path, 4096)) is not None
    return file.ending in (".svm", ".libsvm", ".svmlight")


def _read(file: ReadingContext) -> Dataset:
    """Reads features in the file's order. They count from 0 if one has that index or there is a header, else 1."""
    path, options = file.path, file.options
    lines = [(number, re.sub(r",\s+", ",", line)) for number, line in file.lines() if line[0] != "#"]
    header = _HEADER.fullmatch(lines[0][1]) if lines else None
    lines = lines[1:] if header else lines
    features, tags = _parse(path, lines)
    declared = int(header[1]) if header else None
    limits.check_features(path, len(lines), max(features.shape[1] - 1, declared or 0), dense=False)
    base = _index_base(path, features, declared, options)
    features = _in_columns(path, features, base, untitled.width_in_file(options) or declared)

    for (number, _), row in zip(lines, tags, strict=True):
        if not all(0 <= tag < limits.CLASSES and tag.is_integer() for tag in row):
            raise UserError(f"{path}, line {number}: labels must be whole numbers from 0 to {limits.CLASSES - 1}.")
    ids = sorted({int(tag) for row in tags for tag in row} | {int(c) for c in options.classes if c.isdecimal()})
    limits.check_labels(path, len(tags), len(ids))
    labels = np.zeros((len(tags), len(ids)), np.float32)
    for number, row in enumerate(tags):
        labels[number, np.searchsorted(ids, row)] = 1
    if options.empty_rows == "unlabeled":
        labels[~labels.any(axis=1)] = np.nan
    rows = Split(list(assemble.numbered(len(tags))), Table(feature_matrix(features, str(path))), labels)
    return untitled.without_ignored(path, Dataset(tuple(map(str, ids)), rows, index_base=base), options)


def _parse(path: Path, lines: list[tuple[int, str]]) -> tuple[Any, list[tuple[float, ...]]]:
    """Returns the features, each in the column of its index, and each row's labels."""
    from sklearn.datasets import load_svmlight_file

    def parse(part: list[tuple[int, str]]) -> Any:
        data = "\n".join(line for _, line in part).encode()
        return load_svmlight_file(io.BytesIO(data), multilabel=True, zero_based=True, dtype=np.float64)

    try:
        return parse(lines)
    except (ValueError, OverflowError):
        for line in lines:
            try:
                parse([line])
            except (ValueError, OverflowError) as error:
                raise UserError(f"{path}, line {line[0]} is not `labels index:value ...` ({error}).") from error
        raise


def _index_base(path: Path, features: Any, declared: int | None, options: Options) -> str:
    if options.index_base != "auto":
        return options.index_base
    if 0 in features.indices:
        return "0"
    highest = features.shape[1] - 1
    if declared is not None:
        return "1" if highest == declared else "0"
    if options.width is not None and highest < options.width:
        log.warning("%s: features are taken to count from 1. If they count from 0, set data.index_base=0.", path)
    return "1"


def _in_columns(path: Path, features: Any, base: str, width: int | None) -> scipy.sparse.csr_array:
    """Moves each feature from its index to its column. Those that have no column among `width` are left out."""
    entries = features.tocoo()
    from_zero = base == "0" or (base == "zero_last" and 0 in entries.col)
    first_index = 0 if from_zero else 1
    width = width or max(features.shape[1] - first_index, 1)
    columns = entries.col - first_index
    known = (columns >= 0) & (columns < width)
    if base == "zero_last" and from_zero:
        columns = (columns - 1) % width
    if not known.all():
        indices = format_list(np.unique(entries.col[~known]).tolist())
        log.warning(
            "%s: the features with index %s are not among the %d that are expected, and are not used.",
            *(path, indices, width),
        )
    places = entries.row[known], columns[known]
    return scipy.sparse.csr_array((entries.data[known], places), (features.shape[0], width))


READER = Reader("libsvm", _recognizes, _read, help="an .svm file of labels and index:value pairs")
