"""PARD (Hang and Zhang, NeurIPS 2023): the true labels are latent, and the candidates are what is seen.

Three things keep the model from explaining the candidates without the labels: q is 0 outside the
candidates, a true label is always a candidate, and q starts at the exact posterior.
"""

import dataclasses
import functools
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logit

from pclp_jax import axis, calibration, kernel, linear, losses
from pclp_jax.data.batches import Batch
from pclp_jax.data.dataset import dense
from pclp_jax.learner import Recipe
from pclp_jax.methods import noise, start
from pclp_jax.methods.base import Fit, Method, Metrics, Stage, State, Task
from pclp_jax.nets.heads import GAIN
from pclp_jax.nets.network import Network, Variables

_AXES = 256
_HARDEST = 10.0


class Disambiguator(nn.Module):
    """The inference model q(y | x, s) and the generative model p(s | x, y)."""

    classes: int
    width: int

    def setup(self) -> None:
        zeros = nn.initializers.zeros
        self.rate = self.param("rate", zeros, (self.classes,))
        self.company = self.param("company", zeros, (self.classes, self.classes))
        self.infer_a, self.infer_b = nn.Dense(self.width), nn.Dense(self.classes, kernel_init=zeros)
        self.noise_a, self.noise_b = nn.Dense(self.width), nn.Dense(self.classes, kernel_init=zeros)

    def infer(self, p_logits: Array, candidates: Array) -> Array:
        """The posterior for a constant rho, and a learned residual. It sees x through the predictor."""
        exact = p_logits - nn.log_sigmoid(self.rate)
        seen = jnp.hstack([jnp.nan_to_num(candidates), nn.sigmoid(p_logits)])
        return exact + self.infer_b(nn.relu(self.infer_a(seen))) / self.width**0.5

    def noise_logits(self, features: Array, labels: Array) -> Array:
        """The logit of rho_j, which sees x and every label but j."""
        from_x = self.noise_b(nn.relu(self.noise_a(features))) / self.width
        return self.rate + from_x + labels @ (self.company * (1 - jnp.eye(self.classes)))

    def __call__(self, features: Array, labels: Array) -> tuple[Array, Array]:
        return self.infer(labels, labels), self.noise_logits(features, labels)


@dataclasses.dataclass(frozen=True)
class PardStep:
    settings: "Pard"
    network: Network
    recipe: Recipe
    helper_recipe: Recipe

    def __call__(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        settings, predictor, helper = self.settings, state.learner, state.memory["disambiguator"]
        module, (dropout_key, draw_key) = (Disambiguator(self.network.classes, settings.width), jax.random.split(key))

        def objective(params: Any, helper_params: Any) -> tuple[Array, Any]:
            run: Any = functools.partial(module.apply, {"params": helper_params})
            outputs, statistics = self.network.train_pass(
                {**predictor.variables, "params": params}, batch.strong, dropout_key
            )
            fixed = jax.lax.stop_gradient(outputs)
            q = run(fixed["logits"], batch.labels, method="infer")
            labels = (batch.labels == 1) * losses.binary_concrete(draw_key, q, settings.temperature, settings.samples)
            noise_logits = run(fixed["scaled"], labels, method="noise_logits")
            bound = losses.pard_bound(batch.labels, labels, q, outputs["logits"], noise_logits, settings.alpha).mean()
            weights = GAIN * params["head"]["linear"]["kernel"]
            size = jnp.square(weights).sum() - jnp.square(state.memory["relief"].T @ weights).sum()
            return state.memory["penalty"] * size / 2 - bound, ({"loss": -bound}, statistics)

        gradient = jax.grad(objective, argnums=(0, 1), has_aux=True)
        (own, helpers), (metrics, statistics) = gradient(predictor.variables["params"], helper.variables["params"])
        memory = {**state.memory, "disambiguator": self.helper_recipe.update(helper, helpers)}
        return State(self.recipe.update(predictor, own, statistics), memory), axis.average(metrics)


def weight_prior(x: Any) -> tuple[float, np.ndarray]:
    """(scale, R) for the penalty scale * (|W|² - |R'W|²), which is |W|² (1 + e_k / e) along an axis of energy e.

    Along the weak axes of the data a weight mostly fits false candidates, so it is held harder there.
    """
    _, axes, energy = linear.principal_axes(x, linear.column_means(x), _AXES)
    hardness = 1 + energy[len(energy) // 3] / energy
    hardness = np.minimum(hardness, _HARDEST)
    return float(hardness[-1]), axes * np.sqrt(1 - hardness / hardness[-1])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _new_helper(module: Disambiguator, width: int, key: Array) -> Any:
    return module.init(key, jnp.zeros((1, width)), jnp.zeros((1, module.classes)))


@functools.partial(jax.jit, static_argnums=0)
def _posterior(module: Disambiguator, variables: Variables, p_logits: Array, candidates: Array) -> Array:
    q: Any = module.apply(variables, p_logits, candidates, method="infer")
    return jnp.where(jnp.isnan(candidates), nn.sigmoid(p_logits), candidates * nn.sigmoid(q))


def _start(task: Task) -> tuple[Variables, np.ndarray, float]:
    """The predictor's first variables, each class's rho, and the precision of the prior on the weights."""
    variables = start.initial(task, task.network, "bce")
    head = variables["params"]["head"]["linear"]
    rate, precision = np.full(task.network.classes, 0.05), 0.0
    if (ridge := start.closed_form(task)) is not None:
        found = noise.estimate(ridge["held_out"], task.labels[task.labeled])
        head["kernel"] = np.float32(found.slope) * head["kernel"]
        head["bias"] = (found.slope * head["bias"] + found.shift).astype(np.float32)
        rate, precision = found.rate, float(ridge["precision"]) / found.slope**2
    if task.val and task.config.data.clean_val:
        # Clean rows show how often each class is true, and the surplus of candidates is the noise.
        true = calibration.frequency(task.val[1])
        rate = np.clip((calibration.frequency(task.labels) - true) / (1 - true), 1e-3, 0.95)
    return variables, rate, precision


@dataclasses.dataclass(frozen=True)
class Pard(Method):
    reads_candidates: ClassVar[bool] = True

    epochs: int = 15
    batch: int = 128
    alpha: float = 1.0  # The weight of the KL term.
    temperature: float = 2 / 3  # Of the binary Concrete samples.
    samples: int = 1  # L.
    width: int = 32  # Of the hidden layers of the inference and the generative model.
    rate: float = 1e-4  # Their learning rate. Much higher, and rho grows until it explains the true labels too.
    penalty: float = 1.0  # On the predictor's weights, as a multiple of what leave-one-out chooses from the candidates.
    refit: float = 0.5  # The share of the prediction that comes from a kernel regression to the cleaned labels.
    refit_sharpness: float = 2.5  # Two typical rows have a nearness of exp(-sharpness).
    refit_penalty: float = 1.0  # It is divided by the square of the share of the candidates that seem true.

    def faults(self) -> list[str]:
        found = [f"{name} must be at least 1" for name in ("batch", "samples", "width") if getattr(self, name) < 1]
        found += [f"{name} must be above 0" for name in ("refit_sharpness", "refit_penalty") if not getattr(self, name)]
        return found + ["refit must be at most 1"] * (self.refit > 1)

    def fit(self, task: Task) -> Fit:
        network, module = task.network, Disambiguator(task.network.classes, self.width)
        variables, rate, precision = _start(task)
        width = len(variables["params"]["head"]["linear"]["kernel"])
        x = None if network.trunk else task.scaled[1]
        scale, relief = (1.0, np.zeros((width, 1), np.float32)) if x is None else weight_prior(x)
        helper = jax.device_get(_new_helper(module, width, task.key(1)))
        helper["params"]["rate"] = logit(rate).astype(np.float32)

        batches = task.batches(network, (task.labeled, self.batch), cutout=False)
        step = PardStep(self, network, task.recipe(), Recipe(self.rate, accumulate=task.config.train.accumulate))
        steps = batches.steps(self.epochs)
        memory = {
            "disambiguator": step.helper_recipe.start(helper, steps),
            "penalty": np.float32(self.penalty * scale * precision / len(task.labeled)),
            "relief": relief,
        }
        stage = Stage("pard", network, step, State(step.recipe.start(variables, steps), memory), batches, self.epochs)
        state = jax.device_get(task.runner.run(stage))
        variables, helper = state.learner.average, state.memory["disambiguator"].variables
        logits = task.score(network, variables, np.arange(len(task.labels)))
        cleaned = np.asarray(_posterior(module, helper, logits, task.labels))
        if x is not None and self.refit:
            head = self._blend(task, variables["params"]["head"]["linear"], cleaned[task.labeled])
            network, variables = network.clone(head="blend"), {**variables, "params": {"head": head}}
        chosen = {"penalty": self.penalty * precision, "noise_rate": float(rate.mean())}
        return Fit(network, variables, "bce", cleaned=cleaned, chosen=chosen)

    def _blend(self, task: Task, head: Variables, cleaned: np.ndarray) -> Variables:
        """The parameters of `heads.Blend`. The landmarks are bounded in their bytes, and in the work to fit them."""
        x, given = task.scaled[1][task.labeled], task.labels[task.labeled] == 1
        (rows, width), purity = x.shape, float((cleaned[given].sum() + 1) / (given.sum() + 1))
        count = max(16, min(6000, 2**25 // width, int((2e11 / rows) ** 0.5)))
        landmarks, base = dense(x[task.rng(2).permutation(rows)[:count]]), cleaned.mean(axis=0)
        gamma = kernel.gamma_for(landmarks, self.refit_sharpness)
        mix = kernel.regress(x, cleaned - base, landmarks, gamma, self.refit_penalty / purity**2)
        params = {"share": 1 - self.refit, "base": self.refit * base, "landmark_mix": self.refit * mix}
        params |= {**head, "landmarks": landmarks, "gamma": gamma}
        return {name: np.asarray(value, np.float32) for name, value in params.items()}
