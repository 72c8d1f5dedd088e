"""One update of PCLP's classifier S, encoder E, generator G, prior F and discriminator D: Algorithm 1, lines 3-13."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from pclp_jax import axis, losses, scm, train_state
from pclp_jax.pclp import gradients
from pclp_jax.pclp.networks import Encoded, PclpNetworks, Variables, random_streams
from pclp_jax.train_state import TrainState

_TINY = 1e-20  # Keeps a ratio of two lengths finite where both are 0.


class Batch(NamedTuple):
    """Labelled and unlabelled rows together.

    Attributes:
      x: (n, ...), the inputs that the supervised loss sees.
      labels: (n, c) of 1, 0 and NaN for unknown.
      weak: a less distorted view of the same rows, or None. If it is given, it is what D sees, and S's
        probabilities on it are targets for the unknown entries of `x`.
    """

    x: Any
    labels: Any
    weak: Any = None


class PclpState(NamedTuple):
    """The training states of PCLP's networks.

    Attributes:
      encoder: the classifier S and the encoder E. Predict with its `variables`, or its `average` if `ema` is set.
      generator: the generator G and the prior F, at "generator" and "prior" in `variables["params"]`.
      discriminator: the discriminator D. Where it and `generator` are None, the step is the supervised one alone.
    """

    encoder: TrainState
    generator: TrainState | None
    discriminator: TrainState | None

    @property
    def prior(self) -> scm.Params:
        """The parameters of the prior F: for the functions of `pclp_jax.scm`, or those of your own module."""
        if self.generator is None:
            raise ValueError("This state has no generator, and so no prior.")
        return self.generator.variables["params"]["prior"]


class PclpInfo(NamedTuple):
    """Scalars over the whole batch. Without an adversary, all but the first are None.

    Attributes:
      loss: L_sup, with the consistency term.
      discriminator_loss: Eq. 16. It is 2 log 2 where D cannot tell the two sides apart.
      divergence: D's estimate of KL(p_SE || p_GF), Eq. 10.
      supervised_norm: the length of the supervised gradient at the outputs of S and E.
      adversarial_norm: the length of the gradient of Eq. 12 and 13 there, as weighted, held and bounded.
      adversarial_share: `adversarial_norm` over the sum of the two lengths.
    """

    loss: Array
    discriminator_loss: Array | None = None
    divergence: Array | None = None
    supervised_norm: Array | None = None
    adversarial_norm: Array | None = None
    adversarial_share: Array | None = None


class Algorithm(NamedTuple):
    """PCLP's pure functions, to which the caller applies `jit`, `pmap` or `vmap`.

    Attributes:
      init: `init(key, batch, *, steps=0, encoder=None, generator=None, discriminator=None, prior=None)` gives a
        `PclpState`. `steps` is the length of the run, which `hold` needs. The others are variables to start from,
        such as pretrained ones, and F's parameters, such as those of `scm.fit`; what is not given is random.
      step: `step(state, batch, key)` gives the next state and a `PclpInfo`. Under `pmap`, give every device the
        same state and key.
    """

    init: Callable[..., PclpState]
    step: Callable[[PclpState, Batch, Array], tuple[PclpState, PclpInfo]]


def build(
    encoder: nn.Module,
    generator: nn.Module,
    discriminator: nn.Module,
    optimizer: optax.GradientTransformation,
    generator_optimizer: optax.GradientTransformation | None = None,
    discriminator_optimizer: optax.GradientTransformation | None = None,
    *,
    latent: int,
    loss: Callable[[Array, Array], Array] = losses.binary_cross_entropy,
    reduction: Literal["sum", "mean"] = "sum",
    consistency: float = 0.1,
    weight: float = 1.0,
    bound: float = 0.1,
    hold: float = 0.0,
    rows: Literal["all", "unlabeled"] = "all",
    clip: tuple[float, float] | None = losses.RATIO_BOUNDS,
    order: Literal["simultaneous", "alternating"] = "simultaneous",
    codes: Literal["logits", "probabilities"] = "logits",
    learn_h: bool = True,
    labeled_first: int | None = None,
    observe: Callable[[Any, Any], Array] | None = None,
    ema: float = 0.0,
    ema_ramp: bool = True,
    fused: bool = True,
    axis_name: Hashable | None = None,
    prior: nn.Module | None = None,
) -> Algorithm:
    """Builds PCLP's adversarial stage for these networks. There are c labels, as many as a batch has.

    Args:
      encoder: the classifier S and the encoder E as one module. `encoder(x, train)` gives (n, c + latent), the label
        logits d and then z. For a Gaussian output it gives a dict of "mean" and "log_variance", each of that shape.
      generator: G. `generator(codes, train)` takes (n, c + latent) and gives rows like x. It and the encoder may
        draw from the streams "dropout" and "noise".
      discriminator: D. `discriminator(x, codes)` gives a score for each row.
      optimizer: updates the encoder, and the others unless they have their own. The generator's also moves the prior F.
      latent: k, the length of z.
      loss: the supervised loss L_sup of each entry, from logits and labels.
      reduction: L_sup is a mean over rows, and this over classes: the paper sums, and its code averages.
      consistency: the weight of the term between the two views.
      weight: the weight of the adversarial term, Eq. 12 and 13, against L_sup; the paper's 1 / lambda.
      bound: the longest that the adversarial gradient may be, as a share of the supervised one. 0 is no bound.
      hold: the share of the run in which S and E ignore D while G, F and D settle. The weight then rises as long again.
      rows: which rows take part in Eq. 12 and 13.
      clip: the bounds of s = exp D in Eq. 14 and 15. None is the paper's.
      order: with "alternating", as in Algorithm 1, the others face D after its update. That takes a second pass.
      codes: the form in which G and D see the labels d.
      learn_h: whether h, the prior's map of its noise, is trained.
      labeled_first: how many rows at the start of each batch are the labelled ones. Giving it makes the encoder
        run as in the authors' code: one pass over `weak`, which is supervised, and one over the other rows of `x`.
      observe: maps the encoder's inputs and outputs to x as D is to see it, if that is not the inputs.
      ema: the decay of an average of the encoder's variables. 0 keeps none.
      ema_ramp: whether that decay starts low, so that a short run forgets its start.
      fused: use `gradients.fused`. False uses `gradients.plain`, which a D with batch norm needs.
      axis_name: the mapped axis that divides the batch, over which gradients are averaged; `()` if none does. By
        default it is the only axis of an enclosing named `pmap` or `shard_map`. Among several, it must be given.
      prior: F, in place of the paper's causal model. `prior(eps)` maps standard normal (n, c) to label logits (n, c).
        One with no parameters stays as it is.
    """
    if prior is not None and not learn_h:
        raise ValueError("learn_h is about the paper's prior. In your own, stop the gradient of what is not to learn.")
    _check_choices(reduction=reduction, rows=rows, order=order, codes=codes)
    generator_optimizer = generator_optimizer or optimizer
    discriminator_optimizer = discriminator_optimizer or optimizer
    modules = {"encoder": encoder, "generator": generator, "discriminator": discriminator}

    def networks_for(batch: Batch) -> PclpNetworks:
        classes = batch.labels.shape[1]
        return PclpNetworks(
            encoder, generator, discriminator, classes, latent, codes, learn_h, labeled_first, observe, prior
        )

    @axis.named(())  # It reads only the batch's shapes, and may run outside the step's mapping.
    def init(key: Array, batch: Batch, *, steps: int = 0, prior: scm.Params | None = None, **given: Any) -> PclpState:
        if unknown := given.keys() - modules.keys():
            raise TypeError(f"init takes variables for {', '.join(modules)}, and not for {min(unknown)}.")
        if hold and not steps:
            raise ValueError("hold is a share of the run, so init needs steps=, the number of steps planned.")
        variables, steps = _starting_variables(networks_for(batch), key, batch, prior, given), steps or 1
        return PclpState(
            train_state.create(optimizer, variables["encoder"], steps, ema),
            train_state.create(generator_optimizer, variables["generator"], steps),
            train_state.create(discriminator_optimizer, variables["discriminator"], steps),
        )

    @axis.named(axis_name)
    def step(state: PclpState, batch: Batch, key: Array) -> tuple[PclpState, PclpInfo]:
        def local(variables: Variables) -> Variables:
            return {**variables, "params": axis.varying(variables["params"], (state, batch, key))}

        networks, variables = networks_for(batch), local(state.encoder.variables)
        dropout_key, real_key, fake_key = jax.random.split(key, 3)

        def encode(params: Any) -> tuple[Encoded, Any]:
            return networks.encode({**variables, "params": params}, batch.x, batch.weak, dropout_key)

        encoded, pull_encoder, (x, statistics) = jax.vjp(encode, variables["params"], has_aux=True)
        value, at_encoded = jax.value_and_grad(supervised_loss)(encoded, batch.labels, loss, consistency, reduction)
        info = PclpInfo(value)

        if state.generator is not None and state.discriminator is not None:
            if fused and "batch_stats" in state.discriminator.variables:
                raise ValueError("Batch norm in the discriminator mixes its rows, so it needs fused=False.")
            problem = gradients.Problem(
                networks=networks,
                encoded=encoded,
                generator=local(state.generator.variables),
                discriminator=local(state.discriminator.variables),
                x=axis.varying(jnp.asarray(x, float), encoded),
                rows=jnp.isnan(batch.labels).any(axis=1) | (rows == "all"),
                real_key=real_key,
                fake_key=fake_key,
                clip=clip,
                alternating=order == "alternating",
                update_discriminator=functools.partial(
                    train_state.update, discriminator_optimizer, state.discriminator
                ),
            )
            solution = (gradients.fused if fused else gradients.plain)(problem)
            moved = train_state.update(
                generator_optimizer, state.generator, solution.at_generator, solution.generator_statistics
            )
            state = state._replace(generator=moved, discriminator=solution.discriminator)
            held = weight * ramp(state.encoder.progress, hold)
            at_encoded, norms = blend(at_encoded, solution.at_encoded, held, bound)
            real_scores, fake_scores = solution.scores
            discriminator_loss = losses.discriminator_loss(real_scores, fake_scores)
            info = PclpInfo(value, discriminator_loss, losses.encoder_loss(real_scores), **norms)

        moved = train_state.update(optimizer, state.encoder, pull_encoder(at_encoded)[0], statistics, ema, ema_ramp)
        return state._replace(encoder=moved), axis.average(info)

    return Algorithm(init, step)


def supervised_loss(
    encoded: Encoded, labels: Array, loss: Callable[[Array, Array], Array], consistency: float, reduction: str
) -> Array:
    """The supervised loss of Eq. 6 on the known entries, plus the consistency with the weak view on the others."""
    known, classes = ~jnp.isnan(labels), labels.shape[1]
    targets = jax.nn.sigmoid(jax.lax.stop_gradient(encoded.mean[:, :classes]))
    value = axis.masked_mean(loss(encoded.logits, labels), known)
    value += consistency * axis.masked_mean(losses.binary_cross_entropy(encoded.logits, targets), ~known)
    return value * classes if reduction == "sum" else value


def ramp(progress: Any, hold: float) -> Any:
    """The adversarial weight's factor: 0 for the share `hold` of the run, then rising to 1 over as long again."""
    return jnp.clip(progress / hold - 1, 0, 1) if hold else 1.0


def blend(supervised: Any, adversarial: Any, weight: Any, bound: float) -> tuple[Any, dict[str, Array]]:
    """Adds the weighted adversarial gradient, cut to at most `bound` times the supervised one's length."""

    def length(gradient: Any) -> Array:
        # A device's gradient is that of its own rows' mean, which is `axis.size()` times its share of the whole.
        return jnp.sqrt(axis.average(optax.tree.norm(gradient, squared=True)) / axis.size())

    own, other = length(supervised), length(adversarial)
    if bound:
        weight = jnp.minimum(weight, bound * own / (other + _TINY))
    share = weight * other / (own + weight * other + _TINY)
    norms = {"supervised_norm": own, "adversarial_norm": weight * other, "adversarial_share": share}
    return optax.tree.add_scale(supervised, weight, adversarial), norms


def _starting_variables(
    networks: PclpNetworks, key: Array, batch: Batch, prior: scm.Params | None, given: dict[str, Variables | None]
) -> dict[str, Variables]:
    """The given variables, and random ones for the rest. F's parameters join G's."""
    keys = dict(zip(("encoder", "generator", "discriminator", "prior"), jax.random.split(key, 4), strict=True))

    def start(name: str, *inputs: Any) -> Variables:
        streams = {"params": keys[name], **random_streams(keys[name], "noise")}
        return dict(given.get(name) or getattr(networks, name).init(streams, *inputs))

    encoder = start("encoder", batch.x, False)
    codes = jnp.zeros((len(batch.labels), networks.classes + networks.latent))
    generator = start("generator", codes, False)
    prior = networks.init_prior(keys["prior"]) if prior is None else prior
    generator["params"] = {"generator": generator["params"], "prior": prior}
    x = None
    if not given.get("discriminator"):
        x = jax.eval_shape(lambda: networks.generate(generator, len(codes), key)[0].x)
        x = jnp.zeros(x.shape, x.dtype)
    return {"encoder": encoder, "generator": generator, "discriminator": start("discriminator", x, codes)}


def _check_choices(**chosen: str) -> None:
    choices = {
        "reduction": ("sum", "mean"),
        "rows": ("all", "unlabeled"),
        "order": ("simultaneous", "alternating"),
        "codes": ("logits", "probabilities"),
    }
    for name, value in chosen.items():
        if value not in choices[name]:
            raise ValueError(f"{name} must be one of {choices[name]}, not {value!r}.")
