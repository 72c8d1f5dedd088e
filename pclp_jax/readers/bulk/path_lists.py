"""Lists of pictures: a path or an address on each line, or in one column of a table."""

import itertools
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pclp_jax._sharding import WHOLE, Shard
from pclp_jax.data import discovery, locations
from pclp_jax.data.dataset import Split
from pclp_jax.data.decoding import BrokenPicture
from pclp_jax.data.fetched import Item
from pclp_jax.data.locations import Location
from pclp_jax.data.schema import two_readings
from pclp_jax.errors import UserError
from pclp_jax.readers import names, text
from pclp_jax.readers.bulk.stream import InputStream, picture_blocks
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import columns, rows

_LINE_ENDINGS = (".txt", ".lst", ".list")
_RECORD_ENDINGS = (".jsonl", ".ndjson")
ENDINGS = (*_LINE_ENDINGS, *_RECORD_ENDINGS, *rows.ENDINGS)
_SAMPLE = 200  # The entries from which the column, and the folder of relative paths, are worked out.


def open_list(file: Location, options: Options, start: Location | None = None) -> InputStream:
    """Returns the pictures that a list names, under their names in it. Relative paths begin at `start`, if given."""
    exclusions = discovery.Exclusions(options.exclude, Path(file.parent.path))

    def entries(shard: Shard) -> Iterator[str]:
        with file.local_copy() as path:
            yield from (each for each in _entries(path, options) if shard.holds(each) and not exclusions.fitting(each))

    if not (sample := list(itertools.islice(entries(WHOLE), _SAMPLE))):
        raise UserError(f"The model takes pictures, and {file} lists none.")
    folder = start or _folder_of(file, sample)

    def blocks(shard: Shard) -> Iterator[Split]:
        return picture_blocks(((entry, _locate(folder, entry)) for entry in entries(shard)), options.skip_bad)

    return InputStream(blocks, lambda shard: sum(1 for _ in entries(shard)))


def _entries(path: Path, options: Options) -> Iterator[str]:
    ending = text.ending(path)
    if ending in _RECORD_ENDINGS:
        document = text.read_json(path, options.encoding)
        records = [each for each in (document if isinstance(document, list) else [document]) if isinstance(each, dict)]
        return _column(path, iter(rows.from_records(path, records)), options)
    if ending not in (".parquet", *rows.WORKBOOK_ENDINGS) and options.delimiter == "auto":
        lines = filter(None, map(str.strip, text.stream(path, options.encoding)[0]))
        start = list(itertools.islice(lines, _SAMPLE))
        if _has_one_column(start, ending):
            return _lines(start, lines, options)
    return _column(path, rows.read(path, options, streamed=True)[1], options)


def _has_one_column(start: Sequence[str], ending: str) -> bool:
    """Whether each line is one path. A file's name may hold a comma, so a table must show one in most lines."""
    delimiters = "\t" if ending in _LINE_ENDINGS and all(map(_names_picture, start[:1])) else ",;|\t"
    divided = sum(any(delimiter in line for delimiter in delimiters) for line in start)
    return 2 * divided <= len(start)


def _lines(start: list[str], rest: Iterator[str], options: Options) -> Iterator[str]:
    """Yields the paths of a list with one on each line, below its title if it has one."""
    first = _unquoted(start[0]) if start else ""
    has_title = columns.words(first) in (*columns.FILE_TITLES, "url", "0") or first == options.file_column
    return map(_unquoted, itertools.chain(start[1:] if has_title else start, rest))


def _unquoted(line: str) -> str:
    """Removes the quotation marks that spreadsheets, and Windows' "Copy as path", put around a path."""
    return line[1:-1].replace('""', '"') if len(line) > 2 and line[0] == line[-1] == '"' else line


def _names_picture(cell: str) -> bool:
    return names.looks_like_picture(cell) or locations.is_address(cell)


def _column(path: Path, table: Iterator[rows.Row], options: Options) -> Iterator[str]:
    """Yields the cells of a table's column of paths, below its title."""
    sample = list(itertools.islice(table, _SAMPLE))
    first = next((number for number, row in enumerate(sample) if any(map(_names_picture, row.cells))), 1)
    header = sample[first - 1] if 0 < first <= len(sample) else rows.Row(0, [])
    titles = {j: header.get(j) or f"column {j + 1}" for j in range(rows.table_width(sample))}
    body = sample[first:]
    if options.file_column:
        fitting = columns.choose(path, "file_column", titles, options.file_column)
    else:
        fitting = [j for j in titles if _mostly(names.looks_like_picture, body, j)] or [
            j for j in titles if _mostly(locations.is_address, body, j)
        ]
    if not fitting:
        raise UserError(
            f"The model takes pictures, and {path} is a table with no column of their paths. "
            "If it has one, name it in data.file_column."
        )
    if len(fitting) > 1:
        readings = {f"file_column='{titles[j]}'": f"starts with {body[0].get(j)}" for j in fitting if body}
        raise two_readings(path, "several of its columns name pictures", readings)
    return filter(None, (row.get(fitting[0]) for row in itertools.chain(body, table)))


def _mostly(holds: Callable[[str], bool], body: Sequence[rows.Row], position: int) -> bool:
    cells = [row.get(position) for row in body if row.get(position)]
    return 2 * sum(map(holds, cells)) > len(cells)


def _folder_of(file: Location, sample: Sequence[str]) -> Location:
    """Returns where the list's relative paths start: beside it, or in the current folder, as `find` writes them."""
    if not file.is_local:
        return file.parent
    relative = [each for each in sample if not locations.is_address(each) and not Path(each).is_absolute()]
    folders = (file.parent, Location.parse("."))
    beside, here = (
        {os.path.realpath(path) for each in relative if os.path.isfile(path := _below(folder, each).path)}  # noqa: PTH113
        for folder in folders
    )
    if beside and here and beside != here:
        raise UserError(
            f"The paths in {file}, such as {relative[0]}, fit pictures both beside it and in the current folder. "
            "Write whole paths, or run the command in the list's folder."
        )
    return folders[1] if here else folders[0]


def _locate(folder: Location, entry: str) -> Item:
    if not locations.is_address(entry):
        return _below(folder, entry)
    try:
        return Location.parse(entry)
    except UserError as error:
        return BrokenPicture(str(error))


def _below(folder: Location, entry: str) -> Location:
    """Returns the place of a path, which may have been written on Windows."""
    if folder.is_local and os.path.exists((place := folder / os.path.expanduser(entry)).path):  # noqa: PTH110, PTH111
        return place
    return folder / posixpath.normpath(entry.replace("\\", "/"))
