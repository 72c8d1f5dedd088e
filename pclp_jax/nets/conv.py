"""Two-dimensional convolution. This is the one place where the platform chooses the form."""

from typing import Any

import jax
from jax import Array

from pclp_jax.nets import cpu_conv


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options(frugal: bool = False) -> dict[str, Any]:
    """For `jax.jit`. XLA leaves 512-bit vectors unused unless it is asked.

    If `frugal`, it orders the work to need less memory, which takes about a tenth more time.
    """
    order = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"} if frugal else {}
    return {"xla_cpu_prefer_vector_width": 512, **order} if on_cpu() else {}


def conv(x: Array, kernel: Array, stride: int = 1, padding: int = 0) -> Array:
    """Convolves `x` (n, H, W, in) with a square `kernel` (k, k, in, out), zero-padded on every side."""
    form = cpu_conv.conv if on_cpu() else cpu_conv.plain
    return form(x, kernel.astype(x.dtype), stride, padding)


def max_pool(x: Array) -> Array:
    """The maximum over 3x3 windows at stride 2, padded by one on every side."""
    return (cpu_conv.max_pool if on_cpu() else cpu_conv.plain_max_pool)(x)
