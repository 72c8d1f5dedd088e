"""The examples that the page works on. The browser knows each by a key, and never names a path."""

import functools
import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from pclp_jax.answers import examples
from pclp_jax.data import decoding
from pclp_jax.data.dataset import Split
from pclp_jax.errors import UserError
from pclp_jax.outputs import evidence

# The longest side of what is sent, in pixels: for a grid, and for the one large picture.
SIDES = {"small": 400, "large": 1600}
_CACHE_SIZE = 256  # The rendered pictures that are kept in memory.


class FolderAway(UserError):
    """The folder cannot be reached at the moment, as when its drive is unplugged."""


class Collection:
    """The training rows of `data.path`. By itself it serves texts, which are in memory and so cannot go away.

    Attributes:
      noun: what the page calls one example.
      place: the folder or the table, as `data.path` names it.
      inputs: what a model is given of each row.
      examples: the rows, as the file of answers finds them again.
      names, keys: for each row what a person calls it, and its key. A key never comes to stand for another text.
      paths: each row's file, if the rows are files.
      groups: each row's value of `data.group_column`, if the user's table has one.
      shuffled: the rows in a fixed random order, which serves until there are features to choose by.
      errors: the reason why a picture cannot be decoded, by row. Any thread adds to it.
      missing: the rows whose files could not be opened, until `look_again` finds them. Any thread adds to it.
    """

    noun: ClassVar[str] = "text"

    def __init__(self, place: Path, train: Split, rows: examples.Examples, seed: int) -> None:
        self.place, self.inputs, self.groups = place, train.inputs, train.groups
        self.examples, self.names = rows, rows.names
        self.keys = [hashlib.sha256(os.fsencode(name)).hexdigest()[:16] for name in rows.identifiers]
        self.paths = list(map(Path, train.inputs.paths))
        self.shuffled = np.random.default_rng(seed).permutation(len(train))
        self.errors: dict[int, str] = {}
        self.missing: set[int] = set()
        self._rows = {key: row for row, key in enumerate(self.keys)}

    def __len__(self) -> int:
        return len(self.keys)

    def row(self, key: str) -> int:
        if key not in self._rows:
            raise UserError(f"That {self.noun} is not in this {'table' if self.place.is_file() else 'folder'}.")
        return self._rows[key]

    def rows(self, keys: Sequence[str]) -> list[int]:
        """Returns the rows of the keys that are here. A tab may remember others from before a restart."""
        return [self._rows[key] for key in keys if key in self._rows]

    def shown(self, row: int) -> dict[str, object]:
        """Returns what any screen needs to show a row. Of a text, that is as much as a tile holds."""
        found: dict[str, object] = {"key": self.keys[row], "name": self.names[row]}
        if (text := self.inputs.text(row)) is not None:
            opening: list[evidence.Part[int]] = evidence.passage(text, length=evidence.CARD_LENGTH)
            found |= {"parts": [part._asdict() for part in opening], "is_long": len(text) > evidence.CARD_LENGTH}
        return found

    @property
    def readable(self) -> np.ndarray:
        """An (n,) mask of the rows that are not known to be unreadable."""
        mask = np.ones(len(self), bool)
        mask[[*self.errors, *self.missing]] = False
        return mask

    @property
    def is_away(self) -> bool:
        """Whether the examples cannot be reached at the moment."""
        return False

    def require_present(self) -> None:
        """Raises `FolderAway` if the folder is."""
        if self.is_away:
            raise FolderAway(f"The folder {self.place} cannot be reached.")

    def is_there(self, row: int) -> bool:
        """Whether a row can be opened."""
        return True

    def look_again(self) -> bool:
        """Takes back the `missing` rows that have returned, and returns whether any have."""
        returned = set(filter(self.is_there, list(self.missing)))
        self.missing -= returned
        return bool(returned)

    def jpeg(self, row: int, size: str) -> bytes:
        """Renders a picture as the model sees it, upright and in RGB, in a form that every browser shows."""
        raise decoding.BrokenPicture(f"{self.names[row]} is not a picture.")


class PictureCollection(Collection):
    """The pictures of a folder, whose files are read whenever they are shown."""

    noun: ClassVar[str] = "picture"

    @property
    def is_away(self) -> bool:
        """Whether the folder is gone, or is as empty as the mount point of a drive that is."""
        try:
            with os.scandir(self.place) as entries:
                return next(entries, None) is None
        except OSError:
            return True

    def is_there(self, row: int) -> bool:
        return os.access(self.paths[row], os.R_OK)

    def jpeg(self, row: int, size: str) -> bytes:
        try:
            data = _rendered(self.paths[row], self.paths[row].stat().st_mtime_ns, SIDES[size])
        except decoding.BrokenPicture as error:
            self.errors[row] = str(error)
            raise decoding.BrokenPicture(f"{self.names[row]} cannot be shown: {error}.") from error
        except OSError as error:
            self.require_present()
            self.missing.add(row)
            reason = "it is missing" if isinstance(error, FileNotFoundError) else error.strerror
            raise decoding.BrokenPicture(f"{self.names[row]} cannot be shown: {reason}.") from error
        self.errors.pop(row, None)
        return data


def collection_of(place: Path, train: Split, seed: int) -> Collection:
    """Returns the collection of these training rows, or refuses rows that a person could not be shown."""
    if not len(train) or (rows := examples.of(place, [train])) is None:
        raise UserError(f"`pclp label` needs texts or a folder with pictures to label, and {place} is not one.")
    return (Collection if train.inputs.has_texts else PictureCollection)(place, train, rows, seed)


@functools.lru_cache(_CACHE_SIZE)
def _rendered(path: Path, modified: int, side: int) -> bytes:
    """Renders a file as a JPEG. `modified` is part of the cache key, so that an edited file is rendered anew."""
    # A large JPEG decodes several times faster at half its size or less, so its short side may come out below `side`.
    image = decoding.decode(path.read_bytes(), side * 2 // 3)
    image.thumbnail((side, side))
    return as_jpeg(image)


def as_jpeg(image: Image.Image) -> bytes:
    """Encodes a picture for the browser."""
    image.save(jpeg := io.BytesIO(), "JPEG", quality=88)
    return jpeg.getvalue()
