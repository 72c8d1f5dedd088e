"""The cells of one sheet of an xlsx, xls or ods workbook, as text."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from pclp_jax.data import discovery, limits, memory
from pclp_jax.data.schema import two_readings
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers.options import log

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_TOP_ROWS = 10
_CALL_OR_REFERENCE = re.compile(r"\w\(|\b[A-Z]{1,3}\$?\d")
_CELL_BYTES = 100  # The memory of one cell: in calamine's matrix, as a Python object, and as text.


def as_text(value: Any) -> str:
    """Returns a typed value as a text table would have it: 12.0 is "12"."""
    whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else str(int(value) if whole else value)


def sheet(path: Path, wanted: str, as_typed: bool = False) -> tuple[str, list[tuple[int, list[str]]]]:
    """Returns the title and the numbered rows of the sheet that is `wanted`, or else of the longest visible one.

    `as_typed` recovers the texts that a program took for formulas, since they begin with "=".
    """
    try:
        sheets: dict[str, list[tuple[int, list[str]]]] = {}
        for title, values in _visible_sheets(path, as_typed):
            sheets[title] = list(_filled_rows(f"The sheet {title!r} of {path}", values))
    except UserError:
        raise
    # The libraries pass on whatever their zip and XML readers raise.
    except Exception as error:
        raise UserError(f"{path} is encrypted, or is no readable xlsx, xls or ods workbook ({error}).") from error
    filled = [title for title in sheets if sheets[title]]
    if wanted and wanted not in filled:
        raise UserError(f"data.sheet: {path} has no sheet {wanted!r} among {format_list(filled)}.")
    title = wanted or max(filled, key=lambda title: len(sheets[title]), default="")
    if len(filled) > 1 and not wanted:
        alike = [each for each in filled if each == title or _may_hold_the_same(sheets[each], sheets[title])]
        if len(alike) > 1:
            readings = {f"sheet='{each}'": f"gives its {len(sheets[each]) - 1} rows" for each in alike}
            raise two_readings(path, "several of its sheets may hold the labels", readings)
        log.info("%s has the sheets %s. The table is on %r.", path, format_list(filled), title)
    return title, sheets.get(title, [])


def _may_hold_the_same(first: list[tuple[int, list[str]]], second: list[tuple[int, list[str]]]) -> bool:
    """Whether two sheets are tables that share a title, or that both name pictures. Notes and lists do neither."""
    tops = [[cells for _, cells in rows[:_TOP_ROWS] if sum(map(bool, cells)) > 1] for rows in (first, second)]
    if not all(tops):
        return False
    titles = [{cell.casefold() for cell in top[0] if any(map(str.isalpha, cell))} for top in tops]
    name_pictures = (
        any(cell.lower().endswith(discovery.PICTURE_ENDINGS) for cells in top for cell in cells) for top in tops
    )
    return tops[0][0] == tops[1][0] or bool(titles[0] & titles[1]) or all(name_pictures)


def _filled_rows(source: str, values: Iterable[Sequence[Any]]) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that are not empty. Empty cells take no room in a file, so the limits apply as they come."""
    count = 0
    for number, row in enumerate(values, 1):
        count += len(row)
        limits.check(source, "or more rows", number, limits.SHEET_ROWS)
        limits.check(source, "or more cells", count, limits.SHEET_CELLS)
        if row and row.count(None) < len(row):
            cells = ["" if value is None else as_text(value) for value in row]
            if any(cells):
                yield number, cells


def _visible_sheets(path: Path, as_typed: bool) -> Iterator[tuple[str, Iterable[Sequence[Any]]]]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
            limits.check(path, "bytes when unpacked", unpacked, limits.UNPACKED_BYTES)
            if "xl/workbook.xml" in archive.namelist():
                return _typed_xlsx_sheets(path) if as_typed else _xlsx_sheets(path)
        _check_ods(path)
    return _other_sheets(path)


def _xlsx_sheets(path: Path, computed: bool = True) -> Iterator[tuple[str, Iterable[Sequence[Any]]]]:
    """Streams xlsx sheets with openpyxl. calamine would make one stray cell far away into a matrix of gigabytes."""
    import openpyxl

    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns about styles, which we do not read.
        for each in openpyxl.load_workbook(stream, read_only=True, data_only=computed).worksheets:
            each.reset_dimensions()  # Some programs write a wrong size, which would hide rows.
            if each.sheet_state == "visible":
                yield each.title, each.iter_rows(values_only=True)


def _typed_xlsx_sheets(path: Path) -> Iterator[tuple[str, Iterable[Sequence[Any]]]]:
    """Yields the sheets with each formula that has no result as it was typed, and with Excel's escapes undone."""

    def cell(value: Any, typed: Any) -> Any:
        if not isinstance(typed, str):
            return value
        # Some programs store 0 as the result of whatever they did not compute.
        has_no_result = value in (None, "#NAME?") or (value == 0 and not _CALL_OR_REFERENCE.search(typed))
        value = typed if has_no_result else value
        return value.replace("_x000D_\n", "\n").replace("_x000D_", "\n") if isinstance(value, str) else value

    for (title, values), (_, formulas) in zip(_xlsx_sheets(path), _xlsx_sheets(path, computed=False), strict=False):
        yield title, (list(map(cell, *pair)) for pair in zip(values, formulas, strict=True))


def _other_sheets(path: Path) -> Iterator[tuple[str, Iterable[Sequence[Any]]]]:
    """Yields the visible sheets of an xls or ods workbook, read by calamine."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
        for metadata in workbook.sheets_metadata:
            if metadata.visible == SheetVisibleEnum.Visible:
                yield metadata.name, workbook.get_sheet_by_name(metadata.name).to_python(skip_empty_area=False)


def _check_ods(path: Path) -> None:
    """Counts an ods file's cells first: an attribute can repeat one a billion times, and calamine would make all."""
    rows = height = width = 0
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as stream:
        for _, node in ElementTree.iterparse(stream):
            if node.tag == f"{_ODS}table":
                limits.check(path, "rows in a sheet", height, limits.SHEET_ROWS)
                limits.check(path, "cells in a sheet", height * width, limits.SHEET_CELLS)
                memory.require(_CELL_BYTES * height * width, f"Reading {path}", "Save it as CSV.")
                rows = height = width = 0
            elif node.tag == f"{_ODS}table-row":
                rows += int(node.get(f"{_ODS}number-rows-repeated", 1))
                columns = 0
                for cell in node:
                    columns += int(cell.get(f"{_ODS}number-columns-repeated", 1))
                    if len(cell) or cell.get(_ODS_VALUE):
                        height, width = rows, max(width, columns)
                node.clear()
