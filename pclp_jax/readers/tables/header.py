"""The header of a label table, which is found by the column that names the examples."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.readers import assemble, names
from pclp_jax.readers.options import NothingToRead, Options, log
from pclp_jax.readers.tables import columns, file_column, marks
from pclp_jax.readers.tables.rows import Row, table_width

_SEARCHED_ROWS = 500
_FOOTER = re.compile(r"(totals?|sum)\b|#")


class Header(NamedTuple):
    """A table's column titles, their line or "none", the position of its file column, and the rows below."""

    titles: list[str]
    line: str
    file: int
    body: list[Row]

    @property
    def padded_titles(self) -> list[str]:
        """The titles, with an empty one for each column that only the rows have."""
        return [*self.titles, *[""] * (table_width(self.body) - len(self.titles))]


def find_header(path: Path, rows: list[Row], index: names.Index, options: Options) -> Header:
    """Finds the column whose cells name examples, and takes the row above the first of those as the header."""
    if not rows:
        raise NothingToRead(f"{path} is empty.")
    home = index.home_of(path)
    file, naming = file_column.find(path, rows, index, options)
    start = _first_data_row(rows, file, naming, index)
    header = rows[start - 1] if start > 0 and len(rows[start - 1].cells) > 1 else None
    if start > 0 and header is None and len(rows[start].cells) == 2 and not rows[start - 1].cells[0].isdecimal():
        header = rows[start - 1] if marks.USUAL.covers(columns.filled(rows[start:], 1)) else None
    if options.header_row == "none":
        header, start = None, 0
    elif options.header_row != "auto":
        start = 1 + at_line(path, rows, options.header_row)
        header = rows[start - 1]

    body = []
    for row in rows[start:]:
        name = row.get(file) or row.cells[0]
        if _FOOTER.match(normalize_name(name)) and not names.looks_like_picture(name) and not index.knows(name, home):
            log.warning("%s, line %d is read as a total or a comment, and passed over.", path, row.line)
        elif header is None or row.cells != header.cells:
            body.append(row)
    if not body:
        raise NothingToRead(f"{path} has no rows below its header.")
    if header is None:
        return Header(_default_titles(path, body, file, options), "none", file, body)
    return Header(_aligned_titles(header.cells, body, file), str(header.line), file, body)


def at_line(source: object, rows: Sequence[Row], line: str) -> int:
    """Returns the index of the row that `data.header_row` names."""
    found = next((number for number, row in enumerate(rows) if str(row.line) == line), None)
    if found is None:
        raise UserError(f"data.header_row={line}: that line of {source} is empty.")
    return found


def _first_data_row(rows: list[Row], file: int, naming: set[str], index: names.Index) -> int:
    """Finds where the data begins. Rows above the first known example count if they look like missing pictures."""

    def is_data(row: Row) -> bool:
        rest = [cell for j, cell in enumerate(row.cells) if j != file and cell]
        is_numbering = tuple(rest) == assemble.numbered(len(rest)) and not row.get(file)  # pandas' column names.
        return names.looks_like_picture(row.get(file)) or (bool(rest) and marks.USUAL.covers(rest) and not is_numbering)

    start = next(number for number, row in enumerate(rows) if row.get(file) in naming)
    titled = [number for number in range(start + 1) if file_column.is_title(rows[number].get(file), index)]
    if titled := [number for number in titled if len(rows[number].cells) > 1]:
        return titled[-1] + 1
    while start > 0 and is_data(rows[start - 1]):
        start -= 1
    return start


def _aligned_titles(titles: list[str], body: Sequence[Row], file: int) -> list[str]:
    """Shifts titles that stand one place to the left, as in R's tables and CelebA's, which leave the names untitled."""
    one_short = file == 0 and all(len(row.cells) == len(titles) + 1 for row in body)
    if one_short and columns.words(titles[0]) not in columns.FILE_TITLES | {""}:
        only_marks = all(cell in marks.USUAL for row in body[:_SEARCHED_ROWS] for cell in row.cells[1:] if cell)
        if only_marks or len(titles) == 1:
            return ["", *titles]
    return titles


def _default_titles(path: Path, body: Sequence[Row], file: int, options: Options) -> list[str]:
    """Titles a table with no header: the name is followed by tags, or by marks if the user names their classes."""
    width = table_width(body)
    only_marks = all(cell in marks.USUAL for row in body for j, cell in enumerate(row.cells) if cell and j != file)
    after_split = file == 1 and all(normalize_name(row.get(0)) in assemble.SPLITS for row in body)
    if not only_marks and (file == 0 or after_split or options.header_row == "none" or width == 2):
        titles = ["split" if j < file and after_split else f"tags {j + 1}" for j in range(width)]
        titles[file] = "file"
        if width == 3 and all(row.get(2) in marks.USUAL and not row.get(1).isdecimal() for row in body):
            titles[2] = "value"
        return titles
    if only_marks and (options.header_row == "none" or len(options.expected_classes) == width - 1):
        classes = list(options.expected_classes)
        classes = classes if len(classes) == width - 1 else list(assemble.numbered(width - 1))
        return [*classes[:file], "file", *classes[file:]]
    raise UserError(
        f"{path} has no header. Add a row above line {body[0].line} that names the columns, or name the classes in "
        "data.classes. data.header_row=none numbers them instead."
    )
