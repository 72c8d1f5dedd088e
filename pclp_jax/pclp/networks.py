"""How PCLP's five networks are called. There are n rows, c labels and k latent numbers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax import axis, scm

Variables = dict[str, Any]


class Joint(NamedTuple):
    """Pairs of inputs and codes, drawn from the encoder's p_SE or from the generator's p_GF.

    Attributes:
      x: (n, ...), the real or generated inputs.
      codes: (n, c + k), the labels d beside the latent numbers z.
    """

    x: Array
    codes: Array


class Encoded(NamedTuple):
    """The outputs of the classifier S and the encoder E, as the losses read them.

    Attributes:
      logits: (n, c), S on the view that is supervised.
      mean: (n, c + k), S's logits beside E's z, on the weak view if there is one.
      log_variance: (n, c + k), the spread of the normal noise around `mean`; None for an encoder without noise.
    """

    logits: Array
    mean: Array
    log_variance: Array | None


def random_streams(key: Array, main: str) -> dict[str, Array]:
    """Keys for the Flax streams "dropout" and "noise". The `main` one is `key` itself."""
    return {name: key if name == main else jax.random.fold_in(key, 1) for name in ("dropout", "noise")}


def _apply(module: nn.Module, variables: Variables, *inputs: Any, rngs: Any = None) -> tuple[Any, Variables]:
    """The module's output, and its running statistics after the call."""
    mutable = [name for name in variables if name != "params"]
    output, updated = module.apply(variables, *inputs, rngs=rngs, mutable=mutable)
    return output, dict(updated)


@dataclasses.dataclass(frozen=True)
class PclpNetworks:
    """The modules, and the few facts needed to call them. `build` explains the fields."""

    encoder: nn.Module
    generator: nn.Module
    discriminator: nn.Module
    classes: int
    latent: int
    codes: str = "logits"
    learn_h: bool = True
    labeled_first: int | None = None
    observe: Callable[[Any, Any], Array] | None = None
    prior: nn.Module | None = None

    def encode(self, variables: Variables, x: Any, weak: Any, key: Array) -> tuple[Encoded, tuple[Array, Variables]]:
        """Runs S and E in training mode. Also returns x as D is to see it, and the running statistics."""
        if weak is None:
            weak, (on_weak, statistics) = x, self._encoder_pass(variables, x, key)
            logits = on_weak["mean"]
        elif self.labeled_first is None:
            stacked = jax.tree.map(lambda *views: jnp.concatenate(views), x, weak)
            both, statistics = self._encoder_pass(variables, stacked, key)
            count = len(both["mean"]) // 2
            logits, on_weak = both["mean"][:count], jax.tree.map(lambda part: part[count:], both)
        else:
            on_weak, statistics = self._encoder_pass(variables, weak, key)
            unlabeled = jax.tree.map(lambda part: part[self.labeled_first :], x)
            on_strong, statistics = self._encoder_pass({**variables, **statistics}, unlabeled, key)
            logits = jnp.concatenate([on_weak["mean"][: self.labeled_first], on_strong["mean"]])
        encoded = Encoded(logits[:, : self.classes], on_weak["mean"], on_weak.get("log_variance"))
        return encoded, (self.observe(weak, on_weak) if self.observe else weak, statistics)

    def draw(self, encoded: Encoded, key: Array) -> Array:
        """Draws the codes (d, z) from p_SE(d, z | x), as the discriminator sees them."""
        codes = encoded.mean
        if encoded.log_variance is not None:
            codes += jnp.exp(encoded.log_variance / 2) * axis.normal(key, codes.shape)
        return self._as_seen(codes)

    def generate(self, variables: Variables, count: int, key: Array) -> tuple[Joint, Variables]:
        """Draws from p_GF: d = F(eps) by Eq. 7, z ~ N(0, I) and x = G(d, z). Also returns G's statistics.

        `variables["params"]` holds the parameters of G as "generator", and those of F as "prior".
        """
        draws_key, noise_key = jax.random.split(key)
        eps, z = jnp.split(axis.normal(draws_key, (count, self.classes + self.latent)), [self.classes], axis=1)
        codes = self._as_seen(jnp.hstack([self._label_logits(variables["params"]["prior"], eps), z]))
        own = {**variables, "params": variables["params"]["generator"]}
        x, statistics = _apply(self.generator, own, codes, True, rngs=random_streams(noise_key, "noise"))
        return Joint(x, codes), statistics

    def discriminate(self, variables: Variables, joint: Joint) -> tuple[Array, Variables]:
        """The discriminator's estimate of log p_SE / p_GF for each row, (n,), and its running statistics."""
        scores, statistics = _apply(self.discriminator, variables, *joint)
        if scores.size != len(joint.codes):
            raise ValueError(f"The discriminator must give one score a row, and gave the shape {scores.shape}.")
        return scores.reshape(-1), statistics

    def init_prior(self, key: Array) -> Any:
        """Random parameters for the prior F."""
        if self.prior is None:
            return scm.init(key, self.classes)
        variables = self.prior.init(key, jnp.zeros((1, self.classes)))
        if others := variables.keys() - {"params"}:
            raise ValueError(f"The prior may have parameters alone, and has the collection {min(others)!r}.")
        return variables.get("params", {})

    def _label_logits(self, params: Any, eps: Array) -> Array:
        """d = F(eps), (n, c)."""
        if self.prior is None:
            return scm.transform(params if self.learn_h else {**params, "h": jax.lax.stop_gradient(params["h"])}, eps)
        logits: Any = self.prior.apply({"params": params}, eps)
        if logits.shape != eps.shape:
            raise ValueError(
                f"The prior must give {self.classes} label logits a row, and gave the shape {logits.shape}."
            )
        return logits

    def _encoder_pass(self, variables: Variables, x: Any, key: Array) -> tuple[Mapping[str, Array], Variables]:
        outputs, statistics = _apply(self.encoder, variables, x, True, rngs=random_streams(key, "dropout"))
        outputs = outputs if isinstance(outputs, Mapping) else {"mean": outputs}
        if outputs["mean"].shape[1:] != (self.classes + self.latent,):
            raise ValueError(
                f"The encoder must give {self.classes} label logits and {self.latent} latent numbers a row, "
                f"and gave the shape {outputs['mean'].shape}."
            )
        return outputs, statistics

    def _as_seen(self, codes: Array) -> Array:
        if self.codes == "logits":
            return codes
        return codes.at[:, : self.classes].set(jax.nn.sigmoid(codes[:, : self.classes]))
