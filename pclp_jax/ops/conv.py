"""Two-dimensional convolution and its relatives, each in the `Form` that the caller asks for."""

from collections.abc import Callable

from jax import Array

from pclp_jax.ops import cpu_conv
from pclp_jax.ops.backend import Form


def conv(x: Array, kernel: Array, form: Form, stride: int = 1, padding: int = 0) -> Array:
    """Convolves `x` (n, H, W, in) with a square `kernel` (k, k, in, out), zero-padded on every side."""
    return (cpu_conv.conv if form == "cpu" else cpu_conv.plain)(x, kernel.astype(x.dtype), stride, padding)


def matmul(x: Array, matrix: Array, form: Form) -> Array:
    """Computes `x @ matrix` over the last axis of `x`, in the type of `x`."""
    rows, matrix = x.reshape(-1, x.shape[-1]), matrix.astype(x.dtype)
    y = cpu_conv.matmul(rows, matrix) if form == "cpu" else rows @ matrix
    return y.reshape(*x.shape[:-1], matrix.shape[1])


def by_picture(function: Callable[[Array], Array], x: Array, channels: int, form: Form) -> Array:
    """Computes `function(x)`, which holds `channels` numbers for each position. See `cpu_conv.by_picture`."""
    return cpu_conv.by_picture(function, x, channels) if form == "cpu" else function(x)


def max_pool(x: Array, form: Form) -> Array:
    """Takes the maximum over 3x3 windows at stride 2, padded by one on every side."""
    return (cpu_conv.max_pool if form == "cpu" else cpu_conv.plain_max_pool)(x)
