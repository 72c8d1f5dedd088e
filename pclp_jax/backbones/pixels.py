"""The two ends that every backbone shares: pixels in, pooled maps out."""

import dataclasses
from typing import Literal

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from pydantic import FiniteFloat, PositiveFloat, PositiveInt

from pclp_jax.backbones.features import Features

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Resample = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
"""Pillow's filters, in the order of their numbers."""


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes a backbone's input. It is squashed whole, as a label may belong to any corner.

    Attributes:
      mean: subtracted from red, green and blue, once they are scaled to 0..1.
      std: divides them next.
      resample: the filter that squashes.
      size: the side in pixels that the weights were published for. A run may choose another.
    """

    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = IMAGENET_MEAN
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD
    resample: Resample = "bicubic"
    size: PositiveInt = 224

    def unnormalized(self) -> "Preprocessing":
        """The same, but leaving the pixels in 0..1."""
        return dataclasses.replace(self, mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0))

    def normalize(self, pixels: Array, dtype: DTypeLike) -> Array:
        """Standardises `pixels` (n, H, W, 3), which are in 0..255."""
        scaled = jnp.asarray(pixels, jnp.float32) / 255
        return ((scaled - jnp.array(self.mean)) / jnp.array(self.std)).astype(dtype)


SYMMETRIC = Preprocessing(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5), resample="bilinear")
"""Pixels in -1..1, as Google's ViTs and SigLIP 2 take them."""


def quarters(grid: Array) -> list[Array]:
    """The top left, top right, bottom left and bottom right of a map (n, h, w, C)."""

    def halves(length: int) -> tuple[slice, slice]:
        # They share the middle of an odd length, so neither is ever empty.
        return slice(0, (length + 1) // 2), slice(length // 2, length)

    return [grid[:, rows, columns] for rows in halves(grid.shape[1]) for columns in halves(grid.shape[2])]


def pool(grid: Array, token: Array | None = None) -> Features:
    """Averages a map (n, h, w, C) whole and by quarters. A class `token` (n, C) goes in front of each mean."""
    grid = grid.astype(jnp.float32)
    count, height, width, channels = grid.shape

    def describe(region: Array) -> Array:
        mean = region.mean(axis=(1, 2))
        return mean if token is None else jnp.concatenate([token.astype(jnp.float32), mean], axis=-1)

    quadrants = jnp.stack([describe(quarter) for quarter in quarters(grid)], axis=1)
    return Features(describe(grid), quadrants, grid.reshape(count, height * width, channels))
