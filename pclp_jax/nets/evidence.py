"""Maps of evidence: the logits that a network's own head gives to each patch of a picture, as if it filled the picture.

For a linear head on the mean of a feature map this is the class activation map (Zhou et al., 2016). It takes no
gradient, and so serves any head.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.backbones.backbone import Backbone
from pclp_jax.features import Features
from pclp_jax.nets.network import Network, Variables
from pclp_jax.ops import backend

_PATCHES_AT_ONCE = 32  # For a head that needs a whole map for each patch, which is large.


def grid_side(backbones: Sequence[Backbone], size: int) -> int:
    """Returns the number of cells on each side of a map: that of the finest backbone's patches."""
    return max(len(backbone.patch_centres(size)) for backbone in backbones)


@functools.cache
def compiled(network: Network, backbones: tuple[Backbone, ...], size: int) -> Callable[[Variables, Features], Array]:
    """Compiles the map from the variables and one picture's `Features`, with n = 1, to its (c, side, side) evidence.

    Args:
      network: its trunk, if it has one, is not run.
      backbones: the backbone of the features, and then that of their `second` if the head reads it.
      size: the side in pixels at which they saw the picture.
    """
    side = grid_side(backbones, size)

    def evidence(variables: Variables, features: Features) -> Array:
        def logits(features: Features) -> Array:
            return network.evaluate(variables, features)["logits"][0]

        def on_grid(backbone: Backbone, own: Features, logits_of: Callable[[Features], Array]) -> Array:
            centres = backbone.patch_centres(size)
            if len(centres) == 1:  # The backbone has no map, so no place stands out.
                return logits_of(own)[:, None, None]
            by_patch = _patch_logits(logits_of, own, backbone, network.head.takes_one_patch)
            weights = _interpolation(centres, side)
            return jnp.einsum("ri,ijk,cj->krc", weights, by_patch.reshape(len(centres), len(centres), -1), weights)

        total = on_grid(backbones[0], features, logits)
        if len(backbones) > 1:  # Each backbone's patches are tried while the other sees the whole picture.
            second = on_grid(backbones[1], features.second, lambda second: logits(features._replace(second=second)))
            total += second - logits(features)[:, None, None]
        return total

    return backend.jit_exact(evidence)


def _patch_logits(
    logits: Callable[[Features], Array], features: Features, backbone: Backbone, takes_one_patch: bool
) -> Array:
    """Returns the (P, c) logits of the P pictures that each have one patch of `features` everywhere."""
    count = features.patches.shape[1]

    def of_patch(patch: Array) -> Array:
        vector = backbone.architecture.vector_of_patch(features.vector[0], patch)
        filled = features._replace(
            vector=vector[None],
            quadrants=jnp.broadcast_to(vector, (1, 4, len(vector))),
            patches=jnp.broadcast_to(patch, (1, 1 if takes_one_patch else count, len(patch))),
        )
        return logits(filled)

    together = count if takes_one_patch else _PATCHES_AT_ONCE
    return jax.lax.map(of_patch, features.patches[0], batch_size=together)


def _interpolation(centres: np.ndarray, side: int) -> np.ndarray:
    """Returns the (side, len(centres)) weights that interpolate values at `centres` to `side` even cells of 0..1."""
    cells = (np.arange(side) + 0.5) / side
    return np.stack([np.interp(cells, centres, one) for one in np.eye(len(centres))], axis=1).astype(np.float32)
