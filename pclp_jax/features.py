"""The features that a backbone gives for a batch of pictures, whether just computed or read from the cache."""

from typing import Any, NamedTuple


class Features(NamedTuple):
    """The features of n pictures, as JAX or NumPy arrays.

    Attributes:
      vector: (n, D). A ResNet's mean over its map; a ViT's class token and then its mean patch; SigLIP's pooled vector.
      quadrants: (n, 4, D). That vector for each quarter: top left, top right, bottom left, bottom right.
      patches: (n, P, C). The feature map itself, row by row; for SigLIP, 6 x 6 pooled windows of it.
      second: the `Features` of `backbone.second`, for a head that asks for them.
    """

    vector: Any
    quadrants: Any = None
    patches: Any = None
    second: Any = None


PARTS = ("vector", "quadrants", "patches")
"""The kinds of feature that every backbone offers."""
