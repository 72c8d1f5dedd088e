"""PCLP's pure step with this library's networks and optimisers, in the shape that the training loop runs."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax import losses, pclp, scm
from pclp_jax.data.batches import Batch
from pclp_jax.methods.adversarial.settings import PclpSettings
from pclp_jax.methods.base import State
from pclp_jax.methods.rule import LOSSES
from pclp_jax.nets import sagan
from pclp_jax.nets.network import Network, Variables
from pclp_jax.ops import backend, init
from pclp_jax.pclp.networks import PclpNetworks
from pclp_jax.training.optimizer import Optimizer
from pclp_jax.training.stage import Metrics

_HALF_RANGE = 127.5  # Pixels over this, less 1, are in G's range of -1 to 1.
_PRIOR_SAMPLES, _PICTURES = 4000, 8  # How many of each the report gets.


@dataclasses.dataclass(frozen=True)
class AdversarialStep:
    """One adversarial update. The learner is S and E, and the memory "generator" and "critic", or empty with no prior.

    Attributes:
      optimizer: updates the classifier S and the encoder E.
      gan_optimizer: updates the generator G, the prior F and the discriminator D.
      labeled_first: how many labelled rows start each batch, if the encoder runs as in the authors' code.
    """

    settings: PclpSettings
    encoder: Network
    generator: sagan.Generator
    discriminator: sagan.Discriminator
    optimizer: Optimizer
    gan_optimizer: Optimizer
    labeled_first: int | None = None

    @property
    def algorithm(self) -> pclp.Algorithm:
        passed_on = ("latent", "reduction", "consistency", "weight", "bound", "hold", "rows", "order", "codes")
        return pclp.build(
            self.encoder,
            self.generator,
            self.discriminator,
            self.optimizer.transformation(),
            self.gan_optimizer.transformation(),
            self.gan_optimizer.transformation(),
            loss=LOSSES[self.settings.loss],
            clip=losses.RATIO_BOUNDS if self.settings.clip else None,
            learn_h=self.settings.learn_h,
            labeled_first=self.labeled_first,
            observe=self._observe,
            ema=self.optimizer.ema,
            ema_ramp=self.optimizer.ema_ramp,
            **{name: getattr(self.settings, name) for name in passed_on},
        )

    def start(self, encoder: Variables, prior: scm.Params | None, steps: int, rng: np.random.Generator) -> State:
        """The state before the first of `steps`, with G and D drawn from `rng`. With no `prior` there are neither."""
        if prior is None:
            return State(self.optimizer.start(encoder, steps), {})
        codes = np.zeros((2, self.encoder.classes + self.settings.latent), np.float32)
        x = np.zeros((2, *self.generator.shape), np.float32)
        state = self.algorithm.init(
            jax.random.key(0),  # Nothing is left for it to draw.
            pclp.Batch(None, codes[:, : self.encoder.classes]),
            steps=steps,
            encoder=encoder,
            generator=init.variables(self.generator, rng, codes, False),
            discriminator=init.variables(self.discriminator, rng, x, codes),
            prior=prior,
        )
        return _for_loop(state)

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        before = pclp.PclpState(state.learner, state.memory.get("generator"), state.memory.get("critic"))
        after, info = self.algorithm.step(before, pclp.Batch(batch.strong, batch.labels, batch.weak), key)
        metrics = info._asdict()
        metrics["critic_loss"] = metrics.pop("discriminator_loss")  # Its name in metrics.jsonl.
        return _for_loop(after), {name: value for name, value in metrics.items() if value is not None}

    def details(self, generator: Variables, key: Array) -> dict[str, Any]:
        """Returns what the report shows: the prior's graph, draws from it, and generated pictures."""
        options = backend.compiler_options(quick=True)
        return jax.jit(AdversarialStep._details, static_argnums=0, compiler_options=options)(self, generator, key)

    def _details(self, generator: Variables, key: Array) -> dict[str, Any]:
        prior = generator["params"]["prior"]
        details = {"adjacency": scm.adjacency(prior), "prior_samples": scm.sample(prior, key, _PRIOR_SAMPLES)}
        if self.encoder.trunk is not None:
            modules = self.encoder, self.generator, self.discriminator
            networks = PclpNetworks(*modules, self.encoder.classes, self.settings.latent, self.settings.codes)
            pictures = networks.generate(generator, _PICTURES, key)[0].x
            details["samples"] = ((pictures + 1) * _HALF_RANGE).astype(jnp.uint8)
        return details

    def _observe(self, inputs: Any, outputs: dict[str, Array]) -> Array:
        """The real rows as D sees them: pictures at G's size and range, or scaled vectors with entries of about 1."""
        if self.encoder.trunk is None:
            return outputs["scaled"] * outputs["scaled"].shape[1] ** 0.5
        return jax.image.resize(inputs / _HALF_RANGE - 1, (len(inputs), *self.generator.shape), "linear")


def _for_loop(state: pclp.PclpState) -> State:
    memory = {} if state.generator is None else {"generator": state.generator, "critic": state.discriminator}
    return State(state.encoder, memory)
