"""A table that gives the labels of pictures, or of the rows of a table of features."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pclp_jax.data import limits
from pclp_jax.data.layout import Layout, Role
from pclp_jax.data.readers import assemble, names
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.data.readers.tables import columns, header, label_columns, labels, late_tags, marks, meanings, run_lists
from pclp_jax.data.readers.tables.rows import Row
from pclp_jax.errors import UserError

_OTHER_COLUMNS = 1000  # Beside the classes. A table that is wider still is refused before it is looked at.
_LABEL_STUDIO_TITLES = {"annotation_id", "annotator", "lead_time"}


def read(layout: Layout, rows: list[Row], index: names.Index, options: Options) -> list[Annotations]:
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
    if _LABEL_STUDIO_TITLES.issubset(found.titles):
        # It writes several choices as JSON, so a bare string is one choice, whatever it holds.
        layout = dataclasses.replace(layout, format="a Label Studio export")
        if options.tag_separator == "auto":
            options = dataclasses.replace(options, tag_separator="none")
    layout = layout.with_roles(found.titles, _roles(layout, found, options))
    _check_widths(layout, found.body)
    if unused := [column.name or f"column {column.position + 1}" for column in layout.having("unused")]:
        say = log.info if options.label_columns or options.ignore_columns else log.warning
        say("%s: these columns are not read as labels: %s. See data.label_columns.", layout.source, some(unused))
    table = labels.annotations(meanings.complete(layout, found.body, options), found.body)
    late_tags.handle(table, options)
    return [table]


def _has_a_column_a_picture(rows: Sequence[Row]) -> bool:
    across = rows[0].cells[1:] if rows else []
    only_marks = all(cell in marks.USUAL for row in rows[1:] for cell in row.cells[1:] if cell)
    return len(across) > 1 and all(map(names.looks_like_picture, across)) and only_marks


def _turned(rows: Sequence[Row]) -> list[Row]:
    """Each column as a row. Messages then count columns as lines."""
    return [Row(j + 1, [row.get(j) for row in rows]) for j in range(max(len(row.cells) for row in rows))]


def _named_by_position(layout: Layout, rows: list[Row], index: names.Index) -> list[Row]:
    """Labels for a table of features may have no column of names. They then go with its rows line by line."""
    top, below = rows[0], rows[1:]
    firsts = columns.filled(below, 0)
    names_rows = len(firsts) > 2 and all(map(index.find, firsts)) and not columns.is_tag_title(top.cells[0])
    if names_rows or any(header.is_file_title(cell, index) or not cell for row in rows[:3] for cell in row.cells[:1]):
        return rows
    if any(header.is_file_title(cell, index) for cell in top.cells):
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


def _roles(layout: Layout, found: header.Header, options: Options) -> dict[int, Role]:
    roles: dict[int, Role] = {found.file: "file"}
    titles = {position: title for position, title in enumerate(found.titles) if position != found.file}
    for position in columns.choose(layout.source, "ignore_columns", titles, options.ignore_columns):
        del titles[position]
    if (split := columns.find_split(layout.source, titles, found.body, options)) is not None:
        roles[split] = "split"
        del titles[split]
    if found.line == "none" and not options.label_columns and all(map(columns.is_tag_title, titles.values())):
        return roles | dict.fromkeys(titles, "tags")
    return roles | label_columns.find(layout.source, titles, found.body, found.file, options)


def _check_widths(layout: Layout, rows: Sequence[Row]) -> None:
    if layout.columns[-1].role == "tags":
        return
    if wide := [row.line for row in rows if len(row.cells) > len(layout.columns)]:
        raise UserError(
            f"{layout.source} has more cells than its header names on line {some(wide)}. "
            "Give each column a title, and put quotation marks round a cell that has commas."
        )
