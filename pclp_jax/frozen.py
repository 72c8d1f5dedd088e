"""Running a frozen backbone."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pclp_jax.data.cache import Extractor
from pclp_jax.maps import Maps
from pclp_jax.nets import backbones, conv
from pclp_jax.nets.weights import Weights


@functools.cache
def compiled(name: str) -> Callable[..., Any]:
    def run(variables: Any, pixels: np.ndarray) -> Any:
        # Accelerators would otherwise round the products, and the cache would depend on who filled it.
        with jax.default_matmul_precision("highest"):
            return backbones.trunk(name).apply(variables, pixels, False)

    return jax.jit(run, compiler_options=conv.compiler_options())


def extractor(name: str, weights: Weights, size: int) -> Extractor:
    batch = 4 if conv.on_cpu() else 32  # On a CPU, small batches stay in its caches.
    run = functools.partial(compiled(name), jax.device_put(weights.variables))
    pixels = np.zeros((batch, size, size, 3), np.uint8)
    maps = jax.eval_shape(lambda v: backbones.trunk(name).apply(v, pixels, False), weights.variables)
    shapes = Maps(*(part.shape[1:] for part in maps))
    return Extractor(run, batch, size, shapes, f"{name}-{weights.identity[:24]}")
