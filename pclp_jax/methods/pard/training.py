"""PARD's pure step in this library's loop: where the networks start, and one stage of training."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logit

from pclp_jax import pard
from pclp_jax.data.batches import Batch
from pclp_jax.methods import label_noise, start
from pclp_jax.methods.base import Stage, State, Task
from pclp_jax.methods.pard.settings import PardSettings
from pclp_jax.nets.heads import GAIN
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics import calibration, linear
from pclp_jax.train_state import TrainState
from pclp_jax.training.optimizer import Optimizer
from pclp_jax.training.stage import Metrics

_STRONG_AXES = 256  # The axes of the data that get a penalty of their own. Each step multiplies by them.
_HARDEST = 10.0  # The weakest axes are held at most this many times as hard as the strongest.
_USUAL_RATE = 0.05  # The noise rate rho, where a backbone with random weights gives no scores to estimate it from.
_RATE_RANGE = (1e-3, 0.95)  # A few clean rows can imply a rho outside (0, 1).


class RidgeStart(NamedTuple):
    """PARD's starting point, from leave-one-out ridge regression on the candidates. No setting changes it.

    Attributes:
      variables: the predictor's first variables.
      rate: (c,), each class's noise rate rho.
      precision: the precision of the normal prior on the predictor's weights.
      hardness: how hard that prior holds the weights W along the data's weakest axes.
      relief: R, (d, k), which takes a part back along each strong axis. The penalty is `hardness` (|W|² - |R'W|²).
    """

    variables: Variables
    rate: np.ndarray
    precision: float
    hardness: float
    relief: np.ndarray


def _hardness_and_relief(x: Any) -> tuple[float, np.ndarray]:
    """Shapes the prior to scaled rows (n, d). Along an axis of energy e the penalty is |W|² (1 + typical energy / e).

    Along the weak axes of the data a weight mostly fits false candidates, so it is held harder there.
    """
    _, axes, energy = linear.principal_axes(x, linear.column_means(x), _STRONG_AXES)
    typical = energy[len(energy) // 3]
    hardness = np.minimum(1 + typical / energy, _HARDEST)
    return float(hardness[-1]), axes * np.sqrt(1 - hardness / hardness[-1])


def ridge_start(task: Task) -> RidgeStart:
    """Finds the starting point, which needs no clean label. With `data.clean_val`, the validation rows set rho."""
    variables = start.initial(task, task.network, "bce")
    head = variables["params"]["head"]["linear"]
    rate, precision = np.full(task.network.classes, _USUAL_RATE), 0.0
    if (ridge := start.closed_form(task)) is not None:
        found = label_noise.estimate(ridge["held_out"], task.labels[task.labeled])
        head["kernel"] = np.float32(found.slope) * head["kernel"]
        head["bias"] = (found.slope * head["bias"] + found.shift).astype(np.float32)
        rate, precision = found.rate, float(ridge["precision"]) / found.slope**2
    if task.val and task.clean_val:
        # Clean rows show how often each class is true, and the surplus of candidates is the noise.
        true = calibration.frequency(task.val[1])
        rate = np.clip((calibration.frequency(task.labels) - true) / (1 - true), *_RATE_RANGE)
    if task.network.trunk:  # Its features change as it trains, so no axis is favoured.
        return RidgeStart(variables, rate, precision, 1.0, np.zeros((len(head["kernel"]), 1), np.float32))
    return RidgeStart(variables, rate, precision, *_hardness_and_relief(task.scaled[1]))


class PardMemory(NamedTuple):
    """What a stage carries beside the predictor. The last two are data so that fits share a compiled step.

    Attributes:
      disambiguator: the training state of the inference model and the generative model.
      penalty: the factor of the penalty on the predictor's weights, for each row.
      relief: the matrix R of `RidgeStart`.
    """

    disambiguator: TrainState
    penalty: Any
    relief: Any


@dataclasses.dataclass(frozen=True)
class PardStep:
    """The step of `pard.build`, on the loop's `State` and `Batch`. The fields are its arguments."""

    network: Network
    disambiguator: pard.Disambiguator
    optimizer: Optimizer
    disambiguator_optimizer: Optimizer
    alpha: float
    temperature: float
    samples: int

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        memory: PardMemory = state.memory

        def penalty(params: Any) -> Array:
            weights = GAIN * params["head"]["linear"]["kernel"]
            return memory.penalty * (jnp.square(weights).sum() - jnp.square(memory.relief.T @ weights).sum()) / 2

        algorithm = pard.build(
            self.network,
            self.disambiguator,
            self.optimizer.transformation(),
            self.disambiguator_optimizer.transformation(),
            alpha=self.alpha,
            temperature=self.temperature,
            samples=self.samples,
            penalty=penalty,
            ema=self.optimizer.ema,
            ema_ramp=self.optimizer.ema_ramp,
        )
        before = pard.PardState(state.learner, memory.disambiguator)
        after, info = algorithm.step(before, pard.PardBatch(batch.strong, batch.labels), key)
        return State(after.predictor, memory._replace(disambiguator=after.disambiguator)), info._asdict()


class PardVariables(NamedTuple):
    """The variables of the predictor's moving average, and of the `pard.Disambiguator`."""

    predictor: Variables
    disambiguator: Variables


@functools.partial(jax.jit, static_argnums=(0, 1))
def _new_disambiguator(module: pard.Disambiguator, features: int, key: Array) -> Any:
    return module.init(key, jnp.zeros((1, features)), jnp.zeros((1, module.classes)))


def train(task: Task, settings: PardSettings, initial: RidgeStart, name: str) -> PardVariables:
    """Maximises the bound, in a stage of this name."""
    module = pard.Disambiguator(task.network.classes, settings.width)
    disambiguator = jax.device_get(_new_disambiguator(module, len(initial.relief), task.key(1)))
    disambiguator["params"]["rate"] = logit(initial.rate).astype(np.float32)

    optimizer, slow = task.optimizer(), Optimizer(settings.rate, accumulate=task.config.train.accumulate)
    step = PardStep(task.network, module, optimizer, slow, settings.alpha, settings.temperature, settings.samples)
    batches = task.batches(task.network, (task.labeled, settings.batch), cutout=False)
    steps = batches.steps(settings.epochs)
    penalty = settings.penalty * initial.hardness * initial.precision / len(task.labeled)
    memory = PardMemory(slow.start(disambiguator, steps), np.float32(penalty), initial.relief)
    state = State(optimizer.start(initial.variables, steps), memory)
    learner, memory = jax.device_get(task.runner.run(Stage(name, task.network, step, state, batches, settings.epochs)))
    return PardVariables(learner.average, memory.disambiguator.variables)
