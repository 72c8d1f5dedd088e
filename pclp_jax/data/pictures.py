"""Pictures as `Inputs`: files, or whatever a Python caller holds."""

import abc
import dataclasses
import hashlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from pclp_jax.data import decoding, depth, discovery, fingerprints
from pclp_jax.data.decoding import BrokenPicture
from pclp_jax.data.inputs import Inputs
from pclp_jax.errors import UserError

_ENCODED = (bytes, bytearray, memoryview)
_ONE_PICTURE = (str, os.PathLike, Image.Image, *_ENCODED)
_CHANNELS = (1, 3, 4)  # Grey, RGB and RGBA.
# Roboflow's flipped and cropped versions of NAME.jpg look different, and are all called NAME_jpg.rf.HASH.jpg.
_ROBOFLOW_NAME = re.compile(r"([^/\\]+_[a-z]{3,4})\.rf\.[0-9a-z]+\.\w+$", re.IGNORECASE)


class Pictures(Inputs):
    """Encoded pictures, read one at a time from wherever they lie. Safe to share between threads."""

    kind: ClassVar[str] = "pictures"
    name_column: ClassVar[str] = "file"

    @property
    def concurrent_reads(self) -> int:
        """How many pictures to read at once at the least, so that a network's delays overlap."""
        return 1

    @abc.abstractmethod
    def read(self, index: int) -> bytes:
        """Returns the bytes of one picture's file, as they are stored."""

    def load(self, index: int) -> bytes:
        """Returns the bytes of one picture, ready to decode. Raises `BrokenPicture` if they cannot be read."""
        try:
            data = self.read(index)
        except OSError as error:
            raise BrokenPicture("it is missing" if isinstance(error, FileNotFoundError) else str(error)) from error
        return decoding.handle_truncation(data, self.paths[index]) if self.paths else data

    @staticmethod
    def recognizes(x: Any) -> bool:
        if isinstance(x, Inputs):
            return isinstance(x, Pictures)
        if isinstance(x, (*_ONE_PICTURE, Iterator)):  # An iterator, such as `Path.glob` gives, is never a table.
            return True
        x = _unwrap_path_column(x)
        if hasattr(x, "shape") and len(x.shape) != 1:
            return len(x.shape) > 2
        first = next(iter(x), None) if hasattr(x, "__len__") and hasattr(x, "__iter__") else None
        return isinstance(first, _ONE_PICTURE) or getattr(first, "ndim", 0) >= 2

    @staticmethod
    def coerce(x: Any) -> "Pictures":
        """Converts one picture, or any iterable of them. Each is a path, a file's bytes, a PIL picture or an array.

        An array is (height, width, channels), with values from 0 to 255, or floats from 0 to 1. A stack of them is an
        iterable too. A grey (height, width) must be in a list, since by itself it cannot be told from a table.
        """
        if isinstance(x, Pictures):
            return x
        x = _unwrap_path_column(x)
        dimensions = len(getattr(x, "shape", ()))
        if dimensions == 3 and x.shape[2] not in _CHANNELS:
            raise UserError(
                f"An array of the shape {tuple(x.shape)} is not (height, width, channels). Put the channels last; "
                "or, for a stack of grey pictures, pass list(array)."
            )
        if isinstance(x, _ONE_PICTURE) or dimensions == 3:
            x = [x]
        items = list(x) if dimensions != 2 and hasattr(x, "__iter__") else [None]
        if not all(isinstance(item, _ONE_PICTURE) or getattr(item, "ndim", 0) >= 2 for item in items):
            raise UserError(
                "Pictures must be given as paths, bytes, PIL pictures or arrays of (height, width, channels). "
                "Grey arrays of (height, width) go in a list."
            )
        return GivenPictures(items)

    def fingerprints(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        originals = [found[1] if (found := _ROBOFLOW_NAME.search(name)) else "" for name in self.paths or names]
        return fingerprints.of_texts(originals), fingerprints.of_pictures(len(self), self.load, self.paths)

    def signature(self) -> list[np.ndarray]:
        return [np.array([Path(path).stat().st_size for path in self.paths])]

    def versions(self) -> list[bytes]:
        return [self._version_or_none(index) for index in range(len(self))]

    def _version_or_none(self, index: int) -> bytes:
        try:
            return self._version(index)
        except (OSError, ValueError):  # `load` will say what is wrong.
            return b""

    def _version(self, index: int) -> bytes:
        return hashlib.sha256(self.read(index)).digest()

    def preview(self, row: int, side: int) -> Image.Image | None:
        try:
            return decoding.decode(self.load(row), side)
        except BrokenPicture:
            return None  # It has gone since training began.

    def unreadable(self, row: int, reason: str) -> BrokenPicture:
        return BrokenPicture(f"{self.paths[row] if self.paths else f'The picture at index {row}'}: {reason}.")

    def check_readable(self) -> None:
        for row in range(len(self)):
            try:
                decoding.decode(self.load(row), min_side=1)
            except BrokenPicture as error:
                raise self.unreadable(row, str(error)) from None


@dataclasses.dataclass(frozen=True)
class PictureFiles(Pictures):
    """Pictures that are files."""

    paths: Sequence[str]

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, index: int) -> bytes:
        return Path(self.paths[index]).read_bytes()

    def _version(self, index: int) -> bytes:
        status = (path := Path(self.paths[index])).stat()
        return repr((str(path.absolute()), status.st_size, status.st_mtime_ns)).encode()

    def take(self, rows: np.ndarray) -> "PictureFiles":
        return PictureFiles([self.paths[row] for row in rows])


@dataclasses.dataclass(frozen=True)
class GivenPictures(Pictures):
    """Pictures that are each a path, the bytes of a file, a PIL picture or an array of pixels."""

    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def read(self, index: int) -> bytes:
        item = self.items[index]
        if isinstance(item, str | os.PathLike):
            if (path := Path(item).expanduser()).is_dir():
                raise BrokenPicture("it is a folder. Give the paths of the pictures in it")
            return path.read_bytes()
        if isinstance(item, _ENCODED):
            return bytes(item)
        # The cache knows a picture by the bytes of a file. This format is lossless, and takes no time to write.
        file = io.BytesIO()
        decoding.upright_srgb(item if isinstance(item, Image.Image) else _from_array(item)).save(file, "PPM")
        return file.getvalue()

    def take(self, rows: np.ndarray) -> "GivenPictures":
        return GivenPictures([self.items[row] for row in rows])

    def unreadable(self, row: int, reason: str) -> BrokenPicture:
        if isinstance(item := self.items[row], str | os.PathLike):
            return BrokenPicture(f"{os.fspath(item)}: {reason}.")
        return super().unreadable(row, reason)


def _from_array(array: Any) -> Image.Image:
    pixels = np.asarray(array)
    if not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS)) or not pixels.size:
        raise BrokenPicture(f"its shape is {pixels.shape}, not (height, width) or (height, width, channels)")
    pixels = pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels
    if pixels.dtype == np.uint8:
        return Image.fromarray(pixels)
    if pixels.dtype == np.uint16:
        return Image.fromarray(depth.to_uint8(pixels))
    white = 1 if pixels.dtype.kind in "bf" and pixels.max() <= 1 else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise BrokenPicture(
            f"its values run from {pixels.min():g} to {pixels.max():g}. Give 0 to 255 or 0 to 1, not normalised"
        )
    return Image.fromarray(np.rint(pixels * (255 / white)).astype(np.uint8))


def _unwrap_path_column(x: Any) -> Any:
    """Returns the paths in a data frame that has nothing else, or else `x` as it is."""
    if hasattr(x, "columns") and x.shape[0] and x.shape[1] == 1:
        column = np.asarray(x)[:, 0]
        if isinstance(column[0], str | os.PathLike) and Path(column[0]).suffix.lower() in discovery.PICTURE_ENDINGS:
            return column
    return x
