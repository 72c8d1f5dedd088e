"""The cells of a table of texts, in which commas, quotation marks, apostrophes and empty rows all count.

Unlike in `rows`, a cell keeps a leading apostrophe, and a row with nothing in it is kept, as an empty text.
"""

import collections
import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pclp_jax.data import limits
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import text
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import prose, rows, workbooks
from pclp_jax.readers.tables.rows import Row

JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
ENDINGS = (*rows.ENDINGS, *JSON_ENDINGS)
LINES, RECORDS = "a text on each line", "JSON records"

HEADINGS = 8  # The header is sought among so many lines.

_ONE_COLUMN = "\ufeff"  # A delimiter that never occurs, since it is removed as the file is decoded.
_LONGEST_CELL = 2**31 - 1
_SAMPLE_LINES = 200
_MOST_ROWS = 0.9  # The share of rows that a delimiter must divide alike, where no header shows it.

_Numbered = Iterable[tuple[int, list[str]]]


def read(path: Path, options: Options, streamed: bool = False) -> tuple[TableSchema, Iterator[Row]]:
    """Returns what `rows.read` does, for a table of texts, JSON records, or a file with a text on each line."""
    if path.suffix.lower() == ".parquet":
        from pclp_jax.readers.tables import parquet  # It imports pyarrow, which is slow to load.

        return TableSchema(str(path), rows.PARQUET), _rows(path, parquet.cells(path, streamed))
    if rows.is_workbook(path):
        title, numbered = workbooks.sheet(path, options.sheet, as_typed=True)
        filled = dict(numbered)
        every = ((line, filled.get(line, [])) for line in range(1, max(filled, default=0) + 1))
        return TableSchema(str(path), "a workbook", sheet=title), _rows(path, every)
    if not streamed:
        text.check_size(path)
    if text.ending(path) in JSON_ENDINGS:
        return TableSchema(str(path), RECORDS), _rows(path, _json_cells(path, options.encoding))
    return _delimited(path, options)


def _rows(path: Path, numbered: _Numbered) -> Iterator[Row]:
    return (rows.stripped(path, line, cells) for line, cells in numbered)


def _delimited(path: Path, options: Options) -> tuple[TableSchema, Iterator[Row]]:
    csv.field_size_limit(_LONGEST_CELL)
    encoding, is_plain = text.stream(path, options.encoding)[1], text.ending(path) == ".txt"

    def all_lines() -> Iterator[str]:
        lines = text.stream(path, options.encoding)[0]
        return lines if is_plain else _without_frame(lines)

    sample = "".join(itertools.islice(all_lines(), _SAMPLE_LINES))
    if options.delimiter == "auto":
        name = _find_delimiter(sample, is_plain, options)
    else:
        name = "" if options.delimiter == "none" else rows.given_delimiter(options)
    schema = TableSchema(str(path), "a table", delimiter=name, encoding=rows.unusual(encoding))
    if is_plain and not name:
        numbered: _Numbered = ((number, [line]) for number, line in enumerate(all_lines(), 1))
        return TableSchema(str(path), LINES, encoding=schema.encoding), _without_last_blanks(_rows(path, numbered))
    delimiter = {**rows.DELIMITERS, "space": " ", "": _ONE_COLUMN}.get(name, name)
    # Programs write tabs and single columns with no quoting at all, and then a quotation mark is part of its text.
    if name in ("tab", "") and not _is_quoted_well(all_lines(), delimiter):
        numbered = ((number, line.split(delimiter)) for number, line in enumerate(all_lines(), 1))
    else:
        numbered = _records(path, all_lines(), delimiter)
    if name:  # Between rows of several cells, a blank line is no row.
        filled = ((line, cells) for line, cells in numbered if len(cells) > 1 or "".join(cells).strip())
        numbered = _of_even_width(path, filled, options)
    return schema, _without_last_blanks(_rows(path, numbered))


def _without_frame(lines: Iterator[str]) -> Iterator[str]:
    """Blanks Excel's hint at the delimiter, and the fences round a table that was pasted from Markdown."""
    first = next(lines, "")
    is_fenced = bool(re.fullmatch(r"```\w*\n", first))
    yield "\n" if is_fenced or rows.DELIMITER_HINT.fullmatch(first) else first
    for line, following in itertools.pairwise(itertools.chain(lines, [""])):
        if following or not (is_fenced and line.strip() == "```"):
            yield line


def _find_delimiter(sample: str, is_plain: bool, options: Options) -> str:
    """Returns the delimiter that divides the header, or else nearly all rows alike; or "" for a single column."""

    def parsed(name: str, skips_spaces: bool = True) -> list[list[str]]:
        table = csv.reader(io.StringIO(sample), delimiter=rows.DELIMITERS[name], skipinitialspace=skips_spaces)
        return [cells for cells in table if any(map(str.strip, cells))]

    tables = {name: table for name in rows.DELIMITERS if (table := parsed(name))}

    def evenness(name: str, start: int = 0) -> float:
        widths = collections.Counter(len(cells) for cells in tables[name][start:] if len(cells) > 1)
        return max(widths.values(), default=0) / len(tables[name][start:])

    def is_punctuation(name: str) -> bool:
        later = [cell for cells in parsed(name, skips_spaces=False) for cell in cells[1:] if cell]
        return name != "tab" and 2 * sum(cell.startswith(" ") for cell in later) > len(later)

    def divides_header(name: str) -> bool:
        for start, cells in enumerate(tables[name][:HEADINGS]):
            is_titled = len(cells) > 1 and any(prose.is_text_title(cell.strip(), options) for cell in cells)
            is_bare = f"{rows.DELIMITERS[name]} " not in sample.lstrip().partition("\n")[0]
            if is_titled and ((start == 0 and is_bare) or evenness(name, start) >= _MOST_ROWS):
                return True
        return False

    def divides_words(name: str) -> bool:
        first = tables[name][0]
        return len(first) > 1 and all(prose.word_count(cell) == 1 for cell in first)

    if titled := list(filter(divides_header, tables)):
        return max(titled, key=evenness)
    if prose.is_text_title(sample.lstrip().partition("\n")[0].strip('" '), options):
        return ""
    likely = [name for name in tables if (name == "tab" or not is_plain) and not is_punctuation(name)]
    return max(
        (name for name in likely if evenness(name) >= _MOST_ROWS or divides_words(name)), key=evenness, default=""
    )


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _is_quoted_well(lines: Iterable[str], delimiter: str) -> bool:
    try:
        collections.deque(_reader(lines, delimiter), maxlen=0)
    except csv.Error:
        return False
    return True


def _records(path: Path, lines: Iterable[str], delimiter: str) -> _Numbered:
    reader, line = _reader(lines, delimiter), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a cell begins with a quotation mark, and does not end with it ({error}). Put "
            'quotation marks round the whole text, and double those within it: "a ""good"" day".'
        ) from error


def _of_even_width(path: Path, numbered: _Numbered, options: Options) -> _Numbered:
    """Refuses a row with more cells than the header, or else than most rows, since its text was cut at a delimiter."""
    numbered = iter(numbered)
    start = list(itertools.islice(numbered, _SAMPLE_LINES))
    widths = [len(cells) for _, cells in start] or [0]
    has_header = widths[0] > 1 and any(prose.is_text_title(cell, options) for cell in start[0][1])
    width = widths[0] if has_header else max(widths[0], collections.Counter(widths).most_common(1)[0][0])
    for line, cells in itertools.chain(start, numbered):
        if len(cells) > width:
            raise too_many_cells(path, line, len(cells), width)
        yield line, cells


def too_many_cells(source: object, line: int, count: int, width: int) -> UserError:
    """Returns the error for a row that has more cells than its table has columns."""
    return UserError(
        f"{source}, line {line} has {count} cells, and the table {width} columns. Put quotation marks round each "
        "text, and each list of tags, that has the delimiter in it."
    )


def _without_last_blanks(table: Iterable[Row]) -> Iterator[Row]:
    blanks: list[Row] = []
    for row in table:
        blanks.append(row)
        if row.cells:
            yield from blanks
            blanks.clear()


def _json_cells(path: Path, encoding: str) -> _Numbered:
    """Yields the keys on line 0, and record n on line n. JSON Lines are gone through twice, and are never held."""
    records = _json_records(path, encoding)
    for line, cells in enumerate(rows.record_cells(path, records)):
        limits.check(path, "keys", len(cells), limits.CLASSES)
        yield line, [text.whole_characters(cell) for cell in cells]


def _json_records(path: Path, encoding: str) -> Callable[[], Iterator[dict[str, Any]]]:
    """Returns a function that yields the file's records. A string alone is a record with the key `text`."""

    def record(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict | str | None):
            raise UserError(f"{path} holds {json.dumps(value)[:40]}, where a record or a text should be.")
        return value if isinstance(value, dict) else {"text": value}

    if text.has_json_lines(path, encoding):
        return lambda: map(record, text.json_lines(path, text.stream(path, encoding)[0]))
    document = text.read_json(path, encoding)
    if isinstance(document, dict):  # The records may stand under one key, such as "data" or "texts".
        lists = [
            value
            for key, value in document.items()
            if value and isinstance(value, list) and (key == "texts" or isinstance(value[0], dict))
        ]
        document = lists[0] if len(lists) == 1 and "text" not in document else [document]
    return lambda: map(record, document if isinstance(document, list) else [document])
