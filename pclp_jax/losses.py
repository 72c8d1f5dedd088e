"""Pure losses. Logits go in, and everything is computed in float32 or wider.

Equation numbers are those of the PCLP paper (Liu et al., ICML 2024). A NaN target is an unknown
entry: it has no loss and no gradient.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import log_sigmoid, sigmoid, softplus
from jax.typing import ArrayLike

RATIO_BOUNDS = (0.5, 2.0)  # The bounds of s = exp D in Eq. 14 and 15, as in the authors' code.
_SURE = 1e4  # A logit that stands in for an infinite one: its sigmoid is exactly 1, and products with it stay finite.


def _wide(x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _mixture(targets: ArrayLike, if_present: Array, if_absent: Array) -> Array:
    targets = _wide(targets)
    if targets.ndim and targets.shape != if_present.shape:
        raise ValueError(f"Logits have the shape {if_present.shape}, and targets {targets.shape}.")
    known = ~jnp.isnan(targets)
    targets = jnp.where(known, targets, 0)  # A NaN would reach the gradient even through the mask.
    return jnp.where(known, targets * if_present + (1 - targets) * if_absent, 0)


def binary_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Array:
    """The binary cross-entropy of each entry: L_sup of Eq. 6, with the minus that it lacks there.

    Args:
      logits: any shape, which is also the result's.
      targets: the same shape, from 0 to 1, or NaN.
    """
    logits = _wide(logits)
    return _mixture(targets, softplus(-logits), softplus(logits))


def asymmetric(
    logits: ArrayLike, targets: ArrayLike, gamma_pos: float = 0, gamma_neg: float = 4, margin: float = 0.05
) -> Array:
    """The asymmetric loss (Ridnik et al., 2021) of each entry. Its focusing factors get no gradient.

    Scores trained with it are not probabilities: see `asymmetric_probability`.

    Args:
      logits: any shape, which is also the result's.
      targets: the same shape, from 0 to 1, or NaN. A soft target mixes the two hard losses.
      gamma_pos: the focusing exponent of positives.
      gamma_neg: the focusing exponent of negatives.
      margin: negatives with a probability below it have no loss.
    """
    logits = _wide(logits)
    shifted = jnp.maximum(sigmoid(logits) - margin, 0)
    # log(1 - shifted), which stays finite where the sigmoid rounds to 1 and the margin is 0.
    log_rest = jnp.minimum(jnp.logaddexp(log_sigmoid(-logits), jnp.log(margin)), 0)
    present = -jax.lax.stop_gradient(sigmoid(-logits) ** gamma_pos) * log_sigmoid(logits)
    return _mixture(targets, present, -jax.lax.stop_gradient(shifted**gamma_neg) * log_rest)


def asymmetric_probability(logits: ArrayLike, gamma_neg: float = 4, margin: float = 0.05) -> Array:
    """The probability for which each logit is the optimum of the loss `asymmetric` with these settings.

    With the defaults, a logit of 0 means 4%.
    """
    score = sigmoid(_wide(logits))
    shifted = jnp.maximum(score - margin, 0)
    odds = score * shifted**gamma_neg
    return odds / (odds + 1 - shifted)


def bernoulli_kl(q_logits: ArrayLike, p_logits: ArrayLike) -> Array:
    """KL(q || p) between Bernoulli distributions, for each entry of two arrays of logits that broadcast.

    A q of exactly 0 or 1, as an infinite logit, is allowed.
    """
    q, p = jnp.clip(_wide(q_logits), -_SURE, _SURE), _wide(p_logits)
    return sigmoid(q) * (log_sigmoid(q) - log_sigmoid(p)) + sigmoid(-q) * (log_sigmoid(-q) - log_sigmoid(-p))


def discriminator_loss(real_scores: ArrayLike, fake_scores: ArrayLike) -> Array:
    """The scalar loss of the discriminator D, Eq. 16. At its minimum, D is log p_SE / p_GF.

    Args:
      real_scores: (n,), D on draws (x, S(x), E(x)) of the classifier S and the encoder E.
      fake_scores: (m,), D on draws (G(d, z), d, z) of the generator G and the prior F.
    """
    return softplus(-_wide(real_scores)).mean() + softplus(_wide(fake_scores)).mean()


def encoder_loss(real_scores: ArrayLike) -> Array:
    """The mean of the discriminator's scores (n,) on real draws. With D fixed, its gradient is Eq. 12 and 13."""
    return _wide(real_scores).mean()


def generator_loss(fake_scores: ArrayLike, clip: tuple[float, float] | None = RATIO_BOUNDS) -> Array:
    """A scalar whose gradient, with the discriminator D fixed, is Eq. 14 for the generator and Eq. 15 for the prior.

    Args:
      fake_scores: (n,), D on generated draws.
      clip: the bounds of the factor s = exp D, or None for the paper's unbounded one.
    """
    scores = _wide(fake_scores)
    log_ratio = scores if clip is None else jnp.clip(scores, jnp.log(clip[0]), jnp.log(clip[1]))
    return -(jax.lax.stop_gradient(jnp.exp(log_ratio)) * scores).mean()


def binary_concrete(key: Array, logits: ArrayLike, temperature: float = 2 / 3, samples: int = 1) -> Array:
    """Relaxed Bernoulli draws (Maddison et al., 2017), of the shape `(samples, *logits.shape)`.

    Args:
      logits: those that define the Bernoulli distributions, in any shape.
      temperature: at 0 the draws are exact, and have no gradient.
    """
    logits = _wide(logits)
    noisy = logits + jax.random.logistic(key, (samples, *logits.shape), logits.dtype)
    return (noisy > 0).astype(logits.dtype) if temperature == 0 else sigmoid(noisy / temperature)


def candidate_log_likelihood(candidates: ArrayLike, labels: ArrayLike, noise_logits: ArrayLike) -> Array:
    """PARD's log p(s | x, y) for each entry, where p(s = 1) = y + (1 - y) rho and rho = sigmoid(noise).

    It is written as (1 - y) log p(s | y = 0). That is exact for hard y within the candidates, and
    linear in a relaxed y, which log(y + (1 - y) rho) is not: that form rewards a half-hearted y.
    """
    noise_logits, labels = jnp.broadcast_arrays(_wide(noise_logits), _wide(labels))
    return -(1 - labels) * binary_cross_entropy(noise_logits, jnp.broadcast_to(candidates, labels.shape))


def pard_bound(
    candidates: ArrayLike,
    labels: ArrayLike,
    q_logits: ArrayLike,
    p_logits: ArrayLike,
    noise_logits: ArrayLike,
    alpha: ArrayLike = 1.0,
) -> Array:
    """PARD's bound for each row: E_q[log p(s | x, y)] - alpha KL(q(y | x, s) || p(y | x)).

    Args:
      candidates: (n, c), with NaN for unknown.
      labels: (L, n, c) draws from q, such as `binary_concrete(key, q_logits)`.
      q_logits: (n, c). Outside the candidates, q and its draws are taken as 0.
      p_logits: (n, c), the predictor's logits.
      noise_logits: the logit of rho, the chance that an absent label is a candidate. It may depend on
        x and on a draw's other labels, and broadcasts against `labels`.
      alpha: the weight of the KL term. From 1 up, the result is a lower bound on log p(s | x).
    """
    candidates = _wide(candidates)
    labels = jnp.where(candidates == 1, labels, 0)
    fit = candidate_log_likelihood(candidates, labels, noise_logits).mean(axis=0)
    divergence = bernoulli_kl(jnp.where(candidates == 1, q_logits, -jnp.inf), p_logits)
    return (fit - alpha * jnp.where(jnp.isnan(candidates), 0, divergence)).sum(axis=-1)
