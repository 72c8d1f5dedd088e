"""ResNets that compute what torchvision's and timm's do, so that their weights carry over."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax import axis
from pclp_jax.maps import Maps
from pclp_jax.nets.conv import conv, max_pool
from pclp_jax.nets.pixels import IMAGENET_MEAN, IMAGENET_STD, normalize, pool

# Pretrained ResNet-50 has channels with a variance near zero, so this must stay PyTorch's value.
EPSILON = 1e-5
MOMENTUM = 0.9


@dataclasses.dataclass(frozen=True)
class Layout:
    """Attributes:
    depths: the number of blocks in each of the four stages.
    widths: the inner channels of each stage.
    strides: the stride of each stage's first block.
    bottleneck: blocks of 1x1, 3x3 and 1x1 that give four times their width, instead of two 3x3.
    stem_size: the side of the first kernel.
    stem_pool: whether a max-pool halves the stem's output.
    """

    depths: tuple[int, ...]
    widths: tuple[int, ...] = (64, 128, 256, 512)
    strides: tuple[int, ...] = (1, 2, 2, 2)
    bottleneck: bool = False
    stem_size: int = 7
    stem_pool: bool = True


class ConvNorm(nn.Module):
    """A convolution and its batch norm. Statistics are float32 whatever the type of `x`."""

    features: int
    size: int
    stride: int = 1
    batch_statistics: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, self.features)
        running_var = self.variable("batch_stats", "var", jnp.ones, self.features)

        y = conv(x, kernel, self.stride, self.size // 2).astype(jnp.float32)
        mean, var = running_mean.value, running_var.value
        if self.batch_statistics:
            flat = y.reshape(-1, self.features)
            mean = axis.average(flat.mean(axis=0))
            # The deviations sum to zero, so the mean's own gradient would be zero here.
            var = axis.average(jnp.square(flat - jax.lax.stop_gradient(mean)).mean(axis=0))
            if not self.is_initializing():
                count = len(flat) * axis.size()
                unbiased = var * count / max(count - 1, 1)
                running_mean.value = MOMENTUM * running_mean.value + (1 - MOMENTUM) * mean
                running_var.value = MOMENTUM * running_var.value + (1 - MOMENTUM) * unbiased
        return ((y - mean) * (scale * jax.lax.rsqrt(var + EPSILON)) + bias).astype(x.dtype)


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    batch_statistics: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        unit = functools.partial(ConvNorm, batch_statistics=self.batch_statistics)
        if self.bottleneck:
            y = nn.relu(unit(self.width, 1, name="conv1")(x))
            y = nn.relu(unit(self.width, 3, self.stride, name="conv2")(y))
            y = unit(4 * self.width, 1, name="conv3")(y)
        else:
            y = nn.relu(unit(self.width, 3, self.stride, name="conv1")(x))
            y = unit(self.width, 3, name="conv2")(y)
        if self.stride > 1 or x.shape != y.shape:
            x = unit(y.shape[-1], 1, self.stride, name="shortcut")(x)
        return nn.relu(x + y)


class Stage(nn.Module):
    layout: Layout
    index: int
    batch_statistics: bool
    remat: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        layout, block = self.layout, nn.remat(Block) if self.remat else Block
        width = layout.widths[self.index]
        for i in range(layout.depths[self.index]):
            stride = layout.strides[self.index] if i == 0 else 1
            x = block(width, stride, layout.bottleneck, self.batch_statistics, name=f"block{i}")(x)
        return x


class ResNet(nn.Module):
    """Pixels (n, H, W, 3) in 0..255 to pooled maps. `backbones.trunk` explains the fields."""

    layout: Layout
    dtype: Any = jnp.float32
    frozen_stages: int = 0
    train_norm: bool = True
    remat: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Maps:
        layout = self.layout

        def batch_statistics(stage: int) -> bool:
            return train and self.train_norm and stage >= self.frozen_stages

        x = normalize(pixels, self.mean, self.std, self.dtype)
        x = ConvNorm(layout.widths[0], layout.stem_size, 2, batch_statistics(0), name="stem")(x)
        # Pooling first gives the same values, and leaves a quarter of them to rectify.
        x = nn.relu(max_pool(x) if layout.stem_pool else x)
        for stage in range(len(layout.depths)):
            x = Stage(layout, stage, batch_statistics(stage), self.remat, name=f"stage{stage + 1}")(x)
            if stage < self.frozen_stages:
                x = jax.lax.stop_gradient(x)
        return pool(x)
