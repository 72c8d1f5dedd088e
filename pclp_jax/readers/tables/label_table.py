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
    label_columns,
    labels,
    late_tags,
    listed_texts,
    marks,
    run_lists,
    split_columns,
)
from pclp_jax.readers.tables.header import Header, find_header
from pclp_jax.readers.tables.rows import Row, table_width

_OTHER_COLUMNS = 1000  # The columns allowed beside the classes. A wider table is refused before it is looked at.
_LABEL_STUDIO_TITLES = {"annotation_id", "annotator", "lead_time"}


def read(schema: TableSchema, rows: list[Row], index: names.Index, options: Options) -> list[Annotations]:
    """Reads the labels of the examples in `index` from a table, and for one of a run's own tables the answers in it.

    `schema` and `rows` are as `rows.read` gives them.
    """
    limits.check(schema.source, "columns", table_width(rows), limits.CLASSES + _OTHER_COLUMNS)
    if len(rows) == 1 and {"class", "probability"}.issubset(rows[0].cells):
        return []  # A run that had nothing to ask.
    schema, header, options = infer_schema(schema, listed_texts.followed(rows, index), index, options)
    if schema.format in run_lists.FORMATS:
        return run_lists.read(schema, header, options)
    table = labels.annotations(schema, header.body)
    late_tags.mask_earlier_rows(table, options)
    if _LABEL_STUDIO_TITLES.issubset(header.titles) and options.tag_lists != "incomplete":
        table = dataclasses.replace(table, from_list=None)
    return [table]


def infer_schema(
    schema: TableSchema, rows: list[Row], index: names.Index, options: Options
) -> tuple[TableSchema, Header, Options]:
    """Works out how a label table is to be read, or refuses it as ambiguous. It takes the arguments of `read`.

    Returns:
      The schema, which for one of a run's own tables has a format and no columns; the header, with the rows that are to
      be read; and the options, with any "auto" that the table's origin settles.
    """
    if index.folder is None and rows and not options.file_column:
        rows = _named_by_position(schema, rows, index)
    if _is_transposed(rows):
        schema = dataclasses.replace(schema, format="a table with a column for each picture")
        rows = [Row(j + 1, [row.get(j) for row in rows]) for j in range(table_width(rows))]
    header = find_header(Path(schema.source), rows, index, options)
    schema = dataclasses.replace(schema, header_row=header.line if header.line != "0" else "")
    if not options.label_columns:
        as_written = run_lists.with_own_titles(header)
        if own_format := run_lists.recognize(as_written):
            return dataclasses.replace(schema, format=own_format), as_written, options
    authorship.refuse_predicted_file(Path(schema.source), options)
    if is_label_studio := _LABEL_STUDIO_TITLES.issubset(header.titles):
        # Label Studio writes several choices as JSON, so a bare string is one choice, whatever it holds.
        schema = dataclasses.replace(schema, format="a Label Studio export")
        if options.tag_separator == "auto":
            options = dataclasses.replace(options, tag_separator="none")
    header, options = _keep_human_rows(schema, header, options)
    schema = schema.with_roles(header.titles, _roles(schema, header, options))
    schema = group_columns.settled(schema, list({row.get(header.file): row for row in header.body}.values()), options)
    if is_label_studio and schema.having("class") and options.blank_cells == "auto":
        options = dataclasses.replace(options, blank_cells="unknown")  # A blank is a question that was not answered.
    _check_widths(schema, header.body)
    if unused := [column.name or f"column {column.position + 1}" for column in schema.having("unused")]:
        say = log.info if options.label_columns or options.ignore_columns else log.warning
        say("%s: these columns are not read as labels: %s. See data.label_columns.", schema.source, format_list(unused))
    return cell_values.complete(schema, header.body, options), header, options


def _keep_human_rows(schema: TableSchema, header: Header, options: Options) -> tuple[Header, Options]:
    """Leaves out the rows that no person labelled. What they were about is unknown."""
    titles = {position: title for position, title in enumerate(header.titles) if position != header.file}
    for key, wanted in (("ignore_columns", options.ignore_columns), ("value_column", options.value_column)):
        for position in columns.choose(schema.source, key, titles, wanted):
            del titles[position]
    lines = authorship.lines_without_human_labels(schema.source, titles, header.body, options)
    left_out = [row for row in header.body if row.line in lines]
    kept = [row for row in header.body if row.line not in lines]
    if options.blank_cells == "auto" and columns.filled(left_out, header.file) & columns.filled(kept, header.file):
        options = dataclasses.replace(options, blank_cells="unknown")
    return header._replace(body=kept), options


def _is_transposed(rows: Sequence[Row]) -> bool:
    """Whether the table has a column for each picture. Messages about such a table count its columns as lines."""
    across = rows[0].cells[1:] if rows else []
    only_marks = all(cell in marks.USUAL for row in rows[1:] for cell in row.cells[1:] if cell)
    return len(across) > 1 and all(map(names.looks_like_picture, across)) and only_marks


def _named_by_position(schema: TableSchema, rows: list[Row], index: names.Index) -> list[Row]:
    """Adds a column of names to labels that have none, which go with a table of features line by line."""
    top, below = rows[0], rows[1:]
    firsts = columns.filled(below, 0)
    names_rows = len(firsts) > 2 and all(map(index.find, firsts)) and not columns.is_tag_title(top.cells[0])
    corner = [row.cells[0] for row in rows[:3]]
    if names_rows or "" in corner or any(file_column.is_title(cell, index) for cell in (*corner, *top.cells)):
        return rows
    has_header = not marks.USUAL.covers(top.cells)
    body, first_line = (below, top.line + 1) if has_header else (rows, top.line)
    count = body[-1].line - first_line + 1 if body else 0
    if count > len(index.names):
        raise UserError(f"{schema.source} names no rows, and has {count} lines of labels for {len(index.names)} rows.")
    log.warning("%s names no rows, so its %d lines label the table's first rows, in order.", schema.source, count)
    titles = top.cells if has_header else assemble.numbered(table_width(rows))
    named = (Row(row.line, [index.names[row.line - first_line], *row.cells]) for row in body)
    return [Row(first_line - 1, ["row", *titles]), *named]


def _roles(schema: TableSchema, header: Header, options: Options) -> dict[int, Role]:
    roles: dict[int, Role] = {header.file: "file"}
    titles = {position: title for position, title in enumerate(header.titles) if position != header.file}
    for position in columns.choose(schema.source, "ignore_columns", titles, options.ignore_columns):
        del titles[position]
    for position in authorship.flag_columns(titles, header.body, options):
        del titles[position]
    if (group := group_columns.named(dict(enumerate(header.titles)), options)) in titles:
        roles[group] = "group"
    for position in split_columns.find(schema.source, titles, header.body, options):
        roles[position] = "split"
    titles = {position: title for position, title in titles.items() if position not in roles}
    if header.line == "none" and not options.label_columns and all(map(columns.is_tag_title, titles.values())):
        return roles | dict.fromkeys(titles, "tags")
    # A column such as `subject` or species_id may hold the tags, and is an id only if it does not.
    roles |= dict.fromkeys(group_columns.ids(titles, header.body, options), "id")
    chosen = label_columns.find(schema.source, titles, header.body, header.file, options)
    label_titles = {position: titles[position] for position, role in chosen.items() if role != "value"}
    guessed = authorship.predicted_columns(schema.source, label_titles, options)
    return roles | {position: role for position, role in chosen.items() if position not in guessed}


def _check_widths(schema: TableSchema, rows: Sequence[Row]) -> None:
    if schema.columns[-1].role == "tags":
        return
    if wide := [row.line for row in rows if len(row.cells) > len(schema.columns)]:
        raise UserError(
            f"{schema.source} has more cells than its header names on line {format_list(wide)}. "
            "Give each column a title, and put quotation marks round a cell that has commas."
        )
