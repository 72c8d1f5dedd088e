"""What the training loop runs: a stage, with its state and its step."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from pclp_jax.data.batches import Batch, Batches
from pclp_jax.nets.network import Network
from pclp_jax.train_state import TrainState

Metrics = dict[str, Array]


class State(NamedTuple):
    """All that a stage carries from step to step. Checkpoints name its arrays by these fields.

    Attributes:
      learner: the network that predicts.
      memory: a pytree of whatever else the method keeps: thresholds, tables, other networks.
    """

    learner: TrainState
    memory: Any


# A step maps (state, batch, key) to the next state and scalars to log, of which one is "loss".
# A step must be hashable, and hold no arrays: equal steps then share their compiled program.
Step = Callable[[State, Batch, Array], tuple[State, Metrics]]


@dataclasses.dataclass(frozen=True)
class Stage:
    """A stretch of training with one step and one optimiser.

    Attributes:
      name: unique in a run; the stage's checkpoints and metrics are filed under it.
      network: the network whose variables are in `state.learner`.
      step: the function that makes one update.
      state: the state before the first step.
      batches: the batch of each step.
      epochs: the number of epochs. The last may be a part of one.
      refresh: runs on the host before each epoch, with the epoch's number, and gives the new memory.
    """

    name: str
    network: Network
    step: Step
    state: State
    batches: Batches
    epochs: float
    refresh: Callable[[State, int], Any] | None = None
