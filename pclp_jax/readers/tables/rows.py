"""The cells of a table, from delimited text, a workbook, Parquet or JSON records."""

import collections
import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pclp_jax import _files
from pclp_jax.data import discovery, limits
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import text
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import workbooks

WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xls", ".ods")
ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".parquet", *WORKBOOK_ENDINGS)
PARQUET = "a Parquet table"
DELIMITERS = {"tab": "\t", ";": ";", ",": ",", "|": "|"}  # The first of equally good delimiters is taken.
DELIMITER_HINT = re.compile(r'"?sep=."?\n')  # Excel's first line.

_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SAMPLE_CHARACTERS, _SAMPLE_LINES = 130_000, 200
_END = "\0"  # No text holds it, so it marks where a file ends.
_PICTURE_THEN_SPACE = re.compile(
    rf"([^,;|\t\"]+?(?:{'|'.join(map(re.escape, discovery.PICTURE_ENDINGS))})):? +(?:- )?([^,;|\t ].*)", re.I
)


class Row(NamedTuple):
    """The stripped cells of a line, without the empty ones at its end."""

    line: int
    cells: list[str]

    def get(self, column: int | None) -> str:
        """Returns a cell, which is empty beyond the row's end and in a column that the table lacks."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def table_width(rows: Iterable[Row]) -> int:
    """Returns the number of cells in the longest row."""
    return max((len(row.cells) for row in rows), default=0)


def read(path: Path, options: Options, streamed: bool = False) -> tuple[TableSchema, Iterator[Row]]:
    """Returns the part of a table's schema that the file's format settles, and the rows that are not empty.

    If the rows are `streamed`, which is to say that the caller does not keep them, the limits on size do not apply.
    """
    if path.suffix.lower() == ".parquet":
        from pclp_jax.readers.tables import parquet  # It imports pyarrow, which is slow to load.

        return TableSchema(str(path), PARQUET), _rows(path, parquet.cells(path, streamed))
    if is_workbook(path):
        title, numbered = workbooks.sheet(path, options.sheet)
        return TableSchema(str(path), "a workbook", sheet=title), _rows(path, numbered)
    if not streamed:
        text.check_size(path)
    lines, encoding = text.stream(path, options.encoding)
    content, lines = _start_and_lines(lines)
    delimiter = _sniff_delimiter(content) if options.delimiter == "auto" else given_delimiter(options)
    schema = TableSchema(str(path), "a table", delimiter=delimiter, encoding=unusual(encoding))
    if delimiter == "space":
        return schema, _rows(path, _split_at_spaces(lines))
    return schema, _rows(path, _delimited(path, lines, DELIMITERS.get(delimiter, delimiter)))


def is_workbook(path: Path) -> bool:
    """Whether a file begins as a workbook does, whatever its ending."""
    return text.start_of(path, 4) in (_ZIP, _OLE)


def given_delimiter(options: Options) -> str:
    """Returns the value of `data.delimiter`, if it is one that can be used."""
    delimiter = options.delimiter.replace("\\t", "tab")
    if delimiter not in ("tab", "space") and (len(delimiter) != 1 or delimiter in '"\n\r'):
        raise UserError(f"data.delimiter={delimiter} must be one character, tab or space.")
    return delimiter


def unusual(encoding: str) -> str:
    """Returns an encoding that is worth showing in a schema, and otherwise ""."""
    return "" if encoding in ("ascii", "utf-8", "utf-8-sig") else encoding


def _start_and_lines(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Returns the text from which the delimiter is found, and all the lines. What is no part of a table is blanked."""
    first = next(lines, "")
    lines = itertools.chain(["\n" if DELIMITER_HINT.fullmatch(first) else first], lines)
    if first.startswith("```"):  # Pasted from Markdown.
        lines = (re.sub(r"^```\w*$", "", line) for line in lines)
    start = list(itertools.islice(lines, _SAMPLE_LINES))
    return "".join(start), itertools.chain(start, lines)


def from_records(path: Path, records: Sequence[dict[str, Any]]) -> list[Row]:
    """Turns JSON objects into a table with a column for each key. The header is on line 0, and record n on line n."""
    limits.check(path, "cells", len(set().union(*records)) * len(records), limits.LABEL_ENTRIES)
    return list(_rows(path, enumerate(record_cells(path, lambda: records))))


def record_cells(path: Path, records: Callable[[], Iterable[dict[str, Any]]]) -> Iterator[list[str]]:
    """Yields the keys of JSON objects, and then each object's cells. It calls `records` twice."""

    def cell(key: str, value: Any) -> str:
        if value is None and holds_lists[key]:
            return "?"  # Where [] is the way to say "no tags", null says that the row is not labelled.
        return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else workbooks.as_text(value)

    holds_lists: dict[str, bool] = collections.defaultdict(bool)
    for record in records():
        for key, value in record.items():
            holds_lists[key] |= isinstance(value, list)
    keys = list(holds_lists)
    yield keys
    try:
        yield from ([cell(key, record.get(key)) for key in keys] for record in records())
    except RecursionError:
        raise text.too_deep(path) from None


def _rows(path: Path, numbered: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    return (row for line, cells in numbered if (row := stripped(path, line, cells)).cells)


def stripped(path: Path, line: int, cells: list[str]) -> Row:
    """Returns the `Row` of a line's cells."""
    limits.check(path, "columns", len(cells), limits.FEATURES + limits.CLASSES)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return Row(line, cells)


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _sniff_delimiter(content: str) -> str:
    """Returns the delimiter that divides the most lines, and then into the most even widths."""
    sample = content[:_SAMPLE_CHARACTERS]

    def fit(name: str) -> tuple[int, int]:
        widths = [len(cells) for cells in _reader(io.StringIO(sample), DELIMITERS[name])]
        counts = collections.Counter(width for width in widths if width > 1)
        return counts.total(), max(counts.values(), default=0)

    best = max(DELIMITERS, key=fit)
    lines = [line.strip() for line in sample.split("\n")[:_SAMPLE_LINES] if line.strip()]
    after_pictures = sum(bool(_PICTURE_THEN_SPACE.fullmatch(line)) for line in lines)
    only_spaces = fit(best)[0] == 0 and 2 * sum(" " in line for line in lines) > len(lines)
    return "space" if 2 * after_pictures > len(lines) or only_spaces else best


def _split_at_spaces(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Splits lines at spaces, though a picture's name at the start may have some, and so may the tags after it."""
    for number, line in enumerate(lines, 1):
        match = _PICTURE_THEN_SPACE.fullmatch(line.strip())
        if match is None:
            yield number, [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', line)]
        else:
            are_numbers = re.fullmatch(r"[-+?\d.\s]+", match[2])
            yield number, [match[1], *(match[2].split() if are_numbers else [match[2]])]


def _delimited(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = _reader(itertools.chain(lines, [_END]), delimiter), 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise csv.Error("a cell runs on to the end of the file")
            yield line, [_files.unescape_formula(cell) if "'" in cell else cell for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. A quotation mark is left open there; close it.") from error
