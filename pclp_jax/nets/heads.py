"""Heads, which map scaled features to label logits. A method with a head of its own keeps it in its own file.

Every head that trains is a linear read-out plus terms that start at zero. Its modules named `linear...`
are set in closed form before training, so all methods start from the same predictions.
"""

from typing import ClassVar

import flax.linen as nn
from jax import Array

from pclp_jax.features import Features

# Features have length 1. Read at this length, a head wants the same learning rates as any other layer.
GAIN = 16.0

Outputs = dict[str, Array]


def zero_dense(features: int, name: str) -> nn.Module:
    """Returns a dense layer whose output starts at zero."""
    return nn.Dense(features, kernel_init=nn.initializers.zeros, name=name)


class Head(nn.Module):
    """A head maps scaled `Features` and `train` to "logits" (n, classes) and whatever else its method needs.

    A saved model records `stored_as` and the head's fields, which must therefore be plain JSON values.

    Attributes:
      takes_one_patch: whether one patch alone gets the logits of a map that has it everywhere. Evidence is then
        cheaper to compute. It matters only to a head that reads patches.
    """

    stored_as: ClassVar[str]
    takes_one_patch: ClassVar[bool] = False

    classes: int

    @property
    def parts(self) -> tuple[str, ...]:
        """The fields of `Features` that the head reads besides the vector."""
        return ()

    def linear(self, x: Array, name: str = "linear") -> Array:
        """Applies a read-out to `x` that starts as ridge regression, if its name begins with "linear"."""
        return zero_dense(self.classes, name)(GAIN * x)


class Linear(Head):
    """A head with one linear read-out of the pooled vector."""

    stored_as: ClassVar[str] = "linear"

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        return {"logits": self.linear(x.vector)}
