"""Reading a table's labels by its schema. Nothing is guessed here."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax.data import limits, tags
from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.schema import VALUES, TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.tables import authorship, columns, group_columns, literals, marks, separators, split_columns
from pclp_jax.readers.tables.rows import Row


class _Labels(NamedTuple):
    """The parts of `Annotations` that depend on the kind of table. `rows` holds each example's first row."""

    classes: tuple[str, ...]
    labels: np.ndarray
    rows: list[int]
    exhaustive: np.ndarray
    from_list: np.ndarray | None = None


def annotations(schema: TableSchema, rows: Sequence[Row]) -> Annotations:
    """Reads the rows below a table's header, by a schema that `cell_values.complete` has completed."""
    if schema.tag_separator == separators.VECTOR:
        read = _from_vectors(schema, rows)
    elif schema.having("value"):
        read = _from_values(schema, rows)
    else:
        read = _from_tags(schema, rows) if schema.having("tags") else _from_classes(schema, rows)
    firsts, file = [rows[row] for row in read.rows], schema.position("file")
    return Annotations(
        schema,
        read.classes,
        names=[row.get(file) for row in firsts],
        labels=read.labels,
        exhaustive=read.exhaustive,
        lines=[row.line for row in firsts],
        roles=split_columns.roles(schema, firsts) if schema.having("split") else (),
        groups=group_columns.values(schema, firsts),
        from_list=read.from_list,
    )


def rows_by_name(schema: TableSchema, rows: Sequence[Row]) -> list[list[int]]:
    """Groups the indices of the rows by the example they name. Different annotators and splits stay apart."""
    file = schema.position("file")
    if file is None:
        return [[number] for number in range(len(rows))]
    annotators = [each for each in schema.having("unused") if columns.words(each.name) in columns.ANNOTATOR_TITLES]
    apart = [file, *(column.position for column in (*annotators, *schema.having("split")))]
    groups = collections.defaultdict(list)
    for number, row in enumerate(rows):
        groups[tuple(row.get(position) for position in apart)].append(number)
    return list(groups.values())


def example_rows(schema: TableSchema, rows: Sequence[Row]) -> list[list[int]]:
    """Returns the indices of the rows that add up to each example. In a wide table, each row is one."""
    is_long = schema.table_shape == "long" or schema.having("value")
    return rows_by_name(schema, rows) if is_long else [[number] for number in range(len(rows))]


def tag_cells(schema: TableSchema, row: Row) -> list[str]:
    """Returns a row's filled cells of tags. Tags typed with commas and no quotation marks spill past the last."""
    cells = [row.get(column.position) for column in schema.columns if column.role == "tags"]
    spilled = row.cells[len(schema.columns) :] if schema.columns[-1].role == "tags" else []
    if spilled and re.match(r"""[\[({]""", cells[-1]):
        return [cell for cell in (*cells[:-1], ",".join([cells[-1], *spilled])) if cell]
    return [cell for cell in (*cells, *spilled) if cell]


def literal_in(schema: TableSchema, row: Row, cell: str) -> tuple[str, ...] | None:
    """Returns the items of a cell such as ["cat", "dog"], or None for plain text. A broken literal is refused."""
    try:
        return literals.parse(cell)
    except ValueError as error:
        raise UserError(f"{schema.source}, line {row.line}: {cell[:60]!r} cannot be read, since {error}.") from error


def tags_of(schema: TableSchema, row: Row) -> list[str]:
    """Returns a row's tags as they are written, with words such as "none" still among them."""
    found: list[str] = []
    for cell in tag_cells(schema, row):
        literal = literal_in(schema, row, cell)
        found += separators.split(cell, schema.tag_separator) if literal is None else literal or ["none"]
    return [re.sub(r"^(\d+)\.0$", r"\1", tag) for tag in found]


def vector(cell: str) -> Sequence[str]:
    """Returns the marks in a cell such as [0 1 1], "0,1,1" or 011. A lone ? or NA has none."""
    if marks.USUAL.meaning(cell) == "unknown":
        return []
    if cell.isdecimal():
        return list(cell)
    return literals.parse(cell) or cell.replace(",", " ").replace(";", " ").split()


def vectors(schema: TableSchema, rows: Sequence[Row]) -> tuple[list[Sequence[str]], int]:
    """Returns each row's `vector`, and the length that all those with marks must share."""
    column = schema.position("tags")
    found = [literal_in(schema, row, row.get(column)) or vector(row.get(column)) for row in rows]
    width = max(map(len, found))
    if not width:
        raise UserError(f"{schema.source} has no vector of marks in any row. Unset data.tag_separator.")
    if short := [row.line for row, each in zip(rows, found, strict=True) if 0 < len(each) < width]:
        raise UserError(f"{schema.source}: the vectors on line {format_list(short)} have fewer than {width} marks.")
    return found, width


def _values(schema: TableSchema, cells: Sequence[str], blank: float) -> np.ndarray:
    rules = marks.Marks(schema.marks)
    values = {cell: VALUES[meaning] for cell in set(cells) if (meaning := rules.meaning(cell))}
    return np.array([values.get(cell, blank) for cell in cells], np.float32)


def _empty_value(schema: TableSchema) -> float:
    return 0.0 if schema.empty_rows == "negative" else np.nan


def _from_classes(schema: TableSchema, rows: Sequence[Row]) -> _Labels:
    classes = schema.having("class")
    labels = np.empty((len(rows), len(classes)), np.float32)
    empty = np.ones(len(rows), bool)
    for j, column in enumerate(classes):
        cells = [row.get(column.position) for row in rows]
        labels[:, j] = _values(schema, cells, VALUES[column.blank])
        empty &= np.array([not cell for cell in cells], bool)
    labels[empty] = _empty_value(schema)
    firsts = list(range(len(rows)))
    if schema.table_shape == "long":
        groups = rows_by_name(schema, rows)
        labels, firsts = np.array([np.fmax.reduce(labels[group]) for group in groups]), [group[0] for group in groups]
    # Ticks with nothing but blanks beside them are a list of tags, laid out in columns.
    are_ticks = "absent" not in schema.marks.values()
    from_list = tags.from_list(labels) if are_ticks else None
    return _Labels(tuple(column.name for column in classes), labels, firsts, np.zeros(len(labels), bool), from_list)


def _from_vectors(schema: TableSchema, rows: Sequence[Row]) -> _Labels:
    found, width = vectors(schema, rows)
    limits.check_labels(schema.source, len(rows), width)
    labels = np.full((len(rows), width), _empty_value(schema), np.float32)
    labels[[marks.USUAL.meaning(row.get(schema.position("tags"))) == "unknown" for row in rows]] = np.nan
    given = _values(schema, [entry for each in found for entry in each], np.nan)
    labels[np.array([bool(each) for each in found])] = given.reshape(-1, width)
    return _Labels(assemble.numbered(width), labels, list(range(len(rows))), np.zeros(len(rows), bool))


def _from_tags(schema: TableSchema, rows: Sequence[Row]) -> _Labels:
    """Reads lists of tags, with classes in alphabetical order. "dog?" is unknown, and after "?" all unnamed are."""
    rules = marks.Marks(schema.marks)
    groups = example_rows(schema, rows)
    named: list[dict[str, float]] = []
    rest_unknown = np.zeros(len(groups), bool)
    for number, group in enumerate(groups):
        written = [tag for row in group for tag in tags_of(schema, rows[row])]
        own = [tag for tag in written if tag not in rules]
        unsure = {tag.rstrip("? "): np.nan for tag in own if tag.endswith("?") and tag.rstrip("? ")}
        named.append(unsure | {tag: 1.0 for tag in own if not tag.endswith("?")})
        # Beside other tags, NA only fills a spare column.
        has_unknown_word = ("unknown" in map(rules.meaning, written) and not own) or "?" in written
        is_partial = has_unknown_word or (schema.blank_cells == "unknown" and bool(own))
        rest_unknown[number] = is_partial if written else schema.empty_rows == "unlabeled"
    classes, labels = tags.to_matrix(named, source=schema.source)
    authorship.refuse_scored_tags(schema.source, classes)
    labels[rest_unknown] = np.where(labels[rest_unknown] == 1, np.float32(1), np.float32(np.nan))
    return _Labels(classes, labels, [group[0] for group in groups], ~rest_unknown, tags.from_list(labels))


def _from_values(schema: TableSchema, rows: Sequence[Row]) -> _Labels:
    """Reads pairs of a class and a value. One that contradicts another comes apart, to be reported where files join."""
    values = _values(schema, [row.get(schema.position("value")) for row in rows], np.nan)
    examples: list[tuple[int, dict[str, float]]] = []
    for group in rows_by_name(schema, rows):
        pairs: dict[str, float] = {}
        seen: dict[str, float] = {}
        examples.append((group[0], pairs))
        for row in group:
            for tag in tags_of(schema, rows[row]):
                if abs(seen.setdefault(normalize_name(tag), values[row]) - values[row]) == 1:
                    examples.append((row, {tag: values[row]}))
                else:
                    pairs[tag] = np.fmax(pairs.get(tag, np.nan), values[row])
    firsts, named = zip(*examples, strict=True)
    absent = schema.blank_cells == "negative"
    classes, labels = tags.to_matrix(named, source=schema.source, others=0.0 if absent else np.nan)
    from_list = None if "absent" in schema.marks.values() else tags.from_list(labels)
    return _Labels(classes, labels, list(firsts), is_labeled(labels) & absent, from_list)
