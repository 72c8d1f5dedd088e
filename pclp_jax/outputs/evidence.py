"""Showing a map from `Model.explain` on its picture: what holds evidence is outlined, and the rest is dimmed."""

import numpy as np
from PIL import Image, ImageEnhance
from scipy.ndimage import minimum_filter
from scipy.special import expit

_DIMMED_BRIGHTNESS, _DIMMED_COLOUR = 0.33, 0.3  # What is left where there is no evidence.
_FLOOR_QUANTILE = 0.1
_LEAST_RISE = 2.0  # A map is taken to rise at least this many logits from its floor, so that noise is not blown up.
_LIT_BETWEEN = (0.3, 0.7)  # Over these shares of the rise, a place goes from dimmed to lit.
# On a dark picture, dimming alone hardly shows.
_OUTLINE_COLOUR, _OUTLINE_SHARE = (255, 214, 64), 1 / 300


def overlay(picture: Image.Image, evidence: np.ndarray) -> Image.Image:
    """Returns an RGB copy of an upright picture, with the evidence outlined and all else dimmed.

    A place is lit as far as it stands out from the rest of the map and its logit speaks for the class. So a flat map
    leaves the whole picture dim, and one that is nowhere above 0 has no outline.

    Args:
      picture: the picture, at any size.
      evidence: one class's (rows, columns) map of logits, from `Model.explain`.
    """
    lit = _lighting(np.asarray(evidence, np.float32), picture.size)
    picture = picture.convert("RGB")
    dimmed = ImageEnhance.Brightness(ImageEnhance.Color(picture).enhance(_DIMMED_COLOUR)).enhance(_DIMMED_BRIGHTNESS)
    shown = Image.composite(picture, dimmed, Image.fromarray(np.rint(255 * lit).astype(np.uint8)))
    inside, thickness = lit > 0.5, max(1, round(_OUTLINE_SHARE * max(picture.size)))
    shown.paste(_OUTLINE_COLOUR, mask=Image.fromarray(inside & ~minimum_filter(inside, 2 * thickness + 1)))
    return shown


def _lighting(evidence: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Returns how far each pixel of a picture of `size` is lit, from 0 to 1."""
    floor, peak = np.quantile(evidence, _FLOOR_QUANTILE), evidence.max()
    fine = np.asarray(Image.fromarray(evidence).resize(size, Image.Resampling.BICUBIC)).clip(max=peak)
    return np.interp((fine - floor) / max(peak - floor, _LEAST_RISE), _LIT_BETWEEN, (0, 1)) * expit(fine)
