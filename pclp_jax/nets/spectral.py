"""Spectrally normalised layers. Each keeps its power iteration's vector in the collection "spectral"."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax.numerics.scaling import unit
from pclp_jax.ops.backend import Form
from pclp_jax.ops.conv import conv, matmul
from pclp_jax.ops.resizing import conv_then_halve, double_then_conv

Layer = Callable[[Array], Array]


def _plus_bias(x: Array, bias: Array) -> Array:
    """Adds the bias in float32. Its gradient is a sum over all positions, which bfloat16 would round away."""
    return (x + bias).astype(x.dtype)


def double(x: Array) -> Array:
    """Upsamples (n, H, W, C) by two, with the nearest neighbour."""
    count, height, width, channels = x.shape
    spread = jnp.broadcast_to(x.astype(jnp.float32)[:, :, None, :, None], (count, height, 2, width, 2, channels))
    return spread.reshape(count, 2 * height, 2 * width, channels).astype(x.dtype)


def cells(x: Array) -> Array:
    """Splits (n, H, W, C) into 2x2 cells: (n, H/2, 2, W/2, 2, C)."""
    return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1)


def halve(x: Array) -> Array:
    """Averages each 2x2 cell."""
    x = cells(x)
    return (x[:, :, 0, :, 0] + x[:, :, 0, :, 1] + x[:, :, 1, :, 0] + x[:, :, 1, :, 1]) / 4


class SpectralLayer(nn.Module):
    """A layer that takes one step of power iteration at each call (Miyato et al., 2018)."""

    features: int
    form: Form

    def __call__(self, x: Array) -> Array:
        return self.function(x.shape[-1])(x)

    def function(self, channels: int) -> Layer:
        """Takes the step of power iteration, and returns the layer as a pure function, which a loop may call."""
        raise NotImplementedError

    def weights(self, *fan_in: int) -> tuple[Array, Array]:
        """Returns the kernel over its largest singular value, and the bias."""
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (*fan_in, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        right = self.variable("spectral", "u", lambda: jnp.full(self.features, self.features**-0.5))
        matrix = kernel.reshape(math.prod(fan_in), -1)
        fixed = jax.lax.stop_gradient(matrix)
        left = unit(fixed @ right.value, jnp)
        image = left @ matrix
        new = jax.lax.stop_gradient(unit(image, jnp))
        if self.is_mutable_collection("spectral"):
            right.value = new
        return kernel / (image @ new + 1e-12), bias


class Dense(SpectralLayer):
    """A dense layer over the last axis, which is also the 1x1 convolution."""

    @nn.compact
    def function(self, channels: int) -> Layer:
        kernel, bias = self.weights(channels)
        return lambda x: _plus_bias(matmul(x, kernel, self.form), bias)


class Conv(SpectralLayer):
    """A 3x3 convolution. `resize` is "double" (before it), "halve" (after it) or ""."""

    resize: str = ""

    @nn.compact
    def function(self, channels: int) -> Layer:
        kernel, bias = self.weights(3, 3, channels)
        if not self.resize:
            return lambda x: _plus_bias(conv(x, kernel, self.form, padding=1), bias)
        convolve = double_then_conv if self.resize == "double" else conv_then_halve
        return lambda x: _plus_bias(convolve(x, kernel, self.form), bias)
