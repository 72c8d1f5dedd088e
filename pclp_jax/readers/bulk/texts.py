"""The texts to predict: the rows of tables, or a file for each."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from pclp_jax._sharding import Shard
from pclp_jax.data import discovery
from pclp_jax.data.dataset import Split, unlabeled
from pclp_jax.data.locations import Location
from pclp_jax.data.texts import Texts
from pclp_jax.errors import UserError
from pclp_jax.readers import text, text_files
from pclp_jax.readers.bulk.opener import Opener
from pclp_jax.readers.bulk.stream import InputStream
from pclp_jax.readers.bulk.tables import table_files
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import text_rows

_BLOCK_FILES = 256


class TextOpener(Opener):
    """Opens the input of a model of texts."""

    endings = (*text_rows.ENDINGS, ".md", ".gz")

    def file(self, file: Location, options: Options) -> InputStream:
        if file.name.lower().endswith(".md"):
            return _files(file.parent, [file.name], options)
        if text.ending(Path(file.name)) not in text_rows.ENDINGS:
            raise UserError(f"The model takes texts, and {file} is no table, JSON Lines, .txt or .md file.")
        return table_files({"": file}, options)

    def folder(self, folder: Location, options: Options) -> InputStream:
        if parts := _parquet_parts(discovery.scan(folder.typed_path, options.exclude).files):
            return table_files({name: folder / name for name in parts}, options)
        return _files(folder, text_files.find(folder.typed_path, options), options)

    def listing(self, place: Location, folder: Location, files: list[str], options: Options) -> InputStream:
        are_tables = folder is not place and not any(map(_is_one_text, files))
        if parts := files if are_tables else _parquet_parts(files):
            return table_files({name: folder / name for name in parts}, options)
        return _files(folder, text_files.among(files, folder, options), options)

    def home(self, place: Path) -> Path | None:
        return place if place.is_dir() else None


def _is_one_text(name: str) -> bool:
    return name.lower().endswith(discovery.TEXT_ENDINGS)


def _parquet_parts(files: Sequence[str]) -> list[str]:
    """Returns the parts of one table, as Spark writes them, unless the folder is rather one of loose texts."""
    parts = sorted(name for name in files if name.lower().endswith(".parquet"))
    loose = [name for name in files if _is_one_text(name) and name.lower() != "readme.md"]
    return parts if len(parts) > len(loose) else []


def _files(folder: Location, names: Sequence[str], options: Options) -> InputStream:
    """Returns the stream of the texts that have these names below a folder. One that cannot be read is left out."""
    left_out: list[str] = []

    def readable(shard: Shard) -> Iterator[tuple[str, str]]:
        for name in filter(shard.holds, names):
            with (folder / name).local_copy() as path:
                try:
                    yield name, text_files.read_text(path, options.encoding)
                except UserError as error:
                    if name not in left_out:
                        log.warning("%s is skipped: %s", name, error)
                        left_out.append(name)

    def blocks(shard: Shard) -> Iterator[Split]:
        remaining = readable(shard)
        while block := dict(itertools.islice(remaining, _BLOCK_FILES)):
            yield unlabeled(list(block), Texts(list(block.values())))

    return InputStream(blocks, lambda shard: sum(map(shard.holds, names)), left_out)
