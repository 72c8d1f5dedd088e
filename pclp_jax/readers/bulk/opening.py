"""Working out what the value of --input is, and so how it is to be read."""

import dataclasses
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

import fsspec.utils
import numpy as np

from pclp_jax._sharding import Shard
from pclp_jax.data import discovery
from pclp_jax.data.dataset import Split, unlabeled
from pclp_jax.data.fetched import FetchedPictures
from pclp_jax.data.locations import Location
from pclp_jax.data.table import Table, rows_in_block
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import for_model, loading, names, shards, text
from pclp_jax.readers.bulk import archives, path_lists, tables
from pclp_jax.readers.bulk.stream import BLOCK_PICTURES, InputStream, picture_blocks
from pclp_jax.readers.options import Options, log

_PATTERN = re.compile(r"[*\[{]")  # A question mark may as well begin the query of a web address.
_NUMBER_RANGE = re.compile(r"(.*)\{(\d{1,7})\.\.(\d{1,7})\}(.*)")  # As in WebDataset's shard-{000..099}.tar.
_TABLE_ENDINGS = (".npy", ".npz", ".mat", ".arff", ".svm")


def open_input(path: str, options: Options) -> InputStream:
    """Returns the examples of a path, an address or a pattern, with what `options.labels` knows of them.

    `options.width` is None for a model of pictures.
    """
    stream = _open(path, options)
    if not options.labels:
        return stream
    named = stream.names()
    rows = unlabeled(named, Table(np.zeros((len(named), 0), np.float32)))  # Labels are matched by name alone.
    return stream.with_labels(for_model.with_known(path, options, rows).labels)


def _open(path: str, options: Options) -> InputStream:
    place = Location.parse(path)
    if not place.is_local:
        return _file(place, options) if _has_known_ending(place) else _listed(place, options)
    path = str(place.typed_path)
    source = loading.context(path, options, log.warning)
    reader = loading.reader_of(source, for_pictures=True)
    if reader is shards.READER and options.width is None:
        return archives.local_parquet_files(shards.locate(source), options)
    if reader is not None:
        return _whole(path, options)
    if source.path.is_dir():
        return _local_folder(place, options)
    if source.path.exists():
        return _file(place, options)
    return _listed(place, options) if _PATTERN.search(path) else _whole(path, options)


def _whole(path: str, options: Options) -> InputStream:
    """Returns what `for_model` reads, which also says why an input does not suit the model."""
    rows = for_model.inputs(path, options)
    return InputStream.of(rows, rows_in_block(options.width) if options.width else BLOCK_PICTURES)


def _has_known_ending(place: Location) -> bool:
    endings = (*discovery.PICTURE_ENDINGS, *archives.TAR_ENDINGS, *path_lists.ENDINGS, *_TABLE_ENDINGS, ".zip", ".gz")
    return place.name.lower().endswith(endings) and not _PATTERN.search(place.path.partition("?")[0])


def _file(file: Location, options: Options) -> InputStream:
    """Returns the examples of one file."""
    name = file.name.lower()
    if options.width is not None:
        return tables.table_files({"": file}, options)
    if name.endswith(archives.TAR_ENDINGS):
        return archives.tar_files({"": file}, options)
    if name.endswith(".zip"):
        return _listed(dataclasses.replace(Location.parse(f"zip://::{file.address}"), text=file.text), options)
    if name.endswith(".parquet") and not file.is_local:
        return _remote_parquet(file, options)
    if text.ending(Path(name)) in path_lists.ENDINGS:
        return path_lists.open_list(file, options)
    if file.is_local:
        return _whole(file.path, options)
    return InputStream.of(unlabeled([file.name], FetchedPictures([file])))


def _remote_parquet(file: Location, options: Options) -> InputStream:
    """Returns the pictures of a file that must be fetched to tell whether it holds them or lists them."""

    def blocks(shard: Shard) -> Iterator[Split]:
        with file.local_copy() as path:
            if shards.picture_column(path):
                yield from archives.parquet_pictures(path, file.parent, shards.row_names([path])[0], shard, options)
            else:
                yield from path_lists.open_list(Location.parse(str(path)), options, file.parent).blocks(shard)

    return InputStream(blocks)


def _local_folder(folder: Location, options: Options) -> InputStream:
    top = folder.typed_path
    found = discovery.scan(top, options.exclude)
    if packed := _packed(folder, sorted(found.files), options):
        return packed
    if options.width is not None:
        return _whole(str(top), options)
    pictures = names.pictures_among(found, top, options.exclude)
    return _pictures(folder, pictures, list(found.unread), options)


def _listed(place: Location, options: Options) -> InputStream:
    """Returns the examples of the files that fit a pattern, or that lie below a remote folder."""
    folder, names_below = _below(place)
    if names_below is None:
        return _file(place, options)
    exclusions = discovery.Exclusions(options.exclude, Path(folder.path))
    files = sorted(name for name in names_below if name and discovery.is_visible(name, exclusions))
    if not files:
        raise UserError(f"{place} does not exist, cannot be reached, or holds no files. Check --input.")
    if packed := _packed(folder, files, options, by_pattern=folder is not place):
        return packed
    if options.width is not None:
        raise UserError(f"The model takes a table of {options.width} features, and {place} holds none.")
    found = discovery.FolderScan(files)
    if not found.pictures:
        raise UserError(f"The model takes pictures, and {place} holds only files such as {format_list(files, 3)}.")
    for name, reason in found.unread.items():
        log.warning("%s is skipped: %s.", name, reason)
    return _pictures(folder, found.pictures, list(found.unread), options)


def _below(place: Location) -> tuple[Location, list[str] | None]:
    """Returns the folder with which a place begins, and the names below it that fit; None if the place is one file."""
    if numbers := _NUMBER_RANGE.fullmatch(place.name):
        start, first, last, end = numbers.groups()
        return place.parent, [f"{start}{number:0{len(first)}}{end}" for number in range(int(first), int(last) + 1)]
    folder = place
    with place.reached() as system:
        while _PATTERN.search(folder.path) and not system.isdir(folder.path):  # A real folder may have brackets.
            folder = folder.parent
        pattern = place.path.removeprefix(folder.path).lstrip("/")
        paths = system.find(folder.path, maxdepth=None if not pattern or "**" in pattern else pattern.count("/") + 1)
    if paths == [place.path]:
        return folder, None
    found = (path.removeprefix(folder.path.rstrip("/")).lstrip("/") for path in paths)
    fits = re.compile(fsspec.utils.glob_translate(pattern) if pattern else "")
    return folder, list(filter(fits.match, map(urllib.parse.unquote, found) if place.is_web else found))


def _packed(folder: Location, files: Sequence[str], options: Options, by_pattern: bool = False) -> InputStream | None:
    """Returns the examples of the files that each hold many, unless the folder is rather one of loose pictures."""

    def ending_in(*endings: str) -> dict[str, Location]:
        return {name: folder / name for name in files if name.lower().endswith(endings)}

    if options.width is not None:
        # The parts of one table are Parquet, as Spark writes them. Other files in a folder need not belong together.
        parts = {name: folder / name for name in files} if by_pattern else ending_in(".parquet")
        return tables.table_files(parts, options) if parts else None
    tars, loose = ending_in(*archives.TAR_ENDINGS), discovery.FolderScan(list(files)).pictures
    parquet = ending_in(".parquet") if by_pattern or not folder.is_local else {}
    if len(loose) >= max(len(tars), len(parquet)):
        if tars:
            log.warning("%s is read as loose pictures, without %s.", folder, format_list(list(tars), 3))
        return None
    if loose:
        log.warning("%s is read as archives of pictures, without %s.", folder, format_list(loose, 3))
    # Beside its tar files, a data set often describes them in Parquet files.
    return archives.tar_files(tars, options) if tars else archives.parquet_files(parquet, options)


def _pictures(folder: Location, found: Sequence[str], left_out: Sequence[str], options: Options) -> InputStream:
    """Returns the stream of the pictures that have these names below a folder. Only the names stay in memory."""

    def blocks(shard: Shard) -> Iterator[Split]:
        return picture_blocks(((name, folder / name) for name in found if shard.holds(name)), options.skip_bad)

    return InputStream(blocks, lambda shard: sum(map(shard.holds, found)), left_out)
