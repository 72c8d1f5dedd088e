"""A 3x3 convolution after a doubling or before a halving, at a quarter of the work. Arrays are (n, H, W, channels).

Averaging commutes with convolution, so each tap of the kernel need only meet one sum for each 2x2 cell.
A doubling is the transpose of that.
"""

import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax.ops import conv
from pclp_jax.ops.backend import Form


def double_then_conv(x: Array, kernel: Array, form: Form) -> Array:
    """Convolves `x`, padded by one, after nearest-neighbour upsampling."""
    taps = jnp.moveaxis(kernel[::-1, ::-1], 2, 0).reshape(x.shape[-1], -1)
    return conv.by_picture(lambda x: _spread(conv.matmul(x, taps, form)), x, 9 * kernel.shape[-1], form)


def conv_then_halve(x: Array, kernel: Array, form: Form) -> Array:
    """Convolves `x`, padded by one, and averages each 2x2 cell."""
    taps = kernel.reshape(-1, kernel.shape[-1])
    return conv.by_picture(lambda x: conv.matmul(_sums(x), taps, form) / 4, x, 9 * x.shape[-1] // 4, form)


def _shifted(x: Array, axis: int, by: int) -> Array:
    """Shifts `x`, so that entry i is its entry i + `by`, or zero beyond the edge."""
    edges = [(-by, by, 0) if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), edges)


@jax.custom_vjp
def _sums(x: Array) -> Array:
    """Sums, for each cell and each tap, the four pixels that the tap reads: (n, H/2, W/2, 9 * channels)."""
    count, height, width, channels = x.shape
    x = x.reshape(count, height // 2, 2, width // 2, 2, channels)

    def three(even: Array, odd: Array, axis: int) -> list[Array]:
        return [_shifted(odd, axis, -1) + even, even + odd, odd + _shifted(even, axis, 1)]

    rows = three(x[:, :, 0], x[:, :, 1], axis=1)
    return jnp.concatenate([each for row in rows for each in three(row[..., 0, :], row[..., 1, :], axis=2)], axis=-1)


@jax.custom_vjp
def _spread(taps: Array) -> Array:
    """Applies the transpose of `_sums`, from (n, H, W, 9 * channels) to (n, 2H, 2W, channels)."""
    count, height, width, _ = taps.shape
    taps = taps.reshape(count, height, width, 3, 3, -1)

    def two(three: Array, axis: int) -> Array:
        first, middle, last = jnp.unstack(three, axis=4)
        even, odd = _shifted(last, axis, -1) + first + middle, middle + last + _shifted(first, axis, 1)
        return jnp.stack([even, odd], axis + 1)

    return two(two(taps, axis=2), axis=1).reshape(count, 2 * height, 2 * width, -1)


# Each is the other's gradient. What JAX would derive has many more passes over the arrays.
_sums.defvjp(lambda x: (_sums(x), None), lambda _, dy: (_spread(dy),))
_spread.defvjp(lambda taps: (_spread(taps), None), lambda _, dy: (_sums(dy),))
