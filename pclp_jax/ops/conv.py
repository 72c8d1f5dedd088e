"""Two-dimensional convolution. This is the one place where the platform chooses the form."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from pclp_jax.ops import cpu_conv


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compiler_options(frugal: bool = False, deterministic: bool = False, quick: bool = False) -> dict[str, Any]:
    """For `jax.jit`. XLA leaves 512-bit vectors unused unless it is asked.

    If `frugal`, it orders the work to need less memory, which takes about a tenth more time.
    If `deterministic`, a GPU gives the same bits every time, as a CPU always does.
    If `quick`, a CPU's code gets only the cheapest optimisations, so that it compiles sooner and runs more slowly.
    """
    if jax.default_backend() == "gpu":
        # cuBLAS is used for matrix products. XLA would otherwise compile and time many kernels of its own for each.
        return {"xla_gpu_enable_triton_gemm": False} | ({"xla_gpu_deterministic_ops": True} if deterministic else {})
    if not on_cpu():
        return {}
    order = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"} if frugal else {}
    if quick:
        # XLA's older way of writing loops takes half the time again. Later versions have only the new one.
        older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
        # At level 0, even the few steps of the demo lose more time than compiling saves.
        return {"xla_backend_optimization_level": 1, **older, **order}
    return {"xla_cpu_prefer_vector_width": 512, **order}


def conv(x: Array, kernel: Array, stride: int = 1, padding: int = 0) -> Array:
    """Convolves `x` (n, H, W, in) with a square `kernel` (k, k, in, out), zero-padded on every side."""
    form = cpu_conv.conv if on_cpu() else cpu_conv.plain
    return form(x, kernel.astype(x.dtype), stride, padding)


def product(x: Array, matrix: Array) -> Array:
    """`x @ matrix` over the last axis of `x`, in its type."""
    rows, matrix = x.reshape(-1, x.shape[-1]), matrix.astype(x.dtype)
    y = cpu_conv.product(rows, matrix) if on_cpu() else rows @ matrix
    return y.reshape(*x.shape[:-1], matrix.shape[1])


def by_picture(function: Callable[[Array], Array], x: Array, channels: int) -> Array:
    """`function(x)`, where it holds `channels` numbers for each position. See `cpu_conv.by_picture`."""
    return cpu_conv.by_picture(function, x, channels) if on_cpu() else function(x)


def max_pool(x: Array) -> Array:
    """The maximum over 3x3 windows at stride 2, padded by one on every side."""
    return (cpu_conv.max_pool if on_cpu() else cpu_conv.plain_max_pool)(x)
