"""Lets one step, written as if for one device, also run under `jax.pmap(step, axis_name=NAME)`.

Under `jit`, sharded or not, an array is the whole batch and these functions do the plain thing.
"""

from typing import Any

import jax
from jax import Array

NAME = "devices"


def bound() -> str | None:
    """`NAME` inside `pmap`, and None elsewhere."""
    try:
        jax.lax.axis_size(NAME)
    except NameError:
        return None
    return NAME


def average(tree: Any) -> Any:
    """Turns means over one device's rows into means over the whole batch."""
    return jax.lax.pmean(tree, NAME) if bound() else tree


def size() -> int:
    """The whole batch is this many times the rows in sight."""
    return jax.lax.axis_size(NAME) if bound() else 1


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws, rows first. A row gets the same ones however the batch is divided."""
    if not bound():
        return jax.random.normal(key, shape)
    return jax.random.normal(key, (size(), *shape))[jax.lax.axis_index(NAME)]
