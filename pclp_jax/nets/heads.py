"""From scaled features to label logits.

Every head that trains is a linear read-out plus terms that start at zero. Its modules named `linear...`
are set in closed form before training, so all methods start from the same predictions.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax import axis
from pclp_jax.kernel import nearness
from pclp_jax.maps import Maps
from pclp_jax.nets.scaling import unit

# Features have length 1. Read at this length, a head wants the same learning rates as any other layer.
GAIN = 16.0
_BEND = 0.01

Outputs = dict[str, Array]


def _zeros(features: int, name: str) -> nn.Module:
    return nn.Dense(features, kernel_init=nn.initializers.zeros, name=name)


class Head(nn.Module):
    """`width` and `size` mean what each head says. It returns "logits", and whatever else its method needs."""

    classes: int
    width: int
    size: int

    def linear(self, x: Array, name: str = "linear") -> Array:
        return _zeros(self.classes, name)(GAIN * x)


class Linear(Head):
    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Outputs:
        return {"logits": self.linear(x.vector)}


class Encoder(Head):
    """PCLP's S and E: a Gaussian over the label logits and `size` latent numbers, from an MLP of `width`."""

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Outputs:
        hidden = nn.Dense(self.width, name="input")(GAIN * x.vector)
        hidden = nn.relu(nn.BatchNorm(not train, momentum=0.9, axis_name=axis.bound(), name="norm")(hidden))
        inner = nn.relu(nn.Dense(self.width, name="block_a")(hidden))
        hidden = nn.relu(hidden + nn.Dense(self.width, name="block_b")(inner))
        # The factor keeps a step of the wide layer from moving the logits further than the linear part's.
        logits = self.linear(x.vector) + _zeros(self.classes, "labels")(hidden / self.width**0.5)
        return {
            "logits": logits,
            "mean": jnp.concatenate([logits, nn.Dense(self.size, name="latent")(hidden)], axis=-1),
            "log_variance": _zeros(self.classes + self.size, "log_variance")(hidden / self.width**0.5) - 2,
        }


class Relation(Head):
    """DRML's projector, two classifiers and relation network. Both hidden layers have `width` units."""

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Outputs:
        down = nn.leaky_relu(nn.Dense(self.width, name="projector_a")(GAIN * x.vector), 0.1)
        projected = x.vector + _zeros(x.vector.shape[-1], "projector_b")(down) / (GAIN * self.width)
        # Classifiers that started equal could never be pushed apart.
        jitter = nn.initializers.normal(0.1)
        first, second = (
            self.linear(projected, f"linear{k}") + self.param(f"linear{k}_offset", jitter, (self.classes,))
            for k in (1, 2)
        )
        pairs = nn.Dense(self.width, name="relation_a")(nn.sigmoid(first))
        pairs *= nn.Dense(self.width, name="relation_b")(nn.sigmoid(second))
        logits = (first + second) / 2 + _zeros(self.classes, "relation_c")(nn.relu(pairs))
        return {"logits": logits, "first": first, "second": second, "all": jnp.hstack([first, second, logits])}


class Regions(Head):
    """D2L's four heads: {whole, quadrants} x {generator, utiliser}. A table has one region, the whole."""

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Outputs:
        regions = x.vector[:, None] if x.quadrants is None else x.quadrants

        def pair(role: str) -> Array:
            parts = self.linear(regions, f"linear_parts_{role}")
            merged = (nn.softmax(parts, axis=1) * parts).sum(axis=1)
            return jnp.stack([self.linear(x.vector, f"linear_whole_{role}"), merged])

        generator = pair("generator")
        return {"logits": generator.mean(axis=0), "generator": generator, "utiliser": pair("utiliser")}


class Embeddings(Head):
    """DiCaP's: an embedding of `width` numbers for each class, with a read-out of its own."""

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Outputs:
        queries = self.param("queries", nn.initializers.normal(1.0), (self.classes, self.width))
        embeddings = unit(jnp.tanh(nn.Dense(self.width, name="keys")(GAIN * x.vector)[:, None] * queries), jnp)
        readout = self.param("readout", nn.initializers.zeros, (self.classes, self.width))
        return {"logits": self.linear(x.vector) + (embeddings * readout).sum(axis=-1), "embeddings": embeddings}


class Votes(Head):
    """PARTICLE's: each of `width` linear classifiers votes for one of two labels, or for the virtual one."""

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Outputs:
        first_wins = nn.Dense(self.width, name="pairs")(x.vector) > 0
        sides: Any = self.param("sides", nn.initializers.zeros, (2, self.width), jnp.int32)
        weights = self.param("weights", nn.initializers.zeros, (self.width,))
        winners = jnp.where(first_wins, sides[0], sides[1])
        votes = jax.vmap(lambda row: jnp.bincount(row, weights, length=self.classes + 1))(winners)
        return {"logits": votes[:, :-1] - votes[:, -1:]}


class Readouts(Head):
    """`pclp_direct`'s: a linear term, and on pictures a term on the `size` best patches, on tables a kernel term.

    Its parameters are solved for, so it has no initialiser.
    """

    def __call__(self, x: Maps, train: bool) -> Outputs:
        params = self.variables["params"]
        logits = x.vector @ params["linear"] + params["bias"]
        if "patch_kernel" in params:
            patches = x.patches.astype(jnp.float32)
            patches = jnp.where(params["patch_root"] > 0, jnp.sqrt(jnp.abs(patches)), patches)
            best = jax.lax.top_k((patches @ params["patch_kernel"]).swapaxes(1, 2), self.size)[0]
            logits += best.mean(axis=-1) @ params["patch_mix"]
        if "landmarks" in params:
            logits += nearness(x.vector, params["landmarks"], params["gamma"], jnp) @ params["landmark_mix"]
        return {"logits": logits}


class Blend(Head):
    """PARD's after its refit: a share of the linear head's probabilities, plus a kernel regression.

    Its parameters are solved for, so it has no initialiser.
    """

    def __call__(self, x: Maps, train: bool) -> Outputs:
        params = self.variables["params"]
        estimate = params["share"] * nn.sigmoid(GAIN * x.vector @ params["kernel"] + params["bias"]) + params["base"]
        estimate += nearness(x.vector, params["landmarks"], params["gamma"], jnp) @ params["landmark_mix"]
        # A regression can leave (0, 1). These bend it back, and keep its order.
        present, absent = (side + jnp.hypot(side, _BEND) for side in (estimate, 1 - estimate))
        return {"logits": jnp.log(present + 1e-9) - jnp.log(absent + 1e-9)}


HEADS: dict[str, type[Head]] = {
    "linear": Linear,
    "encoder": Encoder,
    "relation": Relation,
    "regions": Regions,
    "embeddings": Embeddings,
    "votes": Votes,
    "readouts": Readouts,
    "blend": Blend,
}
