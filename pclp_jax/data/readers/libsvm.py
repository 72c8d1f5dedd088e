"""The multi-label libsvm format: labels with commas between them, then index:value pairs."""

import io
import re
from pathlib import Path

import numpy as np

from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset, Split, feature_matrix
from pclp_jax.data.readers import arrays, text
from pclp_jax.data.readers.options import Options, log
from pclp_jax.errors import UserError


def recognizes(path: Path) -> bool:
    with path.open("rb") as stream:
        return re.search(rb"(?m)^[\d, ]*\s\d+:[-\d.e+]+\s+\d+:[-\d.]", stream.read(4096)) is not None


def read(path: Path, options: Options) -> Dataset:
    from sklearn.datasets import load_svmlight_file

    lines = [(number, re.sub(r",\s+", ",", line)) for number, line in text.lines(path) if line[0] != "#"]
    if lines and re.fullmatch(r"\d+ \d+ \d+", lines[0][1]):  # The header of extreme-classification files.
        lines = lines[1:]

    def parse(part: list[tuple[int, str]]) -> tuple:
        data = "\n".join(line for _, line in part).encode()
        return load_svmlight_file(io.BytesIO(data), multilabel=True, zero_based=True, dtype=np.float64)

    try:
        features, tags = parse(lines)
    except (ValueError, OverflowError):
        for line in lines:
            try:
                parse([line])
            except (ValueError, OverflowError) as error:
                raise UserError(f"{path}, line {line[0]} is not `labels index:value ...` ({error}).") from error
        raise
    # Indices start at 1. A feature 0 goes last, so that files with and without it line up.
    width = options.width or features.shape[1] - (0 not in features.indices)
    limits.check(path, "features", features.shape[1], limits.FEATURES)
    if features.shape[1] > width + 1:
        log.warning("%s: features above index %d are new to the model, and are not used.", path, width)
    features.resize(features.shape[0], width + 1)
    features.indices = (features.indices - 1) % max(width, 1)
    features.resize(features.shape[0], width)
    features.has_sorted_indices = features.has_canonical_format = False
    features.sum_duplicates()
    for (number, _), row in zip(lines, tags, strict=True):
        if not all(0 <= tag < limits.CLASSES and tag.is_integer() for tag in row):
            raise UserError(f"{path}, line {number}: labels must be whole numbers from 0 to {limits.CLASSES - 1}.")
    ids = sorted({int(tag) for row in tags for tag in row} | {int(c) for c in options.classes if c.isdecimal()})
    limits.check_labels(path, len(tags), len(ids))
    labels = np.zeros((len(tags), len(ids)), np.float32)
    for i, row in enumerate(tags):
        labels[i, np.searchsorted(ids, row)] = 1
    if options.empty_rows == "unlabeled":
        labels[~labels.any(axis=1)] = np.nan
    rows = Split(arrays.row_numbers(len(tags)), feature_matrix(features, str(path)), labels)
    return Dataset(tuple(map(str, ids)), rows)
