"""Winograd's convolution at stride 1 (Lavin and Gray, 2016): a 3x3 kernel at a quarter of the multiplications.

Arrays are (n, H, W, channels). Each tile of the output is `TILE` pixels a side.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

TILE = 4
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)


@functools.cache
def _matrices(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the transforms for one side of an input tile, a kernel and an output tile.

    They evaluate and interpolate polynomials at `_POINTS` and at infinity.
    """
    span = TILE + size - 1

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: span - 1], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluate(span)).T.round(12), evaluate(size), evaluate(TILE).T


def combine(matrix: np.ndarray, parts: Sequence[Array], axis: int = 0) -> Array:
    """Computes `matrix @ parts`, stacked along `axis`. As a few sums it is several times faster than as a product."""

    def row(weights: np.ndarray) -> Array:
        terms = (part if w == 1 else float(w) * part for w, part in zip(weights, parts, strict=True) if w)
        return functools.reduce(jax.lax.add, terms)

    return jnp.stack([row(weights) for weights in matrix], axis)


def _tiles(x: Array, matrix: np.ndarray, grid: tuple[int, int], padding: int) -> Array:
    """Cuts tiles, `TILE` apart and as wide as `matrix`, and transforms both sides: (span², tiles, channels)."""
    span = matrix.shape[1]
    after = [(count - 1) * TILE + span - side - padding for count, side in zip(grid, x.shape[1:3], strict=True)]
    x = jnp.pad(x, ((0, 0), (padding, after[0]), (padding, after[1]), (0, 0)))
    for axis, count in ((-2, grid[1]), (-3, grid[0])):
        last = (count - 1) * TILE + 1
        x = combine(matrix, [jax.lax.slice_in_dim(x, i, i + last, TILE, x.ndim + axis) for i in range(span)])
    return x.reshape(len(matrix) ** 2, -1, x.shape[-1])


def _grid(height: int, width: int) -> tuple[int, int]:
    return -(-height // TILE), -(-width // TILE)


def _both_sides(side: np.ndarray, stack: Array) -> Array:
    """Transforms a stack (k * k, in, out) of kernel taps."""
    flat = np.kron(side, side).astype(stack.dtype) @ stack.reshape(len(stack), -1)
    return flat.reshape(-1, *stack.shape[1:])


def conv(x: Array, kernel: Array, padding: int, mirrored: bool = False) -> Array:
    """Convolves at stride 1. `mirrored` flips the kernel and swaps its channel axes, for the input's gradient."""
    size = len(kernel)
    for_input, for_kernel, for_output = _matrices(size)
    height, width = (side + 2 * padding - size + 1 for side in x.shape[1:3])
    rows, columns = _grid(height, width)
    taps = _both_sides(for_kernel[:, ::-1] if mirrored else for_kernel, kernel.reshape(-1, *kernel.shape[2:]))
    y = _tiles(x, for_input, (rows, columns), padding) @ (taps.swapaxes(1, 2) if mirrored else taps)
    y = y.reshape(len(for_input), len(for_input), len(x), rows, columns, -1)
    y = combine(for_output, jnp.unstack(combine(for_output, jnp.unstack(y), axis=3)), axis=4)
    return y.reshape(len(x), rows * TILE, columns * TILE, -1)[:, :height, :width]


def kernel_gradient(x: Array, dy: Array, size: int, padding: int) -> Array:
    """Returns the kernel's gradient, as (size * size, in, out)."""
    for_input, for_kernel, for_output = _matrices(size)
    grid = _grid(*dy.shape[1:3])
    products = jnp.einsum("atc,atk->ack", _tiles(x, for_input, grid, padding), _tiles(dy, for_output.T, grid, 0))
    return _both_sides(for_kernel.T, products)
