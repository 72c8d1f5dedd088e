"""The optimiser of our own runs: AdamW on a one-cycle schedule, with an average of the weights."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pclp_jax import train_state
from pclp_jax.train_state import TrainState

_RISING = 0.2  # The share of a run in which the learning rate rises, as in CAP's protocol.
_RESOLUTION = 1_000_000  # optax's schedule counts steps, so a run is taken to have this many.
_BETA1_RANGE = (0.95, 0.85)  # What PyTorch's OneCycleLR does to Adam's first beta unless told not to.


def one_cycle(progress: Array) -> Array:
    """The share of the peak learning rate: a cosine up for the first fifth of a run, and a cosine down."""
    return jnp.asarray(optax.cosine_onecycle_schedule(_RESOLUTION, 1.0, pct_start=_RISING)(progress * _RESOLUTION))


def cycled_beta1(progress: Array) -> Array:
    """Adam's first beta, lowest where `one_cycle` peaks."""
    ends, middle = _BETA1_RANGE
    from_peak = jnp.where(progress < _RISING, 1 - progress / _RISING, (progress - _RISING) / (1 - _RISING))
    return middle + (ends - middle) * (1 - jnp.cos(jnp.pi * from_peak)) / 2


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """AdamW's settings as plain values, so that steps with equal ones share a compiled program.

    Attributes:
      learning_rate: the peak learning rate.
      trunk_learning_rate: the peak learning rate of the module "trunk".
      ema: the largest decay of the average; 0 keeps no average.
      accumulate: steps whose gradients make one update.
      frozen: the trunk's modules that never change.
      ema_ramp: whether the average's decay starts low.
      cycle_beta1: take `cycled_beta1` in place of `beta1`.
    """

    learning_rate: float
    trunk_learning_rate: float = 0.0
    weight_decay: float = 0.0
    ema: float = 0.0
    accumulate: int = 1
    frozen: tuple[str, ...] = ()
    beta1: float = 0.9
    ema_ramp: bool = True
    cycle_beta1: bool = False

    def transformation(self) -> optax.GradientTransformationExtraArgs:
        """The optax optimiser. Its schedule reads the extra argument `progress`, from 0 to 1."""

        def init(params: Any) -> Any:
            # By NumPy: for a large network, JAX would compile a program for each shape of zeros.
            shapes = jax.eval_shape(self._at_peak(self.beta1).init, params)
            return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

        def update(gradients: Any, opt_state: Any, params: Any, *, progress: Array) -> tuple[Any, Any]:
            beta1 = cycled_beta1(progress) if self.cycle_beta1 else self.beta1
            updates, opt_state = self._at_peak(beta1).update(gradients, opt_state, params)
            return optax.tree.scale(one_cycle(progress), updates), opt_state

        return optax.GradientTransformationExtraArgs(init, update)

    def start(self, variables: Any, total: int) -> TrainState:
        """The state before the first of `total` steps."""
        return train_state.create(self.transformation(), variables, total, self.ema)

    def update(self, learner: TrainState, gradients: Any, collections: Any = None) -> TrainState:
        """Applies one update. `collections` holds the running statistics that the forward pass produced."""
        return train_state.update(self.transformation(), learner, gradients, collections, self.ema, self.ema_ramp)

    def _at_peak(self, beta1: Any) -> Any:
        def group(path: Any, _: Any) -> str:
            if path[0].key != "trunk":
                return "rest"
            return "frozen" if path[1].key in self.frozen else "trunk"

        def adamw(learning_rate: float) -> optax.GradientTransformation:
            return optax.adamw(learning_rate, beta1, weight_decay=self.weight_decay)

        optimizer = optax.partition(
            {
                "rest": adamw(self.learning_rate),
                "trunk": adamw(self.trunk_learning_rate),
                "frozen": optax.set_to_zero(),
            },
            lambda params: jax.tree.map_with_path(group, params),
        )
        return optax.MultiSteps(optimizer, self.accumulate) if self.accumulate > 1 else optimizer
