"""The interface by which a kind of input opens the value of --input, and the listing of a pattern's files."""

import re
import urllib.parse
from pathlib import Path
from typing import ClassVar

import fsspec.utils

from pclp_jax.data import discovery
from pclp_jax.data.locations import Location
from pclp_jax.data.table import rows_in_block
from pclp_jax.errors import UserError
from pclp_jax.readers import for_model
from pclp_jax.readers.bulk.stream import BLOCK_PICTURES, InputStream
from pclp_jax.readers.options import Options
from pclp_jax.readers.reader import Reader, ReadingContext

PATTERN = re.compile(r"[*\[{]")  # A question mark may as well begin the query of a web address.
_NUMBER_RANGE = re.compile(r"(.*)\{(\d{1,7})\.\.(\d{1,7})\}(.*)")  # As in WebDataset's shard-{000..099}.tar.


class Opener:
    """Opens the input of a model. This one reads it whole, by its `Reader`, and a subclass streams what it can.

    Attributes:
      endings: those by which a remote address is known to be one file, without listing it.
    """

    endings: ClassVar[tuple[str, ...]] = ()

    def data_set(self, reader: Reader, source: ReadingContext) -> InputStream:
        """Returns the examples of a local data set that lists its own, and that `reader` recognises."""
        return whole(str(source.path), source.options)

    def file(self, file: Location, options: Options) -> InputStream:
        """Returns the examples of one file, local or remote."""
        with file.local_copy() as path:
            return whole(str(path), options)

    def folder(self, folder: Location, options: Options) -> InputStream:
        """Returns the examples below a local folder."""
        return whole(str(folder.typed_path), options)

    def listing(self, place: Location, folder: Location, files: list[str], options: Options) -> InputStream:
        """Returns the examples of a pattern or a remote folder, `place`, whose `files` lie below `folder`."""
        raise UserError(f"The model takes {for_model.wanted(options)}, and {place} holds none.")

    def home(self, place: Path) -> Path | None:
        """Returns the folder in which the examples are files by their names, or None if they are rows."""
        return None


def whole(path: str, options: Options) -> InputStream:
    """Returns what `for_model` reads, which also says why an input does not suit the model."""
    rows = for_model.inputs(path, options)
    return InputStream.of(rows, rows_in_block(options.width) if options.width else BLOCK_PICTURES)


def files_below(place: Location, options: Options) -> tuple[Location, list[str] | None]:
    """Returns the folder with which a place begins, and its visible files, sorted; None if the place is one file."""
    folder, names_below = _below(place)
    if names_below is None:
        return folder, None
    exclusions = discovery.Exclusions(options.exclude, Path(folder.path))
    files = sorted(name for name in names_below if name and discovery.is_visible(name, exclusions))
    if not files:
        raise UserError(f"{place} does not exist, cannot be reached, or holds no files. Check --input.")
    return folder, files


def _below(place: Location) -> tuple[Location, list[str] | None]:
    """Returns the folder with which a place begins, and the names below it that fit; None if the place is one file."""
    if numbers := _NUMBER_RANGE.fullmatch(place.name):
        start, first, last, end = numbers.groups()
        return place.parent, [f"{start}{number:0{len(first)}}{end}" for number in range(int(first), int(last) + 1)]
    folder = place
    with place.reached() as system:
        while PATTERN.search(folder.path) and not system.isdir(folder.path):  # A real folder may have brackets.
            folder = folder.parent
        pattern = place.path.removeprefix(folder.path).lstrip("/")
        paths = system.find(folder.path, maxdepth=None if not pattern or "**" in pattern else pattern.count("/") + 1)
    if paths == [place.path]:
        return folder, None
    found = (path.removeprefix(folder.path.rstrip("/")).lstrip("/") for path in paths)
    fits = re.compile(fsspec.utils.glob_translate(pattern) if pattern else "")
    return folder, list(filter(fits.match, map(urllib.parse.unquote, found) if place.is_web else found))
