"""Writing a table in the format that its file's ending names."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax import _files
from pclp_jax.data import text_ids
from pclp_jax.errors import UserError

Rows = Iterable[Sequence[Any]]

TAG_SEPARATOR = ";"
NO_TAGS = "none"  # The cell of an example with no tag, as the readers spell it. An empty cell could mean unlabelled.
# A worksheet's size, header included, as Excel defines it.
_SHEET_ROWS, _SHEET_COLUMNS = 2**20, 2**14
# Formats that people ask for and that are not written. Any other unknown ending gets CSV.
_UNSUPPORTED = (".xls", ".xlsm", ".ods", ".feather", ".npy", ".npz", ".mat", ".xml", ".html", ".gz", ".zip")


def check(path: Path, rows: int, columns: int) -> None:
    """Refuses a table that `write` could not put under this name, before any work is spent on its cells."""
    ending = path.suffix.lower()
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a .csv, .xlsx or .jsonl file.")
    if ending in _UNSUPPORTED:
        raise UserError(
            f"{path}: {ending} files are not written. Name a .csv, .tsv, .xlsx, .parquet, .jsonl or .json file."
        )
    if ending == ".xlsx" and (rows >= _SHEET_ROWS or columns > _SHEET_COLUMNS):
        raise UserError(
            f"{path}: a worksheet holds {_SHEET_ROWS - 1:,} rows of {_SHEET_COLUMNS:,} columns, and this table has "
            f"{rows:,} of {columns:,}. Name a .csv or .jsonl file."
        )


def write(path: Path, header: Sequence[str], rows: Rows) -> None:
    """Streams rows to a .csv, .tsv, .xlsx, .jsonl or .json file, which appears whole or not at all.

    Args:
      header: the columns' names, all different.
      rows: the cells, which are text, numbers, None for an empty cell, arrays that fill several columns, or lists of
        tags. JSON keeps a list, and the other formats join it.
    """
    check(path, 0, len(header))
    ending = path.suffix.lower()
    if ending in (".jsonl", ".ndjson", ".json"):
        _write_json(path, header, rows, as_array=ending == ".json")
        return
    flat = ([TAG_SEPARATOR.join(cell) if type(cell) is list else cell for cell in row] for row in rows)
    if ending == ".xlsx":
        _write_workbook(path, header, flat)
    else:
        _files.write_csv(path, header, flat, delimiter="\t" if ending == ".tsv" else ",")


def with_texts(header: Sequence[str], rows: Rows, texts: Iterable[str] | None) -> tuple[Sequence[str], Rows]:
    """Puts each row's text after its name, with the id by which an answer finds it again. None adds nothing."""
    if texts is None:
        return header, rows
    own = (text_ids.ID_TITLE, text_ids.TEXT_TITLE)
    shown = (
        [name, text_ids.text_id(text), text_ids.excerpt(text), *cells]
        for (name, *cells), text in zip(rows, texts, strict=True)
    )
    return [header[0], *own, *(f"{title} (tag)" if title in own else title for title in header[1:])], shown


def expand(row: Sequence[Any]) -> list[Any]:
    """Returns the row's cells, with each array expanded and each number rounded as in a CSV file."""
    cells = [each for cell in row for each in (cell.tolist() if isinstance(cell, np.ndarray) else [cell])]
    return [float(_files.NUMBER_FORMAT % cell) if isinstance(cell, float) else cell for cell in cells]


def _write_json(path: Path, header: Sequence[str], rows: Rows, as_array: bool) -> None:
    """Writes an object for each row, on a line of its own."""
    with _files.atomic(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace") as stream:
        stream.write("[" if as_array else "")
        for number, row in enumerate(rows):
            record = json.dumps(dict(zip(header, expand(row), strict=True)), ensure_ascii=False)
            if as_array:
                stream.write(f"{',' if number else ''}\n{record}")
            else:
                stream.write(f"{record}\n")
        stream.write("\n]\n" if as_array else "")


def _write_workbook(path: Path, header: Sequence[str], rows: Rows) -> None:
    import openpyxl  # Slow to import, and seldom needed.

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("tags")
    sheet.freeze_panes = "B2"

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, _files.xml_text(value))
        text.data_type = "s"  # Otherwise a name that starts with = is stored as a formula.
        return text

    try:
        sheet.append([cell(name) for name in header])
        for count, row in enumerate(rows, 1):
            if count == _SHEET_ROWS:  # The length of a stream is not known beforehand.
                raise UserError(f"A worksheet holds {_SHEET_ROWS - 1:,} rows, and there are more. Name a .csv file.")
            sheet.append([cell(value) for value in expand(row)])
    finally:
        sheet.close()
    with _files.atomic(path) as scratch:
        workbook.save(scratch)
