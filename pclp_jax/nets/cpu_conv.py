"""Convolution as matrix products, which XLA runs far faster on a CPU than its own gradients.

Every form here equals `plain`, in value and in gradient. Arrays are (n, H, W, channels).
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

TILE = 4
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)


def plain(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    if len(kernel) == 1 and padding == 0:
        return _product(x[:, ::stride, ::stride], kernel)
    # With few channels there is too little work to repay the rearranging.
    return (plain if kernel.shape[2] * kernel.shape[3] < 1024 and stride == 1 else _conv)(x, kernel, stride, padding)


def _product(columns: Array, kernel: Array) -> Array:
    flat = columns.reshape(-1, columns.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return flat.reshape(*columns.shape[:-1], -1)


def _columns(x: Array, size: int, stride: int, padding: int) -> Array:
    """For each output position, the window that it reads, flattened."""
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    height, width = x.shape[1] - size + 1, x.shape[2] - size + 1
    shifts = [x[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(size, size)]
    return jnp.concatenate(shifts, axis=-1)


@functools.cache
def _transforms(size: int) -> tuple[np.ndarray, ...]:
    """Winograd's matrices for input tiles, kernels and output tiles (Lavin and Gray, 2016).

    They evaluate and interpolate polynomials at `_POINTS` and at infinity.
    """
    span = TILE + size - 1

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: span - 1], terms, increasing=True), np.eye(terms)[-1]])

    sides = np.linalg.inv(evaluate(span)).T, evaluate(size), evaluate(TILE).T
    return tuple(np.kron(side, side).astype(np.float32) for side in sides)


def _transform(matrix: np.ndarray, stack: Array) -> Array:
    flat = matrix.astype(stack.dtype) @ stack.reshape(len(stack), -1)
    return flat.reshape(len(matrix), *stack.shape[1:])


def _tiles(x: Array, size: int, padding: int) -> tuple[Array, int, int]:
    """Overlapping input tiles in Winograd's domain, (span², tiles, channels), and their grid."""
    count, height, width, channels = x.shape
    rows, columns = (-(-(side + 2 * padding - size + 1) // TILE) for side in (height, width))
    below, right = rows * TILE + size - 1 - height - padding, columns * TILE + size - 1 - width - padding
    x = jnp.pad(x, ((0, 0), (padding, below), (padding, right), (0, 0)))
    span = TILE + size - 1
    i, j, picture, row, column = np.ix_(*map(range, (span, span, count, rows, columns)))
    places = ((picture * x.shape[1] + row * TILE + i) * x.shape[2] + column * TILE + j).reshape(span**2, -1)
    tiles = x.reshape(-1, channels).at[places].get(mode="promise_in_bounds")
    return _transform(_transforms(size)[0], tiles), rows, columns


def _winograd(x: Array, kernel: Array, padding: int) -> Array:
    size = len(kernel)
    _, for_kernel, for_output = _transforms(size)
    tiles, rows, columns = _tiles(x, size, padding)
    y = _transform(for_output, tiles @ _transform(for_kernel, kernel.reshape(-1, *kernel.shape[2:])))
    y = y.reshape(TILE, TILE, len(x), rows, columns, -1).transpose(2, 3, 0, 4, 1, 5)
    y = y.reshape(len(x), rows * TILE, columns * TILE, -1)
    return y[:, : x.shape[1] + 2 * padding - size + 1, : x.shape[2] + 2 * padding - size + 1]


def _winograd_kernel_gradient(x: Array, dy: Array, size: int, padding: int) -> Array:
    _, for_kernel, for_output = _transforms(size)
    tiles, rows, columns = _tiles(x, size, padding)
    dy = jnp.pad(dy, ((0, 0), (0, rows * TILE - dy.shape[1]), (0, columns * TILE - dy.shape[2]), (0, 0)))
    dy = dy.reshape(len(x), rows, TILE, columns, TILE, -1).transpose(2, 4, 0, 1, 3, 5)
    dy = _transform(for_output.T, dy.reshape(TILE**2, tiles.shape[1], -1))
    return _transform(for_kernel.T, jnp.einsum("atc,atk->ack", tiles, dy))


def _form(x: Array, kernel: Array, stride: int, narrowest: int) -> str:
    """Gathered columns pay while they fit the cache; Winograd's form once its transforms are repaid."""
    positions = x.shape[0] * x.shape[1] * x.shape[2] // stride**2
    if positions <= 800:
        return "columns"
    if stride == 1 and len(kernel) <= 3 and min(kernel.shape[2:]) >= narrowest:
        return "winograd"
    return "plain"


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _conv(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    form = _form(x, kernel, stride, narrowest=256)
    if form == "columns":
        return _product(_columns(x, len(kernel), stride, padding), kernel)
    return _winograd(x, kernel, padding) if form == "winograd" else plain(x, kernel, stride, padding)


def _forward(x: Array, kernel: Array, stride: int, padding: int) -> tuple[Array, tuple[Array, Array]]:
    return _conv(x, kernel, stride, padding), (x, kernel)


def _backward(stride: int, padding: int, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    size = len(kernel)
    columns, scatter = jax.vjp(lambda x: _columns(x, size, stride, padding), x)
    flat = dy.reshape(-1, dy.shape[-1])
    if stride == 1 and _form(x, kernel, stride, narrowest=0) != "columns":
        dx = _conv(dy, kernel[::-1, ::-1].swapaxes(2, 3), 1, size - 1 - padding)
    else:
        (dx,) = scatter((flat @ kernel.reshape(-1, dy.shape[-1]).T).reshape(columns.shape))
    if _form(x, kernel, stride, narrowest=0) == "winograd":
        dkernel = _winograd_kernel_gradient(x, dy, size, padding)
    else:
        dkernel = columns.reshape(len(flat), -1).T @ flat
    return dx, dkernel.reshape(kernel.shape)


_conv.defvjp(_forward, _backward)
