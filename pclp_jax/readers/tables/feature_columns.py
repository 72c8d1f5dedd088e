"""The header of a table of features or of texts, and the role of each of its columns."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pclp_jax import _files
from pclp_jax.data import limits
from pclp_jax.data.schema import Role, TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import (
    authorship,
    columns,
    feature_labels,
    group_columns,
    header,
    marks,
    numbers,
    prose,
    split_columns,
    text_rows,
)
from pclp_jax.readers.tables.rows import PARQUET, Row, table_width

_NAME_TITLES = ("id", "name", "file", "filename", "row", "index", "unnamed: 0", "")  # The best title comes first.
_COUNTER_TITLES = ("row", "index")  # Columns with these titles may as well be measurements.
_TEXT_SAMPLE = 50
_TITLE_WORDS = 2
_DIGIT = re.compile(r"\d")


def find(schema: TableSchema, sample: list[Row], options: Options) -> tuple[TableSchema, int]:
    """Returns the schema with its columns' roles, and how many rows of the `sample` stand above the data."""
    decimal = _decimal_mark(schema, sample, options)
    titles, line, start = find_header(schema, sample, decimal, options)
    limits.check(schema.source, "columns", len(titles), limits.FEATURES)
    rows = [row for row in sample[start:] if row.cells]
    if not rows:
        raise UserError(f"{schema.source} has no rows below its header.")
    roles = _roles(schema.source, dict(enumerate(titles)), rows, decimal, options)
    mark = "comma" if decimal == "," else "point"
    schema = dataclasses.replace(schema, header_row=line, decimal="" if options.reads_texts else mark)
    return schema.with_roles(titles, roles), start


def find_header(schema: TableSchema, sample: list[Row], decimal: str, options: Options) -> tuple[list[str], str, int]:
    """Returns the titles; their line, "none", or "" if the format has them apart; and the rows above the data."""
    if schema.format in (PARQUET, text_rows.RECORDS):
        titles = sample[0].cells
        return titles + [""] * (table_width(sample) - len(titles)), "", 1
    if options.header_row not in ("auto", "none"):
        start = header.at_line(schema.source, sample, options.header_row)
        has_header = True
    elif options.reads_texts:
        start = _top_of_texts(sample, options)
        has_header = options.header_row == "auto" and _is_header_of_texts(schema, sample[start:], options)
    else:
        # Unlabelled rows end early, and so do titles above the header.
        width = int(np.median([len(row.cells) for row in sample]))
        start = next(number for number, row in enumerate(sample) if len(row.cells) >= width)
        has_header = options.header_row == "auto" and _is_header(sample[start], sample[start + 1 :], decimal)
    if not has_header:
        return [f"column {j + 1}" for j in range(table_width(sample))], "none", 0 if options.reads_texts else start
    titles = sample[start].cells
    if options.reads_texts and schema.delimiter:
        titles = list(map(_files.unescape_formula, titles))
    return titles, str(sample[start].line), start + 1


def _decimal_mark(schema: TableSchema, sample: list[Row], options: Options) -> str:
    if options.decimal != "auto":
        return "," if options.decimal == "comma" else "."
    with_comma = [cell for row in sample for cell in row.cells if "," in cell]
    # Spreadsheets put semicolons between cells where the comma is the decimal mark.
    may_be_comma = schema.delimiter == ";" and not any("." in cell for row in sample[1:] for cell in row.cells)
    if may_be_comma and any(re.fullmatch(r"-?\d+,\d+", cell) for cell in with_comma):
        return ","
    return numbers.decimal_mark(with_comma)


def _top_of_texts(sample: Sequence[Row], options: Options) -> int:
    """Returns the index of the row that may be the header. A heading above several columns is passed over."""
    filled = [number for number, row in enumerate(sample) if row.cells]
    widest = max(filled[: text_rows.HEADINGS], key=lambda number: len(sample[number].cells))
    is_titled = [any(_is_known_title(cell, options) for cell in sample[at].cells) for at in (filled[0], widest)]
    is_heading = len(sample[filled[0]].cells) == 1 or not is_titled[0]
    return widest if is_heading and is_titled[1] else filled[0]


def _is_known_title(cell: str, options: Options) -> bool:
    is_usual = columns.is_tag_title(cell) or normalize_name(cell) in (*_NAME_TITLES, "split")
    return bool(cell) and (is_usual or prose.is_text_title(cell, options))


def _is_header_of_texts(schema: TableSchema, rows: Sequence[Row], options: Options) -> bool:
    """Whether the first of the rows holds titles. Where it may as well be a text, it is kept as one."""
    first, below = rows[0], rows[1:]
    if schema.format == text_rows.LINES:
        return prose.is_named(first.get(0), options)
    if table_width(rows) == 1:
        if _is_known_title(cell := first.get(0), options) or cell == "0":  # As pandas titles it.
            return True
        is_title = len(cell.split()) == 1 and prose.word_count(cell) <= _TITLE_WORDS
        reading, other = ("the column's title", "none") if is_title else ("a text", first.line)
        log.warning(
            "%s: %r is read as %s. If it is not, set data.header_row=%s.", schema.source, cell[:60], reading, other
        )
        return is_title
    if any(_is_known_title(cell, options) and prose.word_count(cell) == 1 for cell in first.cells):
        return True
    filled = {j: cell for j, cell in enumerate(first.cells) if cell}
    if tuple(filled.values()) == assemble.numbered(len(filled)):
        return True
    if any(prose.is_named(cell, options) for cell in first.cells):
        return True
    recurs = any(row.get(j) == cell for row in below if row.cells != first.cells for j, cell in filled.items())
    if recurs or any(numbers.is_number(cell, ".") for cell in filled.values()):
        return False
    # A survey's questions are titles that read as prose, but then a word stands above its dates or numbers.
    over_digits = (j for j, cell in filled.items() if not _DIGIT.search(cell) and columns.filled(below, j))
    if any(all(map(_DIGIT.search, columns.filled(below, j))) for j in over_digits):
        return True
    return all(prose.word_count(cell) <= _TITLE_WORDS + 1 or cell.endswith("?") for cell in first.cells)


def _is_header(first: Row, below: Sequence[Row], decimal: str) -> bool:
    words = [j for j, cell in enumerate(first.cells) if not numbers.is_number(cell, decimal)]
    counted = tuple(cell for cell in first.cells if cell.isdecimal())
    if 2 * (sum(map(bool, first.cells)) - len(words)) <= len(first.cells):
        return True
    if len(counted) > 2 and counted == assemble.numbered(len(counted)):  # As pandas numbers them.
        return True

    def only_numbers_below(j: int) -> bool:
        cells = columns.filled(below[:_TEXT_SAMPLE], j)
        return bool(cells) and all(numbers.is_number(cell, decimal) for cell in cells)

    if any(columns.is_tag_title(first.cells[j]) or normalize_name(first.cells[j]) in _NAME_TITLES for j in words):
        return True
    # Wavelengths are titles too, if a word stands among them over a column of numbers.
    return any(only_numbers_below(j) and first.cells[j] not in marks.USUAL for j in words)


def _roles(source: str, titles: dict[int, str], rows: Sequence[Row], decimal: str, options: Options) -> dict[int, Role]:
    """Gives each column its role, and removes it from `titles` on the way."""
    roles: dict[int, Role] = {}

    def assign(role: Role, *positions: int | None) -> None:
        for position in positions:
            if position is not None and titles.pop(position, None) is not None:
                roles[position] = role

    def leave_out(content: str, positions: list[int]) -> None:
        listed = format_list([titles[j] for j in positions])
        log.warning("%s: these columns hold %s, and are not used: %s.", source, content, listed)
        assign("unused", *positions)

    assign("unused", *columns.choose(source, "ignore_columns", titles, options.ignore_columns))
    if options.reads_texts:
        assign("text", *prose.named_columns(source, titles, options))
    assign("unused", *authorship.flag_columns(titles, rows, options))
    assign("value", columns.choose_one(source, "value_column", titles, options.value_column))
    assign("split", *split_columns.find(source, titles, rows, options))
    naming = _naming_columns(source, titles, rows, options)
    filled = [j for j in naming if all(row.get(j) for row in rows)]
    if not options.needs_labels:  # A prediction that had row numbers in place of the ids would be joined wrongly.
        filled += [j for j in naming if any(row.get(j) for row in rows)]
    assign("file", next(iter(filled), None))
    assign("unused", *naming)
    features = set(map(normalize_name, options.columns or ()))  # A saved model gets them, whatever they look like.
    others = {j: title for j, title in titles.items() if normalize_name(title) not in features}
    assign("group", group_columns.named(others, options))
    ids = group_columns.ids(titles, rows, options)
    if options.reads_texts:  # Beside texts, `subject` is a message's and no study's, and a `case` may be told in words.
        ids = [j for j in ids if not (prose.is_text_title(titles[j], options) or prose.holds_prose(rows, j))]
    assign("id", *ids)
    if options.reads_texts and "text" not in roles.values():
        assign("text", prose.find(source, titles, rows, options))
    if not options.label_columns and not options.columns:
        notes = [j for j, title in titles.items() if columns.words(title) in columns.NOTE_TITLES]
        assign("unused", *[j for j in notes if not columns.filled(rows, j)])
    claimed = columns.claimed(options)
    counts = [j for j, title in titles.items() if columns.words(title) in columns.TAG_COUNT_TITLES]
    assign("unused", *[j for j in counts if normalize_name(titles[j]) not in claimed])  # They give the labels away.

    rules = marks.with_given(options.marks)
    chosen = feature_labels.find(source, titles, rows, rules, options)
    if guessed := authorship.predicted_columns(source, {j: titles[j] for j in chosen}, options):
        leave_out("guesses", guessed)
        chosen = [j for j in chosen if j not in guessed]
    holds_tags = [not rules.covers(columns.filled(rows, j)) for j in chosen]
    are_tags = all(holds_tags) and (len(chosen) == 1 or all(columns.is_tag_title(titles[j]) for j in chosen))
    if not are_tags:
        columns.refuse_status_columns(source, [titles[j] for j in chosen], options)
    assign("tags" if are_tags else "class", *chosen)
    if chosen and are_tags and not options.value_column:
        assign("value", _value_column(titles, rows, roles, rules))

    if options.reads_texts:
        assign("unused", *titles)
    elif options.columns is not None and features <= set(map(normalize_name, titles.values())):
        assign("unused", *[j for j, title in titles.items() if normalize_name(title) not in features])
    elif text := [j for j in titles if _holds_text(rows[:_TEXT_SAMPLE], j, decimal)]:
        leave_out("text", text)
        if not options.classes and any(prose.holds_prose(rows, j) for j in text):
            log.warning("%s", prose.ADVICE)
    assign("feature", *titles)
    return roles


def _holds_text(rows: Sequence[Row], position: int, decimal: str) -> bool:
    """Whether most cells are words, or all that are filled. One word among numbers is a fault, and is named later."""
    cells = [row.get(position) for row in rows]
    words = sum(not numbers.is_number(cell, decimal) for cell in cells)
    return 2 * words > len(cells) or 0 < words == sum(map(bool, cells))


def _naming_columns(source: str, titles: Mapping[int, str], rows: Sequence[Row], options: Options) -> list[int]:
    """Returns the columns that identify a row and so are no features, the best name first."""
    if options.file_column:
        return columns.choose(source, "file_column", titles, options.file_column)
    claimed = columns.claimed(dataclasses.replace(options, named={}))  # A name in `data.classes` claims none here.
    naming = []
    for wanted in _NAME_TITLES:
        for position in (j for j, title in titles.items() if normalize_name(title) == wanted and wanted not in claimed):
            cells = columns.filled(rows, position)
            counts_rows = len(cells) == len(rows) and all(marks.spelling(cell).isdecimal() for cell in cells)
            measures = all(numbers.is_number(cell, ".") for cell in cells) and not counts_rows
            if wanted not in _COUNTER_TITLES or not measures:
                naming.append(position)
    if counters := [titles[j] for j in naming if normalize_name(titles[j]) in _COUNTER_TITLES]:
        log.warning(
            "%s: %s numbers the rows, and is no feature. data.file_column=none keeps it.", source, format_list(counters)
        )
    return naming


def _value_column(
    titles: Mapping[int, str], rows: Sequence[Row], roles: Mapping[int, Role], rules: marks.Marks
) -> int | None:
    """Finds the column that says whether the row's tag is present, in a table with several rows an example."""
    file = next((position for position, role in roles.items() if role == "file"), None)
    if file is None or len(columns.filled(rows, file)) == len(rows):
        return None
    for position in (j for j, title in titles.items() if columns.words(title) in columns.VALUE_TITLES):
        meanings = [rules.meaning(cell) for cell in columns.filled(rows, position).elements()]
        # A slip among the marks is named later. Without this column, each of its noes would be read as a yes.
        if None not in meanings or ("absent" in meanings and 2 * meanings.count(None) < len(meanings)):
            return position
    return None
