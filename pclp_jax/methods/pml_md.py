"""PML-MD (Xie, Sun and Huang, KDD 2021): a candidate counts as far as training on it helps a validation set."""

import dataclasses
import logging
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.data.batches import Batch
from pclp_jax.data.sources import Source
from pclp_jax.learner import Recipe
from pclp_jax.maps import Maps
from pclp_jax.methods import start
from pclp_jax.methods.base import Fit, Method, Metrics, Stage, State, Task
from pclp_jax.nets.network import Network

MOST_VALIDATION_ROWS = 1024

log = logging.getLogger("pclp_jax")


def ranking_loss(scores: Array, confidences: Array) -> Array:
    """A hinge on each pair of labels, weighted by how much more confident the first is. NaN is unknown."""
    known, confidences = ~jnp.isnan(confidences), jnp.nan_to_num(confidences)
    # `maximum` has a slope at 0, where `relu` has none and the look-ahead would see nothing.
    weights = jnp.maximum(confidences[:, :, None] - confidences[:, None, :], 0) * (
        known[:, :, None] & known[:, None, :]
    )
    hinges = jax.nn.relu(1 - scores[:, :, None] + scores[:, None, :])
    return (weights * hinges).sum(axis=(1, 2)).mean() / max(scores.shape[1] - 1, 1)


def confidences(scores: Array, helpful: Array, candidates: Array) -> Array:
    """`helpful` is the change of the scores under a step down the validation loss.

    The look-ahead's gradient in P is that of the training loss's slope along this change.
    """

    def slope(confidences: Array) -> Array:
        return jax.jvp(lambda scores: ranking_loss(scores, confidences), (scores,), (helpful,))[1]

    raw = jax.nn.relu(-jax.grad(slope)(jnp.zeros_like(scores))) * (candidates == 1)
    return jnp.where(jnp.isnan(candidates), jnp.nan, raw / jnp.maximum(raw.max(axis=1, keepdims=True), 1e-20))


@dataclasses.dataclass(frozen=True)
class MetaStep:
    network: Network
    recipe: Recipe

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        learner, params = state.learner, state.learner.variables["params"]
        rows = jax.random.randint(key, batch.rows.shape, 0, len(state.memory["labels"]))

        def scores(params: Any, inputs: Any = batch.strong) -> Array:
            return self.network.evaluate({**learner.variables, "params": params}, inputs)["logits"]

        def validation_gain(params: Any) -> Array:
            return -ranking_loss(scores(params, Maps(state.memory["vectors"][rows])), state.memory["labels"][rows])

        now, helpful = jax.jvp(scores, (params,), (jax.grad(validation_gain)(params),))
        weights = confidences(now, helpful, batch.labels)
        loss, gradients = jax.value_and_grad(lambda params: ranking_loss(scores(params), weights))(params)
        return State(self.recipe.update(learner, gradients), state.memory), {"loss": loss}


@dataclasses.dataclass(frozen=True)
class PmlMd(Method):
    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    epochs: int = 5
    batch: int = 100
    rate: float = 1e-3

    def faults(self) -> list[str]:
        return ["batch must be at least 1"] * (self.batch < 1)

    def fit(self, task: Task) -> Fit:
        source: Source = task.source
        labels, rows = task.labels, task.rng(1).permutation(task.labeled)
        if task.val is None:
            log.warning("pml_md is meant to have validation rows with true labels. It uses the candidates instead.")
        else:
            (source, labels), rows = task.val, np.arange(len(task.val[1]))
        rows = rows[:MOST_VALIDATION_ROWS]
        inputs: Any = source.plain(rows)
        network, step = task.network, MetaStep(task.network, task.recipe(rate=self.rate))
        batches = task.batches(network, (task.labeled, self.batch))
        learner = step.recipe.start(start.initial(task, network, "bce"), batches.steps(self.epochs))
        state = State(learner, {"vectors": inputs.vector, "labels": labels[rows]})
        state = task.runner.run(Stage("train", network, step, state, batches, self.epochs))
        return Fit(network, jax.device_get(state.learner.average), "raw")
