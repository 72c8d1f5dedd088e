"""The key `data.labels`: the files that it names, and handing each to its reader."""

import dataclasses
import glob
import os
from collections.abc import Iterable
from pathlib import Path

from pclp_jax.errors import UserError
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.reader import JSON_ENDINGS, ReadingContext

WORDS = ("xmp", "folders", "none")  # Values of `data.labels` that are no files.


def label_files(setting: str) -> list[Path]:
    """Returns the files that `data.labels` names, with commas between them. A part may be a pattern."""
    if os.path.exists(os.path.expanduser(setting)):  # noqa: PTH110, PTH111, since Path fails on overlong names.
        return [Path(setting).expanduser()]
    parts = [os.path.expanduser(part.strip()) for part in setting.split(",") if part.strip() not in ("", *WORDS)]  # noqa: PTH111
    matches = ([part] if os.path.exists(part) else sorted(glob.glob(part)) or [part] for part in parts)  # noqa: PTH110, PTH207
    return [Path(path) for paths in matches for path in paths]


def read(file: ReadingContext) -> list[Annotations]:
    """Returns what one label file says about the examples of `file.index`. Its format is known by its structure."""
    try:
        reader = next(file.readers("labels"))
        found = reader.read(file)
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        if file.ending not in JSON_ENDINGS:
            raise
        raise UserError(f"{file.path} lacks a part that its format has ({error!r}). Export it again.") from error
    return [
        dataclasses.replace(each, schema=dataclasses.replace(each.schema, format=each.schema.format or reader.name))
        for each in (found if isinstance(found, list) else [found])
    ]


def read_all(paths: Iterable[Path], source: ReadingContext) -> list[Annotations]:
    """Reads several label files about the examples of `source.index`."""
    return [each for path in paths for each in read(source.at(path))]


def is_export(file: ReadingContext) -> bool:
    """Whether a file has the structure of a labelling tool's export."""
    return any(file.readers("labels", lambda reader: reader.searched))


def words_in(setting: str) -> set[str]:
    """Returns the parts of `data.labels` that are among `WORDS`."""
    return {part.strip() for part in setting.split(",")} & {*WORDS}
