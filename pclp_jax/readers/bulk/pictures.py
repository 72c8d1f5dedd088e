"""The pictures to predict: files, folders, lists of paths, archives and Parquet files."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from pclp_jax._sharding import Shard
from pclp_jax.data import discovery
from pclp_jax.data.dataset import Split, unlabeled
from pclp_jax.data.fetched import FetchedPictures
from pclp_jax.data.locations import Location
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import names, shards, text
from pclp_jax.readers.bulk import archives, path_lists
from pclp_jax.readers.bulk.opener import Opener, files_below
from pclp_jax.readers.bulk.stream import InputStream, picture_blocks
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.reader import Reader, ReadingContext


class PictureOpener(Opener):
    """Opens the input of a model of pictures."""

    endings = (*discovery.PICTURE_ENDINGS, *archives.TAR_ENDINGS, *path_lists.ENDINGS, ".zip", ".gz")

    def data_set(self, reader: Reader, source: ReadingContext) -> InputStream:
        if reader is shards.READER:
            return archives.local_parquet_files(shards.locate(source), source.options)
        return super().data_set(reader, source)

    def file(self, file: Location, options: Options) -> InputStream:
        name = file.name.lower()
        if name.endswith(archives.TAR_ENDINGS):
            return archives.tar_files({"": file}, options)
        if name.endswith(".zip"):
            inside = dataclasses.replace(Location.parse(f"zip://::{file.address}"), text=file.text)
            folder, files = files_below(inside, options)
            return self.listing(inside, folder, files or [], options)
        if name.endswith(".parquet") and not file.is_local:
            return _remote_parquet(file, options)
        if text.ending(Path(name)) in path_lists.ENDINGS:
            return path_lists.open_list(file, options)
        if not file.is_local:
            return InputStream.of(unlabeled([file.name], FetchedPictures([file])))
        if not names.looks_like_picture(file.name):
            raise UserError(
                f"The model takes pictures, and {file.path} is no picture, folder, list of paths or archive."
            )
        return InputStream.of(unlabeled([file.name], PictureFiles([file.path])))

    def folder(self, folder: Location, options: Options) -> InputStream:
        found = discovery.scan(folder.typed_path, options.exclude)
        if packed := _packed(folder, sorted(found.files), options):
            return packed
        pictures = names.pictures_among(found, folder.typed_path, options.exclude)
        return _pictures(folder, pictures, list(found.unread), options)

    def listing(self, place: Location, folder: Location, files: list[str], options: Options) -> InputStream:
        if packed := _packed(folder, files, options, by_pattern=folder is not place):
            return packed
        found = discovery.FolderScan(files)
        if not found.pictures:
            raise UserError(f"The model takes pictures, and {place} holds only files such as {format_list(files, 3)}.")
        for name, reason in found.unread.items():
            log.warning("%s is skipped: %s.", name, reason)
        return _pictures(folder, found.pictures, list(found.unread), options)

    def home(self, place: Path) -> Path:
        return place if place.is_dir() else place.parent


def _remote_parquet(file: Location, options: Options) -> InputStream:
    """Returns the pictures of a file that must be fetched to tell whether it holds them or lists them."""

    def blocks(shard: Shard) -> Iterator[Split]:
        with file.local_copy() as path:
            if shards.picture_column(path):
                yield from archives.parquet_pictures(path, file.parent, shards.row_names([path])[0], shard, options)
            else:
                yield from path_lists.open_list(Location.parse(str(path)), options, file.parent).blocks(shard)

    return InputStream(blocks)


def _packed(folder: Location, files: Sequence[str], options: Options, by_pattern: bool = False) -> InputStream | None:
    """Returns the examples of the files that each hold many, unless the folder is rather one of loose pictures."""

    def ending_in(*endings: str) -> dict[str, Location]:
        return {name: folder / name for name in files if name.lower().endswith(endings)}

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
