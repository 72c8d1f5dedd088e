"""DRML (Wang et al., AAAI 2020): two classifiers are pushed to differ, and their shared features to agree."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat
from scipy.special import expit

from pclp_jax import axis
from pclp_jax.axis import masked_mean
from pclp_jax.data.batches import Batch
from pclp_jax.features import Features
from pclp_jax.methods.base import FitResult, Stage, State, Task
from pclp_jax.methods.rule import BatchOutputs, Memory, Rule, warm_up
from pclp_jax.nets.heads import GAIN, Head, Outputs, zero_dense
from pclp_jax.nets.network import Network
from pclp_jax.training.optimizer import Optimizer
from pclp_jax.training.stage import Metrics

_WIDTH = 32  # The rank of the relation network, which in the source reads all c x c products.
_LEAK = 0.1  # The slope of the projector's rectifier below 0.
_JITTER = 0.1  # The spread of the classifiers' first offsets: two that started equal could never be pushed apart.
_RELATION_WEIGHT = 0.2  # The weight of the relation network's error, against either classifier's.
_WAIT = 3  # The source moves no row for the first third of its rounds.
_PREDICTIONS = ("first", "second", "logits")


class Relation(Head):
    """DRML's projector, two classifiers and relation network. Both hidden layers have `width` units.

    The logits are the relation network's. It also gives the classifiers', "first" and "second", and as "all" the
    three side by side, (n, 3c), so that one pass scores them.
    """

    stored_as: ClassVar[str] = "relation"

    width: int

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        hidden = nn.leaky_relu(nn.Dense(self.width, name="projector_a")(GAIN * x.vector), _LEAK)
        projected = x.vector + zero_dense(x.vector.shape[-1], "projector_b")(hidden) / (GAIN * self.width)

        def classifier(name: str) -> Array:
            logits = self.linear(projected, name)
            return logits + self.param(f"{name}_offset", nn.initializers.normal(_JITTER), (self.classes,))

        first, second = classifier("linear1"), classifier("linear2")
        pairs = nn.Dense(self.width, name="relation_a")(nn.sigmoid(first))
        pairs *= nn.Dense(self.width, name="relation_b")(nn.sigmoid(second))
        logits = (first + second) / 2 + zero_dense(self.classes, "relation_c")(nn.relu(pairs))
        return {"logits": logits, "first": first, "second": second, "all": jnp.hstack([first, second, logits])}


def classifier_loss(outputs: Outputs, targets: Array) -> Array:
    """The loss L_C: the mean squared error of `Relation`'s three predictions, over the `targets` that are not NaN."""

    def error(name: str) -> Array:
        return masked_mean((jax.nn.sigmoid(outputs[name]) - jnp.nan_to_num(targets)) ** 2, ~jnp.isnan(targets))

    return error("first") + error("second") + _RELATION_WEIGHT * error("logits")


def discrepancy(outputs: Outputs, unknown: Array) -> Array:
    """The mean distance between the two classifiers' probabilities, over the (n, c) entries marked `unknown`."""
    return masked_mean(jnp.abs(jax.nn.sigmoid(outputs["first"]) - jax.nn.sigmoid(outputs["second"])), unknown)


def _reverse_gradient(tree: Any) -> Any:
    """A gradient reversal layer: the values stay, and a gradient passes with its sign turned round."""
    return jax.tree.map(lambda leaf: 2 * jax.lax.stop_gradient(leaf) - leaf, tree)


@dataclasses.dataclass(frozen=True)
class DrmlStep:
    """The source's four updates as one: the classifiers climb the discrepancy, and all below them descend it."""

    network: Network
    optimizer: Optimizer
    weight: float

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        learner, unknown = state.learner, jnp.isnan(batch.labels)
        moved = state.memory["moved"][batch.rows, None]
        targets = jnp.where(unknown & moved, state.memory["targets"][batch.rows], batch.labels)

        def run(params: Any, inputs: Any) -> tuple[Outputs, Any]:
            return self.network.train_pass({**learner.variables, "params": params}, inputs, key)

        def objective(params: Any) -> tuple[Array, Any]:
            outputs, statistics = run(params, batch.strong)
            # The head again, on the same features, with the classifiers as adversaries.
            head = params["head"]
            classifiers = {name: _reverse_gradient(head[name]) for name in head if name.startswith("linear")}
            contested, _ = run({"head": {**head, **classifiers}}, Features(outputs["pooled"]))
            metrics = {"loss": classifier_loss(outputs, targets), "discrepancy": discrepancy(contested, unknown)}
            return metrics["loss"] + self.weight * metrics["discrepancy"], (metrics, statistics)

        gradients, (metrics, statistics) = jax.grad(objective, has_aux=True)(learner.variables["params"])
        return State(self.optimizer.update(learner, gradients, statistics), state.memory), axis.average(metrics)


@dataclasses.dataclass(frozen=True)
class Drml(Rule):
    """DRML's rule. Its memory is "moved", (n,), the rows that joined the labelled ones, and their "targets", (n, c)."""

    link: ClassVar[str] = "bce"

    discrepancy: NonNegativeFloat = 0.1
    """The weight of the discrepancy between DRML's two classifiers."""
    agreement: NonNegativeFloat = 1 / 312
    """The mean squared disagreement of the two classifiers below which an example joins the labelled ones."""

    def network(self, task: Task) -> Network:
        return task.network.clone(head=Relation(task.network.classes, _WIDTH))

    def supervised(self, batch: BatchOutputs) -> Array:
        return classifier_loss(batch.strong, batch.labels)

    def memory(self, task: Task) -> Memory:
        return {"moved": np.zeros(len(task.labels), bool), "targets": np.zeros(task.labels.shape, np.float32)}

    def admit(self, outputs: dict[str, np.ndarray], rows: np.ndarray, memory: Memory) -> Memory:
        """Moves the `rows` on whose `outputs` the classifiers agree, for good, with the relation network's labels."""
        moved, targets = np.array(memory["moved"]), np.array(memory["targets"])
        disagreement = ((expit(outputs["first"]) - expit(outputs["second"])) ** 2).mean(axis=1)
        new = (disagreement < self.agreement) & ~moved[rows]
        moved[rows[new]] = True
        targets[rows[new]] = expit(outputs["logits"][new])
        return {"moved": moved, "targets": targets}

    def fit(self, task: Task) -> FitResult:
        network, optimizer = self.network(task), task.optimizer()
        rows, epochs = task.unlabeled_rows, task.config.train.epochs
        variables = warm_up(task, self, network)
        if not (len(rows) and epochs):
            return FitResult(network, variables, self.link)

        def refresh(state: State, epoch: int) -> Memory:
            if _WAIT * epoch < epochs:
                return state.memory
            side_by_side = task.score(network, state.learner.average, rows, "all")
            outputs = dict(zip(_PREDICTIONS, np.hsplit(side_by_side, len(_PREDICTIONS)), strict=True))
            return self.admit(outputs, rows, state.memory)

        batches = task.joint_batches(network)
        state = State(optimizer.start(variables, batches.steps(epochs)), self.memory(task))
        stage = Stage("train", network, DrmlStep(network, optimizer, self.discrepancy), state, batches, epochs, refresh)
        return FitResult(network, jax.device_get(task.runner.run(stage).learner.average), self.link)
