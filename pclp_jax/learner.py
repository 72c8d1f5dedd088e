"""One network's training state, and its update: AdamW on a one-cycle schedule, with an average of the weights."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pclp_jax import axis

_RESOLUTION = 1_000_000


class Learner(NamedTuple):
    """Attributes:
    variables: the student: "params" and any other collections.
    average: the teacher, a moving average of `variables`; None where none is needed.
    moments: the optimiser's state.
    count: the steps made.
    total: the steps planned. It is data, so that runs of any length share one compiled step.
    """

    variables: Any
    average: Any
    moments: Any
    count: Any
    total: Any

    @property
    def progress(self) -> Array:
        return self.count / self.total


def one_cycle(progress: Array) -> Array:
    """The share of the peak rate: a cosine up for the first fifth of a run, and a cosine down."""
    return jnp.asarray(optax.cosine_onecycle_schedule(_RESOLUTION, 1.0, pct_start=0.2)(progress * _RESOLUTION))


def average_decay(count: Array, most: float) -> Array:
    """Averages over about the last tenth of the steps so far, so a short run forgets its start."""
    return jnp.minimum(most, (1 + count) / (10 + count))


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Attributes:
    rate: the peak learning rate.
    trunk_rate: the same for the module "trunk".
    ema: the largest decay of the average; 0 keeps no average.
    accumulate: steps whose gradients make one update.
    frozen: the trunk's modules that never change.
    """

    rate: float
    trunk_rate: float = 0.0
    weight_decay: float = 0.0
    ema: float = 0.0
    accumulate: int = 1
    frozen: tuple[str, ...] = ()
    beta1: float = 0.9

    def start(self, variables: Any, total: int) -> Learner:
        shapes = jax.eval_shape(self._optimizer().init, variables["params"])
        moments = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return Learner(variables, variables if self.ema else None, moments, np.int32(0), np.int32(max(total, 1)))

    def update(self, learner: Learner, gradients: Any, collections: Any = None) -> Learner:
        """`collections` holds the running statistics that the forward pass produced."""
        params = learner.variables["params"]
        updates, moments = self._optimizer().update(axis.average(gradients), learner.moments, params)
        params = optax.apply_updates(params, optax.tree.scale(one_cycle(learner.progress), updates))
        variables = {**learner.variables, **(collections or {}), "params": params}
        average = None
        if self.ema:
            share = 1 - average_decay(learner.count, self.ema)
            average = jax.tree.map(lambda old, new: old + share * (new - old), learner.average, variables)
        return Learner(variables, average, moments, learner.count + 1, learner.total)

    def _optimizer(self) -> Any:
        def group(path: Any, _: Any) -> str:
            if path[0].key != "trunk":
                return "rest"
            return "frozen" if path[1].key in self.frozen else "trunk"

        def adamw(rate: float) -> optax.GradientTransformation:
            return optax.adamw(rate, self.beta1, weight_decay=self.weight_decay)

        optimizer = optax.partition(
            {"rest": adamw(self.rate), "trunk": adamw(self.trunk_rate), "frozen": optax.set_to_zero()},
            lambda params: jax.tree.map_with_path(group, params),
        )
        return optax.MultiSteps(optimizer, self.accumulate) if self.accumulate > 1 else optimizer
