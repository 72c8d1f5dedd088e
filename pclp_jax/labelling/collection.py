"""The pictures that the page works on. The browser knows each by a key, and never names a path."""

import functools
import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data import decoding
from pclp_jax.errors import UserError

# The longest side of what is sent, in pixels: for a grid, and for the one large picture.
SIDES = {"small": 400, "large": 1600}
_CACHE_SIZE = 256  # The rendered pictures that are kept in memory.


class PictureCollection:
    """The folder's pictures, a row each.

    Attributes:
      folder: the folder, as `data.path` names it.
      paths, names, keys: for each row its file, its path below the folder, and its key.
      groups: each row's value of `data.group_column`, if the user's table has one.
      shuffled: the rows in a fixed random order, which serves until there are features to choose by.
      errors: the reason why a picture cannot be read, by row. Any thread adds to it.
    """

    def __init__(self, folder: Path, paths: Sequence[str], seed: int, groups: np.ndarray | None = None) -> None:
        self.folder, self.groups = folder, groups
        self.paths = [Path(path) for path in paths]
        self.names = [os.path.relpath(path, folder).replace(os.sep, "/") for path in paths]
        self.keys = [hashlib.sha256(os.fsencode(name)).hexdigest()[:16] for name in self.names]
        self.shuffled = np.random.default_rng(seed).permutation(len(paths))
        self.errors: dict[int, str] = {}
        self._rows = {key: row for row, key in enumerate(self.keys)}

    def __len__(self) -> int:
        return len(self.paths)

    def row(self, key: str) -> int:
        if key not in self._rows:
            raise UserError("That picture is not in this folder.")
        return self._rows[key]

    @property
    def readable(self) -> np.ndarray:
        """An (n,) mask of the pictures that are not known to be unreadable."""
        mask = np.ones(len(self), bool)
        mask[list(self.errors)] = False
        return mask

    def jpeg(self, row: int, size: str) -> bytes:
        """Renders a picture as the model sees it, upright and in RGB, in a form that every browser shows."""
        try:
            data = _rendered(self.paths[row], self.paths[row].stat().st_mtime_ns, SIDES[size])
        except (OSError, decoding.BrokenPicture) as error:
            self.errors[row] = "it is missing" if isinstance(error, FileNotFoundError) else str(error)
            raise decoding.BrokenPicture(f"{self.names[row]} cannot be shown: {self.errors[row]}.") from error
        self.errors.pop(row, None)
        return data


@functools.lru_cache(_CACHE_SIZE)
def _rendered(path: Path, modified: int, side: int) -> bytes:
    """Renders a file as a JPEG. `modified` is part of the cache key, so that an edited file is rendered anew."""
    # A large JPEG decodes several times faster at half its size or less, so its short side may come out below `side`.
    image = decoding.decode(path.read_bytes(), side * 2 // 3)
    image.thumbnail((side, side))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=88)
    return jpeg.getvalue()
