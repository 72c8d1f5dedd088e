"""PCLP's adversarial step: Eq. 12 to 16, with each network run once.

S and E share one network, the state's learner. G with the prior F, and D, are learners in its memory.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pclp_jax import axis, losses, scm
from pclp_jax.data.batches import Batch
from pclp_jax.learner import Learner, Recipe
from pclp_jax.methods.base import Metrics, State
from pclp_jax.methods.rule import LOSSES, masked_mean
from pclp_jax.nets import sagan
from pclp_jax.nets.network import Network, Variables


class Joint(NamedTuple):
    """Draws of x, and of d beside z."""

    x: Array
    codes: Array


class Encoded(NamedTuple):
    """What S and E hand to the losses."""

    strong_logits: Array
    mean: Array
    log_variance: Array


@dataclasses.dataclass(frozen=True)
class Game:
    """The networks and the rules. `Pclp` explains the settings."""

    encoder: Network
    generator: sagan.Generator
    critic: sagan.Discriminator
    link: str = "asl"
    consistency: float = 0.1
    codes: str = "logits"
    order: str = "simultaneous"

    def shown(self, codes: Array) -> Array:
        """d and z as G and D see them."""
        if self.codes == "logits":
            return codes
        return codes.at[:, : self.encoder.classes].set(jax.nn.sigmoid(codes[:, : self.encoder.classes]))

    def encode(self, params: Any, variables: Variables, batch: Batch, key: Array) -> tuple[Encoded, Any]:
        """One pass over the strong and the weak view, or over the strong one if there is no other."""
        count = len(batch.rows)
        views = [batch.strong] if batch.weak is None else [batch.strong, batch.weak]
        inputs = jax.tree.map(lambda *parts: jnp.concatenate(parts), *views)
        outputs, statistics = self.encoder.train_pass({**variables, "params": params}, inputs, key)
        if self.encoder.trunk is None:
            x = outputs["scaled"][-count:] * outputs["scaled"].shape[1] ** 0.5
        else:
            x = jax.image.resize(views[-1] / 127.5 - 1, (count, *self.generator.shape), "linear")
        encoded = Encoded(outputs["logits"][:count], outputs["mean"][-count:], outputs["log_variance"][-count:])
        return encoded, (x, statistics)

    def draw(self, encoded: Encoded, key: Array) -> Array:
        return self.shown(encoded.mean + jnp.exp(encoded.log_variance / 2) * axis.normal(key, encoded.mean.shape))

    def generate(self, params: Any, variables: Variables, count: int, key: Array) -> tuple[Joint, Variables]:
        """d = F(eps), z ~ N(0, I), x = G(d, z)."""
        classes, (draws, noise) = self.encoder.classes, jax.random.split(key)
        eps, z = jnp.split(axis.normal(draws, (count, classes + self.encoder.size)), [classes], axis=1)
        codes = self.shown(jnp.hstack([scm.transform(params["prior"], eps), z]))
        x, updated = self.generator.apply(
            {**variables, "params": params["generator"]},
            codes,
            True,
            rngs={"noise": noise},
            mutable=["batch_stats", "spectral"],
        )
        return Joint(x, codes), dict(updated)

    def supervised(self, encoded: Encoded, labels: Array) -> Array:
        """L_sup on the strong view, and its consistency with the weak one."""
        known = ~jnp.isnan(labels)
        loss = masked_mean(LOSSES[self.link](encoded.strong_logits, labels), known)
        weak = jax.nn.sigmoid(jax.lax.stop_gradient(encoded.mean[:, : self.encoder.classes]))
        loss += self.consistency * masked_mean(losses.binary_cross_entropy(encoded.strong_logits, weak), ~known)
        return loss * self.encoder.classes

    def contest(
        self, critic: Learner, recipe: Recipe, real: Joint, fake: Joint
    ) -> tuple[Learner, Joint, Joint, Metrics]:
        """Updates D by Eq. 16, and gives the gradients of Eq. 12 to 15 at the real and the generated draws."""
        count = len(real.x)
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), real, fake)

        def scorer(variables: Variables) -> Callable[[Any, Joint], tuple[Array, Any]]:
            return lambda params, joint: self.critic.apply(
                {**variables, "params": params}, *joint, mutable=["spectral"]
            )

        def critic_loss(scores: Array) -> Array:
            return losses.discriminator_loss(scores[:count], scores[count:])

        def players_loss(scores: Array) -> Array:
            return losses.encoder_loss(scores[:count]) + losses.generator_loss(scores[count:])

        scores, pull, updated = jax.vjp(scorer(critic.variables), critic.variables["params"], both, has_aux=True)
        # The clip changes D's gradient by under 1e-8, and keeps the division below away from 0.
        weights = jax.grad(critic_loss)(jnp.clip(scores, -20, 20))
        gradients, at_inputs = pull(weights)
        critic = recipe.update(critic, gradients, dict(updated))
        if self.order == "alternating":
            judge = scorer(critic.variables)
            at_inputs = jax.grad(lambda joint: players_loss(judge(critic.variables["params"], joint)[0]))(both)
        else:
            # D treats rows apart, so the players' gradient is D's own, rescaled row by row.
            factor = jax.grad(players_loss)(scores) / weights
            at_inputs = jax.tree.map(lambda part: part * factor.reshape(-1, *[1] * (part.ndim - 1)), at_inputs)
        metrics = {"critic_loss": critic_loss(scores), "divergence": losses.encoder_loss(scores[:count])}
        return (
            critic,
            Joint(*(part[:count] for part in at_inputs)),
            Joint(*(part[count:] for part in at_inputs)),
            metrics,
        )


def blend(supervised: Encoded, adversarial: Encoded, weight: Array, bound: Array) -> tuple[Encoded, Metrics]:
    """Adds the weighted adversarial gradient, cut to at most `bound` times the supervised one's length."""
    own, other = (
        jnp.sqrt(axis.average(optax.tree.norm(tree, squared=True)) / axis.size()) for tree in (supervised, adversarial)
    )
    weight = jnp.where(bound > 0, jnp.minimum(weight, bound * own / (other + 1e-20)), weight)
    share = weight * other / (own + weight * other + 1e-20)
    metrics = {"supervised_norm": own, "adversarial_norm": weight * other, "adversarial_share": share}
    return optax.tree.add_scale(supervised, weight, adversarial), metrics


def ramp(progress: Array, hold: Array) -> Array:
    """0 while G, F and D settle, then up to 1 over as long again."""
    return jnp.where(hold > 0, jnp.clip(progress / jnp.maximum(hold, 1e-6) - 1, 0, 1), 1)


@dataclasses.dataclass(frozen=True)
class AdversarialStep:
    """Without a "critic" in the state's memory this is `prior=none`: S learns by the supervised loss alone."""

    game: Game
    recipe: Recipe
    players_recipe: Recipe

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        game, encoder, memory = self.game, state.learner, state.memory
        dropout_key, real_key, fake_key = jax.random.split(key, 3)

        encoded, pull_encoder, (x, statistics) = jax.vjp(
            lambda params: game.encode(params, encoder.variables, batch, dropout_key),
            encoder.variables["params"],
            has_aux=True,
        )
        loss, at_encoded = jax.value_and_grad(game.supervised)(encoded, batch.labels)
        metrics = {"loss": loss}

        if "critic" in memory:
            generator = memory["generator"]
            codes, pull_codes = jax.vjp(lambda encoded: game.draw(encoded, real_key), encoded)
            fake, pull_generator, updated = jax.vjp(
                lambda params: game.generate(params, generator.variables, len(x), fake_key),
                generator.variables["params"],
                has_aux=True,
            )
            critic, at_real, at_fake, scores = game.contest(
                memory["critic"], self.players_recipe, Joint(x, codes), fake
            )
            generator = self.players_recipe.update(generator, pull_generator(at_fake)[0], updated)
            weight = memory["weight"] * ramp(encoder.progress, memory["hold"])
            at_encoded, norms = blend(at_encoded, pull_codes(at_real.codes)[0], weight, memory["bound"])
            memory, metrics = ({**memory, "generator": generator, "critic": critic}, {**metrics, **scores, **norms})

        encoder = self.recipe.update(encoder, pull_encoder(at_encoded)[0], statistics)
        return State(encoder, memory), axis.average(metrics)
