"""Data augmentation: the weak and the strong view of a picture, as in CAP's protocol."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

GREY = (128, 128, 128)
# RandAugment's largest magnitudes (Cubuk et al., 2020), as CAP's code has them.
_SHEAR = 0.3
_SHIFT = 150 / 331  # The largest translation, as a share of the picture's side.
_DEGREES = 30
_ENHANCEMENT = 0.9
_SMALL_CUTOUT = 20  # The largest side in pixels, at an image size of 224.
_LEVELS = 9

# An operation takes a picture, a strength in (0, 1], a random sign and the generator.
Operation = Callable[[Image.Image, float, int, np.random.Generator], Image.Image]


def _affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR, fillcolor=GREY)


def _enhance(kind: type) -> Operation:
    return lambda image, strength, sign, _: kind(image).enhance(1 + _ENHANCEMENT * strength * sign)


def cutout(image: Image.Image, side: int, rng: np.random.Generator) -> Image.Image:
    """Fills a square, centred anywhere and clipped at the border, with one random colour."""
    x, y = (int(rng.integers(size)) - side // 2 for size in image.size)
    image = image.copy()
    image.paste(tuple(rng.integers(256, size=3).tolist()), (x, y, x + side, y + side))
    return image


OPERATIONS: dict[str, Operation] = {
    "shear_x": lambda image, f, sign, _: _affine(image, 1, _SHEAR * f * sign, 0, 0, 1, 0),
    "shear_y": lambda image, f, sign, _: _affine(image, 1, 0, 0, _SHEAR * f * sign, 1, 0),
    "translate_x": lambda image, f, sign, _: _affine(image, 1, 0, _SHIFT * f * sign * image.width, 0, 1, 0),
    "translate_y": lambda image, f, sign, _: _affine(image, 1, 0, 0, 0, 1, _SHIFT * f * sign * image.height),
    "rotate": lambda image, f, sign, _: image.rotate(_DEGREES * f, fillcolor=GREY),
    "colour": _enhance(ImageEnhance.Color),
    "contrast": _enhance(ImageEnhance.Contrast),
    "sharpness": _enhance(ImageEnhance.Sharpness),
    "brightness": _enhance(ImageEnhance.Brightness),
    "posterize": lambda image, f, sign, _: ImageOps.posterize(image, round(8 - 4 * f)),
    "solarize": lambda image, f, sign, _: ImageOps.solarize(image, round(256 * (1 - f))),
    "autocontrast": lambda image, *_: ImageOps.autocontrast(image),
    "equalize": lambda image, *_: ImageOps.equalize(image),
    "invert": lambda image, *_: ImageOps.invert(image),
    "small_cutout": lambda image, f, sign, rng: cutout(image, round(_SMALL_CUTOUT * f * image.width / 224), rng),
}


def rand_augment(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Applies RandAugment: two operations, each at a level from 1 to 9, each applied half of the time."""
    for name in rng.choice(list(OPERATIONS), 2):
        if rng.random() < 0.5:
            image = OPERATIONS[name](image, int(rng.integers(1, _LEVELS + 1)) / _LEVELS, int(rng.choice((-1, 1))), rng)
    return image


def weak(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Returns the weak view, which is a horizontal flip half of the time."""
    return ImageOps.mirror(image) if rng.random() < 0.5 else image


def strong(image: Image.Image, rng: np.random.Generator, cutout_share: float) -> Image.Image:
    """Returns the strong view: a flip, a cutout whose side is `cutout_share` of the picture's, and RandAugment."""
    image = weak(image, rng)
    if cutout_share:
        image = cutout(image, round(cutout_share * image.width), rng)
    return rand_augment(image, rng)
