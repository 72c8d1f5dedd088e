"""The resizing and normalisation of a picture's pixels for a backbone."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from pydantic import FiniteFloat, PositiveFloat, PositiveInt

Resample = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
"""Pillow's filters, in the order of their numbers."""


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The way from a picture to a backbone's input. The picture is not cropped, as a label may belong to any corner.

    Attributes:
      mean: what is subtracted from red, green and blue, once they are scaled to 0..1.
      std: what they are then divided by.
      resample: the filter that resizes the picture to a square.
      size: the side in pixels that the weights were published for. A run may choose another.
    """

    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    resample: Resample = "bicubic"
    size: PositiveInt = 224

    def unnormalized(self) -> "Preprocessing":
        """Returns a copy that leaves the pixels in 0..1."""
        return dataclasses.replace(self, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))

    def normalize(self, pixels: Array, dtype: DTypeLike) -> Array:
        """Standardises `pixels` (n, H, W, 3), which are in 0..255."""
        scaled = jnp.asarray(pixels, jnp.float32) / 255
        return ((scaled - jnp.array(self.mean)) / jnp.array(self.std)).astype(dtype)


IMAGENET = Preprocessing()
SYMMETRIC = Preprocessing(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5), resample="bilinear")
"""The preprocessing that gives pixels in -1..1, as Google's ViTs and SigLIP 2 take them."""
