"""Random initial weights for the large networks, drawn by NumPy.

`Module.init` would compile a random-number program for every layer, which takes a minute on a CPU.
"""

import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np


def variables(module: nn.Module, rng: np.random.Generator, *inputs: Any) -> dict[str, Any]:
    """Draws variables with the distribution of `module.init(key, *inputs)`, choosing it by each variable's name."""

    def fill(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        name = path[-1].key
        if name == "kernel":
            return rng.standard_normal(leaf.shape, np.float32) / math.sqrt(math.prod(leaf.shape[:-1]))
        if name.startswith(("token", "positions")):
            return 0.02 * rng.standard_normal(leaf.shape, np.float32)
        value = leaf.size**-0.5 if name == "u" else 1 if name.startswith(("scale", "var")) else 0
        return np.full(leaf.shape, value, np.float32)

    shapes = jax.eval_shape(lambda key: module.init({"params": key, "noise": key}, *inputs), jax.random.key(0))
    return dict(jax.tree.map_with_path(fill, shapes))
