"""PML-MD (Xie, Sun and Huang, KDD 2021): a candidate counts as far as training on it helps a validation set."""

import dataclasses
import logging
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat, PositiveInt

from pclp_jax._ranges import Epochs
from pclp_jax.data.batches import Batch
from pclp_jax.features import Features
from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Method, Stage, State, Task
from pclp_jax.nets.network import Network
from pclp_jax.training.optimizer import Optimizer
from pclp_jax.training.stage import Metrics

MOST_VALIDATION_ROWS = 1024  # They are dense, and part of every checkpoint.

log = logging.getLogger("pclp_jax")


def ranking_loss(scores: Array, confidences: Array) -> Array:
    """A hinge on each pair of labels, weighted by how much more confident the first is; the mean over the rows.

    Args:
      scores: (n, c).
      confidences: (n, c), the paper's P, from 0 to 1. NaN is unknown.
    """
    known, confidences = ~jnp.isnan(confidences), jnp.nan_to_num(confidences)
    both_known = known[:, :, None] & known[:, None, :]
    # `maximum` has a slope at 0, where `relu` has none and the look-ahead would see nothing.
    weights = jnp.maximum(confidences[:, :, None] - confidences[:, None, :], 0) * both_known
    hinges = jax.nn.relu(1 - scores[:, :, None] + scores[:, None, :])
    return (weights * hinges).sum(axis=(1, 2)).mean() / max(scores.shape[1] - 1, 1)


def confidences(scores: Array, helpful: Array, candidates: Array) -> Array:
    """The paper's confidences P: how much each candidate would lower the validation loss, relative to its row's best.

    The look-ahead's gradient in P is that of the training loss's slope along `helpful`.

    Args:
      scores: (n, c).
      helpful: (n, c), the change of the scores under a step down the validation loss.
      candidates: (n, c), with NaN for unknown.
    """

    def slope(confidences: Array) -> Array:
        return jax.jvp(lambda scores: ranking_loss(scores, confidences), (scores,), (helpful,))[1]

    gains = jax.nn.relu(-jax.grad(slope)(jnp.zeros_like(scores))) * (candidates == 1)
    largest = jnp.maximum(gains.max(axis=1, keepdims=True), 1e-20)
    return jnp.where(jnp.isnan(candidates), jnp.nan, gains / largest)


class Validation(NamedTuple):
    """The rows that judge the candidates: `vectors` (m, d), unscaled, and their true `labels` (m, c)."""

    vectors: Any
    labels: Any


@dataclasses.dataclass(frozen=True)
class MetaStep:
    """Weighs a batch's candidates by a draw of the `Validation` rows in memory, and then learns from them."""

    network: Network
    optimizer: Optimizer

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        learner, validation = state
        params = learner.variables["params"]
        drawn = jax.random.randint(key, batch.rows.shape, 0, len(validation.labels))

        def scores(params: Any, inputs: Any = batch.strong) -> Array:
            return self.network.evaluate({**learner.variables, "params": params}, inputs)["logits"]

        def validation_gain(params: Any) -> Array:
            return -ranking_loss(scores(params, Features(validation.vectors[drawn])), validation.labels[drawn])

        now, helpful = jax.jvp(scores, (params,), (jax.grad(validation_gain)(params),))
        weights = confidences(now, helpful, batch.labels)
        loss, gradients = jax.value_and_grad(lambda params: ranking_loss(scores(params), weights))(params)
        return State(self.optimizer.update(learner, gradients), validation), {"loss": loss}


def _validation(task: Task) -> Validation:
    if task.val is None:
        log.warning("pml_md is meant to have validation rows with true labels. It uses the candidates instead.")
        source, labels, rows = task.source, task.labels, task.rng(1).permutation(task.labeled)
    else:
        source, labels = task.val
        rows = np.arange(len(labels))
    rows = rows[:MOST_VALIDATION_ROWS]
    features: Any = source.plain(rows)
    return Validation(features.vector, labels[rows])


@dataclasses.dataclass(frozen=True)
class PmlMd(Method):
    """Learns a linear ranking from candidates that a look-ahead on clean validation rows weighs."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    epochs: Epochs = 5
    """Epochs of training. Each is one pass over the labelled examples."""
    batch: PositiveInt = 100
    """Training examples in each batch. As many validation examples are drawn."""
    rate: NonNegativeFloat = 1e-3
    """The peak learning rate of the linear predictor."""

    def fit(self, task: Task) -> FitResult:
        network, step = task.network, MetaStep(task.network, task.optimizer(learning_rate=self.rate))
        batches = task.batches(network, (task.labeled, self.batch))
        learner = step.optimizer.start(start.initial(task, network, "bce"), batches.steps(self.epochs))
        state = task.runner.run(Stage("train", network, step, State(learner, _validation(task)), batches, self.epochs))
        return FitResult(network, jax.device_get(state.learner.average), "raw")
