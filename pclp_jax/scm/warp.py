"""The increasing piecewise-linear maps g and h of Eq. 7, one for each label.

A warp is a dict of `shift` (c,), its value at 0, and `log_slopes` (c, pieces). Inputs are (..., c).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

Warp = dict[str, Array]

REACH = 3.0  # The pieces divide this range, on either side of 0, equally. The outer two go on for ever.


def identity(num_labels: int, pieces: int) -> Warp:
    """The warp that changes nothing."""
    return {"shift": jnp.zeros(num_labels), "log_slopes": jnp.zeros((num_labels, pieces))}


def edges(pieces: int) -> np.ndarray:
    """The ends of the pieces, (pieces + 1,). The inner ones are the knots."""
    return np.linspace(-REACH, REACH, pieces + 1)


def forward(warp: Warp, x: Array) -> Array:
    """The warp's value at x."""
    return warp["shift"] + _piecewise_linear(x, _knots(warp), jnp.exp(warp["log_slopes"]))


def inverse(warp: Warp, y: Array) -> Array:
    """Returns the x that `forward` takes to y. The inverse has the reciprocal slopes, between the knots' images."""
    knots, slopes = _knots(warp), jnp.exp(warp["log_slopes"])
    images = _piecewise_linear(jnp.asarray(knots)[:, None], knots, slopes).T
    return _piecewise_linear(y - warp["shift"], images, 1 / slopes)


def log_slope(warp: Warp, x: Array) -> Array:
    """The logarithm of the warp's derivative at x.

    The value is a staircase in x, whose steps get the gradient of a narrow ramp. Without that, the gradient of a
    mean log-density would miss the points that cross a knot as the parameters move, and a fit by gradient ascent
    would run away from the maximum.
    """
    log_slopes = warp["log_slopes"]
    past_knot = x[..., None] - _knots(warp)
    ramp = jnp.clip(past_knot * log_slopes.shape[1] / REACH, -0.5, 0.5)  # Half a piece wide.
    steps = (past_knot >= 0) + (ramp - jax.lax.stop_gradient(ramp))
    return log_slopes[:, 0] + (steps * jnp.diff(log_slopes, axis=1)).sum(axis=-1)


def _knots(warp: Warp) -> np.ndarray:
    return edges(warp["log_slopes"].shape[1])[1:-1]


def _piecewise_linear(x: Array, knots: ArrayLike, slopes: Array) -> Array:
    """The map through the origin with these slopes between the knots, which are shared or one row a label."""
    leading = [(0, 0)] * (np.ndim(knots) - 1)
    low = jnp.pad(knots, [*leading, (1, 0)], constant_values=-jnp.inf)
    high = jnp.pad(knots, [*leading, (0, 1)], constant_values=jnp.inf)

    def clip_to_pieces(x: ArrayLike) -> Array:
        # Unlike `jnp.clip`, at a knot exactly one piece moves, so the derivative there is a slope.
        return jnp.where(x < low, low, jnp.where(x >= high, high, x))

    return (slopes * (clip_to_pieces(x[..., None]) - clip_to_pieces(0.0))).sum(axis=-1)
