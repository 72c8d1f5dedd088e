"""PCLP's generator G and joint discriminator D: SAGAN for pictures, MLPs for vectors.

Pictures are in [-1, 1] on both sides. `codes` are the label codes d beside the latent noise z.
"""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax import axis
from pclp_jax.nets.spectral import Conv, Dense, cells, double, halve
from pclp_jax.ops.attention import attend_over_map
from pclp_jax.ops.backend import Form, best_form
from pclp_jax.ops.conv import by_picture

# The channels of each block of G (UP) and of D (DOWN), as multiples of the width, by picture size.
UP = {32: (16, 8, 4), 64: (16, 8, 4, 2), 128: (16, 8, 4, 2, 1), 256: (16, 8, 8, 4, 2, 1)}
DOWN = {32: (2, 4, 8, 16), 64: (2, 4, 8, 16, 16), 128: (2, 4, 8, 8, 16, 16), 256: (2, 4, 8, 8, 16, 16)}


def resolution(image_size: int) -> int:
    """Returns the largest side for G and D that fits in a picture."""
    return max((side for side in UP if side <= image_size), default=min(UP))


class SelfAttention(nn.Module):
    """SAGAN's self-attention (Zhang et al., 2019), with keys and values max-pooled by two. Its gate starts at 0."""

    form: Form

    @nn.compact
    def __call__(self, x: Array) -> Array:
        count, height, width, channels = x.shape

        def pooled(y: Array) -> Array:
            return cells(y.astype(jnp.float32)).max(axis=(2, 4)).reshape(count, -1, y.shape[-1]).astype(y.dtype)

        key_channels = max(channels // 8, 1)
        dense = functools.partial(Dense, form=self.form)
        queries = dense(key_channels, name="query")(x).reshape(count, -1, key_channels)
        keys, values = pooled(dense(key_channels, name="key")(x)), pooled(dense(channels // 2, name="value")(x))
        y = attend_over_map(queries, keys, values, self.form)
        y = dense(channels, name="output")(y.reshape(count, height, width, -1))
        return x + (self.param("gate", nn.initializers.zeros, ()) * y).astype(x.dtype)


def _norm_relu(x: Array, train: bool, name: str) -> Array:
    norm = nn.BatchNorm(not train, momentum=0.9, dtype=x.dtype, axis_name=axis.bound(), name=name)
    return nn.relu(norm(x.reshape(-1, x.shape[-1]))).reshape(x.shape)


class NoiseInjection(nn.Module):
    """Adds `noise` times a weight that starts at 0."""

    @nn.compact
    def __call__(self, x: Array, noise: Array) -> Array:
        return (x + self.param("weight", nn.initializers.zeros, ()) * noise).astype(x.dtype)


class UpBlock(nn.Module):
    """A residual block of G, which doubles the side. `noise` is two maps of that side, (n, 2, H, W, 1)."""

    features: int
    train: bool
    form: Form

    @nn.compact
    def __call__(self, x: Array, noise: Array) -> Array:
        y = Conv(self.features, self.form, resize="double", name="conv1")(_norm_relu(x, self.train, "norm1"))
        y = _norm_relu(NoiseInjection(name="noise1")(y, noise[:, 0]), self.train, "norm2")
        y = Conv(self.features, self.form, name="conv2")(y)
        return NoiseInjection(name="noise2")(y, noise[:, 1]) + double(Dense(self.features, self.form, name="skip")(x))


class DownBlock(nn.Module):
    """A residual block of D, which halves the side if it is to `shrink`."""

    features: int
    shrink: bool
    form: Form

    @nn.compact
    def __call__(self, x: Array) -> Array:
        channels, resize = x.shape[-1], "halve" if self.shrink else ""
        conv1 = Conv(self.features, self.form, name="conv1").function(channels)
        conv2 = Conv(self.features, self.form, resize=resize, name="conv2").function(self.features)
        skip = Dense(self.features, self.form, name="skip").function(channels)

        def block(x: Array) -> Array:
            return conv2(nn.relu(conv1(nn.relu(x)))) + skip(halve(x) if self.shrink else x)

        # The maps inside the first blocks, and their gradients, would be the largest arrays of the whole step.
        return by_picture(block, x, self.features, self.form)


class ResidualMlp(nn.Module):
    """An MLP of one dense layer and `depth` residual blocks."""

    width: int
    depth: int
    form: Form

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Dense(self.width, self.form, name="input")(x)
        for i in range(self.depth):
            dense = functools.partial(Dense, self.width, self.form)
            x = x + dense(name=f"block{i}b")(nn.relu(dense(name=f"block{i}a")(nn.relu(x))))
        return nn.relu(x)


class Generator(nn.Module):
    """The generator G, which maps codes to a picture or a vector.

    Attributes:
      shape: the shape of one output: (size, size, 3) or (features,).
      width: the unit of the blocks' channels. For vectors, the hidden layers have four times as many units.
      remat: recompute each block in the backward pass, to save memory.
      form: how its operations are written. The default is the fastest on this machine.
    """

    shape: tuple[int, ...]
    width: int = 32
    dtype: Any = jnp.float32
    remat: bool = False
    form: Form = dataclasses.field(default_factory=best_form)

    @nn.compact
    def __call__(self, codes: Array, train: bool) -> Array:
        x = codes.astype(self.dtype)
        if len(self.shape) == 1:
            hidden_noise, output_noise = self._noise(len(x), [(4 * self.width,), self.shape])
            x = NoiseInjection(name="noise")(ResidualMlp(4 * self.width, 1, self.form, name="tower")(x), hidden_noise)
            # Not normalised: it must be free to reach the scale of the data.
            return NoiseInjection(name="output_noise")(nn.Dense(self.shape[0], name="output")(x), output_noise)
        multiples = UP[self.shape[0]]
        noise = self._noise(len(x), [(2, 8 * 2**i, 8 * 2**i, 1) for i in range(len(multiples))])
        block = nn.remat(UpBlock) if self.remat else UpBlock
        x = Dense(4 * 4 * 16 * self.width, self.form, name="input")(x).reshape(len(x), 4, 4, -1)
        for i, multiple in enumerate(multiples):
            x = block(multiple * self.width, train, self.form, name=f"block{i}")(x, noise[i])
            if x.shape[1] == 32:
                x = SelfAttention(self.form, name="attention")(x)
        return jnp.tanh(Conv(3, self.form, name="output")(_norm_relu(x, train, "norm")).astype(jnp.float32))

    @nn.nowrap
    def _noise(self, count: int, shapes: list[tuple[int, ...]]) -> list[Array]:
        """Draws normal noise of each shape for `count` rows, all at once, since each draw is slow to compile."""
        sizes = [math.prod(shape) for shape in shapes]
        parts = jax.lax.split(axis.normal(self.make_rng("noise"), (count, sum(sizes))), sizes, axis=1)
        return [part.reshape(count, *shape) for part, shape in zip(parts, shapes, strict=True)]


class Discriminator(nn.Module):
    """The discriminator D, which scores each row of (x, codes). Rows never mix, as the simultaneous step needs."""

    width: int = 32
    dtype: Any = jnp.float32
    remat: bool = False
    form: Form = dataclasses.field(default_factory=best_form)

    @nn.compact
    def __call__(self, x: Array, codes: Array) -> Array:
        x = x.astype(self.dtype)
        width, depth = (4 * self.width, 1) if x.ndim == 2 else (16 * self.width, 3)
        tower = functools.partial(ResidualMlp, width, depth, self.form)
        seen = tower(name="x")(x) if x.ndim == 2 else self._picture(x)
        coded = tower(name="codes")(codes.astype(self.dtype))
        joint = tower(name="joint")(jnp.concatenate([seen, coded], axis=-1))
        parts = {"x": seen, "codes": coded, "joint": joint}
        scores = [Dense(1, self.form, name=f"{name}_score")(part.astype(jnp.float32)) for name, part in parts.items()]
        return jnp.concatenate(scores, axis=-1).mean(axis=-1)

    def _picture(self, x: Array) -> Array:
        block = nn.remat(DownBlock) if self.remat else DownBlock
        multiples = DOWN[x.shape[1]]
        x = Dense(self.width, self.form, name="input")(x)
        for i, multiple in enumerate(multiples):
            x = block(multiple * self.width, i < len(multiples) - 1, self.form, name=f"block{i}")(x)
            if i == 0:
                x = SelfAttention(self.form, name="attention")(x)
        return nn.relu(x).sum(axis=(1, 2))
