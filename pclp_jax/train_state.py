"""One network's training state, and its update by any optax optimiser."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pclp_jax import axis


class TrainState(NamedTuple):
    """The state of one network in training.

    Attributes:
      variables: the student's "params" and any other Flax collections.
      average: the teacher, an exponential moving average (EMA) of `variables`; None where none is needed.
      opt_state: the optimiser's state.
      count: the steps made.
      total: the steps planned. It is data, so that runs of any length share one compiled step.
    """

    variables: Any
    average: Any
    opt_state: Any
    count: Any
    total: Any

    @property
    def progress(self) -> Array:
        """The share of the planned steps that has been made."""
        return self.count / self.total


def create(optimizer: optax.GradientTransformation, variables: Any, total: int = 1, ema: float = 0.0) -> TrainState:
    """The state before the first of `total` steps. It keeps an average if `ema` is above 0."""
    # The average is a copy, so that the state can be donated.
    average = jax.tree.map(lambda leaf: leaf.copy(), variables) if ema else None
    return TrainState(variables, average, optimizer.init(variables["params"]), np.int32(0), np.int32(max(total, 1)))


def update(
    optimizer: optax.GradientTransformation,
    state: TrainState,
    gradients: Any,
    collections: Any = None,
    ema: float = 0.0,
    ema_ramp: bool = True,
) -> TrainState:
    """One step of `optimizer`, which is offered `state.progress` as the extra argument `progress`.

    Args:
      gradients: those computed on this device's rows. They are averaged over the devices here.
      collections: the running statistics that the forward pass produced.
      ema: the decay of the average; 0 keeps none.
      ema_ramp: whether the decay starts low. The average then spans about the last tenth of the steps so far, so a
        short run forgets its start.
    """
    params = state.variables["params"]
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        axis.average(gradients), state.opt_state, params, progress=state.progress
    )
    variables = {**state.variables, **(collections or {}), "params": optax.apply_updates(params, updates)}
    average = None
    if ema:
        share = 1 - (jnp.minimum(ema, (1 + state.count) / (10 + state.count)) if ema_ramp else ema)
        average = jax.tree.map(lambda old, new: old + share * (new - old), state.average, variables)
    return TrainState(variables, average, opt_state, state.count + 1, state.total)
