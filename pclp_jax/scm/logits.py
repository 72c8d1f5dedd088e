"""The structural causal prior over label logits: d = g((I - A^T)^-1 h(eps)), Eq. 7 of PCLP.

Parameters are a dict. `adjacency[i, j]` is the edge from label i to a later label j; whatever lies on or
below the diagonal is ignored, so no optimiser can break the DAG. A factorised prior has no `adjacency`.
`g` and `h` are increasing piecewise-linear maps, each a `shift` (c,) and `log_slopes` (c, pieces).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from pclp_jax.scm import warp

Params = dict[str, Any]

_FIRST_EDGES = 0.01  # The deviation of the edges at the start: nearly independent labels.
_LEAST_SLOPE = 0.05  # As a share of a label's deviation. Tied logits would give a flat piece, which has no inverse.
_TINY = 1e-6  # Keeps a constant label from dividing by 0.


def init(key: Array, num_labels: int, pieces: int = 8, factorized: bool = False) -> Params:
    """The parameters of nearly independent standard normal logits.

    Args:
      key: draws the first edges.
      num_labels: c, the number of labels.
      pieces: the linear pieces of each of the maps g and h. With one, they are affine.
      factorized: leave out the edges, as in the paper's Table 2.
    """
    params: Params = {"g": warp.identity(num_labels, pieces), "h": warp.identity(num_labels, pieces)}
    if not factorized:
        params["adjacency"] = jnp.triu(_FIRST_EDGES * jax.random.normal(key, (num_labels, num_labels)), 1)
    return params


def adjacency(params: Params) -> Array:
    """The label graph A that is in force, (c, c): strictly upper triangular, and 0 for a factorised prior."""
    count = len(params["g"]["shift"])
    return jnp.triu(params["adjacency"], 1) if "adjacency" in params else jnp.zeros((count, count))


def propagate(adjacency: ArrayLike, noise: ArrayLike) -> Array:
    """Applies (I - A^T)^-1 to each row of `noise` (..., c), by one triangular solve. `adjacency` is A, (c, c)."""
    noise = jnp.asarray(noise)
    columns = noise.reshape(-1, noise.shape[-1]).T
    solved = solve_triangular(-jnp.triu(adjacency, 1).T, columns, lower=True, unit_diagonal=True)
    return solved.T.reshape(noise.shape)


def transform(params: Params, eps: ArrayLike) -> Array:
    """Maps standard normal `eps` (..., c) to label logits (..., c): the prior F of Eq. 7."""
    noise = warp.forward(params["h"], jnp.asarray(eps))
    mixed = propagate(adjacency(params), noise)
    return warp.forward(params["g"], mixed)


def sample(params: Params, key: Array, count: int) -> Array:
    """Draws `count` rows of label logits, (count, c)."""
    return transform(params, jax.random.normal(key, (count, len(params["g"]["shift"]))))


def log_prob(params: Params, logits: ArrayLike) -> Array:
    """The exact log-density (...,) of `logits` (..., c), by undoing Eq. 7.

    The solve has Jacobian 1, so only g and h add a term.
    """
    mixed = warp.inverse(params["g"], jnp.asarray(logits))
    noise = mixed - jnp.matmul(mixed, adjacency(params), precision="highest")
    eps = warp.inverse(params["h"], noise)
    return (norm.logpdf(eps) - warp.log_slope(params["h"], eps) - warp.log_slope(params["g"], mixed)).sum(axis=-1)


def precision(params: Params) -> Array:
    """The (c, c) precision matrix, minus the Hessian of `log_prob`, for affine g and h: the prior is then normal."""
    g_slopes, h_slopes = jnp.exp(params["g"]["log_slopes"]), jnp.exp(params["h"]["log_slopes"])
    if g_slopes.shape[1] > 1 or h_slopes.shape[1] > 1:
        raise ValueError("Only a prior with one piece has a constant precision.")
    whiten = (jnp.eye(len(g_slopes)) - adjacency(params)) / g_slopes / h_slopes.T  # From logits to eps.
    return jnp.matmul(whiten, whiten.T, precision="highest")


def fit(logits: ArrayLike, pieces: int = 8, factorized: bool = False, shrinkage: float = 0.05) -> Params:
    """Fits the prior in closed form: g from each label's quantiles, A and h from their correlation.

    With one piece and no shrinkage, this is the maximum of the likelihood.

    Args:
      logits: (n, c).
      pieces: the linear pieces of each of the maps g and h.
      factorized: leave out the edges.
      shrinkage: from 0 to 1, how far the correlation is pulled towards none.
    """
    logits = jnp.asarray(logits, float)
    count = logits.shape[1]
    params: Params = {"g": _fit_marginals(logits, pieces), "h": warp.identity(count, pieces)}
    if factorized:
        return params
    mixed = warp.inverse(params["g"], logits)
    mixed = (mixed - mixed.mean(axis=0)) / (mixed.std(axis=0) + _TINY)
    correlation = (1 - shrinkage) * jnp.matmul(mixed.T, mixed, precision="highest") / len(mixed)
    # The Cholesky factor is (I - A^T)^-1 times the diagonal matrix of h's slopes.
    root = jnp.linalg.cholesky(jnp.fill_diagonal(correlation, 1.0, inplace=False))
    h_slopes = jnp.diag(root)
    unmix = solve_triangular(root / h_slopes, jnp.eye(count), lower=True)  # I - A^T
    params["adjacency"] = jnp.triu(-unmix.T, 1)
    params["h"]["log_slopes"] += jnp.log(h_slopes)[:, None]
    return params


def _fit_marginals(logits: Array, pieces: int) -> warp.Warp:
    """The map g that takes the quantiles of a standard normal to those of each label."""
    if pieces == 1:
        return {"shift": logits.mean(axis=0), "log_slopes": jnp.log(logits.std(axis=0) + _TINY)[:, None]}
    edges = warp.edges(pieces)
    quantiles = jnp.quantile(logits, norm.cdf(edges), axis=0)
    slopes = jnp.diff(quantiles, axis=0).T / np.diff(edges)
    floor = _LEAST_SLOPE * logits.std(axis=0)[:, None] + _TINY
    return {"shift": jnp.median(logits, axis=0), "log_slopes": jnp.log(jnp.maximum(slopes, floor))}
