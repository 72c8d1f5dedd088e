"""A text table, a workbook or a Parquet file whose rows hold features and labels."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.schema import Column, Role, TableSchema, two_readings
from pclp_jax.data.table import Table, feature_matrix
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.readers import assemble
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import (
    authorship,
    cell_values,
    columns,
    feature_layout,
    group_columns,
    labels,
    late_tags,
    numbers,
    rows,
    split_columns,
)
from pclp_jax.readers.tables.rows import Row

_SAMPLE = 1000  # The rows from which the columns' roles are worked out.
_SAMPLE_CELLS = 2_000_000


def read(path: Path, options: Options) -> Dataset:
    """Rows are named by the table's own column for that, or else numbered from 0."""
    layout, remaining = rows.read(path, options)
    remaining = _without_totals(path, remaining)
    sample, cells = [], 0
    for row in remaining:
        sample.append(row)
        cells += len(row.cells)
        if len(sample) >= _SAMPLE or (cells > _SAMPLE_CELLS and len(sample) > 2):
            break
    if not sample:
        raise UserError(f"{path} is empty.")
    layout, start = feature_layout.find(layout, sample, options)
    of_authors = _columns_of_authors(layout, options)
    features, slim_layout, slim, authors = _separate(layout, itertools.chain(sample[start:], remaining), of_authors)
    titles = tuple(column.name for column in layout.having("feature"))
    file = slim_layout.position("file")
    names = [str(number) if file is None else row.get(file) for number, row in enumerate(slim)]

    if not options.needs_labels or not layout.having("class", "tags"):
        layout, groups = _grouped(layout, slim_layout, slim, options)
        unlabeled = np.zeros((len(slim), 0), np.float32)
        examples = Split(names, Table(feature_matrix(features, str(path))), unlabeled, groups=groups)
        divides = options.needs_labels and not options.keeps_order
        roles = np.array(split_columns.roles(slim_layout, slim) if divides else ["train"] * len(slim))
        return dataclasses.replace(assemble.by_role((), examples, roles), columns=titles, schemas=(layout,))

    options = _with_shape(slim_layout, slim, features, options)
    author_titles = {j: column.name for j, column in enumerate(of_authors)}
    unsaid = authorship.lines_of_no_person(layout.source, author_titles, authors, options)
    slim = [_unlabeled(slim_layout, row) if row.line in unsaid else row for row in slim]
    slim_layout = cell_values.complete(slim_layout, slim, options)
    given = labels.annotations(slim_layout, slim)
    late_tags.handle(given, options)
    number_of = {row.line: number for number, row in enumerate(slim)}
    firsts = [number_of[line] for line in given.lines]
    if len(firsts) < len(slim):
        features, names = features[firsts], [names[number] for number in firsts]
    if slim_layout.having("value") and len(set(names)) < len(names):
        raise UserError(f"{path} gives a class as both present and absent for one example, on line {_again(given)}.")
    layout, groups = _grouped(layout, slim_layout, [slim[number] for number in firsts], options)
    examples = Split(
        names, Table(feature_matrix(features, str(path))), given.labels, groups=groups, from_list=given.from_list
    )
    roles = np.array(given.roles if given.roles and not options.keeps_order else ["train"] * len(names))
    dataset = assemble.by_role(given.classes, examples, roles)
    layout = dataclasses.replace(slim_layout, columns=layout.columns).showing(names, given.classes, given.labels)
    return dataclasses.replace(dataset, columns=titles, schemas=(layout,))


def _columns_of_authors(layout: TableSchema, options: Options) -> list[Column]:
    """The columns that may say who labelled each row."""
    titles = {column.position: column.name for column in layout.columns}
    ignored = columns.choose(layout.source, "ignore_columns", titles, options.ignore_columns)
    unused = (column for column in layout.having("unused") if column.position not in ignored)
    return [column for column in unused if authorship.may_name_authors(column.name)]


def _unlabeled(layout: TableSchema, row: Row) -> Row:
    """The row with "?" in place of its labels."""
    of_labels = set(layout.having("value") or layout.having("class", "tags"))
    return Row(row.line, ["?" if column in of_labels else row.get(column.position) for column in layout.columns])


def _grouped(
    layout: TableSchema, slim_layout: TableSchema, examples: list[Row], options: Options
) -> tuple[TableSchema, np.ndarray | None]:
    """The layout with the role of its ids settled, and each example's group. Rows' names may be their groups too."""
    role: Role = "group" if options.group_column else "id"
    file = slim_layout.position("file")
    names_repeat = file is not None and 1 < len({row.get(file) for row in examples}) < len(examples)

    def with_names(each: TableSchema) -> TableSchema:
        again = (
            column._replace(role=role)
            for column in each.having("file")
            if (
                normalize_name(column.name) == normalize_name(options.group_column)
                if options.group_column
                else names_repeat
            )
        )
        return dataclasses.replace(each, columns=(*each.columns, *again))

    slim_layout = group_columns.settled(with_names(slim_layout), examples, options)
    layout = group_columns.with_ids(with_names(layout), [column.name for column in slim_layout.having("id")])
    groups = group_columns.values(slim_layout, examples)
    return layout, np.array(groups) if groups else None


def _without_totals(path: Path, table: Iterator[Row]) -> Iterator[Row]:
    """All the rows but a last one that begins with Total."""
    last = next(table, None)
    for row in table:
        assert last is not None
        yield last
        last = row
    if last and last.cells[0].casefold().rstrip(":") in ("total", "totals", "sum"):
        log.warning("%s, line %d is read as a total, and passed over.", path, last.line)
    elif last:
        yield last


def _separate(
    layout: TableSchema, body: Iterable[Row], of_authors: list[Column]
) -> tuple[np.ndarray, TableSchema, list[Row], list[Row]]:
    """Takes a table apart, so that a long one costs little but its numbers.

    Returns:
      The features; the layout and the rows of the other columns that have a role; and the rows of `of_authors`.
    """
    titles = [column.name for column in layout.columns]
    features = {column.position: column.name for column in layout.having("feature")}
    kept = layout.having("file", "split", "group", "id", "class", "tags", "value")
    spills = layout.columns[-1].role == "tags"
    decimal = "," if layout.decimal == "comma" else "."
    slim: list[Row] = []
    authors: list[Row] = []
    values: list[np.ndarray] = []
    for row in body:
        if len(row.cells) > len(titles) and not spills:
            raise UserError(
                f"{layout.source}, line {row.line} has {len(row.cells)} cells, and the header {len(titles)}."
            )
        if row.cells != titles:
            if len(values) % _SAMPLE == 0:
                limits.check_features(layout.source, len(values), len(features), dense=True)
            with np.errstate(over="ignore"):
                values.append(_values(layout.source, row, features, decimal).astype(np.float32))
            slim.append(Row(row.line, [row.get(column.position) for column in kept] + row.cells[len(titles) :]))
            if of_authors:
                authors.append(Row(row.line, [row.get(column.position) for column in of_authors]))
    moved = tuple(column._replace(position=position) for position, column in enumerate(kept))
    matrix = np.array(values).reshape(len(values), len(features))
    return matrix, dataclasses.replace(layout, columns=moved), slim, authors


def _values(source: str, row: Row, features: dict[int, str], decimal: str) -> np.ndarray:
    try:
        if decimal == ".":
            return np.array([float(row.cells[position]) for position in features])
    except (ValueError, IndexError):
        pass
    for position, title in features.items():
        if not numbers.is_number(row.get(position), decimal):
            raise UserError(f"{source}, line {row.line}, {title}: {row.get(position)[:40]!r} is not a number.")
    return np.array([numbers.parse(row.get(position), decimal) for position in features], float)


def _with_shape(layout: TableSchema, slim: list[Row], features: np.ndarray, options: Options) -> Options:
    """Rows that share a name are one example only if they share their features too."""
    if options.table_shape != "auto" or not layout.having("tags"):
        return options
    groups = [group for group in labels.examples(layout, slim) if len(group) > 1]
    alike = [all(features[row].tobytes() == features[group[0]].tobytes() for row in group) for group in groups]
    if all(alike):
        return options
    if layout.having("value"):
        readings = {"value_column=none": "each row is an example", "table_shape=long": "an example has its first row's"}
        raise two_readings(layout.source, "rows with one name differ in their features", readings)
    return dataclasses.replace(options, table_shape="wide")


def _again(given: Annotations) -> int:
    """The first line whose example came before."""
    first_line: dict[str, int] = {}
    return next(
        line for name, line in zip(given.names, given.lines, strict=True) if first_line.setdefault(name, line) != line
    )
