"""The DINOv2 vision transformer, computing what `transformers` does."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.errors import UserError
from pclp_jax.maps import Maps
from pclp_jax.nets.attention import attend
from pclp_jax.nets.pixels import IMAGENET_MEAN, IMAGENET_STD, normalize, pool

EPSILON = 1e-6
STAGES = 4


@dataclasses.dataclass(frozen=True)
class Layout:
    """Attributes:
    width: the channels of a token.
    depth: the number of blocks, a multiple of four.
    heads: the number of attention heads.
    patch: the side of a patch in pixels.
    grid: the side of the stored grid of positions.
    """

    width: int
    depth: int
    heads: int
    patch: int = 14
    grid: int = 37


def bicubic_matrix(new: int, old: int) -> np.ndarray:
    """The (new, old) matrix of PyTorch's bicubic resizing.

    `jax.image.resize` will not do: its cubic has a = -0.5 where PyTorch's has -0.75, and it
    renormalises at the edges where PyTorch repeats them.
    """
    a = -0.75
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    t = np.abs(taps - centres[:, None])
    weights = np.where(t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4))
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix


class Embeddings(nn.Module):
    """Pixels to tokens, the class token first. Pixels past the last whole patch are dropped."""

    layout: Layout

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width, patch, grid = self.layout.width, self.layout.patch, self.layout.grid
        count, rows, columns = len(x), x.shape[1] // patch, x.shape[2] // patch
        small = nn.initializers.normal(0.02)
        token = self.param("token", small, (width,)) + self.param("token_position", small, (width,))
        positions = self.param("positions", small, (grid, grid, width))
        positions = jnp.einsum(
            "ri,ijd,cj->rcd", bicubic_matrix(rows, grid), positions, bicubic_matrix(columns, grid), precision="highest"
        )

        x = x[:, : rows * patch, : columns * patch].reshape(count, rows, patch, columns, patch * 3)
        x = x.swapaxes(2, 3).reshape(count * rows * columns, -1)
        x = nn.Dense(width, dtype=x.dtype, name="projection")(x).reshape(count, -1, width)
        x = x + positions.reshape(-1, width)
        return jnp.concatenate([jnp.broadcast_to(token, (count, 1, width)), x], axis=1)


def _norm(name: str) -> nn.Module:
    return nn.LayerNorm(EPSILON, use_fast_variance=False, name=name)


class Block(nn.Module):
    """Tokens (n, T, width) stay float32 between blocks; only the products are in `dtype`."""

    heads: int
    dtype: Any

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        count, length, width = tokens.shape

        def dense(name: str, x: Array, features: int = width) -> Array:
            return nn.Dense(features, dtype=self.dtype, name=name)(x)

        def split(x: Array) -> Array:
            return x.reshape(count, length, self.heads, -1).swapaxes(1, 2)

        x = tokens.reshape(-1, width)
        y = _norm("norm1")(x)
        query, key, value = (split(dense(name, y)) for name in ("query", "key", "value"))
        y = attend(query * query.shape[-1] ** -0.5, key, value).swapaxes(1, 2).reshape(x.shape)
        x = x + self.param("scale1", nn.initializers.ones, (width,)) * dense("output", y)

        y = dense("fc1", _norm("norm2")(x), 4 * width)
        y = dense("fc2", 0.5 * y * (1 + jax.lax.erf(y * 0.5**0.5)))
        return (x + self.param("scale2", nn.initializers.ones, (width,)) * y).reshape(tokens.shape)


class Stage(nn.Module):
    layout: Layout
    dtype: Any
    remat: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        block = nn.remat(Block) if self.remat else Block
        for i in range(self.layout.depth // STAGES):
            x = block(self.layout.heads, self.dtype, name=f"block{i}")(x)
        return x


class ViT(nn.Module):
    """Pixels (n, H, W, 3) in 0..255 to pooled maps. `backbones.trunk` explains the fields.

    It has no batch norm and no dropout, so `train` changes nothing.
    """

    layout: Layout
    dtype: Any = jnp.float32
    frozen_stages: int = 0
    remat: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Maps:
        count, height, width, _ = pixels.shape
        patch = self.layout.patch
        if min(height, width) < patch:
            raise UserError(f"This backbone needs an image size of {patch} or more, not {min(height, width)}.")
        x = Embeddings(self.layout, name="stem")(normalize(pixels, self.mean, self.std, self.dtype))
        for stage in range(STAGES):
            x = Stage(self.layout, self.dtype, self.remat, name=f"stage{stage + 1}")(x)
            if stage < self.frozen_stages:
                x = jax.lax.stop_gradient(x)
        x = _norm("norm")(x)
        if self.frozen_stages == STAGES:
            x = jax.lax.stop_gradient(x)
        return pool(x[:, 1:].reshape(count, height // patch, width // patch, -1), token=x[:, 0])
