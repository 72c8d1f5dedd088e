"""Decoding picture files to what a viewer shows: upright 8-bit sRGB."""

import contextlib
import functools
import hashlib
import io
import itertools
import logging
import re
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageFile, ImageOps

from pclp_jax.data import depth, limits
from pclp_jax.errors import UserError

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIC")
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_MAX_MISSING = 2 / 3  # A truncated JPEG is still read if it lacks no more than this share.
# Many copies of COCO hold this picture cut short. The papers train on it, and their split depends on its being there.
_TRUNCATED_IN_COCO = "000000167126.jpg"
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# The mode that a profile describes, for each mode that it may come with.
_PROFILED_MODES = {"L": "L", "LA": "L", "P": "RGB", "PA": "RGB", "RGB": "RGB", "RGBA": "RGB", "CMYK": "CMYK"}
_SRGB_TOLERANCE = 3  # The change that counts as none, in levels of 255. Profiles of sRGB differ by rounding.
_PROBED_LEVELS = (0, 8, 24, 64, 112, 160, 208, 255)

log = logging.getLogger("pclp_jax")


class BrokenPicture(UserError):
    """A picture that cannot be read."""


def handle_truncation(data: bytes, path: str) -> bytes:
    """Returns the bytes of the file at `path`, ready to decode. A truncated JPEG is named in a warning, once."""
    if not _lacks_jpeg_end(data):
        return data
    _warn_if_truncated(path)
    return data + _JPEG_END if path.endswith(_TRUNCATED_IN_COCO) else data


def decode(data: bytes, min_side: int | None = None) -> Image.Image:
    """Decodes a picture as a viewer shows it. The missing part of a truncated JPEG is grey.

    Args:
      data: a file in one of `FORMATS`.
      min_side: a large JPEG is decoded at a smaller scale whose sides still reach this.

    Raises:
      BrokenPicture: it is no such file, is damaged, or is a JPEG of which most is missing.
    """
    try:
        lacks_end = _lacks_jpeg_end(data)
        image = open_header(data + _JPEG_END if lacks_end else data)
        limits.check("it", "pixels", image.width * image.height, limits.PIXELS)
        if lacks_end and _is_mostly_missing(data):
            raise BrokenPicture("it is cut short, and most of it is missing")
        if depth.is_deep_colour(image):
            return upright_srgb(depth.load_deep_colour(image, open_header(data)))
        if min_side:
            image.draft(None, (min_side, min_side))
        image.load()
        return upright_srgb(image)
    # Pillow's decoders raise nearly every built-in kind of error on damaged data.
    except Exception as error:
        raise BrokenPicture(str(error) or type(error).__name__) from error


def decode_square(data: bytes, size: int, resample: str = "bicubic") -> np.ndarray:
    """Decodes and resizes a picture to (size, size, 3) uint8, with no crop: a label may belong to any corner."""
    return np.asarray(decode(data, size).resize((size, size), Image.Resampling[resample.upper()]))


def digest(data: bytes) -> bytes:
    """Returns the SHA-256 that is the cache key of a file's decoded pixels.

    Entries under a file's plain hash were computed with no regard to depth, profile or missing parts. So a file for
    which one of those matters is hashed with a mark, and only its entries are computed again.
    """
    hashed = hashlib.sha256(data)
    try:
        header = open_header(data)
        if depth.is_deep_grey(header) or depth.is_deep_colour(header) or _srgb_transform(header):
            hashed.update(b"as shown")
    except Exception:  # `decode` says what is wrong with it.
        return hashed.digest()
    if _lacks_jpeg_end(data):
        hashed.update(b"cut short")
    return hashed.digest()


def open_header(data: bytes) -> ImageFile.ImageFile:
    """Opens a picture for its size and metadata, with no pixel decoded yet.

    `Image.open` would apply Pillow's limit on pixels, which is below what phones shoot and is shared with
    the rest of the program. So each format's own opener is called, and `decode` applies our limit.
    """
    Image.init()
    for name in FORMATS:
        opener, accepts = Image.OPEN.get(name, (None, None))
        if opener and accepts and accepts(data[:16]) is True:
            try:
                return opener(io.BytesIO(data), "")
            except SyntaxError:
                if name != "AVIF":  # AVIF and HEIC share some brands.
                    raise
    if is_heif(data):
        import pi_heif

        return pi_heif.HeifImageFile(io.BytesIO(data))
    raise BrokenPicture(f"it is not a picture in one of {', '.join(FORMATS)}" if data else "it is empty")


def is_heif(data: bytes) -> bool:
    """Whether a file's first bytes call it HEIF, of which HEIC is the usual kind. No decoder is asked."""
    return data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS


def embedded_xmp(data: bytes) -> bytes:
    """Returns the XMP packet in a picture, which is empty if there is none."""
    image = open_header(data)
    if image.format == "PNG" and "xmp" not in image.info and b"XML:com.adobe.xmp" in data:
        limits.check("it", "pixels", image.width * image.height, limits.PIXELS)
        image.load()  # The packet follows the pixels.
    packet = image.info.get("xmp") or b""
    return packet.encode() if isinstance(packet, str) else bytes(packet)


def upright_srgb(image: Image.Image) -> Image.Image:
    """Converts a picture to upright 8-bit sRGB, with transparency laid on white."""
    with contextlib.suppress(Exception):  # Damaged metadata does not spoil the pixels.
        image = ImageOps.exif_transpose(image)
    if depth.is_deep_grey(image):
        profile = image.info.get("icc_profile")
        image = Image.fromarray(depth.to_uint8(np.asarray(image)))
        image.info["icc_profile"] = profile
    image = _to_srgb(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_srgb(image: Image.Image) -> Image.Image:
    """Converts a picture from its ICC profile to sRGB, in which backbones were trained. Transparency is kept."""
    transform = _srgb_transform(image)
    if transform is None:
        return image
    with_alpha = image.convert("RGBA") if image.has_transparency_data else None
    converted = transform.apply((with_alpha or image).convert(transform.input_mode))
    converted.info.clear()
    if with_alpha:
        converted.putalpha(with_alpha.getchannel("A"))
    return converted


def _srgb_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Returns the transform of a picture, which need not be loaded, if it has a usable profile that is not sRGB."""
    profile, mode = image.info.get("icc_profile"), _PROFILED_MODES.get(image.mode)
    return _build_transform(profile, mode) if isinstance(profile, bytes) and mode else None


@functools.lru_cache(32)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns the transform to sRGB; None for sRGB, and for a damaged or mismatched profile, which viewers ignore."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = list(itertools.product(_PROBED_LEVELS, repeat=Image.getmodebands(mode)))
    probe = Image.frombytes(mode, (len(colours), 1), bytes(itertools.chain(*colours)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SRGB_TOLERANCE else None


def _lacks_jpeg_end(data: bytes) -> bool:
    if not data.startswith(_JPEG_START) or data.endswith(_JPEG_END):
        return False
    return data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN)


def _is_mostly_missing(data: bytes) -> bool:
    """Whether a JPEG with no end marker breaks off early."""
    data = data.rstrip(b"\0\xff")  # An unfinished download may be padded to its full size.
    header = open_header(data + _JPEG_END)
    if header.info.get("progressive"):
        # Each scan sharpens the whole picture. The first to reach the brightness's finest detail must be over, or
        # be the last that is needed.
        brightness = re.escape(bytes([header.layer[0][0]]))  # type: ignore[attr-defined]
        finest = _JPEG_SCAN + b"\0\x08\x01" + brightness + rb"..\x3f"
        return not re.search(finest + b"(\0|.*?" + _JPEG_SCAN + b")", data, re.DOTALL)

    def blocks(ending: bytes) -> np.ndarray:
        image = open_header(data + ending + _JPEG_END)
        image.draft("L", (1, 1))
        return np.asarray(image.convert("L"))

    # The data ends at the first block that changes with what is put after it.
    changed = blocks(b"") != blocks(bytes(range(1, 255)))
    if not changed.any():
        return False
    row, column = np.argwhere(changed)[0]
    rows_together = header.layer[0][2]  # type: ignore[attr-defined]
    return bool((row * changed.shape[1] + column * rows_together) / changed.size < 1 - _MAX_MISSING)


@functools.cache
def _warn_if_truncated(path: str) -> None:
    # A phone may append a video, whose bytes can look like a scan with no end. Only decoding tells.
    try:
        image = open_header(Path(path).read_bytes())
        if image.width * image.height <= limits.PIXELS:
            image.draft(None, (1, 1))
            image.load()
    except Exception as error:
        if "truncated" in str(error):
            log.warning("%s is cut short.", path)
