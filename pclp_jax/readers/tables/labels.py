"""Reading a table's labels by its layout. Nothing is guessed here."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax.data import limits, tags
from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.schema import VALUES, TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import assemble
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.tables import authorship, columns, group_columns, literals, marks, separators, split_columns
from pclp_jax.readers.tables.rows import Row


class _Read(NamedTuple):
    """The parts of `Annotations` that depend on the kind of table. `rows` holds each example's first row."""

    classes: tuple[str, ...]
    labels: np.ndarray
    rows: list[int]
    exhaustive: np.ndarray
    from_list: np.ndarray | None = None


def annotations(layout: TableSchema, rows: Sequence[Row]) -> Annotations:
    """Reads the rows below a table's header, by a layout that `meanings.complete` has been through."""
    if layout.tag_separator == separators.VECTOR:
        read = _from_vectors(layout, rows)
    elif layout.having("value"):
        read = _from_values(layout, rows)
    else:
        read = _from_tags(layout, rows) if layout.having("tags") else _from_classes(layout, rows)
    firsts, file = [rows[row] for row in read.rows], layout.position("file")
    return Annotations(
        layout,
        read.classes,
        names=[row.get(file) for row in firsts],
        labels=read.labels,
        exhaustive=read.exhaustive,
        lines=[row.line for row in firsts],
        roles=split_columns.roles(layout, firsts) if layout.having("split") else (),
        groups=group_columns.values(layout, firsts),
        from_list=read.from_list,
    )


def examples(layout: TableSchema, rows: Sequence[Row]) -> list[list[int]]:
    """The indices of the rows about each example. Those of different annotators or splits stay apart."""
    file = layout.position("file")
    if file is None:
        return [[number] for number in range(len(rows))]
    annotators = [each for each in layout.having("unused") if columns.words(each.name) in columns.ANNOTATOR_TITLES]
    apart = [file, *(column.position for column in (*annotators, *layout.having("split")))]
    groups = collections.defaultdict(list)
    for number, row in enumerate(rows):
        groups[tuple(row.get(position) for position in apart)].append(number)
    return list(groups.values())


def tag_cells(layout: TableSchema, row: Row) -> list[str]:
    """A row's cells of tags that are filled. Tags typed with commas and no quotation marks spill past the last."""
    cells = [row.get(column.position) for column in layout.columns if column.role == "tags"]
    spilled = row.cells[len(layout.columns) :] if layout.columns[-1].role == "tags" else []
    if spilled and re.match(r"""[\[({]""", cells[-1]):
        return [cell for cell in (*cells[:-1], ",".join([cells[-1], *spilled])) if cell]
    return [cell for cell in (*cells, *spilled) if cell]


def tags_of(layout: TableSchema, row: Row) -> list[str]:
    """A row's tags as they are written, with words such as "none" still among them."""
    found: list[str] = []
    for cell in tag_cells(layout, row):
        literal = literals.parse(cell)
        found += separators.split(cell, layout.tag_separator) if literal is None else literal or ["none"]
    return [re.sub(r"^(\d+)\.0$", r"\1", tag) for tag in found]


def vector(cell: str) -> Sequence[str]:
    """The marks in a cell such as [0 1 1], "0,1,1" or 011. A lone ? or NA has none."""
    if marks.USUAL.meaning(cell) == "unknown":
        return []
    if cell.isdecimal():
        return list(cell)
    return literals.parse(cell) or cell.replace(",", " ").replace(";", " ").split()


def _values(layout: TableSchema, cells: Sequence[str], blank: float) -> np.ndarray:
    rules = marks.Marks(layout.marks)
    values = {cell: VALUES[meaning] for cell in set(cells) if (meaning := rules.meaning(cell))}
    return np.array([values.get(cell, blank) for cell in cells], np.float32)


def _empty_value(layout: TableSchema) -> float:
    return 0.0 if layout.empty_rows == "negative" else np.nan


def _from_classes(layout: TableSchema, rows: Sequence[Row]) -> _Read:
    classes = layout.having("class")
    labels = np.empty((len(rows), len(classes)), np.float32)
    empty = np.ones(len(rows), bool)
    for j, column in enumerate(classes):
        cells = [row.get(column.position) for row in rows]
        labels[:, j] = _values(layout, cells, VALUES[column.blank])
        empty &= np.array([not cell for cell in cells], bool)
    labels[empty] = _empty_value(layout)
    firsts = list(range(len(rows)))
    if layout.table_shape == "long":
        groups = examples(layout, rows)
        labels, firsts = np.array([np.fmax.reduce(labels[group]) for group in groups]), [group[0] for group in groups]
    # Ticks with nothing but blanks beside them are a list of tags, laid out in columns.
    are_ticks = "absent" not in layout.marks.values()
    from_list = tags.from_list(labels) if are_ticks else None
    return _Read(tuple(column.name for column in classes), labels, firsts, np.zeros(len(labels), bool), from_list)


def _from_vectors(layout: TableSchema, rows: Sequence[Row]) -> _Read:
    vectors = [vector(row.get(layout.position("tags"))) for row in rows]
    width = max(map(len, vectors))
    limits.check_labels(layout.source, len(rows), width)
    labels = np.full((len(rows), width), _empty_value(layout), np.float32)
    labels[[marks.USUAL.meaning(row.get(layout.position("tags"))) == "unknown" for row in rows]] = np.nan
    given = _values(layout, [entry for each in vectors for entry in each], np.nan)
    labels[np.array([bool(each) for each in vectors])] = given.reshape(-1, width)
    return _Read(assemble.numbered(width), labels, list(range(len(rows))), np.zeros(len(rows), bool))


def _from_tags(layout: TableSchema, rows: Sequence[Row]) -> _Read:
    """Classes come in alphabetical order. "dog?" is an unknown entry, and "?" makes all that are not named so."""
    rules = marks.Marks(layout.marks)
    groups = examples(layout, rows) if layout.table_shape == "long" else [[number] for number in range(len(rows))]
    named: list[dict[str, float]] = []
    rest_unknown = np.zeros(len(groups), bool)
    for number, group in enumerate(groups):
        written = [tag for row in group for tag in tags_of(layout, rows[row])]
        own = [tag for tag in written if tag not in rules]
        unsure = {tag.rstrip("? "): np.nan for tag in own if tag.endswith("?") and tag.rstrip("? ")}
        named.append(unsure | {tag: 1.0 for tag in own if not tag.endswith("?")})
        # Beside other tags, NA only fills a spare column.
        has_unknown_word = ("unknown" in map(rules.meaning, written) and not own) or "?" in written
        is_partial = has_unknown_word or (layout.blank_cells == "unknown" and bool(own))
        rest_unknown[number] = is_partial if written else layout.empty_rows == "unlabeled"
    classes, labels = tags.to_matrix(named, source=layout.source)
    authorship.refuse_scored_tags(layout.source, classes)
    labels[rest_unknown] = np.where(labels[rest_unknown] == 1, np.float32(1), np.float32(np.nan))
    return _Read(classes, labels, [group[0] for group in groups], ~rest_unknown, tags.from_list(labels))


def _from_values(layout: TableSchema, rows: Sequence[Row]) -> _Read:
    values = _values(layout, [row.get(layout.position("value")) for row in rows], np.nan)

    def consistent(group: list[int]) -> Iterator[tuple[int, dict[str, float]]]:
        """An example's pairs. One that contradicts an earlier one comes apart, to be reported where files join."""
        pairs: dict[str, float] = {}
        seen: dict[str, float] = {}
        contradictions = []
        for row in group:
            for tag in tags_of(layout, rows[row]):
                if abs(seen.setdefault(normalize_name(tag), values[row]) - values[row]) == 1:
                    contradictions.append((row, {tag: values[row]}))
                else:
                    pairs[tag] = np.fmax(pairs.get(tag, np.nan), values[row])
        yield group[0], pairs
        yield from contradictions

    firsts, named = zip(*(each for group in examples(layout, rows) for each in consistent(group)), strict=True)
    absent = layout.blank_cells == "negative"
    classes, labels = tags.to_matrix(named, source=layout.source, others=0.0 if absent else np.nan)
    from_list = None if "absent" in layout.marks.values() else tags.from_list(labels)
    return _Read(classes, labels, list(firsts), is_labeled(labels) & absent, from_list)
