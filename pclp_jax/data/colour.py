"""Converting a picture from its ICC profile to sRGB, in which backbones were trained."""

import functools
import io
import itertools

import numpy as np
from PIL import Image, ImageCms

# The mode that a profile describes, for each mode that it may come with.
_PROFILED_MODES = {"L": "L", "LA": "L", "P": "RGB", "PA": "RGB", "RGB": "RGB", "RGBA": "RGB", "CMYK": "CMYK"}
_SRGB_TOLERANCE = 3  # The change that counts as none, in levels of 255. Profiles of sRGB differ by rounding.
_PROBED_LEVELS = (0, 8, 24, 64, 112, 160, 208, 255)


def needs_conversion(image: Image.Image) -> bool:
    """Whether a picture, which need not be loaded, has a usable profile that is not sRGB."""
    return _transform_of(image) is not None


def to_srgb(image: Image.Image) -> Image.Image:
    """Converts a picture to sRGB, with its transparency. One that needs no conversion is returned as it is."""
    transform = _transform_of(image)
    if transform is None:
        return image
    with_alpha = image.convert("RGBA") if image.has_transparency_data else None
    converted = transform.apply((with_alpha or image).convert(transform.input_mode))
    converted.info.clear()
    if with_alpha:
        converted.putalpha(with_alpha.getchannel("A"))
    return converted


def _transform_of(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    profile, mode = image.info.get("icc_profile"), _PROFILED_MODES.get(image.mode)
    return _transform(profile, mode) if isinstance(profile, bytes) and mode else None


@functools.lru_cache(32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Returns the transform to sRGB; None for sRGB, and for a damaged or mismatched profile, which viewers ignore."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = list(itertools.product(_PROBED_LEVELS, repeat=Image.getmodebands(mode)))
    probe = Image.frombytes(mode, (len(colours), 1), bytes(itertools.chain(*colours)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SRGB_TOLERANCE else None
