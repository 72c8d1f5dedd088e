"""PARD (Hang and Zhang, NeurIPS 2023) as a pure `init` and `step`, for a loop of your own.

A row's candidates s hold its true labels y and some false ones. y is latent, and training maximises the bound

    E_q[log p(s | x, y)] - alpha KL(q(y | x, s) || p(y | x))

over the predictor p(y | x), the inference model q(y | x, s) and the generative model p(s | x, y).

Read literally, that model collapses: a free p(s | x, y) explains s from x and ignores y. Three things prevent
it here. q is 0 outside the candidates, a true label is always a candidate, and q starts at the exact posterior.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from pclp_jax import axis, losses, train_state
from pclp_jax.train_state import TrainState


class PardBatch(NamedTuple):
    """A batch of rows with their candidate labels.

    Attributes:
      x: what the predictor reads, rows first.
      candidates: (n, c): 1 for a candidate, 0 for a label that is surely absent, and NaN for unknown.
    """

    x: Any
    candidates: Any


class PardState(NamedTuple):
    """The training states of PARD's networks.

    Attributes:
      predictor: p(y | x). Predict with its `variables`, or with its `average` if `ema` is set.
      disambiguator: the inference model q(y | x, s) and the generative model p(s | x, y).
    """

    predictor: TrainState
    disambiguator: TrainState


class PardInfo(NamedTuple):
    """Scalars over the whole batch, from before the update.

    Attributes:
      loss: minus the bound, for each row. The `penalty` is not in it.
      true_share: the share of the candidates that q takes for true labels. Near 0, the model has collapsed.
      noise_rate: the mean of rho, the chance that an absent label is a candidate.
    """

    loss: Array
    true_share: Array
    noise_rate: Array


class PardAlgorithm(NamedTuple):
    """PARD's pure functions, to which the caller applies `jit`, `pmap` or `vmap`.

    Attributes:
      init: `(key, batch, *, steps=1, pretrained=None) -> PardState`. The batch gives the shapes. `steps`, the
        planned number, matters only to an optimiser that reads the extra argument `progress`. `pretrained` are
        variables for the predictor to start from.
      step: `(state, batch, key) -> (PardState, PardInfo)`.
      posterior: `(state, batch) -> (n, c)`, the cleaned labels. See `cleaned_labels`.
    """

    init: Callable[..., PardState]
    step: Callable[[PardState, PardBatch, Array], tuple[PardState, PardInfo]]
    posterior: Callable[[PardState, PardBatch], Array]


class Disambiguator(nn.Module):
    """The inference model and the generative model. Each is a constant rho plus an MLP that starts at zero.

    A module of your own needs `infer`, `noise_logits`, and a `__call__` that reaches the parameters of both.

    Attributes:
      classes: c, the number of labels.
      width: the units in each model's hidden layer.
      noise_rate: where rho starts: the chance, between 0 and 1, that an absent label is a candidate.
    """

    classes: int
    width: int = 32
    noise_rate: float = 0.1

    def setup(self) -> None:
        if not 0 < self.noise_rate < 1:
            raise ValueError(f"noise_rate must lie between 0 and 1, and is {self.noise_rate}.")
        zeros, log_odds = nn.initializers.zeros, math.log(self.noise_rate / (1 - self.noise_rate))
        # Checkpoints know the parameters by the quoted names.
        self.rate_logits = self.param("rate", nn.initializers.constant(log_odds, jnp.float32), (self.classes,))
        self.label_effects = self.param("company", zeros, (self.classes, self.classes))
        self.infer_hidden = nn.Dense(self.width, name="infer_a")
        self.infer_output = nn.Dense(self.classes, kernel_init=zeros, name="infer_b")
        self.noise_hidden = nn.Dense(self.width, name="noise_a")
        self.noise_output = nn.Dense(self.classes, kernel_init=zeros, name="noise_b")

    def infer(self, p_logits: Array, candidates: Array) -> Array:
        """The logits of q(y | x, s) at the candidates. It sees x through the predictor's logits. All are (n, c)."""
        exact_for_constant_rho = p_logits - nn.log_sigmoid(self.rate_logits)
        evidence = jnp.hstack([jnp.nan_to_num(candidates), nn.sigmoid(p_logits)])
        residual = self.infer_output(nn.relu(self.infer_hidden(evidence)))
        return exact_for_constant_rho + residual / self.width**0.5

    def noise_logits(self, features: Array, labels: Array) -> Array:
        """The logits of rho, (L, n, c), from features (n, d) and draws of y (L, n, c). rho_j does not see y_j."""
        # Damped more than q's residual: a rho that follows x quickly comes to explain the true labels too.
        from_features = self.noise_output(nn.relu(self.noise_hidden(features))) / self.width
        from_other_labels = labels @ (self.label_effects * (1 - jnp.eye(self.classes)))
        return self.rate_logits + from_features + from_other_labels

    def __call__(self, features: Array, labels: Array) -> tuple[Array, Array]:
        """Runs both models on features (n, d) and labels (n, c), for `init`."""
        if labels.shape[-1] != self.classes:
            raise ValueError(f"The disambiguator has {self.classes} classes, and the labels have {labels.shape[-1]}.")
        return self.infer(labels, labels), self.noise_logits(features, labels)


def cleaned_labels(disambiguator: nn.Module, variables: Any, p_logits: Array, candidates: Array) -> Array:
    """The probability that each label is true: q at a candidate, 0 at a non-candidate, and p where unknown.

    Args:
      variables: the variables of `disambiguator`.
      p_logits: (n, c), the predictor's logits.
      candidates: (n, c), as in `PardBatch`.
    """
    q_logits: Any = disambiguator.apply(variables, p_logits, candidates, method="infer")
    return jnp.where(jnp.isnan(candidates), nn.sigmoid(p_logits), candidates * nn.sigmoid(q_logits))


def _logits_and_features(outputs: Any, batch: PardBatch) -> tuple[Array, Array]:
    """The predictor's logits, and the (n, d) through which the generative model sees x."""
    logits = outputs["logits"] if isinstance(outputs, Mapping) else outputs
    if logits.ndim != 2 or logits.shape != jnp.shape(batch.candidates):
        raise ValueError(
            f"The predictor's logits have the shape {logits.shape}, and the candidates "
            f"{jnp.shape(batch.candidates)}. Both must be (rows, classes)."
        )
    return logits, outputs.get("scaled", logits) if isinstance(outputs, Mapping) else logits


def _draw_labels(key: Array, q_logits: Array, temperature: float, samples: int) -> Array:
    """Draws (L, n, c) binary Concrete labels. A row gets the same ones however the batch is divided."""
    if (name := axis.bound()) is None:
        return losses.binary_concrete(key, q_logits, temperature, samples)
    for_every_device = jnp.broadcast_to(q_logits, (axis.size(), *q_logits.shape))
    return losses.binary_concrete(key, for_every_device, temperature, samples)[:, jax.lax.axis_index(name)]


def build(
    predictor: nn.Module,
    disambiguator: nn.Module,
    predictor_optimizer: optax.GradientTransformation,
    disambiguator_optimizer: optax.GradientTransformation,
    *,
    alpha: float = 1.0,
    temperature: float = 2 / 3,
    samples: int = 1,
    penalty: Callable[[Any], Array] | None = None,
    ema: float = 0.0,
    ema_ramp: bool = True,
    axis_name: Hashable | None = None,
) -> PardAlgorithm:
    """Builds PARD's `init`, `step` and `posterior` for these networks and optimisers.

    Args:
      predictor: p(y | x), called as `predictor(x, train)`. It returns logits (n, c); or a mapping of
        "logits" and, if the generative model should see more of x than those, features "scaled" (n, d).
        It may draw from the stream "dropout", and keep "batch_stats".
      disambiguator: a `Disambiguator`, or a module with its methods.
      predictor_optimizer: any optax optimiser.
      disambiguator_optimizer: keep it slow, such as Adam at 1e-4, or rho grows until it explains true labels.
      alpha: the weight of the KL term.
      temperature: the temperature tau of the binary Concrete draws. At 0 they are exact, and carry no gradient.
      samples: L, the number of draws.
      penalty: a function of the predictor's "params", whose scalar result is added to the loss.
      ema: the decay of a moving average of the predictor; 0 keeps none.
      ema_ramp: whether that decay starts low.
      axis_name: the mapped axis that divides the batch, over which gradients are averaged; `()` if none does. By
        default it is the only axis of an enclosing named `pmap` or `shard_map`. Among several, it must be given.
        Give every device along it the same state and key.
    """
    if samples < 1 or temperature < 0 or alpha < 0:
        raise ValueError(f"samples must be 1 or more, and the others 0 or more: {samples=}, {temperature=}, {alpha=}.")

    @axis.named(())  # It reads only the batch's shapes, and may run outside the step's mapping.
    def init(key: Array, batch: PardBatch, *, steps: int = 1, pretrained: Any = None) -> PardState:
        predictor_key, disambiguator_key = jax.random.split(key)
        variables = predictor.init(predictor_key, batch.x, False) if pretrained is None else pretrained
        logits, features = _logits_and_features(predictor.apply(variables, batch.x, False), batch)
        disambiguator_variables = disambiguator.init(disambiguator_key, features, jnp.zeros(logits.shape))
        return PardState(
            train_state.create(predictor_optimizer, variables, steps, ema),
            train_state.create(disambiguator_optimizer, disambiguator_variables, steps),
        )

    def objective(params: Any, state: PardState, batch: PardBatch, key: Array) -> tuple[Array, tuple[PardInfo, Any]]:
        predictor_variables = {**state.predictor.variables, "params": params[0]}
        models: Any = disambiguator.bind({**state.disambiguator.variables, "params": params[1]})
        dropout_key, draw_key = jax.random.split(key)
        outputs, statistics = predictor.apply(
            predictor_variables, batch.x, True, rngs={"dropout": dropout_key}, mutable=["batch_stats"]
        )
        p_logits, features = _logits_and_features(outputs, batch)
        is_candidate = batch.candidates == 1

        # The predictor learns through the KL term alone, not by changing what the other two models see.
        q_logits = models.infer(jax.lax.stop_gradient(p_logits), batch.candidates)
        labels = is_candidate * _draw_labels(draw_key, q_logits, temperature, samples)
        noise_logits = models.noise_logits(jax.lax.stop_gradient(features), labels)
        loss = -losses.pard_bound(batch.candidates, labels, q_logits, p_logits, noise_logits, alpha).mean()

        info = PardInfo(loss, axis.masked_mean(nn.sigmoid(q_logits), is_candidate), nn.sigmoid(noise_logits).mean())
        return loss + (penalty(params[0]) if penalty else 0), (info, statistics)

    @axis.named(axis_name)
    def step(state: PardState, batch: PardBatch, key: Array) -> tuple[PardState, PardInfo]:
        params = state.predictor.variables["params"], state.disambiguator.variables["params"]
        params = axis.varying(params, (state, batch, key))
        gradients, (info, statistics) = jax.grad(objective, has_aux=True)(params, state, batch, key)
        statistics, info = axis.average((dict(statistics), info))
        updated = PardState(
            train_state.update(predictor_optimizer, state.predictor, gradients[0], statistics, ema, ema_ramp),
            train_state.update(disambiguator_optimizer, state.disambiguator, gradients[1]),
        )
        return updated, info

    @axis.named(())  # Each row's result depends on no other row.
    def posterior(state: PardState, batch: PardBatch) -> Array:
        variables = state.predictor.average if ema else state.predictor.variables
        p_logits, _ = _logits_and_features(predictor.apply(variables, batch.x, False), batch)
        return cleaned_labels(disambiguator, state.disambiguator.variables, p_logits, batch.candidates)

    return PardAlgorithm(init, step, posterior)
