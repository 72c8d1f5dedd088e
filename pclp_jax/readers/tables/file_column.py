"""The column of a label table that names the examples."""

import collections
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pclp_jax.data.schema import two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import format_list
from pclp_jax.readers import names
from pclp_jax.readers.options import NothingToRead, Options
from pclp_jax.readers.tables import columns, group_columns, marks
from pclp_jax.readers.tables.rows import Row

_SEARCHED_ROWS = 500
_SEARCHED_COLUMNS = 50  # The columns that are searched from each end of a row.
_TITLE_ROWS = 10
_VAGUE_TITLES = {"id", "name"}  # Such a column may as well number the rows, or the patients.


def is_title(cell: str, index: names.Index) -> bool:
    """Whether a cell is a usual title of the column that names examples."""
    return columns.words(cell) in columns.FILE_TITLES or (index.folder is None and normalize_name(cell) == "row")


def find(path: Path, rows: Sequence[Row], index: names.Index, options: Options) -> tuple[int, set[str]]:
    """Returns the file column's position, and those of its first cells that name examples or folders of them.

    Raises:
      UserError: no column does; or several do, and neither their titles nor their cells say which is meant.
    """
    home = index.home_of(path)
    # Where many pictures are missing, the first rows may name none, so rows from the whole table are tried too.
    searched = [*rows[:_SEARCHED_ROWS], *rows[_SEARCHED_ROWS :: 1 + len(rows) // _SEARCHED_ROWS]]
    naming = _naming(searched, lambda cell: index.knows(cell, home), options) or _naming(
        searched, lambda cell: cell not in marks.USUAL and bool(index.in_folder(cell)), options
    )
    if not naming:
        where = f" in a column {options.file_column!r}" if options.file_column else ""
        suffixes = index.suffixes([cell for row in rows[:_TITLE_ROWS] for cell in row.cells[:2]])
        remedy = "Check data.labels."
        if suffixes:
            remedy = f"Their names go on with {format_list(suffixes, 4)}: set data.name_suffix."
        raise NothingToRead(
            f"{path} names none of the {index.noun}s{where}, such as {format_list(index.names, 3)}. {remedy}"
        )
    titles = {j: _title(searched, j, naming[j], index) for j in naming}

    def evidence(j: int) -> tuple[bool, bool, bool]:
        """Returns the signs that column j names the examples, the weightiest first."""
        is_titled = is_title(titles[j], index)
        is_sure = is_titled and columns.words(titles[j]) not in _VAGUE_TITLES
        return any(map(names.looks_like_picture, naming[j])), is_sure, is_titled

    group = group_columns.named(titles, options)
    best = max(naming, key=lambda j: (j != group, evidence(j), len(naming[j])))
    if titles[best] and not any(evidence(best)[:2]):
        _check_rivals(path, searched, best, naming, titles, options)
    return best, naming[best]


def _naming(rows: Sequence[Row], fits: Callable[[str], bool], options: Options) -> dict[int, set[str]]:
    """Returns the cells that fit, by column. With `data.file_column`, only that column counts."""
    naming = collections.defaultdict(set)
    for row in rows:
        for j, cell in enumerate(row.cells):
            if cell and min(j, len(row.cells) - j) < _SEARCHED_COLUMNS and fits(cell):
                naming[j].add(cell)
    if not options.file_column:
        return naming
    wanted = normalize_name(options.file_column)
    titled = [j for row in rows[:_TITLE_ROWS] for j, cell in enumerate(row.cells) if normalize_name(cell) == wanted]
    return {j: cells for j, cells in naming.items() if j in titled or wanted == f"column {j + 1}"}


def _title(rows: Sequence[Row], position: int, naming: set[str], index: names.Index) -> str:
    """Returns the column's title, as far as it can be told before the header is found, or ""."""
    cells = [row.get(position) for row in rows[:_TITLE_ROWS]]
    words = [cell for cell in cells if cell not in naming and any(map(str.isalpha, cell))]
    return next((cell for cell in cells if is_title(cell, index)), words[0] if words else "")


def _check_rivals(
    path: Path,
    rows: Sequence[Row],
    best: int,
    naming: Mapping[int, set[str]],
    titles: Mapping[int, str],
    options: Options,
) -> None:
    """Refuses a table in which another column names as many examples as `best`, and other ones row by row."""
    claimed = columns.claimed(options) | set(map(normalize_name, options.ignore_columns.split(",")))

    def is_rival(j: int) -> bool:
        may_be_labels = columns.words(titles[j]).endswith((*columns.TAG_TITLES, "target", "ids"))
        if j == best or not titles[j] or may_be_labels or normalize_name(titles[j]) in claimed:
            return False
        if marks.USUAL.covers(naming[j]) or j == group_columns.named(titles, options):
            return False
        differs = any(row.get(j) != row.get(best) for row in rows if row.get(j) in naming[j])
        return differs and len(naming[j]) >= len(naming[best])

    if rivals := list(filter(is_rival, naming)):
        readings = {
            f"file_column='{titles[j]}'": f"names {len(naming[j])}, such as {format_list(sorted(naming[j]), 3)}"
            for j in (best, *rivals)
        }
        raise two_readings(path, "several of its columns may name the examples", readings)
