"""Spectrally normalised layers. Each keeps its power iteration's vector in the collection "spectral"."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.nets.conv import conv
from pclp_jax.nets.scaling import unit
from pclp_jax.nets.winograd import combine

# How the three taps of a kernel add up to four, once a doubling or a halving is folded into it.
_FOLD = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]], np.float32)


def _folded(kernel: Array) -> Array:
    """3x3 to 4x4."""
    return combine(_FOLD, jnp.unstack(combine(_FOLD, jnp.unstack(kernel), axis=1)), axis=1)


def double(x: Array) -> Array:
    count, height, width, channels = x.shape
    spread = jnp.broadcast_to(x[:, :, None, :, None], (count, height, 2, width, 2, channels))
    return spread.reshape(count, 2 * height, 2 * width, channels)


def cells(x: Array) -> Array:
    """(n, H/2, 2, W/2, 2, C)."""
    return x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1)


def halve(x: Array) -> Array:
    x = cells(x)
    return (x[:, :, 0, :, 0] + x[:, :, 0, :, 1] + x[:, :, 1, :, 0] + x[:, :, 1, :, 1]) / 4


def double_then_conv(x: Array, kernel: Array) -> Array:
    """`conv(double(x), kernel, padding=1)` at 4/9 of the work: a 2x2 kernel for each of four phases."""
    count, height, width, channels = x.shape
    phases = _folded(kernel).reshape(2, 2, 2, 2, channels, -1)[:, ::-1, :, ::-1]
    y = conv(x, phases.transpose(0, 2, 4, 1, 3, 5).reshape(2, 2, channels, -1), padding=1)
    y = y.reshape(count, height + 1, width + 1, 2, 2, -1).swapaxes(2, 3)
    return y.reshape(count, 2 * height + 2, 2 * width + 2, -1)[:, 1:-1, 1:-1]


def conv_then_halve(x: Array, kernel: Array) -> Array:
    """`halve(conv(x, kernel, padding=1))` at 4/9 of the work: a 2x2 kernel over 2x2 cells."""
    x = cells(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))).swapaxes(2, 3)
    folded = _folded(kernel / 4).reshape(2, 2, 2, 2, *kernel.shape[2:]).swapaxes(1, 2)
    return conv(x.reshape(*x.shape[:3], -1), folded.reshape(2, 2, -1, kernel.shape[-1]))


class Layer(nn.Module):
    features: int

    def weights(self, *fan_in: int) -> tuple[Array, Array]:
        """The kernel over its largest singular value, and the bias."""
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


class Dense(Layer):
    """Also the 1x1 convolution."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel, bias = self.weights(x.shape[-1])
        y = x.reshape(-1, x.shape[-1]) @ kernel.astype(x.dtype) + bias.astype(x.dtype)
        return y.reshape(*x.shape[:-1], self.features)


class Conv(Layer):
    """3x3. `resize` is "double" (before it), "halve" (after it) or ""."""

    resize: str = ""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel, bias = self.weights(3, 3, x.shape[-1])
        if self.resize:
            y = (double_then_conv if self.resize == "double" else conv_then_halve)(x, kernel)
        else:
            y = conv(x, kernel, padding=1)
        return y + bias.astype(x.dtype)
