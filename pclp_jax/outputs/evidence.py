"""Showing a map from `Model.explain` on its picture: what holds evidence stays as it is, and the rest is dimmed."""

import numpy as np
from PIL import Image, ImageEnhance
from scipy.special import expit

_DIMMED_BRIGHTNESS, _DIMMED_COLOUR = 0.3, 0.3  # What is left where there is no evidence.
_LEAST_RISE = 2.0  # A place is fully lit only this many logits above the map's floor, so that noise is not blown up.
_FLOOR_QUANTILE = 0.25


def overlay(picture: Image.Image, evidence: np.ndarray) -> Image.Image:
    """Returns an RGB copy of an upright picture, in which the places that hold no evidence are dimmed.

    A place is lit as far as it stands out from the rest of the map and its logit speaks for the class. So a flat map,
    or one that is far below 0 everywhere, leaves the whole picture dim.

    Args:
      picture: the picture, at any size.
      evidence: one class's (rows, columns) map of logits, from `Model.explain`.
    """
    evidence = np.asarray(evidence, np.float32)
    floor = np.quantile(evidence, _FLOOR_QUANTILE)
    rise = max(evidence.max() - floor, _LEAST_RISE)
    fine = np.asarray(Image.fromarray(evidence).resize(picture.size, Image.Resampling.BICUBIC))
    lit = ((fine - floor) / rise).clip(0, 1) * expit(fine)
    picture = picture.convert("RGB")
    dimmed = ImageEnhance.Brightness(ImageEnhance.Color(picture).enhance(_DIMMED_COLOUR)).enhance(_DIMMED_BRIGHTNESS)
    return Image.composite(picture, dimmed, Image.fromarray(np.rint(255 * lit).astype(np.uint8)))
