"""The shape that most methods share: a warm-up on the labelled rows, then a loss over all rows.

A `Rule` says only what the loss is, and what it remembers. `RuleStep` does the rest.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pclp_jax import axis, losses
from pclp_jax.data.batches import Batch, Batches
from pclp_jax.learner import Recipe
from pclp_jax.methods import start
from pclp_jax.methods.base import Fit, Method, Metrics, Stage, State, Task
from pclp_jax.nets.heads import Outputs
from pclp_jax.nets.network import Network, Variables

Memory = dict[str, Any]
# Scores rows of the training set with the teacher.
Teacher = Callable[[np.ndarray], np.ndarray]

LOSSES = {"bce": losses.binary_cross_entropy, "asl": losses.asymmetric}


class Seen(NamedTuple):
    """A batch, as the networks saw it.

    Attributes:
      strong: the student's outputs on the strong view. Only these carry a gradient.
      weak: the outputs of the rule's `reader` on the weak view.
    """

    rows: Array
    labels: Array
    strong: Outputs
    weak: Outputs

    @property
    def logits(self) -> Array:
        return self.strong["logits"]

    @property
    def unknown(self) -> Array:
        return jnp.isnan(self.labels)


class Loss(NamedTuple):
    value: Array
    memory: Memory
    metrics: Metrics


def masked_mean(values: Array, mask: Array, over: int | None = None) -> Array:
    """0, with a finite gradient, if the mask is empty."""
    return jnp.where(mask, values, 0).sum(over) / jnp.maximum(axis.average(mask.sum(over) * 1.0), 1 / axis.size())


@dataclasses.dataclass(frozen=True)
class Rule(Method):
    link: ClassVar[str] = "asl"  # A key of `LOSSES`.
    reader: ClassVar[str] = ""  # Who sees the weak view: "student", "teacher" or nobody.

    def network(self, task: Task) -> Network:
        return task.network

    def memory(self, task: Task) -> Memory:
        return {}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        """Runs on the host before each epoch."""
        return memory

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        raise NotImplementedError

    def supervised(self, seen: Seen) -> Array:
        """The warm-up's loss."""
        return LOSSES[self.link](seen.logits, seen.labels).sum(axis=1).mean()

    def pseudo_labeled(self, seen: Seen, memory: Memory, targets: Array, weights: Any = 1.0) -> Loss:
        """The loss of CAP's protocol: known entries and weighted pseudo-labels, summed alike."""
        weights = jnp.where(seen.unknown, weights, 0)
        pseudo = weights * LOSSES[self.link](seen.logits, jnp.where(weights > 0, targets, 0))
        metrics = {"used": masked_mean(weights, seen.unknown), "positive": masked_mean(targets, weights > 0)}
        return Loss(self.supervised(seen) + pseudo.sum(axis=1).mean(), memory, metrics)

    def hand_over(self, variables: Variables) -> Variables:
        """From the warm-up's teacher to the student of the next stage."""
        return variables

    def fit(self, task: Task) -> Fit:
        network = self.network(task)
        variables = warm_up(task, self, network)
        if len(task.pool):
            batches = task.joint_batches(network, weak=bool(self.reader))
            variables = train(
                task, "train", self, network, self.hand_over(variables), batches, task.config.train.epochs
            )
        return Fit(network, variables, self.link)


@dataclasses.dataclass(frozen=True)
class LabeledOnly(Rule):
    """Another rule's supervised loss, alone."""

    rule: Rule

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        return Loss(self.rule.supervised(seen), memory, {})


@dataclasses.dataclass(frozen=True)
class RuleStep:
    rule: Rule
    network: Network
    recipe: Recipe

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        learner, weak = state.learner, {}
        if self.rule.reader:
            reader = learner.average if self.rule.reader == "teacher" else learner.variables
            weak = self.network.evaluate(reader, batch.weak)

        def objective(params: Any) -> tuple[Array, tuple[Loss, Variables]]:
            strong, statistics = self.network.train_pass({**learner.variables, "params": params}, batch.strong, key)
            loss = self.rule.loss(Seen(batch.rows, batch.labels, strong, weak), state.memory)
            return loss.value, (loss, statistics)

        gradients, (loss, statistics) = jax.grad(objective, has_aux=True)(learner.variables["params"])
        metrics = {"loss": loss.value, "gradient_norm": optax.tree.norm(axis.average(gradients)), **loss.metrics}
        return State(self.recipe.update(learner, gradients, statistics), loss.memory), axis.average(metrics)


def train(
    task: Task,
    name: str,
    rule: Rule,
    network: Network,
    variables: Variables,
    batches: Batches,
    epochs: int,
    memory: Memory | None = None,
    recipe: Recipe | None = None,
) -> Variables:
    """Runs one stage from `variables`, with a new optimiser and teacher, and returns the teacher."""
    if epochs == 0:
        return variables
    recipe = recipe or task.recipe()

    def refresh(state: State, epoch: int) -> Memory:
        teacher = functools.partial(task.score, network, state.learner.average)
        return rule.refresh(task, teacher, jax.device_get(state.memory), epoch)

    learner = recipe.start(variables, batches.steps(epochs))
    state = State(learner, rule.memory(task) if memory is None else memory)
    refreshes = type(rule).refresh is not Rule.refresh
    stage = Stage(
        name, network, RuleStep(rule, network, recipe), state, batches, epochs, refresh if refreshes else None
    )
    return jax.device_get(task.runner.run(stage).learner.average)


def warm_up(task: Task, rule: Rule, network: Network) -> Variables:
    settings = task.config.train
    batches = task.batches(network, (task.labeled, settings.warmup_batch), cutout=False)
    variables = start.initial(task, network, rule.link)
    return train(task, "warmup", LabeledOnly(rule), network, variables, batches, settings.warmup_epochs)
