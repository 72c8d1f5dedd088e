"""A folder of pictures with a table of labels."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data import pictures
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.readers import assemble, cells, names, text
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.data.readers.text import Row, fold
from pclp_jax.errors import UserError

FILE_HEADERS = {"file", "filename", "file name", "file_name", "path", "filepath", "file_path", "name", "id"}
FILE_HEADERS |= {"image", "image_name", "image_id", "image_path", "img", "picture", "photo"}
_NOTE_HEADERS = {"note", "notes", "comment", "comments", "remarks"}


def find_pictures(folder: Path) -> list[str]:
    found = pictures.find(folder)
    if not found:
        raise UserError(f"There are no pictures in {folder} or below it. Check data.path.")
    return found


def read(folder: Path, table: Path, options: Options, problems: list[str]) -> Dataset:
    found = find_pictures(folder)
    index = names.Index(found)
    header, rows, file_column = _layout(table, list(text.rows(table)), index, found)
    split_column = next((j for j, name in enumerate(header) if fold(name) in cells.SPLIT_HEADERS), None)
    others = {j: name for j, name in enumerate(header) if j not in (file_column, split_column)}
    classes, given = _labels(table, rows, others, len(header), file_column, options)
    given_roles = cells.roles(table, rows, split_column)

    labels = np.full((len(found), len(classes)), np.nan, np.float32)
    roles = np.full(len(found), "train")
    first_line: dict[int, int] = {}
    dropped = set()
    for row, values, role in zip(rows, given, given_roles, strict=True):
        matches = index.find(row.get(file_column))
        if len(matches) != 1:
            problems.append(f"{table}, line {row.line}: {index.fault(row.get(file_column), matches)}")
            continue
        (at,) = matches
        if at in first_line and (roles[at] != role or (np.abs(labels[at] - values) == 1).any()):
            problems.append(f"{table}, lines {first_line[at]} and {row.line} disagree about {found[at]}")
            dropped.add(at)
        first_line.setdefault(at, row.line)
        labels[at], roles[at] = np.fmax(labels[at], values), role
    kept = np.setdiff1d(np.arange(len(found)), list(dropped))
    return assemble.by_role(classes, assemble.pictures(folder, found, labels).take(kept), roles[kept])


def _layout(table: Path, rows: list[Row], index: names.Index, found: Sequence[str]) -> tuple[list[str], list[Row], int]:
    """The header, the rows below it, and the column that names the pictures."""
    hits = collections.defaultdict(set)
    for row in rows[:500]:
        for j, cell in enumerate(row.cells[:50]):
            if cell and index.find(cell):
                hits[j].add(cell)
    if not hits:
        raise UserError(f"{table} names none of the pictures, such as {some(found, 3)}. Check data.labels.")
    titled = {j for row in rows[:10] for j in hits if fold(row.get(j)) in FILE_HEADERS}
    column = max(hits, key=lambda j: (any(map(names.looks_like_picture, hits[j])), j in titled, len(hits[j])))

    def is_data(row: Row) -> bool:
        rest = [cell for j, cell in enumerate(row.cells) if j != column and cell]
        return names.looks_like_picture(row.get(column)) or bool(rest and all(map(cells.is_mark, rest)))

    start = next(i for i, row in enumerate(rows) if row.get(column) in hits[column])
    titles = [i for i in range(start + 1) if fold(rows[i].get(column)) in FILE_HEADERS and rows[i].cells[1:]]
    if titles:
        start = titles[-1] + 1
    while not titles and start > 0 and is_data(rows[start - 1]):
        start -= 1
    if start > 0 and len(rows[start - 1].cells) > 1:
        header = rows[start - 1].cells
    elif column == 0 and not all(cells.is_mark(cell) for row in rows[start:] for cell in row.cells[1:] if cell):
        header = ["file", "tags"]
    else:
        raise UserError(f"{table} has no header. Add a row above line {rows[start].line} that names the columns.")

    body = []
    for row in rows[start:]:
        name = row.get(column) or row.cells[0]
        footer = fold(name).startswith(("total", "sum", "#")) and not names.looks_like_picture(name)
        if footer and not index.find(name):
            log.warning("%s, line %d is read as a total or a comment, and passed over.", table, row.line)
        elif row.cells != header:
            body.append(row)
    if not body:
        raise UserError(f"{table} has no rows below its header.")
    return header, body, column


def _labels(
    table: Path, rows: list[Row], columns: dict[int, str], width: int, file_column: int, options: Options
) -> tuple[tuple[str, ...], np.ndarray]:
    def holds_marks(j: int) -> bool:
        filled = [row.get(j) for row in rows if row.get(j)]
        return 2 * sum(map(cells.is_mark, filled)) >= len(filled)

    if options.label_columns:
        chosen = cells.choose(table, columns, options.label_columns)
        columns = {j: columns[j] for j in chosen}
    else:
        columns = {j: name for j, name in columns.items() if fold(name) not in _NOTE_HEADERS}
    marked = {j: name for j, name in columns.items() if name and holds_marks(j)}
    tagged = [j for j in columns if j not in marked and cells.is_tag_header(columns[j])]
    if not tagged and not marked and len(columns) == 1:
        tagged = list(columns)
    if not tagged and not marked:
        raise UserError(f"{table}: which columns hold labels? Name them in data.label_columns.")
    # Our own prediction files, once corrected, have both; a lone "checked" column beside tags is no class.
    used = tagged if tagged and len(marked) < 2 else list(marked)
    if unused := [name or f"column {j + 1}" for j, name in columns.items() if j not in used]:
        log.warning("%s: these columns are not read as labels: %s. See data.label_columns.", table, some(unused))
    if used != tagged:
        if wide := [row.line for row in rows if len(row.cells) > width]:
            raise UserError(f"{table} has more cells than its header names on line {some(wide)}.")
        return cells.from_columns(table, rows, marked, options)
    # Tags typed with commas and no quotation marks spill past the last column.
    spill = width if tagged[-1] == width - 1 else None
    joined = (",".join(filter(None, [*map(row.get, tagged), *(row.cells[spill:] if spill else ())])) for row in rows)
    tags = cells.split_tags(table, list(joined))
    return cells.from_tags(table, _gathered(table, [row.get(file_column) for row in rows], tags), options)


def _gathered(table: Path, files: list[str], tags: list[list[str]]) -> list[list[str]]:
    """In a table of one tag a row, a picture's rows add up instead of contradicting each other."""
    together = collections.defaultdict(set)
    for file, row in zip(files, tags, strict=True):
        together[file].update(row)
    if any(len(row) > 1 for row in tags) or sum(len(row) > 1 for row in together.values()) < 2:
        return tags
    log.warning("%s has one tag a row, so the rows of a picture are added up.", table)
    return [sorted(together[file]) for file in files]
