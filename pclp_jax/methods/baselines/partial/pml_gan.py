"""A reconstruction of PML-GAN (Yan and Guo, AAAI 2021), from its abstract and memory: no paper or code was at hand.

A network gives each candidate a noise level, which is taken off it. The cleaned labels z must be both predictable
from the features x and enough to generate x again; a discriminator judges what is generated from drawn labels.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat, PositiveInt
from scipy.special import expit

from pclp_jax import _parallel, axis, losses
from pclp_jax._ranges import Epochs, Width
from pclp_jax.data.batches import Batch
from pclp_jax.data.table import dense
from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Method, Stage, State, Task
from pclp_jax.nets.heads import GAIN
from pclp_jax.nets.network import Network
from pclp_jax.train_state import TrainState
from pclp_jax.training.optimizer import Optimizer
from pclp_jax.training.stage import Metrics

_FIRST_NOISE_LOGIT = -2.0  # Every candidate starts as nearly true, and where the sigmoid still has a slope.
_BLOCK = 1024  # The rows that are dense at once when all are cleaned.


class Mlp(nn.Module):
    """An MLP with one hidden layer of `width`, and `outputs` that start at zero."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        hidden = nn.leaky_relu(nn.Dense(self.width)(x))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(hidden)


class Cleaner(nn.Module):
    """The disambiguation network and the generator, for `features` columns and `classes` labels."""

    features: int
    classes: int
    width: int

    def setup(self) -> None:
        self.noise, self.generator = Mlp(self.width, self.classes), Mlp(self.width, self.features)

    def clean(self, x: Array, candidates: Array) -> Array:
        """Returns z = relu(s - noise), (n, c), for scaled rows (n, d) and candidates s. An unknown entry gives 0."""
        s = jnp.nan_to_num(candidates)
        noise = nn.sigmoid(self.noise(jnp.hstack([GAIN * x, s])) + _FIRST_NOISE_LOGIT)
        return nn.relu(s - noise)

    def generate(self, labels: Array) -> Array:
        """Generates scaled rows (n, d) from labels (n, c). Rows have length 1, so a column is of size 1 / sqrt(d)."""
        return self.generator(labels) / self.features**0.5

    def __call__(self, x: Array, candidates: Array) -> Array:
        return self.generate(self.clean(x, candidates))


def _squared_error(estimates: Array, targets: Array, known: Array | bool = True) -> Array:
    return (known * jnp.square(estimates - targets)).sum(axis=1).mean()


class GanMemory(NamedTuple):
    """What a stage carries beside the predictor: the `Cleaner`, and the discriminator, an `Mlp` of one output."""

    cleaner: TrainState
    discriminator: TrainState


@dataclasses.dataclass(frozen=True)
class GanStep:
    """One update of all four networks. The predictor has `optimizer`, and the others `gan_optimizer`."""

    settings: "PmlGan"
    network: Network
    cleaner: Cleaner
    optimizer: Optimizer
    gan_optimizer: Optimizer

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        (learner, memory), settings, known = state, self.settings, ~jnp.isnan(batch.labels)
        dropout_key, draw_key = jax.random.split(key)
        x = self.network.evaluate(learner.variables, batch.strong)["scaled"]

        def realness(variables: Any, rows: Array) -> Any:
            return Mlp(settings.width, 1).apply(variables, GAIN * rows)

        def objective(params: Any, cleaner_params: Any) -> tuple[Array, tuple[Metrics, Array]]:
            cleaner: Any = self.cleaner.bind({"params": cleaner_params})
            outputs, _ = self.network.train_pass({**learner.variables, "params": params}, batch.strong, dropout_key)
            z = cleaner.clean(x, batch.labels)
            drawn = jax.random.bernoulli(draw_key, axis.average(z.mean(axis=0)), z.shape)
            generated = cleaner.generate(drawn.astype(z.dtype))
            terms = {
                "prediction": _squared_error(nn.sigmoid(outputs["logits"]), z, known),
                "trust": _squared_error(z, jnp.nan_to_num(batch.labels), known),
                "reconstruction": _squared_error(cleaner.generate(z), x),
                "adversarial": nn.softplus(-realness(memory.discriminator.variables, generated)).mean(),
            }
            loss = terms["prediction"] + settings.trust * terms["trust"]
            loss += settings.reconstruction * terms["reconstruction"] + settings.adversarial * terms["adversarial"]
            return loss, ({"loss": loss, **terms}, generated)

        (gradients, cleaner_gradients), (metrics, generated) = jax.grad(objective, argnums=(0, 1), has_aux=True)(
            learner.variables["params"], memory.cleaner.variables["params"]
        )

        def discriminator_loss(params: Any) -> Array:
            return losses.discriminator_loss(realness({"params": params}, x), realness({"params": params}, generated))

        discriminator_gradients = jax.grad(discriminator_loss)(memory.discriminator.variables["params"])
        memory = GanMemory(
            self.gan_optimizer.update(memory.cleaner, cleaner_gradients),
            self.gan_optimizer.update(memory.discriminator, discriminator_gradients),
        )
        return State(self.optimizer.update(learner, gradients), memory), axis.average(metrics)


@functools.partial(jax.jit, static_argnums=0)
def _new_variables(cleaner: Cleaner, key: Array) -> tuple[Any, Any]:
    cleaner_key, discriminator_key = jax.random.split(key)
    x, candidates = jnp.zeros((1, cleaner.features)), jnp.zeros((1, cleaner.classes))
    return cleaner.init(cleaner_key, x, candidates), Mlp(cleaner.width, 1).init(discriminator_key, x)


@functools.partial(jax.jit, static_argnums=0)
def _clean(cleaner: Cleaner, variables: Any, x: Array, candidates: Array) -> Any:
    return cleaner.apply(variables, x, candidates, method="clean")


@dataclasses.dataclass(frozen=True)
class PmlGan(Method):
    """PML-GAN, reconstructed: labels are cleaned so that they can be predicted, and can generate the features."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    epochs: Epochs = 5
    """Epochs of training. Each is one pass over the labelled examples."""
    batch: PositiveInt = 128
    """Examples in each training batch."""
    width: Width = 32
    """The units in the hidden layers of the disambiguation network, the generator and the discriminator."""
    rate: NonNegativeFloat = 1e-2
    """The peak learning rate of the disambiguation network, the generator and the discriminator."""
    predictor_rate: NonNegativeFloat = 3e-4
    """The peak learning rate of the linear predictor."""
    trust: NonNegativeFloat = 0.5
    """The weight of the squared noise levels, a term of our own. Without it, the cleaned labels all sink to 0."""
    reconstruction: NonNegativeFloat = 1.0
    """The weight of the generator's squared error."""
    adversarial: NonNegativeFloat = 0.01
    """The weight of the discriminator's verdict on features generated from drawn labels."""

    def fit(self, task: Task) -> FitResult:
        network, x = task.network, task.scaled[1]
        cleaner = Cleaner(x.shape[1], network.classes, self.width)
        gan_optimizer = Optimizer(self.rate, accumulate=task.config.train.accumulate)
        step = GanStep(self, network, cleaner, task.optimizer(learning_rate=self.predictor_rate), gan_optimizer)
        batches = task.batches(network, (task.labeled, self.batch))
        steps = batches.steps(self.epochs)

        learner = step.optimizer.start(start.initial(task, network, "bce"), steps)
        variables = jax.device_get(_new_variables(cleaner, task.key(1)))
        memory = GanMemory(*(gan_optimizer.start(each, steps) for each in variables))
        stage = Stage("train", network, step, State(learner, memory), batches, self.epochs)
        learner, memory = jax.device_get(task.runner.run(stage))

        blocks = _parallel.blocks(len(task.labels), _BLOCK)
        z = [_clean(cleaner, memory.cleaner.variables, dense(x[rows]), task.labels[rows]) for rows in blocks]
        scores = task.score(network, learner.average, np.arange(len(task.labels)))
        cleaned = np.where(np.isnan(task.labels), expit(scores), np.concatenate(z))
        return FitResult(network, learner.average, "bce", cleaned=cleaned, scores=scores)
