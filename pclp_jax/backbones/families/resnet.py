"""ResNets that compute what torchvision's, timm's and transformers' do, so that their weights carry over."""

import dataclasses
import functools
from collections.abc import Container
from typing import Annotated, Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import BaseModel, Field, PositiveInt

from pclp_jax import axis
from pclp_jax.backbones.architecture import STAGES, Architecture, ModuleOptions, Preset, stage_and_block, stage_names
from pclp_jax.backbones.checkpoint import Shapes
from pclp_jax.backbones.features import pool
from pclp_jax.backbones.pixels import IMAGENET, Preprocessing
from pclp_jax.backbones.weights import TensorSource, VariablePath
from pclp_jax.features import Features
from pclp_jax.ops.backend import Form
from pclp_jax.ops.conv import conv, max_pool

# Pretrained ResNet-50 has channels with a variance near zero, so this must stay PyTorch's value.
EPSILON = 1e-5
MOMENTUM = 0.9  # The weight of the old running statistics; PyTorch calls this a momentum of 0.1.

_NORM_LEAVES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


@dataclasses.dataclass(frozen=True)
class ResNetConfig(Architecture):
    """A ResNet of any size (He et al., 2016).

    Attributes:
      depths: the number of blocks in each stage.
      widths: the inner channels of each stage.
      strides: the stride of each stage's first block.
      bottleneck: whether blocks have 1x1, 3x3 and 1x1 convolutions, instead of two 3x3.
      expansion: a bottleneck gives this many times its inner channels. A wide ResNet has 2.
      stride_first: whether a bottleneck strides in its first 1x1, as in the paper, instead of in its 3x3.
      stem_width: the channels of the first convolution.
      stem_size: the side of its kernel.
      stem_pool: whether a max-pool halves its output.
    """

    family = "resnet"
    published_as = ("ResNet",)
    model_types = ("resnet",)
    timm_pattern = r"resnet\d+|wide_resnet\d+_2"
    timm_arguments = ("layers", "channels")
    body_prefixes = ("layer", "encoder.")
    nonnegative = True
    numpy_init = True

    depths: tuple[PositiveInt, ...]
    widths: tuple[PositiveInt, ...] = (64, 128, 256, 512)
    strides: tuple[PositiveInt, ...] = (1, 2, 2, 2)
    bottleneck: bool = False
    expansion: PositiveInt = 4
    stride_first: bool = False
    stem_width: PositiveInt = 64
    stem_size: PositiveInt = 7
    stem_pool: bool = True

    def module(self, preprocessing: Preprocessing, options: ModuleOptions) -> nn.Module:
        return ResNet(self, preprocessing, options)

    @classmethod
    def presets(cls) -> dict[str, Preset]:
        resnet18, resnet50 = cls((2, 2, 2, 2)), cls((3, 4, 6, 3), bottleneck=True)
        tiny = cls((1, 1, 1, 1), (16, 32, 64, 64), (1, 2, 2, 1), stem_width=16, stem_size=3, stem_pool=False)
        return {
            "resnet18": Preset(resnet18, "timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
            "resnet50": Preset(resnet50, "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
            "tiny": Preset(tiny),
        }

    @classmethod
    def from_transformers(cls, config: dict[str, Any]) -> tuple[Self, Preprocessing]:
        given = _TransformersResNet.model_validate(config)
        bottleneck = given.layer_type == "bottleneck"
        stages = list(zip(given.depths, given.hidden_sizes, strict=True))
        return cls(
            depths=tuple(depth for depth, _ in stages),
            widths=tuple(size // cls.expansion if bottleneck else size for _, size in stages),
            strides=(2 if given.downsample_in_first_stage else 1, *[2] * (len(stages) - 1)),
            bottleneck=bottleneck,
            stride_first=given.downsample_in_bottleneck,
            stem_width=given.embedding_size,
        ), IMAGENET

    @classmethod
    def from_timm(cls, name: str, arguments: dict[str, Any], shapes: Shapes) -> Self:
        stages = [f"layer{stage + 1}." for stage in range(STAGES)]
        depths = tuple(len({key.split(".")[1] for key in shapes if key.startswith(stage)}) for stage in stages)
        widths = tuple(shapes[f"{stage}0.conv2.weight"][0] for stage in stages)
        basic = cls(depths, widths, stem_width=shapes["conv1.weight"][0])
        last = shapes.get("layer1.0.conv3.weight")
        return dataclasses.replace(basic, bottleneck=True, expansion=last[0] // widths[0]) if last else basic

    def locate(self, path: VariablePath, stored: Container[str]) -> TensorSource:
        from_transformers = "embedder.embedder.convolution.weight" in stored
        convolution, norm = (_transformers_names if from_transformers else _torchvision_names)(path[:-1])
        if path[-1] == "kernel":
            return TensorSource(f"{convolution}.weight", lambda x: x.transpose(2, 3, 1, 0))
        return TensorSource(f"{norm}.{_NORM_LEAVES[path[-1]]}")

    def frozen_modules(self, frozen_stages: int) -> tuple[str, ...]:
        return stage_names(frozen_stages)

    def mixes_rows(self, options: ModuleOptions) -> bool:
        return options.train_norm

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
    form: Form = "plain"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, self.features)
        running_var = self.variable("batch_stats", "var", jnp.ones, self.features)

        convolve = functools.partial(conv, x, form=self.form, stride=self.stride, padding=self.size // 2)
        mean, var = running_mean.value, running_var.value
        positions = x[..., 0].size // self.stride**2
        # In an export the batch has no size yet, and the kernel takes the factor once and for all.
        if not self.batch_statistics and (jax.export.is_symbolic_dim(positions) or positions > kernel[..., 0].size):
            # The kernel is smaller than the output, so it takes the factor. No gradient then needs the output.
            factor = scale * jax.lax.rsqrt(var + EPSILON)
            return (convolve(kernel * factor) + (bias - mean * factor)).astype(x.dtype)

        y = convolve(kernel).astype(jnp.float32)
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


class ResNetBlock(nn.Module):
    """One residual block, on maps (n, H, W, C)."""

    config: ResNetConfig
    width: int
    stride: int
    batch_statistics: bool
    form: Form

    @nn.compact
    def __call__(self, x: Array) -> Array:
        unit = functools.partial(ConvNorm, batch_statistics=self.batch_statistics, form=self.form)
        if self.config.bottleneck:
            first, second = (self.stride, 1) if self.config.stride_first else (1, self.stride)
            y = nn.relu(unit(self.width, 1, first, name="conv1")(x))
            y = nn.relu(unit(self.width, 3, second, name="conv2")(y))
            y = unit(self.config.expansion * self.width, 1, name="conv3")(y)
        else:
            y = nn.relu(unit(self.width, 3, self.stride, name="conv1")(x))
            y = unit(self.width, 3, name="conv2")(y)
        if self.stride > 1 or x.shape != y.shape:
            x = unit(y.shape[-1], 1, self.stride, name="shortcut")(x)
        return nn.relu(x + y)


class ResNetStage(nn.Module):
    """The blocks of one resolution. The first of them strides."""

    config: ResNetConfig
    index: int
    batch_statistics: bool
    options: ModuleOptions

    @nn.compact
    def __call__(self, x: Array) -> Array:
        config, block = self.config, nn.remat(ResNetBlock) if self.options.remat else ResNetBlock
        width = config.widths[self.index]
        for i in range(config.depths[self.index]):
            stride = config.strides[self.index] if i == 0 else 1
            x = block(config, width, stride, self.batch_statistics, self.options.form, name=f"block{i}")(x)
        return x


class ResNet(nn.Module):
    """A ResNet, which maps pixels (n, H, W, 3) in 0..255 to `Features`."""

    config: ResNetConfig
    preprocessing: Preprocessing
    options: ModuleOptions

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Features:
        config, options = self.config, self.options

        def batch_statistics(stage: int) -> bool:
            return train and options.train_norm and stage >= options.frozen_stages

        x = self.preprocessing.normalize(pixels, options.dtype)
        x = ConvNorm(config.stem_width, config.stem_size, 2, batch_statistics(0), options.form, name="stem")(x)
        # Pooling first gives the same values, and leaves a quarter of them to rectify.
        x = nn.relu(max_pool(x, options.form) if config.stem_pool else x)
        for stage in range(len(config.depths)):
            x = ResNetStage(config, stage, batch_statistics(stage), options, name=f"stage{stage + 1}")(x)
            if stage < options.frozen_stages:
                x = jax.lax.stop_gradient(x)
        return pool(x)


class _TransformersResNet(BaseModel):
    """A config.json of transformers, with that library's defaults, since a file may leave them out."""

    embedding_size: PositiveInt = 64
    hidden_sizes: list[PositiveInt] = [256, 512, 1024, 2048]
    depths: Annotated[list[PositiveInt], Field(min_length=1, max_length=STAGES)] = [3, 4, 6, 3]
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False


def _torchvision_names(modules: VariablePath) -> tuple[str, str]:
    """Returns the names of a convolution and of its norm in torchvision and in timm."""
    if modules == ("stem",):
        return "conv1", "bn1"
    (stage, block), unit = stage_and_block(modules), modules[2]
    prefix = f"layer{stage + 1}.{block}"
    if unit == "shortcut":
        return f"{prefix}.downsample.0", f"{prefix}.downsample.1"
    return f"{prefix}.{unit}", f"{prefix}.{unit.replace('conv', 'bn')}"


def _transformers_names(modules: VariablePath) -> tuple[str, str]:
    """Returns the names of a convolution and of its norm in transformers."""
    prefix = "embedder.embedder"
    if modules != ("stem",):
        (stage, block), unit = stage_and_block(modules), modules[2]
        unit = unit if unit == "shortcut" else f"layer.{int(unit.removeprefix('conv')) - 1}"
        prefix = f"encoder.stages.{stage}.layers.{block}.{unit}"
    return f"{prefix}.convolution", f"{prefix}.normalization"
