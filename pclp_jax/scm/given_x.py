"""The structural causal model (SCM) given x: Eq. 7 in the binary form of Eq. 9, put around a predictor's logits z.

    logit P(y_j = 1 | y_<j, x) = slope_j z_j + shift_j + sum over i < j of A_ij (y_i - sigmoid(z_i))

An edge carries a label's residual, which is what the predictor did not foresee. A is strictly upper triangular, so
the system is solved one label at a time, as `propagate` solves Eq. 7, and the likelihood is exact. With A = 0 the
labels are independent.

Every function is pure. Given JAX arrays, it works under `jit`, `vmap` and `grad`. Given NumPy arrays, it runs in
NumPy and compiles nothing. The work of a row grows with the square of its labels, so `pclp_jax.joint.LabelPrior`
gives a few dozen to each chain.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any  # An array of NumPy or of JAX.

WIDTH = 64  # The sets that a search keeps. It is exact for a row with up to log2(WIDTH) unknown labels.
_TINY = 1e-30  # A weight that float32 can still divide by.


class Chain(NamedTuple):
    """The parameters of the SCM, given x.

    Attributes:
      adjacency: (c, c), the edge from label i to a later label j. What lies on or below the diagonal is ignored.
      slope: (c,), the factor of the predictor's logit.
      shift: (c,), what is added to it.
    """

    adjacency: Array
    slope: Array
    shift: Array


class Completions(NamedTuple):
    """Whole sets of labels that agree with what is known of each row.

    Attributes:
      labels: (n, sets, c) of 1 and 0.
      log_prob: (n, sets), each whole set's log-probability. It is -inf in the spare places of a row with fewer sets.
    """

    labels: Array
    log_prob: Array


def namespace(*trees: Any) -> Any:
    """Returns `jax.numpy` if any of the arrays is JAX's, and otherwise `numpy`."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def sigmoid(logits: Array) -> Array:
    """The logistic function, in the namespace of its argument."""
    return namespace(logits).exp(log_sigmoid(logits))


def log_sigmoid(logits: Array) -> Array:
    """The logarithm of the logistic function, without overflow."""
    if namespace(logits) is jnp:
        return jax.nn.log_sigmoid(logits)
    return np.minimum(logits, 0) - np.log1p(np.exp(-np.abs(logits)))  # `logaddexp` is several times slower.


def log_likelihood(logits: Array, labels: Array) -> Array:
    """The sum (...,) of the Bernoulli log-probabilities of the `labels` (..., c) that are not NaN."""
    xp = namespace(logits, labels)
    present = xp.nan_to_num(labels)
    terms = present * log_sigmoid(logits) + (1 - present) * log_sigmoid(-logits)
    return xp.where(xp.isnan(labels), 0, terms).sum(axis=-1)


def independent(num_labels: int) -> Chain:
    """The chain with no edges: label j is present with probability sigmoid(z_j)."""
    zeros = np.zeros(num_labels, np.float32)
    return Chain(adjacency=np.zeros((num_labels, num_labels), np.float32), slope=zeros + 1, shift=zeros)


def logits_given_parents(chain: Chain, logits: Array, labels: Array) -> Array:
    """The logit of each label, given x and the labels before it: Eq. 9.

    Args:
      chain: the parameters.
      logits: (..., c), the predictor's logits.
      labels: (..., c). A NaN stands at the predictor's probability, where it moves nothing.
    """
    xp = namespace(chain, logits, labels)
    residuals = xp.where(xp.isnan(labels), 0, labels - sigmoid(logits))
    return chain.slope * logits + chain.shift + residuals @ xp.triu(chain.adjacency, 1)


def log_prob_given_x(chain: Chain, logits: Array, labels: Array) -> Array:
    """The log-probability (...,) of each whole set `labels` (..., c), given the predictor's `logits` (..., c).

    It is exact for a set with no NaN. A NaN adds no term, and moves no other label.
    """
    return log_likelihood(logits_given_parents(chain, logits, labels), labels)


def sample_given_x(chain: Chain, key: jax.Array, logits: Array) -> jax.Array:
    """One set of labels (..., c) for each row of `logits` (..., c).

    This is Eq. 7 by forward substitution, with logistic noise and with a step for g.
    """
    logits = jnp.asarray(logits, float)
    edges, expected = jnp.triu(chain.adjacency, 1), sigmoid(logits)

    def substitute(j: jax.Array, latent: jax.Array) -> jax.Array:
        residual = (latent[..., j] > 0) - expected[..., j]
        return latent + residual[..., None] * edges[j]

    latent = chain.slope * logits + chain.shift + jax.random.logistic(key, logits.shape)
    return (jax.lax.fori_loop(0, logits.shape[-1], substitute, latent) > 0).astype(logits.dtype)


def search(chain: Chain, logits: Array, known: Array, width: int = WIDTH) -> Completions:
    """The likeliest ways to fill in each row, the best first, by beam search along the chain.

    Args:
      chain: the parameters.
      logits: (n, c), the predictor's logits.
      known: (n, c) of 1, 0 and NaN for unknown.
      width: the most sets to keep for a row.
    """
    return _walk(chain, logits, known, width, _keep_likeliest)


def likeliest(chain: Chain, logits: Array, known: Array, width: int = WIDTH) -> Array:
    """The likeliest whole set (n, c) of each row. The arguments are those of `search`."""
    return search(chain, logits, known, width).labels[:, 0]


def logits_given_rest(chain: Chain, logits: Array, labels: Array) -> Array:
    """The logit (..., c) of each label, given x and all the other `labels` (..., c), which hold no NaN.

    By Bayes' rule, it is the logit given the parents, plus the evidence of the children.
    """
    xp = namespace(chain, logits, labels)
    edges = xp.triu(chain.adjacency, 1)
    given_parents = logits_given_parents(chain, logits, labels)
    signs = 2 * labels - 1
    margins = signs * given_parents
    as_it_is = log_sigmoid(margins)
    evidence = []
    for j in range(labels.shape[-1]):
        children, sign = slice(j + 1, None), signs[..., j, None]
        if_flipped = log_sigmoid(margins[..., children] - sign * signs[..., children] * edges[j, children])
        evidence.append((sign * (as_it_is[..., children] - if_flipped)).sum(axis=-1))
    return given_parents + xp.stack(evidence, axis=-1)


def given_others(chain: Chain, logits: Array, known: Array, width: int = WIDTH) -> Array:
    """The probability (n, c) of each label, given x and the other known labels of its row.

    The arguments are those of `search`. Each label's probability given the rest is averaged over the sets found.
    That is smoother than counting the sets that have the label, and with no edges it is exact at any width.
    """
    xp = namespace(chain, logits, known)
    found = _walk(chain, logits, known, width, _keep_sample)
    given_rest = logits_given_rest(chain, logits[:, None], found.labels)
    # A known label has had its say in the weights of the sets, and must not vouch for itself.
    own_say = xp.where(xp.isnan(known)[:, None], 0, log_sigmoid((2 * found.labels - 1) * given_rest))
    log_weights = found.log_prob[..., None] - own_say
    weights = xp.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    return (weights * sigmoid(given_rest)).sum(axis=1) / weights.sum(axis=1)


def condition(chain: Chain, logits: Array, known: Array, width: int = WIDTH) -> Array:
    """Returns P(y_j = 1 | x, the known labels), (n, c). Known entries stay. The arguments are those of `search`."""
    xp = namespace(chain, logits, known)
    return xp.where(xp.isnan(known), given_others(chain, logits, known, width), known)


# Maps the log-weights (n, sets) and a width to the places of the sets to keep, and their new log-weights.
_Prune = Callable[[Array, int], tuple[Array, Array]]


def _walk(chain: Chain, logits: Array, known: Array, width: int, prune: _Prune) -> Completions:
    """Extends each row's sets by one label at a time, both ways where it is unknown, and prunes them to `width`."""
    xp = namespace(chain, logits, known)
    count, num_labels = logits.shape
    rows = xp.arange(count)[:, None]
    when_all_absent = logits_given_parents(chain, logits, xp.zeros_like(logits))
    labels, log_weights = xp.zeros((count, 1, 0), logits.dtype), xp.zeros((count, 1), logits.dtype)
    for j in range(num_labels):
        logit = when_all_absent[:, j, None] + labels @ chain.adjacency[:j, j]
        absent = xp.where(known[:, j, None] == 1, -xp.inf, log_weights + log_sigmoid(-logit))
        present = xp.where(known[:, j, None] == 0, -xp.inf, log_weights + log_sigmoid(logit))
        kept, log_weights = prune(xp.concatenate([absent, present], axis=1), width)
        value, parent = xp.divmod(kept, labels.shape[1])
        labels = xp.concatenate([labels[rows, parent], value[..., None].astype(logits.dtype)], axis=2)
    return Completions(labels, log_weights)


def _keep_likeliest(log_weights: Array, width: int) -> tuple[Array, Array]:
    xp = namespace(log_weights)
    kept = xp.argsort(-log_weights, axis=1)[:, :width]
    return kept, xp.take_along_axis(log_weights, kept, axis=1)


def _keep_sample(log_weights: Array, width: int) -> tuple[Array, Array]:
    """Keeps the heavy sets as they are, and an evenly spaced sample of the light ones, which share their weight.

    This is the resampling of Fearnhead and Clifford (2003), with a fixed offset in place of a random one. The
    likeliest sets alone would have too few labels present, and would bias the probabilities.
    """
    xp = namespace(log_weights)
    if log_weights.shape[1] <= width:
        return xp.broadcast_to(xp.arange(log_weights.shape[1]), log_weights.shape), log_weights
    heaviest = log_weights.max(axis=1, keepdims=True)
    weights = xp.exp(log_weights - heaviest)
    # With the k heaviest kept, the rest would share width - k places. The least such share is the right one.
    rest = xp.cumsum(xp.sort(weights, axis=1), axis=1)[:, ::-1][:, :width]
    places_left = xp.arange(width, 0, -1, dtype=rest.dtype)
    share = xp.maximum((rest / places_left).min(axis=1, keepdims=True), _TINY)
    # The sets stay sorted by their labels, the latest first, so an even spacing keeps the share of each label.
    passed = xp.floor(xp.cumsum(xp.minimum(weights / share, 1), axis=1) + 0.5)
    drawn = xp.diff(passed, axis=1, prepend=0) > 0
    reweighted = xp.where(drawn, xp.maximum(log_weights, xp.log(share) + heaviest), -xp.inf)
    kept = xp.argsort(~drawn, axis=1, stable=True)[:, :width]
    return kept, xp.take_along_axis(reweighted, kept, axis=1)
