"""Softmax attention, for the vision transformer and for G and D."""

import jax
import jax.numpy as jnp
from jax import Array

QUERIES_AT_ONCE = 1024


def attend(queries: Array, keys: Array, values: Array) -> Array:
    """Arrays are (..., positions, channels). Weights are normalised after the sum, where there is less to divide."""
    scores = jnp.einsum("...qc,...kc->...qk", queries, keys).astype(jnp.float32)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return (weights.astype(values.dtype) @ values / weights.sum(axis=-1, keepdims=True)).astype(values.dtype)


def attend_in_chunks(queries: Array, keys: Array, values: Array, chunk: int = QUERIES_AT_ONCE) -> Array:
    """`attend` for (n, positions, channels), holding the weights of only `chunk` queries at a time."""
    count, length, channels = queries.shape
    if length <= chunk:
        return attend(queries, keys, values)
    chunks = queries.reshape(count, -1, chunk, channels).swapaxes(0, 1)
    parts = jax.lax.map(jax.checkpoint(lambda some: attend(some, keys, values)), chunks)
    return parts.swapaxes(0, 1).reshape(count, length, -1)
