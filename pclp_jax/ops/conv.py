"""Two-dimensional convolution and its relatives, each in the `Form` that the caller asks for.

The CPU's form is made of matrix products, which XLA runs far faster there than its own gradients of a convolution.
It equals the plain form in value and in gradient. Arrays are (n, H, W, channels).
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.ops import winograd
from pclp_jax.ops.backend import Form

_AT_ONCE = 2**23  # A batch whose input or output has this many numbers goes a picture at a time.


def conv(x: Array, kernel: Array, form: Form, stride: int = 1, padding: int = 0) -> Array:
    """Convolves `x` (n, H, W, in) with a square `kernel` (k, k, in, out), zero-padded on every side."""
    kernel = kernel.astype(x.dtype)
    if form != "cpu":
        return _plain_conv(x, kernel, stride, padding)
    if len(kernel) == 1 and padding == 0:
        return _cpu_conv(x[:, ::stride, ::stride], kernel, 1, 0)
    if kernel.shape[2] * kernel.shape[3] < 1024 and stride == 1:  # Too little work to repay the rearranging.
        return _plain_conv(x, kernel, stride, padding)
    return by_picture(lambda x: _cpu_conv(x, kernel, stride, padding), x, max(kernel.shape[2:]) // stride**2, form)


def matmul(x: Array, matrix: Array, form: Form) -> Array:
    """Computes `x @ matrix` over the last axis of `x`, in its type. A CPU takes the gradients of a 1x1 convolution."""
    rows, matrix = _flat(x), matrix.astype(x.dtype)
    y = _cpu_conv(rows[None, None], matrix[None, None], 1, 0)[0, 0] if form == "cpu" else rows @ matrix
    return y.reshape(*x.shape[:-1], matrix.shape[1])


def max_pool(x: Array, form: Form) -> Array:
    """Takes the maximum over 3x3 windows at stride 2, padded by one on every side."""
    return _cpu_max_pool(x) if form == "cpu" else nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def by_picture(function: Callable[[Array], Array], x: Array, channels: int, form: Form) -> Array:
    """Computes `function(x)`, which holds `channels` numbers a position. A CPU takes a large batch a picture at a time.

    Tiles and columns are several times the input. Outside a loop, XLA keeps them all for the backward pass.
    In the loop, that pass makes them again from `x`.
    """
    if form != "cpu" or len(x) == 1 or _positions(x, 1) * channels < _AT_ONCE:
        return function(x)
    return jax.lax.map(jax.checkpoint(lambda picture: function(picture[None])[0], prevent_cse=False), x)


def _plain_conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _positions(x: Array, stride: int) -> int:
    return x.shape[0] * x.shape[1] * x.shape[2] // stride**2


def _im2col(x: Array, size: int, stride: int, padding: int) -> Array:
    """Returns the flattened window that each output position reads, which is known as im2col."""
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    # One axis at a time: XLA compiles a kernel for each slice, and a 7x7 window then has 14 and not 49.
    rows = jnp.concatenate([x[:, :, j : j + width : stride] for j in range(size)], axis=-1)
    return jnp.concatenate([rows[:, i : i + height : stride] for i in range(size)], axis=-1)


def _flat(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _transposed_matmul(a: Array, b: Array) -> Array:
    """Computes `a.T @ b`. The barriers keep XLA from undoing the choice of order.

    Its fastest product cannot read a transposed left side, so a short one is transposed first. For a long one
    that costs too much, and the other product is best with the narrow side on the left.
    """
    if len(a) <= 512:
        return jax.lax.optimization_barrier(a.T) @ b
    return a.T @ b if a.shape[1] <= b.shape[1] else jax.lax.optimization_barrier(b.T @ a).T


def _algorithm(x: Array, kernel: Array, stride: int) -> str:
    """Winograd's method pays once enough positions share its transformed kernel, and im2col while it fits the cache."""
    if len(kernel) == 1 or _positions(x, stride) <= 500:
        return "im2col"
    return "winograd" if stride == 1 and len(kernel) <= 3 else "plain"


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _cpu_conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    algorithm = _algorithm(x, kernel, stride)
    if algorithm == "im2col":
        columns = _im2col(x, len(kernel), stride, padding)
        return (_flat(columns) @ _flat(kernel)).reshape(*columns.shape[:-1], -1)
    return winograd.conv(x, kernel, padding) if algorithm == "winograd" else _plain_conv(x, kernel, stride, padding)


def _forward(x: Array, kernel: Array, stride: int, padding: int) -> tuple[Array, tuple[Array, Array]]:
    return _cpu_conv(x, kernel, stride, padding), (x, kernel)


def _backward(stride: int, padding: int, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size = len(kernel)
    if _algorithm(x, kernel, stride) == "winograd":
        dx = winograd.conv(dy, kernel, size - 1 - padding, mirrored=True)
        return dx, winograd.kernel_gradient(x, dy, size, padding).reshape(kernel.shape)
    columns, scatter = jax.vjp(lambda x: _im2col(x, size, stride, padding), x)
    (dx,) = scatter((_flat(dy) @ _flat(kernel).T).reshape(columns.shape))
    return dx, _transposed_matmul(_flat(columns), _flat(dy)).reshape(kernel.shape)


_cpu_conv.defvjp(_forward, _backward)


@jax.custom_vjp
def _cpu_max_pool(x: Array) -> Array:
    return functools.reduce(jnp.maximum, _windows(x))


def _windows(x: Array) -> list[Array]:
    height, width = x.shape[1:3]
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    return [x[:, i : i + height : 2, j : j + width : 2] for i, j in np.ndindex(3, 3)]


def _pool_forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
    """Notes which of the nine is the first maximum. It alone gets the gradient, as in `reduce_window`."""
    y, winner = _cpu_max_pool(x), jnp.int32(0)
    for place, window in reversed(list(enumerate(_windows(x)))):
        winner = jnp.where(window == y, place, winner)
    return y, (x, winner)


def _pool_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array]:
    x, winner = saved
    return jax.vjp(_windows, x)[1]([jnp.where(winner == place, dy, 0) for place in range(9)])


_cpu_max_pool.defvjp(_pool_forward, _pool_backward)
