"""Lets one step, written as if for one device, also run under `jax.pmap` with any axis name.

Under `jit`, sharded or not, an array is the whole batch and these functions do the plain thing.
"""

import contextlib
import contextvars
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

NAME = "devices"

_chosen: contextvars.ContextVar[Hashable | None] = contextvars.ContextVar("axis", default=None)


@contextlib.contextmanager
def named(name: Hashable | None) -> Iterator[None]:
    """While a step is traced in this block, its batch is divided along the axis `name`. None changes nothing."""
    token = _chosen.set(_chosen.get() if name is None else name)
    try:
        yield
    finally:
        _chosen.reset(token)


def bound() -> Any:
    """The axis along which the batch is divided: the `named` one, or else that of an enclosing `pmap`, or None.

    A `pmap` with no axis name does not count, nor a `vmap` unless its axis is called `NAME`. So runs over seeds
    stay apart.
    """
    if (name := _chosen.get()) is not None:
        return name
    # JAX gives the axis of a `pmap` without `axis_name` a private name.
    if mapped := tuple(name for name in jax.sharding.get_abstract_mesh().manual_axes if not str(name).startswith("_")):
        return mapped if len(mapped) > 1 else mapped[0]
    try:
        jax.lax.axis_size(NAME)
    except NameError:
        return None
    return NAME


def average(tree: Any) -> Any:
    """Turns means over one device's rows into means over the whole batch."""
    return tree if (name := bound()) is None else jax.lax.pmean(tree, name)


def size() -> int:
    """The whole batch is this many times the rows in sight."""
    return 1 if (name := bound()) is None else jax.lax.axis_size(name)


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws, rows first. A row gets the same ones however the batch is divided."""
    if (name := bound()) is None:
        return jax.random.normal(key, shape)
    return jax.random.normal(key, (size(), *shape))[jax.lax.axis_index(name)]


def masked_mean(values: Array, mask: Array, over: int | None = None) -> Array:
    """The mean of `values` where `mask` holds, over all axes or the one axis `over`.

    An empty mask gives 0, with a finite gradient. The count is the whole batch's, so the `average` of
    the devices' results is the whole batch's mean.
    """
    count = average(mask.sum(over) * 1.0)
    return jnp.where(mask, values, 0).sum(over) / jnp.maximum(count, 1 / size())
