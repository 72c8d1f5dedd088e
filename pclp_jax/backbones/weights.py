"""A backbone's pretrained weights: read into our tree of variables, checked, and hashed."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from pclp_jax.backbones.checkpoint import Tensors
from pclp_jax.errors import UserError, format_list

Variables = dict[str, Any]

VariablePath = tuple[str, ...]
"""A variable's path in a Flax tree, below its collection."""


class TensorSource(NamedTuple):
    """A tensor's name in a checkpoint, and the function that makes one of our variables from it."""

    name: str
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray


def digest(variables: Variables) -> str:
    """Hashes the values of a backbone's variables, so that the result is the same wherever they were read from."""
    hashed = hashlib.sha256()
    for path, leaf in sorted(traverse_util.flatten_dict(variables, sep="/").items()):
        hashed.update(f"{path}{leaf.shape}".encode())
        hashed.update(np.ascontiguousarray(leaf, np.float32).data)
    return hashed.hexdigest()


def read(
    tensors: Tensors,
    wanted: Variables,
    locate: Callable[[VariablePath], TensorSource],
    name: str,
    body_prefixes: tuple[str, ...] = (),
) -> Variables:
    """Fills the tree of shapes `wanted` from `tensors`, with float32 NumPy arrays. Messages call the network `name`.

    A tensor that is left over is an error if its name begins with one of the `body_prefixes`.
    """

    def mismatch(fault: str) -> UserError:
        return UserError(
            f"{tensors.origin} does not hold {name} weights: {fault}. Set backbone.name to the architecture "
            "of the file, check backbone.image_size, or leave backbone.weights empty."
        )

    variables, used = {}, set()
    for path, leaf in traverse_util.flatten_dict(wanted).items():
        key, convert = locate(path[1:])
        if key not in tensors.shapes:
            raise mismatch(f"it lacks {key}, and has {format_list(sorted(tensors.shapes), 2)}")
        stored = tensors.read(key)
        try:
            value = convert(stored)
        except (ValueError, IndexError):
            value = None
        if value is None or value.shape != leaf.shape:
            raise mismatch(f"{key} has the shape {stored.shape}, for a variable of the shape {leaf.shape}")
        variables[path] = np.ascontiguousarray(value)
        used.add(key)
    if extra := sorted(key for key in tensors.shapes.keys() - used if key.startswith(body_prefixes)):
        raise mismatch(f"it also has {extra[0]}")
    return traverse_util.unflatten_dict(variables)
