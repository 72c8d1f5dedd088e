"""Multiple-instance learning: readouts on patches, from labels of whole pictures. s is the size of the sample."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from pclp_jax import _parallel
from pclp_jax.data.sources import Source
from pclp_jax.methods.closed_form.readouts import Readout
from pclp_jax.methods.closed_form.spaces import PcaSpace, WeightedRidge
from pclp_jax.numerics import linear, scaling

_FINE_GRID = 12  # From this many patches on a side they are merged into regions, which leaves a quarter of the work.
_COMPARED_CHANNELS = 96  # This many channels are enough to tell which region a patch is like.
_SOFTNESS = 0.02  # That choice's temperature, as a share of the patches' variance. A hard one could turn on rounding.
_OWN_BLOCK = 0.01  # The weight that a region gives its own block, so that one which wins no patch has a value.

_FEWEST_AXES, _MOST_AXES = 64, 512  # Patches are kept in memory along half of their axes, within these bounds.
_CELLS_FOR_AXES = 2**26  # The axes come from as many pictures as have this many numbers.
_PICTURES_FOR_COVARIANCE = 512
_COVARIANCE_FLOOR = 0.1  # Added to the patches' covariance, as a share of their mean variance.
_PICTURES_AT_ONCE = 16  # Their patches stay in the processor's cache.
_SCORES_AT_ONCE = 2**20


def pool_for(patches: int) -> int:
    """Returns the `pool` that `regions` should take for a map of this many patches."""
    side = math.isqrt(patches)
    return 2 if side * side == patches and side >= _FINE_GRID and side % 2 == 0 else 1


@jax.custom_jvp
def _square_root(x: jax.Array) -> jax.Array:
    """The root of the absolute value, with a slope that stays finite at 0, so that a backbone can train through it."""
    return jnp.sqrt(jnp.abs(x))


_square_root.defjvps(lambda tangent, _, x: tangent * jnp.sign(x) / (2 * jnp.sqrt(jnp.abs(x) + scaling.ROOT_OFFSET)))


def pooling(patches: int, top: int) -> tuple[int, int]:
    """Returns the `top` of `patch_term` and the `pool` of `regions`, by which that many of a map's patches count."""
    pool = pool_for(patches)
    return math.ceil(min(top, patches) / pool**2), pool


def regions(patches: jax.Array, root: Any, pool: int) -> jax.Array:
    """Merges patches (n, P, C) into P / pool² float32 regions, after a square root if `root`.

    A region starts as the mean of a block of `pool` x `pool` patches. One step of k-means then gives it the patches
    that are most like it, so that it does not straddle an object's edge.
    """
    patches = patches.astype(jnp.float32)
    patches = jnp.where(root, _square_root(patches), patches)
    if pool == 1 or patches.shape[1] == 1:
        return patches
    side = math.isqrt(patches.shape[1])
    along = np.repeat(np.eye(side // pool, dtype=np.float32), pool, axis=1) / pool
    blocks = np.kron(along, along)  # (regions, P): the weights of each block's mean.

    compared = patches[..., :_COMPARED_CHANNELS]
    centres = blocks @ compared
    similarity = centres @ compared.swapaxes(1, 2) - (centres**2).sum(axis=-1, keepdims=True) / 2
    temperature = _SOFTNESS * compared.var(axis=1).sum(axis=-1)[:, None, None] + 1e-12
    weights = jax.nn.softmax(similarity / temperature, axis=1) + _OWN_BLOCK * blocks
    return weights / weights.sum(axis=-1, keepdims=True) @ patches


def patch_term(params: Mapping[str, Any], name: str, patches: jax.Array, top: int) -> jax.Array:
    """Top-k pools the scores of patches (n, P, C) into (n, c), with the parameters `name`_kernel and `name`_mix."""
    scores = (patches @ params[f"{name}_kernel"]).swapaxes(1, 2)
    top = min(top, patches.shape[1])
    best = scores.max(axis=-1) if top == 1 else jax.lax.top_k(scores, top)[0].mean(axis=-1)
    mix = params[f"{name}_mix"]
    return best * mix if mix.ndim == 1 else best @ mix


def reader(source: Source, prepare: Callable[[jax.Array], jax.Array]) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from one of the `batches` of rows to their patches in `source`, after `prepare`."""

    @jax.jit
    def compiled(patches: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            return prepare(patches)

    def read(rows: np.ndarray) -> np.ndarray:
        padded = source.plain(np.resize(rows, _PICTURES_AT_ONCE), ["patches"])  # One shape, so it compiles once.
        return np.asarray(compiled(padded.patches))[: len(rows)]

    return read


def batches(rows: np.ndarray) -> list[np.ndarray]:
    """Splits `rows` into the batches that a `reader` takes."""
    return [rows[block] for block in _parallel.blocks(len(rows), _PICTURES_AT_ONCE)]


@dataclasses.dataclass(frozen=True)
class Patches:
    """The patches of s pictures, in memory. They depend on no label, so a session reads them once.

    Attributes:
      means: the space of each picture's mean patch.
      z: (s, P, k), all patches in the coordinates of that space.
      covariance: (k, k), the covariance of those coordinates.
    """

    means: PcaSpace
    z: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, whitened: int) -> "Patches":
        """Reads the patches of `rows`, each once, with a `reader`. `whitened` is passed to `PcaSpace.of`."""
        _, count, channels = read(rows[:1]).shape
        parts = batches(np.random.default_rng(0).permutation(len(rows)))
        first = [read(rows[each]) for each in parts[: 1 + _CELLS_FOR_AXES // (len(parts[0]) * count * channels)]]
        mean, axes, energy = PcaSpace.of(np.vstack([each.mean(axis=1) for each in first]), whitened, damping=1).basis
        kept = int(np.clip(channels // 2, _FEWEST_AXES, _MOST_AXES))
        basis = linear.Basis(mean, axes[:, :kept].copy(), energy[:kept])

        z = np.empty((len(rows), count, len(basis.energy)), np.float32)
        for part in parts:
            patches = first.pop(0) if first else read(rows[part])
            z[part] = basis.project(patches.reshape(-1, channels)).reshape(len(part), count, -1)
        means, some = z.mean(axis=1), z[:: 1 + len(z) // _PICTURES_FOR_COVARIANCE].reshape(-1, z.shape[-1])
        return cls(PcaSpace(basis, means, means.T @ means), z, some.T @ some / len(some))

    def best(self, weights: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean score of each picture's `top` best patches, and the index of the very best.

        `weights` are (fits, k, c), and both results are (fits, s, c).
        """
        (fits, width, classes), (pictures, count, _) = weights.shape, self.z.shape
        stacked = weights.swapaxes(1, 2).reshape(-1, width)
        scores = np.empty((len(stacked), pictures), np.float32)
        best_patch = np.empty(scores.shape, np.int32)
        for block in _parallel.blocks(pictures, max(1, _SCORES_AT_ONCE // (count * len(stacked)))):
            each = (stacked @ self.z[block].reshape(-1, width).T).reshape(len(stacked), -1, count)
            best_patch[:, block] = each.argmax(axis=-1)
            if top == 1:
                scores[:, block] = np.take_along_axis(each, best_patch[:, block, None], axis=-1)[..., 0]
            else:
                scores[:, block] = np.sort(each)[..., -top:].mean(axis=-1)
        shape = fits, classes, pictures
        return np.ascontiguousarray(scores.reshape(shape).swapaxes(1, 2)), best_patch.reshape(shape).swapaxes(1, 2)

    def discriminant(self, best_patch: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """Returns Fisher's linear discriminant, (fits, k, c), among the patches that `best_patch` indexes.

        `contrast` is each picture's weight, above 0 where it has the class. Both are (fits, s, c).
        """
        (pictures, count, width), (fits, _, classes) = self.z.shape, best_patch.shape
        # One sparse row for each fit and class, which picks one patch of every picture.
        columns = best_patch.swapaxes(1, 2) + count * np.arange(pictures)
        entries = contrast.swapaxes(1, 2).ravel(), columns.ravel(), pictures * np.arange(fits * classes + 1)
        difference = scipy.sparse.csr_array(entries, (fits * classes, pictures * count)) @ self.z.reshape(-1, width)
        floor = _COVARIANCE_FLOOR * self.covariance.diagonal().mean() + 1e-12
        direction = np.linalg.solve(self.covariance + floor * np.eye(width, dtype=np.float32), difference.T)
        return direction.reshape(width, fits, classes).swapaxes(0, 1)

    def normalized(self, weights: np.ndarray) -> np.ndarray:
        """Scales weights (fits, k, c) so that their scores of single patches have a standard deviation of 1."""
        variance = (weights * (self.covariance @ weights)).sum(axis=1, keepdims=True)
        return weights / np.sqrt(np.maximum(variance, 1e-30))


class PatchLearner:
    """Learns which patches show a class, a little better at each call.

    A readout is first fitted to each picture's mean patch, and applied to every patch. The best ones count, so a
    small object is not drowned by its background. From then on a second one joins it, fitted to the patch that was
    best in each picture, as in multiple-instance learning.

    Args:
      patches: the sample's patches.
      ridge: the regression in `patches.means`.
      top: how many patches count in a picture.
      name: the name of the head's `patch_term`.
    """

    def __init__(self, patches: Patches, ridge: WeightedRidge, top: int, name: str) -> None:
        self._patches, self._ridge, self._top, self._name = patches, ridge, top, name
        self._best_patch: np.ndarray | None = None

    def refit(self, targets: np.ndarray) -> Readout:
        """Returns the standardised readout that is fitted to the pseudo-labels `targets`, (fits, s, c)."""
        patches, row_weights = self._patches, self._ridge.sample_weights
        weights = patches.normalized(self._ridge.solve(targets))
        if self._best_patch is not None:
            mean = (row_weights * targets).sum(axis=1, keepdims=True) / row_weights.sum(axis=1, keepdims=True)
            weights += patches.normalized(patches.discriminant(self._best_patch, row_weights * (targets - mean)))
        scores, self._best_patch = patches.best(weights, self._top)
        kernels, bias = patches.means.basis.lift(weights, np.zeros(1))
        output = {f"{self._name}_mix": np.ones_like(bias), "bias": bias}
        return Readout(scores, output, {f"{self._name}_kernel": kernels}).standardized()
