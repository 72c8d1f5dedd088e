"""The pictures that the page works on. The browser knows each by a key, and never names a path."""

import functools
import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pclp_jax.data import decoding, discovery
from pclp_jax.errors import UserError

# The longest side of what is sent, in pixels: for a grid, and for the one large picture.
SIDES = {"small": 400, "large": 1600}
_CACHE_SIZE = 256  # The rendered pictures that are kept in memory.


class FolderAway(UserError):
    """The folder cannot be reached at the moment, as when its drive is unplugged."""


class PictureCollection:
    """The folder's pictures, a row each.

    Attributes:
      folder: the folder, as `data.path` names it.
      paths, names, keys: for each row its file, its path below the folder, and its key.
      groups: each row's value of `data.group_column`, if the user's table has one.
      shuffled: the rows in a fixed random order, which serves until there are features to choose by.
      errors: the reason why a picture cannot be decoded, by row. Any thread adds to it.
      missing: the rows whose files could not be opened, until `look_again` finds them. Any thread adds to it.
    """

    def __init__(self, folder: Path, paths: Sequence[str], seed: int, groups: np.ndarray | None = None) -> None:
        self.folder, self.groups = folder, groups
        self.paths = [Path(path) for path in paths]
        self.names = [discovery.name_below(folder, path) for path in paths]
        self.keys = [hashlib.sha256(os.fsencode(name)).hexdigest()[:16] for name in self.names]
        self.shuffled = np.random.default_rng(seed).permutation(len(paths))
        self.errors: dict[int, str] = {}
        self.missing: set[int] = set()
        self._rows = {key: row for row, key in enumerate(self.keys)}

    def __len__(self) -> int:
        return len(self.paths)

    def row(self, key: str) -> int:
        if key not in self._rows:
            raise UserError("That picture is not in this folder.")
        return self._rows[key]

    def rows(self, keys: Sequence[str]) -> list[int]:
        """Returns the rows of the keys that are in the folder. A tab may remember others from before a restart."""
        return [self._rows[key] for key in keys if key in self._rows]

    @property
    def readable(self) -> np.ndarray:
        """An (n,) mask of the pictures that are not known to be unreadable."""
        mask = np.ones(len(self), bool)
        mask[[*self.errors, *self.missing]] = False
        return mask

    @property
    def is_away(self) -> bool:
        """Whether the folder is gone, or is as empty as the mount point of a drive that is."""
        try:
            with os.scandir(self.folder) as entries:
                return next(entries, None) is None
        except OSError:
            return True

    def require_present(self) -> None:
        """Raises `FolderAway` if the folder is."""
        if self.is_away:
            raise FolderAway(f"The folder {self.folder} cannot be reached.")

    def is_there(self, row: int) -> bool:
        """Whether a row's file can be opened."""
        return os.access(self.paths[row], os.R_OK)

    def look_again(self) -> bool:
        """Takes back the `missing` pictures that have returned, and returns whether any have."""
        returned = set(filter(self.is_there, list(self.missing)))
        self.missing -= returned
        return bool(returned)

    def jpeg(self, row: int, size: str) -> bytes:
        """Renders a picture as the model sees it, upright and in RGB, in a form that every browser shows."""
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
