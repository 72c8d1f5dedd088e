"""A table that gives the labels of pictures, or of the rows of a table of features."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pclp_jax.data import limits
from pclp_jax.data.schema import Role, TableSchema
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, names
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import (
    authorship,
    cell_values,
    columns,
    file_column,
    group_columns,
    header,
    label_columns,
    labels,
    late_tags,
    marks,
    run_lists,
    split_columns,
)
from pclp_jax.readers.tables.rows import Row

_OTHER_COLUMNS = 1000  # Beside the classes. A table that is wider still is refused before it is looked at.
_LABEL_STUDIO_TITLES = {"annotation_id", "annotator", "lead_time"}


def read(layout: TableSchema, rows: list[Row], index: names.Index, options: Options) -> list[Annotations]:
    """What a table says: its labels, and for one of a run's own tables the answers in it.

    Args:
      layout, rows: as `rows.read` gives them.
      index: the examples that the table is about.
      options: the keys that settle parts of the layout.
    """
    limits.check(
        layout.source, "columns", max((len(row.cells) for row in rows), default=0), limits.CLASSES + _OTHER_COLUMNS
    )
    if len(rows) == 1 and {"class", "probability"}.issubset(rows[0].cells):
        return []  # A run that had nothing to ask.
    if index.folder is None and rows and not options.file_column:
        rows = _named_by_position(layout, rows, index)
    if _has_a_column_a_picture(rows):
        layout, rows = dataclasses.replace(layout, format="a table with a column for each picture"), _turned(rows)
    found = header.find(Path(layout.source), rows, index, options)
    layout = dataclasses.replace(layout, header_row=found.line if found.line != "0" else "")
    if not options.label_columns and (own := run_lists.read(layout, found, options)) is not None:
        return own
    authorship.refuse_predicted_file(Path(layout.source), options)
    if _LABEL_STUDIO_TITLES.issubset(found.titles):
        # It writes several choices as JSON, so a bare string is one choice, whatever it holds.
        layout = dataclasses.replace(layout, format="a Label Studio export")
        if options.tag_separator == "auto":
            options = dataclasses.replace(options, tag_separator="none")
    found, options = _rows_of_people(layout, found, options)
    layout = layout.with_roles(found.titles, _roles(layout, found, options))
    layout = group_columns.settled(layout, list({row.get(found.file): row for row in found.body}.values()), options)
    if _LABEL_STUDIO_TITLES.issubset(found.titles) and layout.having("class") and options.blank_cells == "auto":
        options = dataclasses.replace(options, blank_cells="unknown")  # A question that was not answered.
    _check_widths(layout, found.body)
    if unused := [column.name or f"column {column.position + 1}" for column in layout.having("unused")]:
        say = log.info if options.label_columns or options.ignore_columns else log.warning
        say("%s: these columns are not read as labels: %s. See data.label_columns.", layout.source, format_list(unused))
    table = labels.annotations(cell_values.complete(layout, found.body, options), found.body)
    late_tags.handle(table, options)
    if _LABEL_STUDIO_TITLES.issubset(found.titles) and options.tag_lists != "incomplete":
        table = dataclasses.replace(table, from_list=None)
    return [table]


def _rows_of_people(layout: TableSchema, found: header.Header, options: Options) -> tuple[header.Header, Options]:
    """Leaves out the rows that no person labelled. What they were about is unknown."""
    titles = {position: title for position, title in enumerate(found.titles) if position != found.file}
    for key, wanted in (("ignore_columns", options.ignore_columns), ("value_column", options.value_column)):
        for position in columns.choose(layout.source, key, titles, wanted):
            del titles[position]
    lines = authorship.lines_of_no_person(layout.source, titles, found.body, options)
    left_out = [row for row in found.body if row.line in lines]
    said = [row for row in found.body if row.line not in lines]
    if options.blank_cells == "auto" and columns.filled(left_out, found.file) & columns.filled(said, found.file):
        options = dataclasses.replace(options, blank_cells="unknown")
    return found._replace(body=said), options


def _has_a_column_a_picture(rows: Sequence[Row]) -> bool:
    across = rows[0].cells[1:] if rows else []
    only_marks = all(cell in marks.USUAL for row in rows[1:] for cell in row.cells[1:] if cell)
    return len(across) > 1 and all(map(names.looks_like_picture, across)) and only_marks


def _turned(rows: Sequence[Row]) -> list[Row]:
    """Each column as a row. Messages then count columns as lines."""
    return [Row(j + 1, [row.get(j) for row in rows]) for j in range(max(len(row.cells) for row in rows))]


def _named_by_position(layout: TableSchema, rows: list[Row], index: names.Index) -> list[Row]:
    """Labels for a table of features may have no column of names. They then go with its rows line by line."""
    top, below = rows[0], rows[1:]
    firsts = columns.filled(below, 0)
    names_rows = len(firsts) > 2 and all(map(index.find, firsts)) and not columns.is_tag_title(top.cells[0])
    if names_rows or any(file_column.is_title(cell, index) or not cell for row in rows[:3] for cell in row.cells[:1]):
        return rows
    if any(file_column.is_title(cell, index) for cell in top.cells):
        return rows
    has_header = not all(cell in marks.USUAL for cell in top.cells)
    body, first_line = (below, top.line + 1) if has_header else (rows, top.line)
    count = body[-1].line - first_line + 1 if body else 0
    if count > len(index.names):
        raise UserError(f"{layout.source} names no rows, and has {count} lines of labels for {len(index.names)} rows.")
    log.warning("%s names no rows, so its %d lines label the table's first rows, in order.", layout.source, count)
    titles = top.cells if has_header else assemble.numbered(max(len(row.cells) for row in rows))
    named = (Row(row.line, [index.names[row.line - first_line], *row.cells]) for row in body)
    return [Row(first_line - 1, ["row", *titles]), *named]


def _roles(layout: TableSchema, found: header.Header, options: Options) -> dict[int, Role]:
    roles: dict[int, Role] = {found.file: "file"}
    titles = {position: title for position, title in enumerate(found.titles) if position != found.file}
    for position in columns.choose(layout.source, "ignore_columns", titles, options.ignore_columns):
        del titles[position]
    for position in authorship.flag_columns(titles, found.body, options):
        del titles[position]
    if (group := group_columns.named(dict(enumerate(found.titles)), options)) in titles:
        roles[group] = "group"
    for position in split_columns.find(layout.source, titles, found.body, options):
        roles[position] = "split"
    titles = {position: title for position, title in titles.items() if position not in roles}
    if found.line == "none" and not options.label_columns and all(map(columns.is_tag_title, titles.values())):
        return roles | dict.fromkeys(titles, "tags")
    # A column such as `subject` or species_id may hold the tags, and is an id only if it does not.
    roles |= dict.fromkeys(group_columns.ids(titles, found.body, options), "id")
    chosen = label_columns.find(layout.source, titles, found.body, found.file, options)
    of_labels = {position: titles[position] for position, role in chosen.items() if role != "value"}
    guessed = authorship.predicted_columns(layout.source, of_labels, options)
    return roles | {position: role for position, role in chosen.items() if position not in guessed}


def _check_widths(layout: TableSchema, rows: Sequence[Row]) -> None:
    if layout.columns[-1].role == "tags":
        return
    if wide := [row.line for row in rows if len(row.cells) > len(layout.columns)]:
        raise UserError(
            f"{layout.source} has more cells than its header names on line {format_list(wide)}. "
            "Give each column a title, and put quotation marks round a cell that has commas."
        )
