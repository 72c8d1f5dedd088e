"""Text files and spreadsheets, however they were saved, as lines or as rows of cells."""

import codecs
import collections
import csv
import io
import itertools
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pclp_jax import files
from pclp_jax.data import limits
from pclp_jax.data.readers.options import log
from pclp_jax.errors import UserError

TABLE_ENDINGS = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Row(NamedTuple):
    line: int
    cells: list[str]

    def get(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def fold(name: str) -> str:
    """The form in which names are compared: letter case, spacing and Unicode form do not count."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def read(path: Path) -> str:
    limits.check(path, "bytes", path.stat().st_size, limits.TEXT_BYTES)
    data = path.read_bytes()
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:1000].count(0) > len(data[:1000]) / 4:
        encoding = "utf-16-le" if data[1:1000:2].count(0) > data[:1000:2].count(0) else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = _legacy(path, data)
    text = text.replace("\ufeff", "").rstrip("\x1a\0")
    if "\0" in text:
        raise UserError(f"{path} is not a text file. Is its ending right?")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _legacy(path: Path, data: bytes) -> str:
    import charset_normalizer

    # Western text has lone accented letters, which are too few for a detector to go on.
    runs = re.findall(rb"[\x80-\xff]+", data[:1_000_000])
    guess = charset_normalizer.from_bytes(data).best() if any(len(run) > 3 for run in runs) else None
    encoding = guess.encoding if guess else "cp1252"
    log.warning("%s is not UTF-8, and is read as %s. If names look wrong, save it as UTF-8.", path, encoding)
    return data.decode(encoding, errors="replace")


def lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    return [(number, line.strip()) for number, line in enumerate(read(path).split("\n"), 1) if line.strip()]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error


def rows(path: Path) -> Iterator[Row]:
    """The rows of a CSV, TSV or xlsx file that are not empty, their cells stripped."""
    with path.open("rb") as stream:
        start = stream.read(4)
    if start == b"\xd0\xcf\x11\xe0" or path.suffix.lower() == ".ods":
        raise UserError(f"{path} is an old, encrypted or OpenDocument workbook. Save it as .xlsx or CSV.")
    for line, cells in _sheet(path) if start == b"PK\x03\x04" else _delimited(path):
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _delimiter(text: str) -> str:
    def fit(delimiter: str) -> tuple[int, int]:
        widths = [len(cells) for cells in itertools.islice(_reader(text[:130_000], delimiter), 200)]
        counts = collections.Counter(width for width in widths if width > 1)
        return counts.total(), max(counts.values(), default=0)

    return max("\t;,|", key=fit)


def _delimited(path: Path) -> Iterator[tuple[int, list[str]]]:
    text = re.sub(r'\A"?sep=."?\n', "\n", read(path))
    reader = _reader(text, _delimiter(text))
    try:
        for cells in reader:
            yield reader.line_num, [files.from_text(cell) if "'" in cell else cell for cell in cells]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Is a quotation mark left open?") from error


def _sheet(path: Path) -> Iterator[tuple[int, list[str]]]:
    import openpyxl

    def text(value: Any) -> str:
        whole = isinstance(value, float) and value.is_integer()
        return "" if value is None else str(int(value) if whole else value)

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        limits.check(path, "bytes when unpacked", unpacked, limits.TEXT_BYTES)
        with path.open("rb") as stream, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About styles, which we do not read.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs write a wrong size, which would hide rows.
                numbered = enumerate(sheet.iter_rows(values_only=True), 1)
                found = [(n, list(map(text, row))) for n, row in numbered if any(map(text, row))]
                if found and sheet.sheet_state == "visible":
                    sheets[sheet.title] = found
    except UserError:
        raise
    # openpyxl passes on whatever its zip and XML readers raise.
    except Exception as error:
        raise UserError(f"{path} is not a readable .xlsx workbook ({error}). Save it again.") from error
    title = max(sheets, key=lambda title: len(sheets[title]), default="")
    if len(sheets) > 1:
        log.warning("%s has %d sheets. Only the longest, %r, is read.", path, len(sheets), title)
    yield from sheets.get(title, [])
