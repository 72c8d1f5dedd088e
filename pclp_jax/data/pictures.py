"""Finding picture files, and decoding them to what a viewer shows: upright 8-bit RGB."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pclp_jax.data import limits
from pclp_jax.data.dataset import Pictures
from pclp_jax.errors import UserError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
# HEIC is listed so that such files are named as unreadable, instead of being passed over.
ENDINGS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")

# Pillow's own limit is below what today's phones shoot. Ours is checked before any pixel is decoded.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, limits.PIXELS)


class BrokenPicture(UserError):
    """A picture that cannot be read."""


def walk(folder: Path) -> Iterator[Path]:
    """Every file below `folder` that is not hidden. Links are followed, but never in a circle."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SYSTEM_FOLDERS)
        yield from (Path(parent, name) for name in sorted(files) if name[0] != ".")


def find(folder: Path) -> list[str]:
    """The pictures below `folder`, as sorted relative names."""
    found = (path for path in walk(folder) if path.suffix.lower() in ENDINGS)
    return sorted(path.relative_to(folder).as_posix() for path in found)


def decode(data: bytes, min_side: int | None = None) -> Image.Image:
    """With `min_side`, a large JPEG is decoded at a smaller scale whose sides still reach it."""
    try:
        Image.init()
        image: Image.Image = Image.open(io.BytesIO(data), formats=[f for f in FORMATS if f in Image.OPEN])
        limits.check("it", "pixels", image.width * image.height, limits.PIXELS)
        if min_side:
            image.draft(None, (min_side, min_side))
        image.load()
        return _rgb(_upright(image))
    except Image.UnidentifiedImageError as error:
        kinds = ", ".join(FORMATS)
        raise BrokenPicture(f"it is not a picture in one of {kinds}" if data else "it is empty") from error
    # Pillow's decoders raise nearly every built-in kind of error on damaged data.
    except Exception as error:
        raise BrokenPicture(str(error) or type(error).__name__) from error


def read(pictures: Pictures, index: int) -> bytes:
    try:
        return pictures.read(index)
    except OSError as error:
        raise BrokenPicture("it is missing" if isinstance(error, FileNotFoundError) else str(error)) from error


def squash(data: bytes, size: int) -> np.ndarray:
    """The whole picture as a square, with no crop: a label may belong to any corner."""
    return np.asarray(decode(data, size).resize((size, size), Image.Resampling.BICUBIC))


def _upright(image: Image.Image) -> Image.Image:
    try:
        return ImageOps.exif_transpose(image)
    except Exception:  # Damaged metadata does not spoil the pixels.
        return image


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values: np.ndarray = np.nan_to_num(np.asarray(image, np.float32))
        if image.mode.startswith("I;16") or values.max() > 255:
            values = values / 257
        elif image.mode == "F" and values.max() <= 1:
            values = values * 255
        image = Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
