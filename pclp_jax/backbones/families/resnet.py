"""ResNets that compute what torchvision's, timm's and transformers' do, so that their weights carry over."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import PositiveInt

from pclp_jax import axis
from pclp_jax.backbones.architecture import Architecture, ModuleOptions
from pclp_jax.backbones.features import pool
from pclp_jax.backbones.pixels import Preprocessing
from pclp_jax.features import Features
from pclp_jax.ops.conv import conv, max_pool

# Pretrained ResNet-50 has channels with a variance near zero, so this must stay PyTorch's value.
EPSILON = 1e-5
MOMENTUM = 0.9  # The weight of the old running statistics; PyTorch calls this a momentum of 0.1.
_WIDE = 32  # With AVX2, XLA's convolution rounds by place at 16 output channels, and was not seen to from 24 on.


@dataclasses.dataclass(frozen=True)
class ResNetConfig(Architecture):
    """A ResNet of any size (He et al., 2016).

    Attributes:
      depths: the number of blocks in each stage.
      widths: the inner channels of each stage.
      strides: the stride of each stage's first block.
      bottleneck: blocks of 1x1, 3x3 and 1x1 convolutions, instead of two 3x3.
      expansion: a bottleneck gives this many times its inner channels. A wide ResNet has 2.
      stride_first: a bottleneck strides in its first 1x1, as in the paper, instead of in its 3x3.
      stem_width: the channels of the first convolution.
      stem_size: the side of its kernel.
      stem_pool: whether a max-pool halves its output.
    """

    family = "resnet"
    rectified = True

    depths: tuple[PositiveInt, ...]
    widths: tuple[PositiveInt, ...] = (64, 128, 256, 512)
    strides: tuple[PositiveInt, ...] = (1, 2, 2, 2)
    bottleneck: bool = False
    expansion: PositiveInt = 4
    stride_first: bool = False
    stem_width: PositiveInt = 64
    stem_size: PositiveInt = 7
    stem_pool: bool = True

    def module(self, preprocessing: Preprocessing, training: ModuleOptions) -> nn.Module:
        return ResNet(self, preprocessing, training)

    @property
    def narrow(self) -> bool:
        return min(self.stem_width, *self.widths) < _WIDE

    def gflop(self, size: int) -> float:
        side = size / 2
        products = side**2 * self.stem_size**2 * 3 * self.stem_width
        side /= 2 if self.stem_pool else 1
        for depth, width, stride in zip(self.depths, self.widths, self.strides, strict=True):
            side /= stride
            kernel_cells = 9 + 2 * self.expansion if self.bottleneck else 9 + 9
            products += depth * side**2 * kernel_cells * width**2
        return 2 * products / 1e9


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

        mean, var = running_mean.value, running_var.value
        if not self.batch_statistics and x[..., 0].size // self.stride**2 > kernel[..., 0].size:
            # The kernel is smaller than the output, so it takes the factor. No gradient then needs the output.
            factor = scale * jax.lax.rsqrt(var + EPSILON)
            return (conv(x, kernel * factor, self.stride, self.size // 2) + (bias - mean * factor)).astype(x.dtype)

        y = conv(x, kernel, self.stride, self.size // 2).astype(jnp.float32)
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
    """One residual block, on maps (n, H, W, C)."""

    layout: ResNetConfig
    width: int
    stride: int
    batch_statistics: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        unit = functools.partial(ConvNorm, batch_statistics=self.batch_statistics)
        if self.layout.bottleneck:
            first, second = (self.stride, 1) if self.layout.stride_first else (1, self.stride)
            y = nn.relu(unit(self.width, 1, first, name="conv1")(x))
            y = nn.relu(unit(self.width, 3, second, name="conv2")(y))
            y = unit(self.layout.expansion * self.width, 1, name="conv3")(y)
        else:
            y = nn.relu(unit(self.width, 3, self.stride, name="conv1")(x))
            y = unit(self.width, 3, name="conv2")(y)
        if self.stride > 1 or x.shape != y.shape:
            x = unit(y.shape[-1], 1, self.stride, name="shortcut")(x)
        return nn.relu(x + y)


class Stage(nn.Module):
    """The blocks of one resolution. The first of them strides."""

    layout: ResNetConfig
    index: int
    batch_statistics: bool
    remat: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        layout, block = self.layout, nn.remat(Block) if self.remat else Block
        width = layout.widths[self.index]
        for i in range(layout.depths[self.index]):
            stride = layout.strides[self.index] if i == 0 else 1
            x = block(layout, width, stride, self.batch_statistics, name=f"block{i}")(x)
        return x


class ResNet(nn.Module):
    """Pixels (n, H, W, 3) in 0..255 to `Features`."""

    layout: ResNetConfig
    preprocessing: Preprocessing
    training: ModuleOptions

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Features:
        layout, training = self.layout, self.training

        def batch_statistics(stage: int) -> bool:
            return train and training.train_norm and stage >= training.frozen_stages

        x = self.preprocessing.normalize(pixels, training.dtype)
        x = ConvNorm(layout.stem_width, layout.stem_size, 2, batch_statistics(0), name="stem")(x)
        # Pooling first gives the same values, and leaves a quarter of them to rectify.
        x = nn.relu(max_pool(x) if layout.stem_pool else x)
        for stage in range(len(layout.depths)):
            x = Stage(layout, stage, batch_statistics(stage), training.remat, name=f"stage{stage + 1}")(x)
            if stage < training.frozen_stages:
                x = jax.lax.stop_gradient(x)
        return pool(x)
