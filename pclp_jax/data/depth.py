"""Bringing pictures of more than 8 bits down to 8, by the range that each one uses."""

import sys
from typing import Any

import numpy as np
from PIL import Image, ImageFile

_WHITES = (255, 1023, 4095, 16383, 65535)  # The largest values of 8, 10, 12, 14 and 16 bits.
_NO_DATA = (-9999, -32768)  # How maps and satellites mark a pixel with no value. Others use a float's extremes.
_LARGEST_VALUE = 1e30
_HOT_PIXELS = 1e-4  # This share of a picture may be clipped, so that a stuck pixel does not set the range.
_DIMMEST = 1 / 4  # Floats that stay under this share of a usual white are in a unit of their own.
_OVERSHOOT = 1 / 16  # Resampling leaves floats a little below black and above white.
_DEEP_RAW_MODES = ("RGB;16", "RGBA;16", "RGBX;16")


def to_uint8(values: np.ndarray) -> np.ndarray:
    """Scales one picture's integers or floats to uint8. The result depends on no other picture.

    White is the top of 8, 10, 12, 14 or 16 bits, or 1 for floats, whichever is the first to hold the values. So a dim
    picture stays dim. Values that fit none of those are stretched from their least to their greatest.
    """
    if values.dtype == np.uint8:
        return values
    floats = values.astype(np.float32)
    valid = (np.abs(floats) < _LARGEST_VALUE) & ~np.isin(floats, _NO_DATA)
    black, white = _range(floats[valid], values.dtype.kind in "bf") if valid.any() else (0, 1)
    scaled = (np.where(valid, floats, black) - black) * (255 / (white - black))
    return np.asarray(scaled.round().clip(0, 255), np.uint8)


def _range(values: np.ndarray, are_floats: bool) -> tuple[float, float]:
    """Returns the values that stand for black and white."""
    least = float(np.quantile(values, _HOT_PIXELS, method="lower"))
    greatest = float(np.quantile(values, 1 - _HOT_PIXELS, method="higher"))
    if least < -_OVERSHOOT * greatest and least < greatest:
        return least, greatest
    if greatest <= 0 or not (values % 257).any():  # Eight bits that were widened to fill sixteen.
        return 0, max(greatest, _WHITES[-1])
    if not are_floats:
        return 0, next((white for white in _WHITES if greatest <= white), greatest)
    white = next((white for white in (1, *_WHITES) if greatest <= white * (1 + _OVERSHOOT)), greatest)
    return 0, greatest if least < greatest < _DIMMEST * white else white


def is_deep_grey(image: Image.Image) -> bool:
    """Whether Pillow holds the picture as integers of more than 8 bits, or as floats."""
    return image.mode.startswith(("I", "F"))


def is_deep_colour(header: ImageFile.ImageFile) -> bool:
    """Whether a file that is not yet loaded has 16 bits a colour, of which Pillow keeps the upper 8."""
    return bool(header.tile) and all(_raw_mode(tile).startswith(_DEEP_RAW_MODES) for tile in header.tile)


def load_deep_colour(header: ImageFile.ImageFile, again: ImageFile.ImageFile) -> Image.Image:
    """Loads a file with 16 bits a colour as 8 bits. `header` and `again` are two openings of it."""
    upper = np.asarray(header)
    # Pillow gives the lower 8 bits if it is told that the bytes come in the other order.
    again.tile = [_byte_swapped(tile) for tile in again.tile]
    values = upper.astype(np.uint16) << 8 | np.asarray(again)
    parts = [to_uint8(part) for part in (values[..., :3], values[..., 3:]) if part.size]
    image = Image.fromarray(np.dstack(parts))
    image.info = {key: value for key, value in header.info.items() if key != "transparency"}
    return image


def _raw_mode(tile: Any) -> str:
    """Returns Pillow's raw mode of a tile, which is the order of its samples, such as RGB;16B."""
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _byte_swapped(tile: Any) -> Any:
    raw_mode = _raw_mode(tile)
    is_big_endian = raw_mode.endswith("B") or (raw_mode.endswith("N") and sys.byteorder == "big")
    swapped = raw_mode[:-1] + ("L" if is_big_endian else "B")
    return tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
