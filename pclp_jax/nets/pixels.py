"""The two ends that every backbone shares: pixels in, pooled maps out."""

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from pclp_jax.maps import Maps

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def normalize(pixels: Array, mean: tuple[float, ...], std: tuple[float, ...], dtype: DTypeLike) -> Array:
    """Standardises pixels in 0..255 by a `mean` and `std` that are given for 0..1."""
    return ((jnp.asarray(pixels, jnp.float32) / 255 - jnp.array(mean)) / jnp.array(std)).astype(dtype)


def _halves(length: int) -> tuple[slice, slice]:
    """The halves share the middle of an odd length, so neither is ever empty."""
    return slice(0, (length + 1) // 2), slice(length // 2, length)


def pool(grid: Array, token: Array | None = None) -> Maps:
    """Pools a map (n, h, w, C). A class `token` (n, C) goes in front of each pooled vector."""
    grid = grid.astype(jnp.float32)
    count, height, width, channels = grid.shape

    def describe(region: Array) -> Array:
        mean = region.mean(axis=(1, 2))
        return mean if token is None else jnp.concatenate([token.astype(jnp.float32), mean], axis=-1)

    quarters = [describe(grid[:, rows, columns]) for rows in _halves(height) for columns in _halves(width)]
    return Maps(describe(grid), jnp.stack(quarters, axis=1), grid.reshape(count, height * width, channels))
