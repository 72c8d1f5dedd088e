"""A CSV, TSV or xlsx table whose rows hold features and labels."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset, Split, feature_matrix
from pclp_jax.data.readers import arrays, assemble, cells, numbers, text
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.data.readers.text import Row, fold
from pclp_jax.errors import UserError

SAMPLE = 1000
_NAME_HEADERS = ("id", "name", "file", "filename", "row", "index", "unnamed: 0", "")
_LABEL_PREFIXES = ("label", "class", "tag", "target", "y_")


def _is_number(cell: str, decimal: str) -> bool:
    try:
        numbers.parse(cell, decimal)
    except ValueError:
        return False
    return True


def _header(path: Path, sample: list[Row], decimal: str) -> tuple[list[str], int]:
    """The column names, and how many rows stand above the data."""
    width = int(np.median([len(row.cells) for row in sample]))
    start = next(i for i, row in enumerate(sample) if len(row.cells) >= width)
    first = sample[start].cells
    if 2 * sum(_is_number(cell, decimal) for cell in first if cell) <= len(first):
        return first, start + 1
    counted = [cell for cell in first if cell.isdecimal()]
    if len(counted) > 2 and tuple(counted) == arrays.numbered(len(counted)):  # As pandas numbers them.
        return first, start + 1
    return [f"column {j + 1}" for j in range(max(len(row.cells) for row in sample))], start


def _label_columns(path: Path, columns: dict[int, str], sample: list[Row], options: Options) -> list[int]:
    if options.label_columns:
        return cells.choose(path, columns, options.label_columns)
    if known := [j for j, name in columns.items() if fold(name) in map(fold, options.classes)]:
        return known
    marked = [j for j in columns if all(cells.is_mark(row.get(j)) for row in sample if row.get(j))]
    if tags := [j for j, name in columns.items() if fold(name) in cells.TAG_HEADERS and j not in marked]:
        return tags[:1]
    if not options.needs_labels:
        return []
    if named := [j for j in marked if fold(columns[j]).startswith(_LABEL_PREFIXES)]:
        return named
    last = list(itertools.takewhile(marked.__contains__, reversed(columns)))[::-1]
    first = list(itertools.takewhile(marked.__contains__, columns))
    if bool(first) == bool(last):
        raise UserError(
            f"{path}: which columns are labels? Set data.label_columns to their names, to a pattern such as "
            "tag_*, or to a count (6 for the first six, -6 for the last). If the table names pictures, set "
            "data.path to their folder and data.labels to the table."
        )
    guessed = [columns[j] for j in first or last]
    log.warning("%s: these are read as labels: %s. If that is wrong, set data.label_columns.", path, some(guessed, 30))
    return first or last


def _values(path: Path, row: Row, columns: dict[int, str], decimal: str) -> np.ndarray:
    try:
        if decimal == ".":
            return np.array([float(row.cells[j]) for j in columns])
    except (ValueError, IndexError):
        pass
    for j, name in columns.items():
        if not _is_number(row.get(j), decimal):
            raise UserError(f"{path}, line {row.line}, {name}: {row.get(j)[:40]!r} is not a number.")
    return np.array([numbers.parse(row.get(j), decimal) for j in columns])


def read(path: Path, options: Options) -> Dataset:
    rows: Iterator[Row] = text.rows(path)
    sample = list(itertools.islice(rows, SAMPLE))
    if not sample:
        raise UserError(f"{path} is empty.")
    decimal = numbers.decimal_mark(cell for row in sample for cell in row.cells if "," in cell)
    header, start = _header(path, sample, decimal)
    sample = sample[start:]
    columns = dict(enumerate(header))
    split_column = next((j for j in columns if fold(columns[j]) in cells.SPLIT_HEADERS), None)
    name_column = next((j for name in _NAME_HEADERS for j in columns if fold(columns[j]) == name), None)
    if name_column is not None and not all(row.get(name_column) for row in sample):
        name_column = None
    columns = {j: name for j, name in columns.items() if j != split_column and fold(name) not in _NAME_HEADERS}
    label_columns = {j: columns.pop(j) for j in _label_columns(path, dict(columns), sample, options)}
    if options.columns is not None and set(map(fold, options.columns)) <= set(map(fold, columns.values())):
        columns = {j: name for j, name in columns.items() if fold(name) in set(map(fold, options.columns))}
    elif words := [
        j for j in columns if 2 * sum(_is_number(r.get(j), decimal) for r in sample[:50]) < len(sample[:50])
    ]:
        log.warning("%s: these columns hold text, and are not used: %s.", path, some([columns.pop(j) for j in words]))

    # Only these cells are kept as text, so a long table costs little more than its numbers.
    kept = [name_column, split_column, *label_columns]
    slim: list[Row] = []
    values: list[np.ndarray] = []
    for row in itertools.chain(sample, rows):
        if len(row.cells) > len(header):
            raise UserError(f"{path}, line {row.line} has {len(row.cells)} cells, and the header {len(header)}.")
        if row.cells != header:
            limits.check(path, "or more numbers", len(values) * len(columns), limits.CELLS)
            with np.errstate(over="ignore"):
                values.append(_values(path, row, columns, decimal).astype(np.float32))
            slim.append(Row(row.line, ["" if j is None else row.get(j) for j in kept]))
    features = feature_matrix(np.array(values).reshape(len(values), len(columns)), str(path))

    classes: tuple[str, ...] = ()
    labels = np.zeros((len(slim), 0), np.float32)
    if options.needs_labels:
        if len(label_columns) == 1 and not all(cells.is_mark(row.get(2)) for row in slim if row.get(2)):
            classes, labels = cells.from_tags(path, cells.split_tags(path, [row.get(2) for row in slim]), options)
        else:
            classes, labels = cells.from_columns(path, slim, dict(enumerate(label_columns.values(), 2)), options)
    names = arrays.row_numbers(len(slim)) if name_column is None else [row.get(0) for row in slim]
    roles = cells.roles(path, slim, 1 if options.needs_labels else None)
    return assemble.by_role(classes, Split(names, features, labels), roles, tuple(columns.values()))
