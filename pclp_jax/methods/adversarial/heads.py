"""The heads of PCLP's classifier S and encoder E: this library's, the authors' code's and the paper's.

Each gives the label "logits", and as "mean" those logits beside z, which has `latent` numbers.
"""

from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax import axis
from pclp_jax.features import Features
from pclp_jax.methods.closed_form import patches
from pclp_jax.nets.heads import GAIN, Head, Outputs, zero_dense

LOG_VARIANCE = -2.0  # `RidgeEncoder` starts with noise of 0.37, which blurs a logit for D and hides no label.
_MOMENTUM = 0.9  # PyTorch's default for batch norm, in Flax's terms.


def _norm(x: Array, train: bool, name: str) -> Array:
    return nn.BatchNorm(not train, momentum=_MOMENTUM, axis_name=axis.bound(), name=name)(x)


def _pytorch_dense(features: int, name: str) -> nn.Dense:
    """Returns a layer whose weights start as PyTorch's do: uniform, with a third of the variance of Flax's."""
    return nn.Dense(features, kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"), name=name)


class BestPatches(nn.Module):
    """A term that scores every patch, and averages each class's best ones. `DirectHead` explains the fields."""

    classes: int
    top: int
    pool: int
    root: bool

    @nn.compact
    def __call__(self, x: Features) -> Array:
        regions = patches.regions(x.patches, self.root, self.pool)
        params = {
            "patch_kernel": self.param("kernel", nn.initializers.zeros, (regions.shape[-1], self.classes)),
            "patch_mix": self.param("mix", lambda _: jnp.eye(self.classes)),
        }
        return patches.patch_term(params, "patch", regions, self.top)


class PatchLinear(Head):
    """The predictor's head where it starts as `pclp_direct`: a linear read-out, plus `BestPatches`."""

    stored_as: ClassVar[str] = "patch_linear"
    takes_one_patch: ClassVar[bool] = True

    top: int
    pool: int
    root: bool

    @property
    def parts(self) -> tuple[str, ...]:
        return ("patches",)

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        best = BestPatches(self.classes, self.top, self.pool, self.root, name="patches")
        return {"logits": self.linear(x.vector) + best(x)}


class RidgeEncoder(Head):
    """The default head: ridge regression's read-out, plus an MLP of `width` that starts at zero. It is Gaussian.

    With a `top` above 0 it adds `BestPatches`, as `PatchLinear` does.
    """

    stored_as: ClassVar[str] = "encoder"
    takes_one_patch: ClassVar[bool] = True

    width: int
    latent: int
    top: int = 0
    pool: int = 1
    root: bool = False

    @property
    def parts(self) -> tuple[str, ...]:
        return ("patches",) if self.top else ()

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        hidden = nn.Dense(self.width, name="input")(GAIN * x.vector)
        hidden = nn.relu(_norm(hidden, train, "norm"))
        inner = nn.relu(nn.Dense(self.width, name="block_a")(hidden))
        hidden = nn.relu(hidden + nn.Dense(self.width, name="block_b")(inner))
        # The factor keeps a step of the wide layer from moving the logits further than the linear part's.
        logits = self.linear(x.vector) + zero_dense(self.classes, "labels")(hidden / self.width**0.5)
        if self.top:
            logits += BestPatches(self.classes, self.top, self.pool, self.root, name="patches")(x)
        latent = nn.Dense(self.latent, name="latent")(hidden)
        log_variance = zero_dense(self.classes + self.latent, "log_variance")(hidden / self.width**0.5)
        return {"logits": logits, "mean": jnp.hstack([logits, latent]), "log_variance": log_variance + LOG_VARIANCE}


class AuthorsEncoder(Head):
    """The head in the authors' code: a random MLP of `width` with three batch norms, and a Gaussian output."""

    stored_as: ClassVar[str] = "authors_encoder"

    width: int
    latent: int

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        def layer(x: Array, name: str) -> Array:
            return _norm(_pytorch_dense(self.width, name)(x), train, f"{name}_norm")

        hidden = nn.relu(layer(x.vector, "input"))
        hidden = nn.relu(hidden + layer(nn.relu(layer(hidden, "block_a")), "block_b"))
        mean, log_variance = jnp.split(_pytorch_dense(2 * (self.classes + self.latent), "output")(hidden), 2, axis=1)
        return {"logits": mean[:, : self.classes], "mean": mean, "log_variance": log_variance}


class PaperEncoder(Head):
    """The head in the paper: S and E apart, each a random MLP of four layers of `width`, with no noise.

    The trunk belongs to S. E reads its features and passes no gradient to it.
    """

    stored_as: ClassVar[str] = "paper_encoder"

    width: int
    latent: int

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        def mlp(hidden: Array, outputs: int, name: str) -> Array:
            for layer in range(3):
                hidden = nn.relu(_pytorch_dense(self.width, f"{name}{layer}")(hidden))
            return _pytorch_dense(outputs, f"{name}3")(hidden)

        logits = mlp(x.vector, self.classes, "labels")
        latent = mlp(jax.lax.stop_gradient(x.vector), self.latent, "latent")
        return {"logits": logits, "mean": jnp.hstack([logits, latent])}


class RandomLinear(Head):
    """The predictor's head where nothing is fitted in closed form."""

    stored_as: ClassVar[str] = "random_linear"

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        return {"logits": _pytorch_dense(self.classes, "output")(x.vector)}


# The head for each value of `pclp.head`.
ENCODER_HEADS: dict[str, Callable[..., Head]] = {
    "ridge": RidgeEncoder,
    "authors": AuthorsEncoder,
    "paper": PaperEncoder,
}
