"""Hugging Face's Parquet shards, such as data/train-00000-of-00002.parquet, with the pictures in a column."""

import collections
import contextlib
import dataclasses
import itertools
import json
import posixpath
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.data import discovery, limits
from pclp_jax.data.dataset import Split
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, joining, label_search, label_sources, names, shard_labels, split_folders
from pclp_jax.readers.options import log
from pclp_jax.readers.reader import Reader, ReadingContext, WithAnswers

_PATTERNS = ("[!.]*.parquet", "*/[!.]*.parquet", "*/*/[!.]*.parquet")
_PICTURE_TITLES = ("image", "img", "picture", "photo", "jpg", "jpeg", "png", "webp")
_KEPT_BYTES = 2**29  # The size of the cache of row groups. Parquet can be read only a whole group at a time.


class Shard(NamedTuple):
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

    shards: tuple[Shard, ...]
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def read(self, index: int) -> bytes:
        number, row = self.places[index].tolist()
        shard = self.shards[number]
        group = int(np.searchsorted(shard.starts, row, side="right")) - 1
        stored = _row_group(shard, group)[row - shard.starts[group]].as_py()
        if not isinstance(stored, dict):
            return stored or b""
        if stored["bytes"] is None and stored.get("path"):  # The picture was not embedded.
            return (Path(shard.path).parent / str(stored["path"])).read_bytes()
        return stored["bytes"] or b""

    def take(self, rows: np.ndarray) -> "ParquetPictures":
        return ParquetPictures(self.shards, self.places[rows])


_lock = threading.Lock()
_groups: collections.OrderedDict[tuple[str, int, int], Any] = collections.OrderedDict()  # The last used is last.


def _row_group(shard: Shard, group: int) -> Any:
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


def _locate(source: ReadingContext) -> list[Path]:
    """Returns the Parquet files that hold pictures: the path itself, or those in it and in its folders."""
    place, options = source.path, source.options
    files = [place] if place.suffix.lower() == ".parquet" and place.is_file() else []
    if place.is_dir():
        files = [file for pattern in _PATTERNS for file in label_search.matching(place, pattern, options)]
    files = [file for file in files if _picture_column(file)]
    # A data set's repository may hold a few loose pictures, and a folder of pictures a stray data set.
    if files and place.is_dir() and len(discovery.find_pictures(place, options.exclude)) >= sum(map(_row_count, files)):
        return []
    return files


def _pictures(files: Sequence[Path]) -> Split:
    """Returns every row, with no labels. Each is named by its stored path, and by its file too where paths repeat."""
    shards, stored = [], []
    for path in files:
        column = _picture_column(path)
        with _opened(path) as file:
            limits.check(path, "rows", file.metadata.num_rows, limits.ROWS)
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            starts = tuple(itertools.accumulate(sizes[:-1], initial=0))
            shards.append(Shard(str(path.absolute()), column, starts, path.stat().st_mtime_ns))
            has_paths = "path" in getattr(file.schema_arrow.field(column).type, "names", ())
            entries = file.read([f"{column}.path"]).column(0).to_pylist() if has_paths else [None] * sum(sizes)
            stored.append([posixpath.basename((entry or {}).get("path") or "") for entry in entries])
    places = [(number, row) for number, each in enumerate(stored) for row in range(len(each))]
    if not places:
        raise UserError(f"{files[0]} has no rows.")
    top = len(Path(posixpath.commonpath([shard.path for shard in shards])).parts) - (1 if len(files) == 1 else 0)
    stems = ["/".join(Path(shard.path).with_suffix("").parts[top:]) for shard in shards]
    found = [stored[number][row] for number, row in places]
    if "" in found or len(set(found)) < len(found):
        are_named = ["" not in each and len(set(each)) == len(each) for each in stored]
        found = [f"{stems[number]}/{stored[number][row] if are_named[number] else row}" for number, row in places]
    return Split(found, ParquetPictures(tuple(shards), np.array(places)), np.zeros((len(found), 0), np.float32))


def _read(source: ReadingContext) -> WithAnswers:
    """Reads the pictures with their labels, and the answers in `data.labels`. Files are named for their splits."""
    files, options = _locate(source), source.options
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


def _records(files: Sequence[Path], shards: Sequence[Shard]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Returns each row without its pictures, and the `features` that Hugging Face keeps in the schema."""
    records: list[dict[str, Any]] = []
    described: list[dict[str, Any]] = []
    for path, shard in zip(files, shards, strict=True):
        with _opened(path) as file:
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
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a whole Parquet file: {error}") from error


def _row_count(path: Path) -> int:
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def _holds_bytes(kind: Any) -> bool:
    return "binary" in str(kind)


def _picture_column(path: Path) -> str:
    """Returns the name of the column of pictures, or "" if there is none."""
    with _opened(path) as file:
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
    _locate,
    _read,
    help="as Hugging Face has them: a file, or their folder",
    for_pictures=True,
    read_inputs=lambda source: _pictures(_locate(source)),
)
