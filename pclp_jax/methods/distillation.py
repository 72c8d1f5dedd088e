"""Knowledge distillation: a head on a small frozen backbone, fitted to another model's probabilities.

The head is that of `pclp_direct`, a linear term plus each class's best region. A teacher labels every picture, so
there is enough to fit both terms together by gradient descent, on the cross-entropy with its soft labels.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from scipy.special import logit

from pclp_jax.data.sources import Source
from pclp_jax.encoders.base import Encoder
from pclp_jax.methods.closed_form import patches
from pclp_jax.methods.closed_form.direct import DirectHead
from pclp_jax.methods.closed_form.self_training import WHITENED_AXES
from pclp_jax.methods.closed_form.spaces import PcaSpace
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics import scaling

_BATCH, _EPOCHS, _FEWEST_STEPS = 64, 15, 400
_LEARNING_RATE = 0.24
_PENALTY = 0.15  # On the squared weights, against the summed loss of all pictures. Features have a length of about 1.
_START_PENALTY, _START_LENGTH = 0.1, 2.4  # Of the ridge regression on mean regions, from which the region term starts.
_EPSILON = 1e-6


class StudentFeatures(NamedTuple):
    """What the head reads of n pictures: `vectors` (n, D), and float16 `regions` (n, R, C) of `pool` patches a side."""

    vectors: np.ndarray
    regions: np.ndarray
    pool: int

    @classmethod
    def of(cls, encoder: Encoder, source: Source) -> "StudentFeatures":
        """Reads all of a source that `encoder` made."""
        pool = patches.pool_for(source.patch_count)
        read = patches.reader(source, functools.partial(patches.regions, root=encoder.scaling == "root", pool=pool))
        regions = [read(rows).astype(np.float16) for rows in patches.batches(np.arange(len(source)))]
        return cls(np.asarray(source.vectors()), np.concatenate(regions), pool)

    @classmethod
    def joined(cls, parts: Sequence["StudentFeatures"]) -> "StudentFeatures":
        """Returns the pictures of all the parts in turn."""
        vectors, regions, pools = zip(*parts, strict=True)
        return cls(np.concatenate(vectors), np.concatenate(regions), pools[0])


class Student(NamedTuple):
    """A fitted network, and its (n, c) logits for all the pictures, whether it was fitted to them or not."""

    network: Network
    variables: Variables
    logits: np.ndarray


def fit(features: StudentFeatures, targets: np.ndarray, rows: np.ndarray, scaling_kind: str, seed: int) -> Student:
    """Fits a head to the teacher's (n, c) probabilities `targets`. Nothing but `rows` shapes it."""
    statistics = scaling.fit(scaling_kind, features.vectors[rows])
    scaled = scaling.apply_to_all(scaling_kind, statistics, features.vectors)
    vectors = PcaSpace.of(scaled[rows], WHITENED_AXES, damping=1)
    regions = patches.Patches.of(lambda some: features.regions[some].astype(np.float32), rows, 2 * WHITENED_AXES)
    length = np.sqrt(np.trace(regions.covariance)) + _EPSILON
    targets = targets[rows].astype(np.float32)

    start = {
        "bias": logit(targets.mean(axis=0).clip(_EPSILON, 1 - _EPSILON)),
        "vector": np.zeros((vectors.z.shape[1], targets.shape[1]), np.float32),
        "region": _directions(regions.means, targets),
    }
    steps = max(_FEWEST_STEPS, _EPOCHS * len(rows) // _BATCH)
    batches = np.random.default_rng(seed).integers(len(rows), size=(steps, _BATCH))
    weights = jax.device_get(_descend(start, batches, vectors.z, regions.z / length, targets))

    linear, bias = vectors.basis.lift(weights["vector"], weights["bias"])
    patch_kernel, bias = regions.means.basis.lift(weights["region"] / length, bias)
    params = {"linear": linear, "patch_kernel": patch_kernel, "patch_mix": np.ones_like(bias), "bias": bias}
    params["patch_root"] = np.array(scaling_kind == "root", np.float32)
    best_regions = [(each.astype(np.float32) @ patch_kernel).max(axis=0) for each in features.regions]
    return Student(
        Network(DirectHead(len(bias), top=1, pool=features.pool), scaling_kind),
        {"params": {"head": params}, "scaling": statistics},
        bias + scaled @ linear + np.array(best_regions),
    )


def _directions(means: PcaSpace, targets: np.ndarray) -> np.ndarray:
    """Returns (k, c) weights that point to each class. From zero, every region would tie for the best."""
    floor = _START_PENALTY * means.gram.diagonal().mean() + _EPSILON
    weights = np.linalg.solve(
        means.gram + floor * np.eye(len(means.gram)), means.z.T @ (targets - targets.mean(axis=0))
    )
    return (_START_LENGTH * weights / (np.linalg.norm(weights, axis=0) + _EPSILON)).astype(np.float32)


@jax.jit
def _descend(weights: Any, batches: jax.Array, vectors: jax.Array, regions: jax.Array, targets: jax.Array) -> Any:
    """Takes a step of Adam for each of the (steps, batch) `batches` of rows."""
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, len(batches)))

    def loss(weights: Any, rows: jax.Array) -> jax.Array:
        logits = weights["bias"] + vectors[rows] @ weights["vector"] + (regions[rows] @ weights["region"]).max(axis=1)
        penalty = _PENALTY / 2 * ((weights["vector"] ** 2).sum() + (weights["region"] ** 2).sum())
        return optax.sigmoid_binary_cross_entropy(logits, targets[rows]).sum(axis=1).mean() + penalty / len(targets)

    def step(state: tuple[Any, Any], rows: jax.Array) -> tuple[tuple[Any, Any], None]:
        weights, opt_state = state
        updates, opt_state = optimizer.update(jax.grad(loss)(weights, rows), opt_state)
        return (optax.apply_updates(weights, updates), opt_state), None

    return jax.lax.scan(step, (weights, optimizer.init(weights)), batches)[0][0]
