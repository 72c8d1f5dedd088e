"""Hugging Face's Parquet shards, such as data/train-00000-of-00002.parquet, with the pictures in a column."""

import collections
import contextlib
import dataclasses
import itertools
import json
import os
import posixpath
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.data import discovery, limits
from pclp_jax.data.dataset import Split, unlabeled
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, joining, label_search, label_sources, names, shard_labels, split_folders
from pclp_jax.readers.options import log
from pclp_jax.readers.reader import Reader, ReadingContext, WithAnswers

_PATTERNS = ("[!.]*.parquet", "*/[!.]*.parquet", "*/*/[!.]*.parquet")
_PICTURE_TITLES = ("image", "img", "picture", "photo", "jpg", "jpeg", "png", "webp")
_KEPT_BYTES = 2**29  # The size of the cache of row groups. Parquet can be read only a whole group at a time.


class ParquetShard(NamedTuple):
    """One Parquet file of pictures.

    Attributes:
      path: the file's absolute path.
      column: the column of its pictures, which holds bytes, or a struct of `bytes` and `path`.
      starts: the first row of each of its row groups.
      modified: when it was written, so that a group that is kept is never taken for that of a newer file.
    """

    path: str
    column: str
    starts: tuple[int, ...]
    modified: int


@dataclasses.dataclass(frozen=True)
class ParquetPictures(Pictures):
    """Pictures in Parquet files, at (n, 2) `places` that are each a position in `shards` and a row of that file."""

    shards: tuple[ParquetShard, ...]
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def read(self, index: int) -> bytes:
        number, row = self.places[index].tolist()
        shard = self.shards[number]
        group = int(np.searchsorted(shard.starts, row, side="right")) - 1
        content = stored_picture(_row_group(shard, group)[row - shard.starts[group]].as_py())
        return content if isinstance(content, bytes) else (Path(shard.path).parent / content).read_bytes()

    def take(self, rows: np.ndarray) -> "ParquetPictures":
        return ParquetPictures(self.shards, self.places[rows])


def stored_picture(cell: Any) -> bytes | str:
    """Returns the file in a cell of the column of pictures, or its path if it was not embedded."""
    if not isinstance(cell, dict):
        return cell or b""
    return str(cell["path"]) if cell["bytes"] is None and cell.get("path") else cell["bytes"] or b""


_lock = threading.Lock()
_groups: collections.OrderedDict[tuple[str, int, int], Any] = collections.OrderedDict()  # The last used is last.


def _row_group(shard: ParquetShard, group: int) -> Any:
    import pyarrow
    from pyarrow import parquet

    key = (shard.path, shard.modified, group)
    with _lock:
        if key not in _groups:
            try:
                with parquet.ParquetFile(Path(shard.path)) as file:
                    _groups[key] = file.read_row_group(group, [shard.column], use_threads=False).column(0)
            except pyarrow.ArrowException as error:
                raise OSError(f"{shard.path} is damaged: {error}") from error
            while len(_groups) > 1 and sum(each.nbytes for each in _groups.values()) > _KEPT_BYTES:
                _groups.popitem(last=False)
        _groups.move_to_end(key)
        return _groups[key]


def locate(source: ReadingContext) -> list[Path]:
    """Returns the Parquet files that hold pictures: the path itself, or those in it and in its folders."""
    place, options = source.path, source.options
    files = [place] if place.suffix.lower() == ".parquet" and place.is_file() else []
    if place.is_dir():
        files = [file for pattern in _PATTERNS for file in label_search.matching(place, pattern, options)]
    files = [file for file in files if picture_column(file)]
    # A data set's repository may hold a few loose pictures, and a folder of pictures a stray data set.
    if files and place.is_dir() and len(discovery.find_pictures(place, options.exclude)) >= sum(map(_row_count, files)):
        return []
    return files


def row_names(files: Sequence[Path]) -> list[list[str]]:
    """Returns the names of each file's pictures: their stored paths, and their file's too where those repeat."""
    stored = []
    for path in files:
        column = picture_column(path)
        with opened(path) as file:
            limits.check(path, "rows", file.metadata.num_rows, limits.ROWS)
            has_paths = "path" in getattr(file.schema_arrow.field(column).type, "names", ())
            count = file.metadata.num_rows
            entries = file.read([f"{column}.path"]).column(0).to_pylist() if has_paths else [None] * count
        stored.append([posixpath.basename((entry or {}).get("path") or "") for entry in entries])
    if not any(stored):
        raise UserError(f"{files[0]} has no rows.")
    if _are_distinct(list(itertools.chain(*stored))):
        return stored
    places = [path.absolute() for path in files]
    top = len(Path(os.path.commonpath([place.parent for place in places])).parts)
    stems = ["/".join(place.with_suffix("").parts[top:]) for place in places]
    return [
        [f"{stem}/{name}" for name in (each if _are_distinct(each) else range(len(each)))]
        for stem, each in zip(stems, stored, strict=True)
    ]


def _are_distinct(found: Sequence[str]) -> bool:
    return "" not in found and len(set(found)) == len(found)


def _pictures(files: Sequence[Path]) -> Split:
    """Returns every row, with no labels."""
    shards, by_file = [], row_names(files)
    for path in files:
        with opened(path) as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        starts = tuple(itertools.accumulate(sizes[:-1], initial=0))
        shards.append(ParquetShard(str(path.absolute()), picture_column(path), starts, path.stat().st_mtime_ns))
    places = [(number, row) for number, each in enumerate(by_file) for row in range(len(each))]
    return unlabeled(list(itertools.chain(*by_file)), ParquetPictures(tuple(shards), np.array(places)))


def _read(source: ReadingContext) -> WithAnswers:
    """Reads the pictures with their labels, and the answers in `data.labels`. Files are named for their splits."""
    files, options = locate(source), source.options
    rows = _pictures(files)
    assert isinstance(rows.inputs, ParquetPictures)
    source = source.at(source.path, index=names.Index(rows.names, files[0].parent))
    labels = label_sources.read_all(label_sources.label_files(options.labels), source)
    if all(file.overrides for file in labels) and "none" not in label_sources.words_in(options.labels):
        schema = TableSchema(str(files[0] if len(files) == 1 else files[0].parent), READER.name)
        records, features = _records(files, rows.inputs.shards)
        own = shard_labels.read(schema, rows.names, records, features, source.index, options)
        labels += [dataclasses.replace(file, overrides=False) for file in own]  # Even if titled as a run's answers.
    roles = dict(zip(rows.names, _roles(files)[rows.inputs.places[:, 0]], strict=True))
    dataset, answers = joining.join(rows, source, labels)
    return WithAnswers(split_folders.apply(dataset, options, [roles[name] for name in dataset.train.names]), answers)


def _roles(files: Sequence[Path]) -> np.ndarray:
    lie_apart = len({path.parent for path in files}) > 1
    by_folder = [split_folders.role_of(path.parent.name) if lie_apart else None for path in files]
    return np.array(
        [assemble.role_in(path.stem) or role or "train" for path, role in zip(files, by_folder, strict=True)]
    )


def _records(files: Sequence[Path], shards: Sequence[ParquetShard]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns each row without its pictures, and the `features` that Hugging Face keeps in the schema."""
    records: list[dict[str, Any]] = []
    described: list[dict[str, Any]] = []
    for path, shard in zip(files, shards, strict=True):
        with opened(path) as file:
            others = [field.name for field in file.schema_arrow if not _holds_bytes(field.type)]
            if unused := [field.name for field in file.schema_arrow if field.name not in (*others, shard.column)]:
                log.info("%s: the pictures are those of %s, not of %s.", path, shard.column, format_list(unused))
            records += file.read(others).to_pylist() if others else [{}] * file.metadata.num_rows
            try:
                about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
                described.append({**about.get("info", {}).get("features", {})})
            except (AttributeError, RecursionError, TypeError, ValueError) as error:
                raise UserError(f"{path}: the description of its columns is damaged ({error}).") from error
        first, own = shard_labels.class_names(described[0]), shard_labels.class_names(described[-1])
        if any(own[column] != first.get(column) for column in own) or (
            others and not own and first.keys() & set(others)
        ):
            raise UserError(f"{files[0]} and {path} name different classes. Give the folder of one data set.")
    return records, described[0]


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Opens a Parquet file, so that no more of it is read than is asked for."""
    import pyarrow
    from pyarrow import parquet

    from pclp_jax.readers.tables.parquet import BUFFER_BYTES

    with path.open("rb") as stream:
        try:
            yield parquet.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
        except pyarrow.ArrowException as error:
            raise UserError(f"{path} is not a whole Parquet file: {error}") from error


def _row_count(path: Path) -> int:
    with opened(path) as file:
        return int(file.metadata.num_rows)


def _holds_bytes(kind: Any) -> bool:
    return "binary" in str(kind)


def picture_column(path: Path) -> str:
    """Returns the name of the column of pictures, or "" if there is none."""
    with opened(path) as file:
        fields = [field for field in file.schema_arrow if _holds_bytes(field.type)]
    structs = [field.name for field in fields if "bytes" in getattr(field.type, "names", ())]
    titled = [
        field.name
        for field in fields
        if field.name.lower() in _PICTURE_TITLES and (field.name in structs or not field.type.num_fields)
    ]
    return str(next(iter(titled + structs), ""))


READER = Reader(
    "Parquet files of pictures",
    locate,
    _read,
    help="as Hugging Face has them: a file, or their folder",
    for_pictures=True,
)
