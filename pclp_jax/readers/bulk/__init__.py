"""The input of `pclp predict`, read a block at a time so that it may have any size, from wherever it lies."""

from pclp_jax.readers.bulk.opening import open_input
from pclp_jax.readers.bulk.stream import InputStream

__all__ = ["InputStream", "open_input"]
