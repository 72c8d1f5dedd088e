"""Completing a schema whose columns have their roles: what the marks and blanks mean, the separator, wide or long."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from pclp_jax.data import limits
from pclp_jax.data.schema import Column, Meaning, TableSchema, two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, names
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import columns, labels, marks, separators
from pclp_jax.readers.tables.rows import Row

# Alone in a cell of tags, each of these may be a class, or may say that the row is not labelled.
_DOUBTFUL_TAGS = {
    *("unknown", "unlabeled", "unlabelled", "untagged", "unsure", "not sure", "todo", "to do", "tbd", "skip"),
}
_SPREADSHEET_ERRORS = {"#REF!", "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"}
_FILLERS = {"0", "-1", "false", "nothing"}  # These are as doubtful, where the other tags are words.


def complete(schema: TableSchema, rows: Sequence[Row], options: Options) -> TableSchema:
    """Returns the schema with all that `labels.annotations` needs.

    Raises:
      UserError: a cell cannot be read, or the table can be read in two ways that give different labels.
    """
    if schema.having("tags"):
        return _for_values(schema, rows, options) if schema.having("value") else _for_tags(schema, rows, options)
    return _for_classes(schema, rows, options)


def _for_classes(schema: TableSchema, rows: Sequence[Row], options: Options) -> TableSchema:
    classes = schema.having("class")
    limits.check_labels(schema.source, len(rows), len(classes))
    assemble.check_names(schema.source, [column.name for column in classes])
    cells = {column: columns.filled(rows, column.position) for column in classes}
    rules = _infer_marks(schema, rows, cells, options)
    denies = {column: "absent" in map(rules.meaning, cells[column]) for column in classes}
    explicit = any(denies.values())

    def blank(column: Column) -> Meaning:
        if options.blank_cells != "auto":
            return "absent" if options.blank_cells == "negative" else "unknown"
        ticked = any(marks.spelling(cell) in marks.TICKS for cell in cells[column])
        return "absent" if not explicit or (ticked and not denies[column]) else "unknown"

    empty = np.array([not any(row.get(column.position) for column in classes) for row in rows], bool)
    blanks = {column: len(rows) - int(empty.sum()) - cells[column].total() for column in classes}
    meant = {column: blank(column) for column in classes}
    if options.blank_cells == "auto" and (count := sum(blanks[each] for each in classes if meant[each] == "unknown")):
        log.warning(
            "%s: %d blank cells stand beside explicit negatives, and are read as unknown. "
            "If they mean absent, set data.blank_cells=negative.",
            *(schema.source, count),
        )
    kinds = {"negative" if meant[column] == "absent" else "unknown" for column in classes if blanks[column]}
    return dataclasses.replace(
        schema,
        columns=tuple(column._replace(blank=meant.get(column, "unknown")) for column in schema.columns),
        table_shape="long" if options.table_shape == "long" else "wide",
        marks=rules.rules,
        blank_cells="auto" if len(kinds) > 1 else "".join(kinds),
        empty_rows=assemble.empty_rows(schema.source, empty, explicit, options),
    )


def _infer_marks(
    schema: TableSchema, rows: Sequence[Row], cells: dict[Column, collections.Counter[str]], options: Options
) -> marks.Marks:
    """Returns the rules for the distinct `cells` of some columns, and refuses any cell that falls under none."""
    given = marks.Marks(marks.given(options.marks))
    seen = {column: {marks.spelling(cell) for cell in cells[column] if cell not in given} for column in cells}
    anywhere = set().union(*seen.values())
    if {"0", "-1"} <= anywhere:
        readings = {"marks=-1=unknown": "-1 is uncertain, as in CheXpert", "marks=-1=absent": "-1 and 0 are the same"}
        readings["marks='0=unknown, -1=absent'"] = "0 is unknown, as in most papers on missing labels"
        raise two_readings(schema.source, "it has both 0 and -1", readings)
    if any(each & marks.CHECKS for each in seen.values()) and (exes := sorted(anywhere & marks.EXES)):
        readings = {f"marks={exes[0]}=absent": "it is the opposite", f"marks={exes[0]}=present": "both are ticks"}
        raise two_readings(schema.source, f"it has {exes[0]} beside check marks", readings)

    rules = marks.with_given(options.marks, marks.BESIDE_CHECKS if anywhere & marks.CHECKS else marks.USUAL)
    odd = [column for column in cells if not rules.covers(cells[column])]
    places = [
        f"line {row.line}, {column.name}: {row.get(column.position)[:40]!r}"
        for row in (rows if odd else ())
        for column in odd
        if row.get(column.position) and row.get(column.position) not in rules
    ]
    if places:
        raise UserError(
            f"{schema.source} has cells that are not 1/0, yes/no, true/false, x or ?: {format_list(places, 20)}. "
            "Say what they mean, as in data.marks='maybe=unknown, >1=present', or name the column in "
            "data.ignore_columns."
        )
    return marks.Marks(rules.used_by(cell for each in cells.values() for cell in each))


def _for_values(schema: TableSchema, rows: Sequence[Row], options: Options) -> TableSchema:
    """Completes a table with a row for each example and class. A pair with no row is like a blank cell."""
    (value,) = schema.having("value")
    if options.tag_separator == separators.VECTOR:
        raise UserError(
            f"{schema.source}: a vector holds its own values, so the column {value.name!r} would be ignored. Unset "
            "data.tag_separator, or set data.value_column=none."
        )
    rules = _infer_marks(schema, rows, {value: columns.filled(rows, value.position)}, options)
    blank_cells: str = options.blank_cells
    if blank_cells == "auto":
        blank_cells = "unknown" if "absent" in rules.rules.values() else "negative"
    separator = "none" if options.tag_separator == "auto" else options.tag_separator
    return dataclasses.replace(
        schema, table_shape="long", tag_separator=separator, marks=rules.rules, blank_cells=blank_cells
    )


def _for_tags(schema: TableSchema, rows: Sequence[Row], options: Options) -> TableSchema:
    cells = [labels.tag_cells(schema, row) for row in rows]
    for row, own in zip(rows, cells, strict=True):
        if errors := _SPREADSHEET_ERRORS.intersection(own):
            raise UserError(f"{schema.source}, line {row.line}: {min(errors)} is a spreadsheet's error, not a tag.")
    pairs = zip(rows, cells, strict=True)
    plain = [cell for row, own in pairs for cell in own if labels.literal_in(schema, row, cell) is None]
    examples = labels.rows_by_name(schema, rows)
    rows_repeat = len(examples) < len(rows) or len(schema.having("tags")) > 1
    separator = options.tag_separator or "auto"
    if separator == "auto" and _are_vectors(cells):
        separator = separators.VECTOR
    elif separator == "auto" and len(plain) < sum(map(len, cells)):
        # Among lists, a bare string is one tag, unless a person has typed several.
        separator = "".join(each for each in separators.USUAL if any(each in cell for cell in plain)) or "none"
    elif separator == "auto":
        separator = separators.find(schema.source, plain, options.expected_classes, rows_repeat)
    schema = dataclasses.replace(schema, tag_separator=separator)
    if separator == separators.VECTOR:
        return _for_vectors(schema, rows, options)

    tags = [labels.tags_of(schema, row) for row in rows]
    rules = _infer_tag_words(schema, rows, tags, options)
    _check_spills(schema, rows, tags, options)
    one_a_row = all(len(each) <= 1 for each in tags)
    shape: str = options.table_shape
    if shape == "auto":
        adds_up = any(len({normalize_name(tag) for row in group for tag in tags[row]}) > 1 for group in examples)
        shape = "long" if one_a_row and adds_up else "wide"
    groups = examples if shape == "long" else [[row] for row in range(len(rows))]
    empty = np.array([not any(tags[row] for row in group) for group in groups], bool)
    empty_rows = assemble.empty_rows(schema.source, empty, "absent" in rules.values(), options)
    blank_cells = "unknown" if options.blank_cells == "unknown" else ""
    return dataclasses.replace(schema, table_shape=shape, marks=rules, blank_cells=blank_cells, empty_rows=empty_rows)


def _check_spills(schema: TableSchema, rows: Sequence[Row], tags: Sequence[Sequence[str]], options: Options) -> None:
    """Refuses tags that were typed with commas and no quotation marks, and have run into a column of notes."""
    after = schema.having("tags")[-1].position + 1
    notes = [each for each in schema.having("unused") if each.position == after]
    if schema.delimiter != "," or options.ignore_columns or not notes:
        return
    known = {normalize_name(tag) for own in tags for tag in own}
    for row in rows if columns.words(notes[0].name) in columns.NOTE_TITLES else ():
        if normalize_name(row.get(after)) in known:
            raise UserError(
                f"{schema.source}, line {row.line}: the tag {row.get(after)!r} stands under {notes[0].name}. Put "
                "quotation marks round tags that have commas; or if it is a note, name it in data.ignore_columns."
            )


def _are_vectors(cells: Sequence[Sequence[str]]) -> bool:
    """Whether the cells are marks of one length, such as [0 1 1], that cannot be the numbers of classes."""
    distinct = {cell for own in cells for cell in own if marks.USUAL.meaning(cell) != "unknown"}
    if any(len(own) > 1 for own in cells) or not all(re.search(r"\d|true|false", cell, re.I) for cell in distinct):
        return False
    vectors = [labels.vector(cell) for cell in distinct]
    if len({len(vector) for vector in vectors}) != 1 or len(vectors[0]) < 2:
        return False
    if all(cell.isdecimal() and cell[0] != "0" for cell in distinct):
        return False  # 10 and 11 are class numbers.
    return all(entry in marks.USUAL for vector in vectors for entry in vector)


def _for_vectors(schema: TableSchema, rows: Sequence[Row], options: Options) -> TableSchema:
    vectors, width = labels.vectors(schema, rows)
    entries = collections.Counter(entry for vector in vectors for entry in vector)
    if odd := [entry for entry in entries if entry not in marks.with_given(options.marks)]:
        raise UserError(f"{schema.source}: its vectors hold {format_list(odd)}. Say what they mean in data.marks.")
    if not options.expected_classes:
        log.warning("%s has a vector of %d marks in each cell. Name its classes in data.classes.", schema.source, width)
    rules = _infer_marks(schema, (), {schema.having("tags")[0]: entries}, options)
    empty_rows = assemble.empty_rows(schema.source, np.array([not vector for vector in vectors]), True, options)
    return dataclasses.replace(schema, table_shape="wide", marks=rules.rules, empty_rows=empty_rows)


def _infer_tag_words(
    schema: TableSchema, rows: Sequence[Row], tags: Sequence[Sequence[str]], options: Options
) -> dict[str, Meaning]:
    """Returns the rules for the words in cells of tags that are no classes."""
    first_line = {tag: row.line for row, own in reversed(list(zip(rows, tags, strict=True))) for tag in own}
    limits.check(schema.source, "different tags", len(set(map(normalize_name, first_line))), 2 * limits.CLASSES)
    for tag, line in first_line.items():
        if names.looks_like_picture(tag):
            raise UserError(
                f"{schema.source}, line {line}: {tag!r} is a picture's name, and stands among the tags. The table "
                "needs a row for each picture. Is a quotation mark left open, or should data.label_columns be set?"
            )
    given: dict[str, Meaning] = {marks.spelling(name): "present" for name in options.expected_classes}
    given |= marks.given(options.marks)
    beside_others = {tag for own in tags if len(own) > 1 for tag in own}
    for tag in first_line:
        spelled = marks.spelling(tag)
        is_filler = spelled in _FILLERS and sum(map(str.isdecimal, first_line)) <= 1 < len(first_line) - 1
        if (spelled in _DOUBTFUL_TAGS or is_filler) and spelled not in given and tag not in beside_others:
            results = {"unknown": "its rows are unlabelled", "absent": "they have no tags", "present": "it is a class"}
            readings = {f"marks='{tag}={meaning}'": result for meaning, result in results.items()}
            raise two_readings(schema.source, f"the tag {tag!r} on line {first_line[tag]} may be no class", readings)
    usual = {rule: meaning for rule, meaning in marks.TAG_WORDS.rules.items() if rule != "unknown"}
    rules = marks.Marks(usual | given).used_by(first_line)
    return {rule: meaning for rule, meaning in rules.items() if meaning != "present"}
