"""Pictures in tar files, as WebDataset has them, and in Parquet files. Each is read once, from start to end."""

import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pclp_jax._sharding import Shard
from pclp_jax.data import discovery
from pclp_jax.data.dataset import Split
from pclp_jax.data.decoding import BrokenPicture
from pclp_jax.data.fetched import Item
from pclp_jax.data.locations import Location
from pclp_jax.errors import UserError
from pclp_jax.readers import shards
from pclp_jax.readers.bulk.stream import InputStream, picture_blocks
from pclp_jax.readers.options import Options

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_PARQUET_ROWS = 16  # The pictures that are unpacked at once.


class _Member(tarfile.TarInfo):
    """A member of a tar file. `tarfile` itself takes a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error


def tar_files(files: Mapping[str, Location], options: Options) -> InputStream:
    """Returns the pictures of tar files, given by name. A picture's name is its file's, if any, and its member's."""
    prefixes, places = list(files), list(files.values())

    def read(position: int, shard: Shard) -> Iterator[Split]:
        prefix = f"{prefixes[position]}/" if prefixes[position] else ""
        return picture_blocks(_members(places[position], prefix, shard, options.exclude))

    return InputStream.of_files(places, read)


def _members(file: Location, prefix: str, shard: Shard, exclude: str) -> Iterator[tuple[str, Item]]:
    exclusions = discovery.Exclusions(exclude, Path(file.path))
    with file.stream() as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r|*", tarinfo=_Member) as archive:
                while (member := archive.next()) is not None:
                    archive.members.clear()  # type: ignore[attr-defined]  # It would remember every one.
                    name = member.name.removeprefix("./")
                    is_picture = name.lower().endswith(discovery.PICTURE_ENDINGS) or discovery.unread_format(name)
                    is_wanted = is_picture and not member.isdir() and discovery.is_visible(name, exclusions)
                    if is_wanted and shard.holds(prefix + name):
                        yield prefix + name, _content(archive, member)
        except (tarfile.TarError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise UserError(f"{file} is cut short, damaged, or no tar file ({error}). Copy it again.") from error


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Item:
    if reason := discovery.unread_format(member.name):
        return BrokenPicture(reason)
    content = archive.extractfile(member) if member.isfile() else None
    return content.read() if content else BrokenPicture("it is a link. Pack it with tar -h --hard-dereference")


def local_parquet_files(files: Sequence[Path], options: Options) -> InputStream:
    """Returns the pictures of a data set's Parquet files on this machine, named as they are in training."""
    places, names = [Location.parse(str(path)) for path in files], shards.row_names(files)

    def read(position: int, shard: Shard) -> Iterator[Split]:
        return parquet_pictures(files[position], places[position].parent, names[position], shard, options)

    return InputStream.of_files(places, read)


def parquet_files(files: Mapping[str, Location], options: Options) -> InputStream:
    """Returns the pictures of Parquet files, given by name and fetched in turn. A name starts with its file's."""
    stems, places = [name.rpartition(".")[0] for name in files], list(files.values())

    def read(position: int, shard: Shard) -> Iterator[Split]:
        with places[position].local_copy() as path:
            if not shards.picture_column(path):
                raise UserError(f"{path} has no column of pictures. Leave it out with data.exclude.")
            names = [f"{stems[position]}/{posixpath.basename(name)}" for name in shards.row_names([path])[0]]
            yield from parquet_pictures(path, places[position].parent, names, shard, options)

    return InputStream.of_files(places, read)


def parquet_pictures(
    path: Path, folder: Location, names: Sequence[str], shard: Shard, options: Options
) -> Iterator[Split]:
    """Yields the shard's pictures of one Parquet file. One that the file only names is looked for in `folder`."""
    return picture_blocks(_rows(path, folder, names, shard), options.skip_bad)


def _rows(path: Path, folder: Location, names: Sequence[str], shard: Shard) -> Iterator[tuple[str, Item]]:
    column = shards.picture_column(path)
    with shards.opened(path) as file:
        batches = file.iter_batches(_PARQUET_ROWS, columns=[column], use_threads=False)
        for name, cell in zip(names, (cell for batch in batches for cell in batch[0]), strict=True):
            if not shard.holds(name):
                continue
            content = shards.stored_picture(cell.as_py())
            yield name, content if isinstance(content, bytes) else folder / content
