"""A backbone's pretrained weights: read into our tree of variables, checked, and identified."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from pclp_jax.backbones import tensor_names
from pclp_jax.backbones.checkpoint import Tensors
from pclp_jax.backbones.tensor_names import Origin, Place
from pclp_jax.errors import UserError

Variables = dict[str, Any]


class Weights(NamedTuple):
    """A backbone's variables, and what tells them from any others.

    Attributes:
      variables: float32 NumPy arrays in the module's tree: `params`, and `batch_stats` for a ResNet.
      identity: a hash of those values, the same wherever they were read from.
    """

    variables: Variables
    identity: str


def identify(variables: Variables) -> Weights:
    """Hashes a backbone's variables, such as those of a saved model."""
    digest = hashlib.sha256()
    for path, leaf in sorted(traverse_util.flatten_dict(variables, sep="/").items()):
        digest.update(f"{path}{leaf.shape}".encode())
        digest.update(np.ascontiguousarray(leaf, np.float32).data)
    return Weights(variables, digest.hexdigest())


def read(tensors: Tensors, wanted: Variables, origin: Callable[[Place], Origin], name: str, whole: bool) -> Variables:
    """Fills a tree of variables from a file.

    Args:
      tensors: the file.
      wanted: the tree, with anything that has a `shape` at its leaves.
      origin: finds a variable in the file.
      name: what messages call the network.
      whole: refuse a file that has more layers. A deeper network has every tensor that we ask for.
    """

    def mismatch(fault: str) -> UserError:
        return UserError(
            f"{tensors.origin} does not hold {name} weights: {fault}. Set backbone.name to the architecture "
            "of the file, or leave backbone.weights empty."
        )

    variables, used = {}, set()
    for place, leaf in traverse_util.flatten_dict(wanted).items():
        key, convert = origin(place[1:])
        if key not in tensors.shapes:
            raise mismatch(f"it lacks {key}")
        stored = tensors.read(key)
        try:
            value = convert(stored)
        except (ValueError, IndexError):
            value = None
        if value is None or value.shape != leaf.shape:
            raise mismatch(f"{key} has the shape {stored.shape}")
        variables[place] = np.ascontiguousarray(value)
        used.add(key)
    extra = sorted(key for key in tensors.shapes.keys() - used if key.startswith(tensor_names.BODY))
    if whole and extra:
        raise mismatch(f"it also has {extra[0]}")
    return traverse_util.unflatten_dict(variables)
