"""Pooling a backbone's last feature map into `Features`, which the documented API imports from here."""

import jax.numpy as jnp
from jax import Array

from pclp_jax.features import Features


def quarters(grid: Array) -> list[Array]:
    """Returns the top left, top right, bottom left and bottom right of a map (n, h, w, C)."""

    def halves(length: int) -> tuple[slice, slice]:
        # They share the middle of an odd length, so neither is ever empty.
        return slice(0, (length + 1) // 2), slice(length // 2, length)

    return [grid[:, rows, columns] for rows in halves(grid.shape[1]) for columns in halves(grid.shape[2])]


def pool(grid: Array, token: Array | None = None) -> Features:
    """Averages a map (n, h, w, C) whole and by quarters. A class `token` (n, C) goes in front of each mean."""
    grid = grid.astype(jnp.float32)
    count, height, width, channels = grid.shape

    def pooled(region: Array) -> Array:
        mean = region.mean(axis=(1, 2))
        return mean if token is None else jnp.concatenate([token.astype(jnp.float32), mean], axis=-1)

    quadrants = jnp.stack([pooled(quarter) for quarter in quarters(grid)], axis=1)
    return Features(pooled(grid), quadrants, grid.reshape(count, height * width, channels))
