"""Two-dimensional convolution. This is the one place where the platform chooses the form."""

from collections.abc import Callable

from jax import Array

from pclp_jax.ops import backend, cpu_conv


def conv(x: Array, kernel: Array, stride: int = 1, padding: int = 0) -> Array:
    """Convolves `x` (n, H, W, in) with a square `kernel` (k, k, in, out), zero-padded on every side."""
    form = cpu_conv.conv if backend.on_cpu() else cpu_conv.plain
    return form(x, kernel.astype(x.dtype), stride, padding)


def product(x: Array, matrix: Array) -> Array:
    """`x @ matrix` over the last axis of `x`, in its type."""
    rows, matrix = x.reshape(-1, x.shape[-1]), matrix.astype(x.dtype)
    y = cpu_conv.product(rows, matrix) if backend.on_cpu() else rows @ matrix
    return y.reshape(*x.shape[:-1], matrix.shape[1])


def by_picture(function: Callable[[Array], Array], x: Array, channels: int) -> Array:
    """`function(x)`, where it holds `channels` numbers for each position. See `cpu_conv.by_picture`."""
    return cpu_conv.by_picture(function, x, channels) if backend.on_cpu() else function(x)


def max_pool(x: Array) -> Array:
    """The maximum over 3x3 windows at stride 2, padded by one on every side."""
    return (cpu_conv.max_pool if backend.on_cpu() else cpu_conv.plain_max_pool)(x)
