"""Two-dimensional convolution, in the form that is fastest on each platform."""

from __future__ import annotations

import jax
from jax import Array

Padding = tuple[tuple[int, int], tuple[int, int]]


def conv(x: Array, kernel: Array, stride: int = 1, padding: int | Padding = 0) -> Array:
    """Convolve `x` (n, H, W, in) with `kernel` (kh, kw, in, out).

    `padding` is the number of zeros on every side, or ((top, bottom), (left, right)).
    """
    if isinstance(padding, int):
        padding = ((padding, padding), (padding, padding))
    return jax.lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def max_pool(x: Array) -> Array:
    """The maximum over 3x3 windows at stride 2, padded by one on every side."""
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return jax.lax.reduce_window(x, -float("inf"), jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
