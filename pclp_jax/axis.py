"""Lets one step, written as if for one device, also run under `jax.pmap` or `jax.shard_map`.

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
    """Declares that a step traced in this block has its batch divided along the axis `name`.

    A tuple names several axes, and an empty one says that the batch is whole. None changes nothing.
    """
    token = _chosen.set(_chosen.get() if name is None else name)
    try:
        yield
    finally:
        _chosen.reset(token)


def bound() -> Any:
    """The name of the axis along which the batch is divided, or None if it is whole.

    That is the axis given to `named`. Without one, it is the only axis that could be meant: that of an enclosing named
    `pmap` or `shard_map`, or any mapped axis called `NAME`. A `pmap` with no axis name does not count, nor does a
    `vmap` under another name, so runs over seeds stay apart.

    Raises:
      ValueError: several axes could be meant. To guess might average the gradients of separate runs.
    """
    if (name := _chosen.get()) is not None:
        return None if name == () else name
    mesh = jax.sharding.get_abstract_mesh()
    # JAX gives the axis of a `pmap` without `axis_name` a private name.
    public = [name for name in mesh.axis_names if not str(name).startswith("_")]
    candidates = public if set(public) & set(mesh.manual_axes) else []
    if NAME not in candidates and _is_mapped(NAME):
        candidates.append(NAME)
    if len(candidates) > 1:
        raise ValueError(
            f"The step runs under the axes {', '.join(map(repr, candidates))}, and cannot tell which of them divides "
            "the batch. Give that one as axis_name to pclp.build or pard.build, or axis_name=() if none does."
        )
    return candidates[0] if candidates else None


def _is_mapped(name: Hashable) -> bool:
    try:
        jax.lax.axis_size(name)
    except NameError:
        return False
    return True


def varying(tree: Any, inputs: Any) -> Any:
    """Marks `tree` as differing between devices along each axis on which some of a step's `inputs` do.

    A step differentiates by the result. `shard_map` would otherwise sum the gradient of replicated parameters over
    those axes, seeds included, before `average` sees it. Outside `shard_map` this changes nothing.
    """

    def axes(leaf: Any) -> frozenset[Hashable]:
        return jax.typeof(leaf).manual_axis_type.varying

    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree
    wanted = {name for leaf in jax.tree.leaves(inputs) for name in axes(leaf)}
    return jax.tree.map(lambda leaf: jax.lax.pcast(leaf, tuple(wanted - axes(leaf)), to="varying"), tree)


def average(tree: Any) -> Any:
    """Turns means over one device's rows into means over the whole batch."""
    return tree if (name := bound()) is None else jax.lax.pmean(tree, name)


def size() -> int:
    """The number of parts into which the batch is divided."""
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
