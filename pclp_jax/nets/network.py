"""The predictor that every method leaves: a trunk if one trains, the scaling, and a head."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from pclp_jax.backbones.architecture import ModuleOptions
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.features import Features
from pclp_jax.nets import heads
from pclp_jax.numerics import scaling

Variables = dict[str, Any]

_LARGE_BATCH = 800_000  # With more pixels, ResNet-50's step needs over the 2 GB that `training.allocator` keeps.
_PART = 2**18  # The most pixels in one part of a large batch.


@dataclasses.dataclass(frozen=True)
class Trunk(ModuleOptions):
    """A backbone that trains as part of a network, with the options of its module."""

    backbone: Backbone

    @property
    def frozen_modules(self) -> tuple[str, ...]:
        """The top-level keys of its `params` that get no gradient. Keep weight decay off them too."""
        return self.backbone.architecture.frozen_modules(self.frozen_stages)

    def exact(self) -> "Trunk":
        """Returns the trunk in float32, for scoring."""
        return Trunk(self.backbone, form=self.form)

    def microbatch_size(self, shape: tuple[int, ...], train: bool) -> int:
        """Returns how many rows of a batch (n, H, W, 3) go through together. The features do not depend on it.

        In the CPU's form a large batch goes in parts, which the backward pass computes again. That is quicker than
        having the system hand over gigabytes of fresh memory at every step.
        """
        count, area = shape[0], shape[1] * shape[2]
        # Frozen stages keep nothing for the backward pass, so they would be computed again for no gain.
        whole = train and (self.backbone.architecture.mixes_rows(self) or self.frozen_stages)
        if self.form != "cpu" or count * area <= _LARGE_BATCH or whole:
            return count
        return max(rows for rows in range(1, max(1, _PART // area) + 1) if count % rows == 0)


class Network(nn.Module):
    """A predictor, which maps pixels, or `Features` that are already computed, to its head's outputs.

    Attributes:
      head: a `heads.Head`.
      scaling: a kind from `numerics.scaling`. Its statistics are the collection "scaling".
      trunk: the backbone, if it trains.
      dropout: the dropout rate of the scaled features in training, with one mask for the whole batch.
    """

    head: Any
    scaling: str
    trunk: Trunk | None = None
    dropout: float = 0.0

    @property
    def classes(self) -> int:
        """The number of logits."""
        return self.head.classes

    @property
    def parts(self) -> tuple[str, ...]:
        """The fields of `Features` that the head reads besides the vector."""
        return self.head.parts

    @nn.compact
    def __call__(self, inputs: Any, train: bool = False) -> heads.Outputs:
        """Maps pixels (n, H, W, 3) in 0..255, or `Features`, to the head's outputs.

        Beside them are "pooled", the vector (n, D) before the scaling, and "scaled", as the head read it.
        """
        features = inputs
        if self.trunk is not None and not isinstance(inputs, Features):
            features = self._through_trunk(self.trunk, inputs, train)
        width = features.vector.shape[-1]
        statistics = {
            "shift": self.variable("scaling", "shift", jnp.zeros, width).value,
            "scale": self.variable("scaling", "scale", jnp.ones, width).value,
        }
        mask: Any = 1.0
        if train and self.dropout:
            keep = 1 - self.dropout
            mask = jax.random.bernoulli(self.make_rng("dropout"), keep, (width,)) / keep

        def scaled(part: Any) -> Any:
            return None if part is None else mask * scaling.apply(self.scaling, statistics, part, jnp)

        read = features._replace(vector=scaled(features.vector), quadrants=scaled(features.quadrants))
        return {**self.head(read, train), "pooled": features.vector, "scaled": read.vector}

    @nn.nowrap
    def _through_trunk(self, trunk: Trunk, pixels: Any, train: bool) -> Features:
        module, rows = trunk.backbone.module(trunk), trunk.microbatch_size(pixels.shape, train)
        if rows == pixels.shape[0] or self.is_initializing():
            return module.clone(parent=self, name="trunk")(pixels, train)
        variables = {name: each["trunk"] for name, each in self.variables.items() if "trunk" in each}
        some = jax.checkpoint(lambda pixels: module.apply(variables, pixels, train))
        parts = jax.lax.map(some, pixels.reshape(-1, rows, *pixels.shape[1:]))
        return jax.tree.map(lambda part: part.reshape(len(pixels), *part.shape[2:]), parts)

    @nn.nowrap
    def train_pass(self, variables: Variables, inputs: Any, key: jax.Array) -> tuple[heads.Outputs, Variables]:
        """Returns the outputs in training mode, and the running statistics after them."""
        outputs, updated = self.apply(variables, inputs, True, rngs={"dropout": key}, mutable=["batch_stats"])
        return outputs, dict(updated)

    @nn.nowrap
    def evaluate(self, variables: Variables, inputs: Any) -> heads.Outputs:
        """Returns the outputs with running statistics and no dropout."""
        return self.apply(variables, inputs)  # type: ignore[return-value]
