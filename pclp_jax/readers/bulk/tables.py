"""The rows of tables of features or of texts, in the order of a model's columns."""

import contextlib
import dataclasses
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from pclp_jax._sharding import Shard
from pclp_jax.data import discovery, limits
from pclp_jax.data.dataset import Dataset, Split, unlabeled
from pclp_jax.data.locations import Location
from pclp_jax.data.table import Table, feature_matrix, rows_in_block
from pclp_jax.errors import UserError
from pclp_jax.readers import arrays, for_model, loading, registry, untitled
from pclp_jax.readers.bulk import path_lists
from pclp_jax.readers.bulk.opener import Opener
from pclp_jax.readers.bulk.stream import InputStream, rows_of_shard
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import features


class TableOpener(Opener):
    """Opens the input of a model of a table's features."""

    endings = (*path_lists.ENDINGS, ".npy", ".npz", ".mat", ".arff", ".svm", ".gz")

    def file(self, file: Location, options: Options) -> InputStream:
        return table_files({"": file}, options)

    def folder(self, folder: Location, options: Options) -> InputStream:
        parts = _parts(folder, sorted(discovery.scan(folder.typed_path, options.exclude).files))
        return table_files(parts, options) if parts else super().folder(folder, options)

    def listing(self, place: Location, folder: Location, files: list[str], options: Options) -> InputStream:
        parts = _parts(folder, files) if folder is place else {name: folder / name for name in files}
        return table_files(parts, options) if parts else super().listing(place, folder, files, options)


def _parts(folder: Location, files: Sequence[str]) -> dict[str, Location]:
    """Returns the parts of one table, which are Parquet as Spark writes them. Other files need not belong together."""
    return {name: folder / name for name in files if name.lower().endswith(".parquet")}


def table_files(files: Mapping[str, Location], options: Options) -> InputStream:
    """Returns the rows of tables, given by name. An unnamed row gets its file's name, if any, and its number."""
    prefixes, places = [f"{name}/" if name else "" for name in files], list(files.values())

    def read(position: int, shard: Shard) -> Iterator[Split]:
        with places[position].local_copy() as path:
            yield from _blocks(
                path, dataclasses.replace(options, needs_labels=False, labels=""), shard, prefixes[position]
            )

    return InputStream.of_files(places, read)


def _blocks(path: Path, options: Options, shard: Shard, prefix: str) -> Iterator[Split]:
    """Streams text, Parquet and NumPy's dense arrays. The other formats can be read only whole."""
    reader = loading.reader_of(loading.context(path, options, log.warning))
    with contextlib.ExitStack() as stack:
        if reader in (registry.FEATURE_TABLE, registry.TEXT_TABLE):
            datasets = features.read_blocks(path, options, shard, prefix)
        elif reader is arrays.READER and (stream := _dense_array(path, stack)):
            datasets = _array_blocks(path, stream, options, shard, prefix)
        else:
            rows = for_model.inputs(str(path), options)
            rows = dataclasses.replace(rows, names=[prefix + name for name in rows.names])
            yield from InputStream.of(rows, rows_in_block(options.width or 1)).blocks(shard)
            return
        yield from (for_model.features_in_order(str(path), each, each.train, options) for each in datasets)


def _dense_array(path: Path, stack: contextlib.ExitStack) -> IO[bytes] | None:
    """Opens the .npy file of the rows to predict, if that is a matrix of numbers which is stored row by row."""
    try:
        if path.suffix.lower() == ".npy":
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
            keys = (arrays.find_array(members, arrays.FEATURES, role) for role in ("test", "train"))
            stream = stack.enter_context(archive.open(members[next(filter(None, keys), "")]))
        shape, by_column, dtype = arrays.read_header(stream)
    except Exception:  # The reader of whole files takes it, or says what is wrong with it.
        return None
    stream.seek(0)
    return stream if len(shape) == 2 and min(shape) > 0 and not by_column and dtype.kind in "biuf" else None


def _array_blocks(path: Path, stream: IO[bytes], options: Options, shard: Shard, prefix: str) -> Iterator[Dataset]:
    (count, width), _, dtype = arrays.read_header(stream)
    limits.check_features(path, 1, width, dense=True)
    size = rows_in_block(width)
    for start in range(0, count, size):
        numbers = range(start, min(start + size, count))
        try:
            values = np.frombuffer(stream.read(len(numbers) * width * dtype.itemsize), dtype).reshape(
                len(numbers), width
            )
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"{path} is damaged or cut short, after row {start} ({error}).") from error
        rows = unlabeled([f"{prefix}{number}" for number in numbers], Table(feature_matrix(values, str(path), numbers)))
        if len(mine := rows_of_shard(rows, shard)):
            yield untitled.without_ignored(path, Dataset((), rows.take(mine)), options)
