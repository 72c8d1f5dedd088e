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

Params = dict[str, Any]

_REACH = 3.0  # The pieces divide this range, on either side of 0, equally. The outer two go on for ever.


def init(key: Array, num_labels: int, pieces: int = 8, factorized: bool = False) -> Params:
    """Nearly independent standard normal logits. With one piece, g and h are affine."""
    params: Params = {
        name: {"shift": jnp.zeros(num_labels), "log_slopes": jnp.zeros((num_labels, pieces))} for name in "gh"
    }
    if not factorized:
        params["adjacency"] = jnp.triu(0.01 * jax.random.normal(key, (num_labels, num_labels)), 1)
    return params


def adjacency(params: Params) -> Array:
    """The label graph that is in force."""
    count = len(params["g"]["shift"])
    return jnp.triu(params["adjacency"], 1) if "adjacency" in params else jnp.zeros((count, count))


def propagate(adjacency: ArrayLike, noise: ArrayLike) -> Array:
    """(I - A^T)^-1 applied to each row of `noise`, by one triangular solve."""
    noise = jnp.asarray(noise)
    columns = noise.reshape(-1, noise.shape[-1]).T
    solved = solve_triangular(-jnp.triu(adjacency, 1).T, columns, lower=True, unit_diagonal=True)
    return solved.T.reshape(noise.shape)


def transform(params: Params, eps: ArrayLike) -> Array:
    """F: standard normal `eps` (..., c) to label logits."""
    return _warp(params["g"], propagate(adjacency(params), _warp(params["h"], jnp.asarray(eps))))


def sample(params: Params, key: Array, count: int) -> Array:
    return transform(params, jax.random.normal(key, (count, len(params["g"]["shift"]))))


def log_prob(params: Params, logits: ArrayLike) -> Array:
    """The exact log-density of each row. The solve has Jacobian 1, so only g and h add a term."""
    mixed = _unwarp(params["g"], jnp.asarray(logits))
    eps = _unwarp(params["h"], mixed - jnp.matmul(mixed, adjacency(params), precision="highest"))
    return (norm.logpdf(eps) - _log_slope(params["h"], eps) - _log_slope(params["g"], mixed)).sum(axis=-1)


def precision(params: Params) -> Array:
    """Minus the Hessian of `log_prob`, for affine g and h: the prior is then normal."""
    g, h = (jnp.exp(params[name]["log_slopes"]) for name in "gh")
    if g.shape[1] > 1 or h.shape[1] > 1:
        raise ValueError("Only a prior with one piece has a constant precision.")
    whiten = (jnp.eye(len(g)) - adjacency(params)) / g / h.T
    return jnp.matmul(whiten, whiten.T, precision="highest")


def fit(logits: ArrayLike, pieces: int = 8, factorized: bool = False, shrinkage: float = 0.05) -> Params:
    """A closed-form fit to rows (n, c): g from each label's quantiles, A and h from their correlation.

    `shrinkage` pulls the correlation towards none. With one piece and no shrinkage, this is the maximum
    of the likelihood.
    """
    logits = jnp.asarray(logits, float)
    count = logits.shape[1]
    if pieces == 1:
        g = {"shift": logits.mean(axis=0), "log_slopes": jnp.log(logits.std(axis=0) + 1e-6)[:, None]}
    else:
        edges = np.linspace(-_REACH, _REACH, pieces + 1)
        slopes = jnp.diff(jnp.quantile(logits, norm.cdf(edges), axis=0), axis=0).T / np.diff(edges)
        floor = 0.05 * logits.std(axis=0)[:, None] + 1e-6
        g = {"shift": jnp.median(logits, axis=0), "log_slopes": jnp.log(jnp.maximum(slopes, floor))}
    params: Params = {"g": g, "h": {"shift": jnp.zeros(count), "log_slopes": jnp.zeros((count, pieces))}}
    if factorized:
        return params
    mixed = _unwarp(g, logits)
    mixed = (mixed - mixed.mean(axis=0)) / (mixed.std(axis=0) + 1e-6)
    correlation = (1 - shrinkage) * jnp.matmul(mixed.T, mixed, precision="highest") / len(mixed)
    root = jnp.linalg.cholesky(jnp.fill_diagonal(correlation, 1.0, inplace=False))
    # root = (I - A^T)^-1 diag(h's slopes)
    params["adjacency"] = jnp.triu(-solve_triangular(root / jnp.diag(root), jnp.eye(count), lower=True).T, 1)
    params["h"]["log_slopes"] += jnp.log(jnp.diag(root))[:, None]
    return params


def _knots(warp: Params) -> np.ndarray:
    return np.linspace(-_REACH, _REACH, warp["log_slopes"].shape[1] + 1)[1:-1]


def _bent(x: Array, knots: ArrayLike, slopes: Array) -> Array:
    """The map through the origin with these slopes between the knots."""
    ends = [(0, 0)] * (np.ndim(knots) - 1)
    low = jnp.pad(knots, [*ends, (1, 0)], constant_values=-jnp.inf)
    high = jnp.pad(knots, [*ends, (0, 1)], constant_values=jnp.inf)

    def held(x: ArrayLike) -> Array:  # At a knot exactly one piece moves, so the derivative is a slope.
        return jnp.where(x < low, low, jnp.where(x >= high, high, x))

    return (slopes * (held(x[..., None]) - held(0.0))).sum(axis=-1)


def _warp(warp: Params, x: Array) -> Array:
    return warp["shift"] + _bent(x, _knots(warp), jnp.exp(warp["log_slopes"]))


def _unwarp(warp: Params, y: Array) -> Array:
    knots, slopes = _knots(warp), jnp.exp(warp["log_slopes"])
    moved = _bent(jnp.asarray(knots)[:, None], knots, slopes).T
    return _bent(y - warp["shift"], moved, 1 / slopes)


def _log_slope(warp: Params, x: Array) -> Array:
    """The value is a staircase in x. Its steps get the gradient of a narrow ramp.

    Without that, the gradient of a mean log-density would miss the points that cross a knot as the
    parameters move, and a fit by gradient ascent would run away from the maximum.
    """
    log_slopes = warp["log_slopes"]
    past = x[..., None] - _knots(warp)
    ramp = jnp.clip(past * log_slopes.shape[1] / _REACH, -0.5, 0.5)
    steps = (past >= 0) + (ramp - jax.lax.stop_gradient(ramp))
    return log_slopes[:, 0] + (steps * jnp.diff(log_slopes, axis=1)).sum(axis=-1)
