"""DRML (Wang et al., AAAI 2020): two classifiers are pushed to differ, and their shared features to agree."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from pclp_jax import axis
from pclp_jax.data.batches import Batch
from pclp_jax.learner import Recipe
from pclp_jax.maps import Maps
from pclp_jax.methods.base import Fit, Metrics, Stage, State, Task
from pclp_jax.methods.rule import Memory, Rule, Seen, masked_mean, warm_up
from pclp_jax.nets.heads import Outputs
from pclp_jax.nets.network import Network


def classifier_loss(outputs: Outputs, targets: Array) -> Array:
    """L_C: squared error of both classifiers, and a fifth of the relation network's."""
    known = ~jnp.isnan(targets)
    first, second, relation = (
        masked_mean((jax.nn.sigmoid(outputs[name]) - jnp.nan_to_num(targets)) ** 2, known)
        for name in ("first", "second", "logits")
    )
    return first + second + 0.2 * relation


def discrepancy(outputs: Outputs, unknown: Array) -> Array:
    return masked_mean(jnp.abs(jax.nn.sigmoid(outputs["first"]) - jax.nn.sigmoid(outputs["second"])), unknown)


@dataclasses.dataclass(frozen=True)
class DrmlStep:
    """The source's four updates as one: the classifiers climb the discrepancy, and all below them descend it."""

    network: Network
    recipe: Recipe
    weight: float

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        learner, unknown = state.learner, jnp.isnan(batch.labels)
        targets = jnp.where(
            unknown & state.memory["moved"][batch.rows, None], state.memory["targets"][batch.rows], batch.labels
        )

        def objective(params: Any) -> tuple[Array, Any]:
            outputs, statistics = self.network.train_pass({**learner.variables, "params": params}, batch.strong, key)
            # The head again, on the same features, with the sign of the classifiers' gradient turned round.
            head = {
                name: _reversed(value) if name.startswith("linear") else value for name, value in params["head"].items()
            }
            contested, _ = self.network.train_pass(
                {**learner.variables, "params": {"head": head}}, Maps(outputs["pooled"]), key
            )
            metrics = {"loss": classifier_loss(outputs, targets), "discrepancy": discrepancy(contested, unknown)}
            return metrics["loss"] + self.weight * metrics["discrepancy"], (metrics, statistics)

        gradients, (metrics, statistics) = jax.grad(objective, has_aux=True)(learner.variables["params"])
        return State(self.recipe.update(learner, gradients, statistics), state.memory), axis.average(metrics)


def _reversed(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: 2 * jax.lax.stop_gradient(leaf) - leaf, tree)


@dataclasses.dataclass(frozen=True)
class Drml(Rule):
    link: ClassVar[str] = "bce"

    discrepancy: float = 0.1
    agreement: float = 1 / 312  # A row joins the labelled ones once its mean squared disagreement is below this.

    def network(self, task: Task) -> Network:
        return task.network.clone(head="relation", width=32)

    def supervised(self, seen: Seen) -> Array:
        return classifier_loss(seen.strong, seen.labels)

    def admit(self, outputs: dict[str, np.ndarray], pool: np.ndarray, memory: Memory) -> Memory:
        """Moves rows on which the classifiers agree, for good, with the relation network's soft labels."""
        moved, targets = np.array(memory["moved"]), np.array(memory["targets"])
        agree = ((expit(outputs["first"]) - expit(outputs["second"])) ** 2).mean(axis=1) < self.agreement
        new = agree & ~moved[pool]
        moved[pool[new]], targets[pool[new]] = True, expit(outputs["logits"][new])
        return {"moved": moved, "targets": targets}

    def fit(self, task: Task) -> Fit:
        network, recipe, epochs = self.network(task), task.recipe(), task.config.train.epochs
        variables = warm_up(task, self, network)
        if not (len(task.pool) and epochs):
            return Fit(network, variables, self.link)

        def refresh(state: State, epoch: int) -> Memory:
            if 3 * epoch < epochs:  # The source waits for a third of its rounds.
                return state.memory
            outputs = np.split(task.score(network, state.learner.average, task.pool, "all"), 3, axis=1)
            return self.admit(dict(zip(("first", "second", "logits"), outputs, strict=True)), task.pool, state.memory)

        batches = task.joint_batches(network)
        memory = {"moved": np.zeros(len(task.labels), bool), "targets": np.zeros(task.labels.shape, np.float32)}
        state = State(recipe.start(variables, batches.steps(epochs)), memory)
        stage = Stage("train", network, DrmlStep(network, recipe, self.discrepancy), state, batches, epochs, refresh)
        return Fit(network, jax.device_get(task.runner.run(stage).learner.average), self.link)
