"""Softmax attention, for the vision transformer and for SAGAN."""

import jax
import jax.numpy as jnp
from jax import Array

from pclp_jax.ops.backend import Form

QUERIES_AT_ONCE = 1024  # At 256 px, the discriminator's weights are then 17 MB a picture, not 270.
_FUSED_MULTIPLE, _FUSED_CHANNELS = 8, 128  # cuDNN's fused attention takes multiples of 8 channels, up to 128.


def attend(queries: Array, keys: Array, values: Array) -> Array:
    """Attends over arrays (..., positions, channels). It normalises after the sum, where there is less to divide."""
    scores = jnp.einsum("...qc,...kc->...qk", queries, keys).astype(jnp.float32)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return (weights.astype(values.dtype) @ values / weights.sum(axis=-1, keepdims=True)).astype(values.dtype)


def attend_in_chunks(queries: Array, keys: Array, values: Array, chunk: int = QUERIES_AT_ONCE) -> Array:
    """Attends over (n, positions, channels), holding the weights of only `chunk` queries at a time."""
    count, length, channels = queries.shape
    if length <= chunk:
        return attend(queries, keys, values)
    chunks = queries.reshape(count, -1, chunk, channels).swapaxes(0, 1)
    parts = jax.lax.map(jax.checkpoint(lambda some: attend(some, keys, values)), chunks)
    return parts.swapaxes(0, 1).reshape(count, length, -1)


def attend_over_map(queries: Array, keys: Array, values: Array, form: Form) -> Array:
    """Attends over (n, positions, channels) without holding all the weights: by cuDNN's kernel, or in chunks."""
    channels = values.shape[-1]
    fits = values.dtype == jnp.bfloat16 and channels % _FUSED_MULTIPLE == 0 and channels <= _FUSED_CHANNELS
    if not (fits and form == "cudnn"):
        return attend_in_chunks(queries, keys, values)
    # The kernel wants as many channels in queries and keys as in values. Zeros change no score.
    queries, keys = (jnp.pad(part, ((0, 0), (0, 0), (0, channels - part.shape[-1]))) for part in (queries, keys))
    one_head = (part[:, :, None] for part in (queries, keys, values))
    return jax.nn.dot_product_attention(*one_head, scale=1.0, implementation="cudnn")[:, :, 0]
