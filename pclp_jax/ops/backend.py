"""What depends on the JAX backend: the form in which operations are written, and the options of the compiler."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax

Form = Literal["plain", "cpu", "cudnn"]
"""How a module writes its operations. All forms compute the same values from the same variables.

"plain" has only standard operations, so it can be lowered for any device, or exported. "cpu" has the rewrites that are
faster on a CPU. "cudnn" is "plain" with the fused attention of recent NVIDIA GPUs.
"""

_FUSED_CAPABILITY = 8.0  # The GPU generation (Ampere) from which cuDNN has fused attention.


def on_cpu() -> bool:
    """Whether JAX's default backend is the CPU."""
    return jax.default_backend() == "cpu"


def best_form() -> Form:
    """Returns the form that is fastest on the default backend."""
    if on_cpu():
        return "cpu"
    device = jax.local_devices()[0]
    is_cuda = "cuda" in device.client.platform_version.lower()
    return "cudnn" if is_cuda and float(device.compute_capability) >= _FUSED_CAPABILITY else "plain"


def compiler_options(low_memory: bool = False, deterministic: bool = False, quick: bool = False) -> dict[str, Any]:
    """Returns the `compiler_options` of `jax.jit` for the default backend.

    Args:
      low_memory: order a CPU's work to need less memory, which takes about a tenth more time.
      deterministic: make a GPU give the same bits every time, as a CPU always does.
      quick: give a CPU's code only the cheapest optimisations, so that it compiles sooner and runs more slowly.
    """
    if jax.default_backend() == "gpu":
        # cuBLAS is used for matrix products. XLA would otherwise compile and time many kernels of its own for each.
        return {"xla_gpu_enable_triton_gemm": False} | ({"xla_gpu_deterministic_ops": True} if deterministic else {})
    if not on_cpu():
        return {}
    order = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"} if low_memory else {}
    if quick:
        # XLA's older way of writing loops takes half the time again. Later versions have only the new one.
        older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
        # At level 0, even the few steps of the demo lose more time than compiling saves.
        return {"xla_backend_optimization_level": 1, **older, **order}
    return {"xla_cpu_prefer_vector_width": 512, **order}  # XLA leaves 512-bit vectors unused unless it is asked.


def jit_exact(function: Callable[..., Any], out_shardings: Any = None) -> Callable[..., Any]:
    """Compiles `function` with exact float32 products, so that its results do not depend on the kind of device."""

    def exact(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return jax.jit(exact, out_shardings=out_shardings, compiler_options=compiler_options())


def jit_exact_lazily(function: Callable[..., Any]) -> Callable[..., Any]:
    """Applies `jit_exact` at the first call, for a function that is defined as its module is imported.

    `jit_exact` starts JAX's backend. That takes a GPU's memory, and is too early for `jax.distributed` and `XLA_FLAGS`.
    """
    jitted = functools.cache(lambda: jit_exact(function))
    return lambda *arguments: jitted()(*arguments)
