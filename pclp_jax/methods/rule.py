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
from pclp_jax.axis import masked_mean
from pclp_jax.data.batches import Batch, Batches
from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Method, Stage, State, Task
from pclp_jax.nets.heads import Outputs
from pclp_jax.nets.network import Network, Variables
from pclp_jax.train_state import TrainState
from pclp_jax.training.optimizer import Optimizer
from pclp_jax.training.stage import Metrics

Memory = dict[str, Any]
# Scores rows of the training set with the teacher.
Teacher = Callable[[np.ndarray], np.ndarray]

LOSSES = {"bce": losses.binary_cross_entropy, "asl": losses.asymmetric}


class BatchOutputs(NamedTuple):
    """A batch's labels, with the networks' outputs on it.

    Attributes:
      rows: the batch's indices among the training rows.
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
    """The scalar to minimise, the memory for the next step, and scalars to log."""

    value: Array
    memory: Memory
    metrics: Metrics


@dataclasses.dataclass(frozen=True)
class Rule(Method):
    """A method given by its `loss`. Its fields are its settings."""

    link: ClassVar[str] = "asl"  # A key of `LOSSES`.
    reader: ClassVar[str] = ""  # Who sees the weak view: "student", "teacher" or nobody.

    def network(self, task: Task) -> Network:
        """The network to train. Clone `task.network` to give it another head."""
        return task.network

    def memory(self, task: Task) -> Memory:
        """The first values of the arrays that the loss carries from step to step."""
        return {}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        """Returns the memory for the next epoch. It runs on the host, before each one."""
        return memory

    def loss(self, seen: BatchOutputs, memory: Memory) -> Loss:
        """The loss of a batch of labelled and unlabelled rows. It is traced, so it must be pure."""
        raise NotImplementedError

    def supervised(self, seen: BatchOutputs) -> Array:
        """The loss on the known entries, which the warm-up minimises."""
        return LOSSES[self.link](seen.logits, seen.labels).sum(axis=1).mean()

    def pseudo_labeled(self, seen: BatchOutputs, memory: Memory, targets: Array, weights: Any = 1.0) -> Loss:
        """The loss of CAP's protocol: known entries and weighted pseudo-labels, summed alike."""
        weights = jnp.where(seen.unknown, weights, 0)
        pseudo = weights * LOSSES[self.link](seen.logits, jnp.where(weights > 0, targets, 0))
        metrics = {"used": masked_mean(weights, seen.unknown), "positive": masked_mean(targets, weights > 0)}
        return Loss(self.supervised(seen) + pseudo.sum(axis=1).mean(), memory, metrics)

    def hand_over(self, variables: Variables) -> Variables:
        """Turns the warm-up's teacher into the first student of the next stage."""
        return variables

    def fit(self, task: Task) -> FitResult:
        network = self.network(task)
        variables = warm_up(task, self, network)
        if len(task.unlabeled_rows):
            batches = task.joint_batches(network, weak=bool(self.reader))
            variables = self.hand_over(variables)
            variables = train(task, "train", self, network, variables, batches, task.config.train.epochs)
        return FitResult(network, variables, self.link)


@dataclasses.dataclass(frozen=True)
class LabeledOnly(Rule):
    """A rule that minimises only the supervised loss of another."""

    rule: Rule

    def loss(self, seen: BatchOutputs, memory: Memory) -> Loss:
        return Loss(self.rule.supervised(seen), memory, {})


@dataclasses.dataclass(frozen=True)
class RuleStep:
    """One update of `network` by the gradient of the rule's loss."""

    rule: Rule
    network: Network
    optimizer: Optimizer

    def outputs(self, learner: TrainState, params: Any, batch: Batch, key: Array) -> tuple[BatchOutputs, Variables]:
        """The batch as the student with these `params` and the rule's reader see it, and the running statistics."""
        weak = {}
        if self.rule.reader:
            reader = learner.average if self.rule.reader == "teacher" else learner.variables
            weak = self.network.evaluate(reader, batch.weak)
        strong, statistics = self.network.train_pass({**learner.variables, "params": params}, batch.strong, key)
        return BatchOutputs(batch.rows, batch.labels, strong, weak), statistics

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        learner = state.learner

        def objective(params: Any) -> tuple[Array, tuple[Loss, Variables]]:
            outputs, statistics = self.outputs(learner, params, batch, key)
            loss = self.rule.loss(outputs, state.memory)
            return loss.value, (loss, statistics)

        gradients, (loss, statistics) = jax.grad(objective, has_aux=True)(learner.variables["params"])
        metrics = {"loss": loss.value, "gradient_norm": optax.tree.norm(axis.average(gradients)), **loss.metrics}
        return State(self.optimizer.update(learner, gradients, statistics), loss.memory), axis.average(metrics)


def train(
    task: Task,
    name: str,
    rule: Rule,
    network: Network,
    variables: Variables,
    batches: Batches,
    epochs: int,
    memory: Memory | None = None,
    optimizer: Optimizer | None = None,
) -> Variables:
    """Runs one stage from `variables`, with a new optimiser and teacher, and returns the teacher."""
    if epochs == 0:
        return variables
    optimizer = optimizer or task.optimizer()

    def refresh(state: State, epoch: int) -> Memory:
        teacher = functools.partial(task.score, network, state.learner.average)
        return rule.refresh(task, teacher, jax.device_get(state.memory), epoch)

    learner = optimizer.start(variables, batches.steps(epochs))
    state = State(learner, rule.memory(task) if memory is None else memory)
    own_refresh = None if type(rule).refresh is Rule.refresh else refresh
    stage = Stage(name, network, RuleStep(rule, network, optimizer), state, batches, epochs, own_refresh)
    return jax.device_get(task.runner.run(stage).learner.average)


def warm_up(task: Task, rule: Rule, network: Network, variables: Variables | None = None) -> Variables:
    """Trains on the labelled rows, from `variables` or from `start.initial`, and returns the teacher."""
    settings = task.config.train
    variables = variables or start.initial(task, network, rule.link)
    if not len(task.labeled):
        return variables
    batches = task.batches(network, (task.labeled, settings.warmup_batch), cutout=False)
    return train(task, "warmup", LabeledOnly(rule), network, variables, batches, settings.warmup_epochs)
