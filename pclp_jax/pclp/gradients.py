"""The gradients of PCLP's Eq. 12 to 16: as the paper has them in `plain`, and with each network run once in `fused`.

Both stop at the outputs of the classifier S and the encoder E. The caller adds the supervised gradient there, and
carries the sum back through the encoder, which is the costly network, in one pass.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax import axis, losses
from pclp_jax.pclp.networks import Encoded, Joint, PclpNetworks, Variables
from pclp_jax.train_state import TrainState

# Beyond this score the sigmoid in D's gradient is under 1e-8. `fused` divides by it, so it must not reach 0.
_LARGEST_SCORE = 20.0


@dataclasses.dataclass(frozen=True)
class Problem:
    """One batch's adversarial problem.

    Attributes:
      x: the real rows, as D sees them.
      rows: (n,), whether each takes part in Eq. 12 and 13.
      clip: the bounds of s in Eq. 14 and 15, or None.
      alternating: whether Eq. 12 to 15 face D after its update, or before.
      update_discriminator: maps D's gradient and running statistics to its next state.
    """

    networks: PclpNetworks
    encoded: Encoded
    generator: Variables
    discriminator: Variables
    x: Array
    rows: Array
    real_key: Array
    fake_key: Array
    clip: tuple[float, float] | None
    alternating: bool
    update_discriminator: Callable[[Any, Variables], TrainState]

    def real(self, encoded: Encoded) -> Joint:
        """Draws from p_SE: the real rows, with the encoder's codes."""
        return Joint(self.x, self.networks.draw(encoded, self.real_key))

    def fake(self, params: Any) -> tuple[Joint, Variables]:
        """Draws from p_GF under these parameters of G and F, and G's running statistics."""
        return self.networks.generate({**self.generator, "params": params}, len(self.x), self.fake_key)

    def scores(self, variables: Variables, real: Joint, fake: Joint) -> tuple[Array, Variables]:
        """The discriminator's scores, (2, n) with the real rows first, and its running statistics."""
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), real, fake)
        scores, statistics = self.networks.discriminate(variables, both)
        return scores.reshape(2, -1), statistics

    def encoder_loss(self, scores: Array) -> Array:
        """The mean score of the real rows that take part in Eq. 12 and 13."""
        return axis.masked_mean(scores[0], self.rows)

    def generator_loss(self, scores: Array) -> Array:
        return losses.generator_loss(scores[1], self.clip)


class Solution(NamedTuple):
    """The gradients of one batch's adversarial problem, and the updated discriminator.

    Attributes:
      at_encoded: the gradient of Eq. 12 and 13, at the outputs of S and E.
      at_generator: the gradient of Eq. 14 and 15, for the parameters of G and F.
      generator_statistics: G's running statistics.
      discriminator: D after its update by Eq. 16.
      scores: (2, n), D's scores of the real and the generated rows before that update.
    """

    at_encoded: Encoded
    at_generator: Any
    generator_statistics: Variables
    discriminator: TrainState
    scores: Array


def plain(problem: Problem) -> Solution:
    """Computes each equation as the gradient of one scalar."""
    real = problem.real(problem.encoded)
    fake, generator_statistics = problem.fake(problem.generator["params"])

    def equation_16(params: Any) -> tuple[Array, tuple[Array, Variables]]:
        scores, statistics = problem.scores({**problem.discriminator, "params": params}, real, fake)
        return losses.discriminator_loss(*scores), (scores, statistics)

    at_discriminator, (scores, statistics) = jax.grad(equation_16, has_aux=True)(problem.discriminator["params"])
    discriminator = problem.update_discriminator(at_discriminator, statistics)
    faced = discriminator.variables if problem.alternating else problem.discriminator

    def equations_12_and_13(encoded: Encoded) -> Array:
        return problem.encoder_loss(problem.scores(faced, problem.real(encoded), fake)[0])

    def equations_14_and_15(params: Any) -> Array:
        return problem.generator_loss(problem.scores(faced, real, problem.fake(params)[0])[0])

    at_encoded = jax.grad(equations_12_and_13)(problem.encoded)
    at_generator = jax.grad(equations_14_and_15)(problem.generator["params"])
    return Solution(at_encoded, at_generator, generator_statistics, discriminator, scores)


def fused(problem: Problem) -> Solution:
    """Computes the gradients of `plain` in fewer passes, for a discriminator that treats its rows apart.

    G has one forward and one backward pass. So has D, unless the order is alternating: the gradient of a score
    at its own row of inputs is the same whichever loss asks for it, so only a factor for each row differs.
    """
    real, pull_encoded = jax.vjp(problem.real, problem.encoded)
    fake, pull_generator, generator_statistics = jax.vjp(problem.fake, problem.generator["params"], has_aux=True)

    def adversarial_loss(scores: Array) -> Array:
        return problem.encoder_loss(scores) + problem.generator_loss(scores)

    def score(params: Any, real: Joint, fake: Joint) -> tuple[Array, Variables]:
        return problem.scores({**problem.discriminator, "params": params}, real, fake)

    scores, pull_scores, statistics = jax.vjp(score, problem.discriminator["params"], real, fake, has_aux=True)
    bounded = jnp.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
    at_scores = jax.grad(lambda scores: losses.discriminator_loss(*scores))(bounded)
    at_discriminator, at_real, at_fake = pull_scores(at_scores)
    discriminator = problem.update_discriminator(at_discriminator, statistics)

    if problem.alternating:
        at_real, at_fake = jax.grad(lambda both: adversarial_loss(problem.scores(discriminator.variables, *both)[0]))(
            (real, fake)
        )
    else:
        real_factor, fake_factor = jax.grad(adversarial_loss)(scores) / at_scores
        at_real, at_fake = _scale_rows(at_real, real_factor), _scale_rows(at_fake, fake_factor)
    return Solution(pull_encoded(at_real)[0], pull_generator(at_fake)[0], generator_statistics, discriminator, scores)


def _scale_rows(joint: Joint, factor: Array) -> Joint:
    return Joint(*((part * factor.reshape(-1, *[1] * (part.ndim - 1))).astype(part.dtype) for part in joint))
