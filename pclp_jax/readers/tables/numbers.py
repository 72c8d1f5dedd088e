"""Numbers read from text, and matrices built from them a row at a time."""

import array
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import scipy.sparse

from pclp_jax.data.table import Matrix, feature_matrix
from pclp_jax.readers.tables import marks

_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("−"): ord("-")}  # Full-width to ASCII.
_GROUPED = {",": re.compile(r"[-+]?\d{1,3}(\.\d{3})+(,\d*)?"), ".": re.compile(r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?")}


def decimal_mark(sample: Iterable[str]) -> str:
    """Returns a comma if some number has one that cannot be grouping thousands, and otherwise a point."""
    with_comma = (cell for cell in sample if re.fullmatch(r"[-+−]?[\d. ]*,\d+([eE][-+]?\d+)?%?", cell))
    return "," if any(cell.lstrip("-")[:1] == "0" or not _GROUPED["."].fullmatch(cell) for cell in with_comma) else "."


def parse(cell: str, decimal: str) -> float:
    """Parses a number as spreadsheets write it, with NaN for a missing one. Raises ValueError for other text."""
    mark = re.sub(r"[\s'’]", "", cell.translate(_NARROW).casefold())
    if not mark or mark in marks.UNKNOWN:
        return np.nan
    if mark in ("true", "false", "yes", "no"):
        return float(mark in marks.YES)
    if mark.endswith("%") and len(mark) > 1:
        return parse(mark.rstrip("%"), decimal) / 100
    if _GROUPED[decimal].fullmatch(mark):
        mark = mark.replace("." if decimal == "," else ",", "")
    return float(mark.replace(decimal, "."))


def is_number(cell: str, decimal: str) -> bool:
    """Whether `parse` reads the cell."""
    try:
        parse(cell, decimal)
    except ValueError:
        return False
    return True


class SparseRows:
    """A sparse matrix that grows by a row at a time."""

    def __init__(self) -> None:
        self._values, self._columns, self._ends = array.array("d"), array.array("q"), array.array("q", [0])

    def add(self, entries: Iterable[tuple[int, float]]) -> None:
        """Appends a row, given as (column, value) pairs."""
        for column, value in entries:
            if value != 0:
                self._columns.append(column)
                self._values.append(value)
        self._ends.append(len(self._values))

    def matrix(self, path: Path, width: int) -> Matrix:
        """Returns the rows so far, checked as the features of `path`."""
        parts = np.asarray(self._values), np.asarray(self._columns), np.asarray(self._ends)
        return feature_matrix(scipy.sparse.csr_array(parts, (len(self._ends) - 1, width)), str(path))
