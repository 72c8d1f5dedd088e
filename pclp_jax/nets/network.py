"""The predictor that every method leaves: a trunk if one trains, the scaling, and a head."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from pclp_jax.maps import Maps
from pclp_jax.nets import backbones, heads, scaling

Variables = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Trunk:
    """A backbone that trains. `backbones.trunk` explains the fields."""

    name: str
    dtype: str = "float32"
    frozen_stages: int = 0
    train_norm: bool = True
    remat: bool = False

    def module(self) -> nn.Module:
        return backbones.trunk(**dataclasses.asdict(self))


class Network(nn.Module):
    """Pixels, or `Maps` that are already computed, to the head's outputs.

    Attributes:
      scaling: a kind from `nets.scaling`. Its statistics are the collection "scaling".
      head: a key of `HEADS`, which says what `width` and `size` mean.
      dropout: of the scaled features in training, with one mask for the whole batch.
    """

    classes: int
    scaling: str
    trunk: Trunk | None = None
    head: str = "linear"
    width: int = 0
    size: int = 0
    dropout: float = 0.0

    @property
    def parts(self) -> tuple[str, ...]:
        """The fields of `Maps` that the head reads besides the vector."""
        if self.head == "readouts" and self.size:
            return ("patches",)
        return ("quadrants",) if self.head == "regions" else ()

    @nn.compact
    def __call__(self, inputs: Any, train: bool = False) -> heads.Outputs:
        maps = inputs
        if self.trunk is not None and not isinstance(inputs, Maps):
            maps = self.trunk.module().clone(parent=self, name="trunk")(inputs, train)
        width = maps.vector.shape[-1]
        statistics = {
            "shift": self.variable("scaling", "shift", jnp.zeros, width).value,
            "scale": self.variable("scaling", "scale", jnp.ones, width).value,
        }
        mask: Any = 1.0
        if train and self.dropout:
            mask = jax.random.bernoulli(self.make_rng("dropout"), 1 - self.dropout, (width,)) / (1 - self.dropout)
        vector, quadrants = (
            None if part is None else mask * scaling.apply(self.scaling, statistics, part, jnp) for part in maps[:2]
        )
        head = heads.HEADS[self.head](self.classes, self.width, self.size, name="head")
        outputs = head(Maps(vector, quadrants, maps.patches), train)
        return {**outputs, "pooled": maps.vector, "scaled": vector}

    @nn.nowrap
    def train_pass(self, variables: Variables, inputs: Any, key: jax.Array) -> tuple[heads.Outputs, Variables]:
        """The outputs in training mode, and the running statistics after them."""
        outputs, updated = self.apply(variables, inputs, True, rngs={"dropout": key}, mutable=["batch_stats"])
        return outputs, dict(updated)

    @nn.nowrap
    def evaluate(self, variables: Variables, inputs: Any) -> heads.Outputs:
        return self.apply(variables, inputs)  # type: ignore[return-value]
