"""PCLP (Liu et al., ICML 2024): S is trained against a causal prior, and a new predictor on its labels."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from pclp_jax import calibration, losses, scm
from pclp_jax.data.sources import Pixels
from pclp_jax.learner import Recipe
from pclp_jax.methods import start
from pclp_jax.methods.adversarial import AdversarialStep, Game
from pclp_jax.methods.base import Fit, Method, Stage, State, Task
from pclp_jax.methods.rule import LOSSES, Loss, Memory, Rule, Seen, masked_mean, train, warm_up
from pclp_jax.methods.supervised import Asl, Bce
from pclp_jax.nets import drawn, sagan
from pclp_jax.nets.network import Variables


@dataclasses.dataclass(frozen=True)
class Predictor(Rule):
    """Eq. 1 and 2: the mean loss on the labels, and alpha times the mean loss on S's soft labels."""

    kind: str
    consistency: float

    @property
    def reader(self) -> str:  # type: ignore[override]
        return "student" if self.consistency else ""

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        loss = LOSSES[self.kind]
        value = masked_mean(loss(seen.logits, seen.labels), ~seen.unknown)
        value += memory["alpha"] * masked_mean(loss(seen.logits, memory["targets"][seen.rows]), seen.unknown)
        if self.consistency:
            agreement = losses.binary_cross_entropy(seen.logits, jax.nn.sigmoid(seen.weak["logits"]))
            value += self.consistency * masked_mean(agreement, seen.unknown)
        return Loss(value * seen.labels.shape[1], memory, {})


def soft_labels(logits: np.ndarray, labels: np.ndarray, link: str, sharpness: float) -> np.ndarray:
    """S's scores as probabilities, shifted so that each class keeps its labelled frequency."""
    logits = sharpness * calibration.LINKS[link][0] * logits
    return expit(logits + calibration.match_frequency(logits, calibration.frequency(labels)))


def new_players(game: Game, prior: scm.Params, rng: np.random.Generator) -> tuple[Variables, Variables]:
    """The variables of G with F, and of D."""
    codes = np.zeros((2, game.encoder.classes + game.encoder.size), np.float32)
    generator = drawn.variables(game.generator, rng, codes, False)
    generator["params"] = {"generator": generator["params"], "prior": prior}
    return generator, drawn.variables(game.critic, rng, np.zeros((2, *game.generator.shape), np.float32), codes)


@functools.partial(jax.jit, static_argnums=0)
def _portrait(game: Game, generator: Variables, key: jax.Array) -> dict[str, Any]:
    prior = generator["params"]["prior"]
    details = {"adjacency": scm.adjacency(prior), "prior_samples": scm.sample(prior, key, 4000)}
    if len(game.generator.shape) == 3:
        pictures = game.generate(generator["params"], generator, 8, key)[0].x
        details["samples"] = ((pictures + 1) * 127.5).astype(jnp.uint8)
    return details


_fit_prior = jax.jit(scm.fit, static_argnums=(1, 2))


@dataclasses.dataclass(frozen=True)
class Pclp(Method):
    epochs: float = 4.0  # Of the adversarial stage. The predictor's are `train.epochs`.
    labeled_batch: int = 16
    unlabeled_batch: int = 48
    loss: str = "bce"  # As in the paper; or "asl", as in its code.
    consistency: float = 0.1  # Between the strong and the weak view, in both stages. At 0 there is one view.
    weight: float = 1.0  # Of the adversarial term on S and E.
    bound: float = 0.1  # The longest that its gradient may be, against the supervised one. 0 is no bound.
    hold: float = 0.3  # The share of the stage in which only G, F and D play. The weight then ramps up.
    order: str = "simultaneous"  # Or "alternating", as in Algorithm 1: the others face the updated D.
    codes: str = "logits"  # How G and D see d; or "probabilities", as in the paper.
    rate: float = 1e-3  # Of G, F and D.
    latent: int = 12  # k, the length of z.
    pieces: int = 8  # Of g and h; 1 makes them affine.
    head_width: int = 128
    width: int = 32  # w, the unit of the channels of G and D.
    resolution: int = 0  # Of G and D: 32, 64, 128 or 256. 0 takes the largest that fits the image size.
    predictor: str = "trunk"  # What f starts from: S's "trunk", or the "fresh" weights that S started from.
    sharpness: float = 2.0  # Multiplies S's logits on the way to soft labels.

    def faults(self) -> list[str]:
        choices = {
            "loss": tuple(LOSSES),
            "order": ("simultaneous", "alternating"),
            "codes": ("logits", "probabilities"),
            "resolution": (0, *sagan.UP),
            "predictor": ("trunk", "fresh"),
        }
        found = [
            f"{name} must be one of {allowed}"
            for name, allowed in choices.items()
            if getattr(self, name) not in allowed
        ]
        sizes = ("labeled_batch", "unlabeled_batch", "latent", "pieces", "head_width", "width")
        return found + [f"{name} must be at least 1" for name in sizes if getattr(self, name) < 1]

    def step(self, task: Task) -> AdversarialStep:
        trunk, source = task.network.trunk, task.source
        if isinstance(source, Pixels):
            side = self.resolution or sagan.resolution(source.size)
            shape: tuple[int, ...] = (side, side, 3)
        else:
            shape = (source.matrix.shape[1],)
        options = (self.width, trunk.dtype, trunk.remat) if trunk else (self.width,)
        encoder = task.network.clone(head="encoder", width=self.head_width, size=self.latent)
        players = sagan.Generator(shape, *options), sagan.Discriminator(*options)
        game = Game(encoder, *players, self.loss, self.consistency, self.codes, self.order)
        recipe = task.recipe()
        return AdversarialStep(game, recipe, Recipe(self.rate, accumulate=recipe.accumulate, beta1=0.5))

    def state(
        self, step: AdversarialStep, encoder: Variables, prior: scm.Params | None, steps: int, rng: np.random.Generator
    ) -> State:
        memory: Memory = {}
        if prior is not None:
            generator, critic = (step.players_recipe.start(each, steps) for each in new_players(step.game, prior, rng))
            settings = {name: np.float32(getattr(self, name)) for name in ("weight", "bound", "hold")}
            memory = {"generator": generator, "critic": critic, **settings}
        return State(step.recipe.start(encoder, steps), memory)

    def fit(self, task: Task) -> Fit:
        step = self.step(task)
        encoder = warm_up(task, Asl() if self.loss == "asl" else Bce(), step.game.encoder)
        details: dict[str, np.ndarray] = {}
        if self.epochs:
            encoder, details = self._adversarial_stage(task, step, encoder)
        return Fit(task.network, self._predictor_stage(task, step.game, encoder), self.loss, details=details)

    def _adversarial_stage(
        self, task: Task, step: AdversarialStep, encoder: Variables
    ) -> tuple[Variables, dict[str, np.ndarray]]:
        network, prior = step.game.encoder, None
        if task.config.prior != "none":
            # F starts as a fit to what S now says, so that the adversary's first verdicts are not noise.
            rows = np.random.default_rng(task.config.seed).permutation(len(task.labels))[
                : 256 if network.trunk else 2048
            ]
            logits = task.runner.remember("warm_scores", lambda: {"logits": task.score(network, encoder, rows)})[
                "logits"
            ]
            noisy = logits + np.exp(-1) * np.random.default_rng(0).standard_normal(logits.shape, np.float32)
            prior = _fit_prior(noisy, self.pieces, task.config.prior == "factorized")
        streams = (task.labeled, self.labeled_batch), (task.pool, self.unlabeled_batch)
        batches = task.batches(network, *streams, weak=self.consistency > 0)
        state = self.state(step, encoder, prior, batches.steps(self.epochs), task.rng(1))
        state = jax.device_get(task.runner.run(Stage("adversarial", network, step, state, batches, self.epochs)))
        if prior is None:
            return state.learner.average, {}
        return state.learner.average, jax.device_get(
            _portrait(step.game, state.memory["generator"].variables, task.key(2))
        )

    def _predictor_stage(self, task: Task, game: Game, encoder: Variables) -> Variables:
        def label() -> dict[str, np.ndarray]:
            targets = np.zeros(task.labels.shape, np.float32)
            if len(task.pool):
                logits = task.score(game.encoder, encoder, task.pool)
                targets[task.pool] = soft_labels(logits, task.labels, self.loss, self.sharpness)
            return {"targets": targets}

        variables = start.initial(task, task.network, self.loss, purpose=3)
        if self.predictor == "trunk":
            # The linear part of S's head comes too: no other head fits the features of that trunk.
            variables["params"]["head"]["linear"] = encoder["params"]["head"]["linear"]
            for collection in variables:
                if "trunk" in variables[collection]:
                    variables[collection]["trunk"] = encoder[collection]["trunk"]
        memory = {**task.runner.remember("pseudo_labels", label), "alpha": np.float32(task.config.alpha)}
        batches = task.joint_batches(task.network, weak=self.consistency > 0)
        rule = Predictor(self.loss, self.consistency)
        return train(task, "predictor", rule, task.network, variables, batches, task.config.train.epochs, memory)
