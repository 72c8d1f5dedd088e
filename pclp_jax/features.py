"""The features that a backbone gives for a batch of examples, whether just computed or read from the cache."""

from typing import Any, NamedTuple


class Tokens(NamedTuple):
    """The tokens of n texts, each padded to W windows of T tokens.

    Attributes:
      values: (n, W, T, C), their features.
      ids: (n, W, T), their numbers in the vocabulary.
      mask: (n, W, T), which places hold a token.
    """

    values: Any
    ids: Any
    mask: Any


class Features(NamedTuple):
    """The features of n pictures, texts or rows, as JAX or NumPy arrays.

    Attributes:
      vector: (n, D). A ResNet's mean over its map; a ViT's class token and then its mean patch; SigLIP's pooled vector.
      quadrants: (n, 4, D). That vector for each quarter: top left, top right, bottom left, bottom right.
      patches: (n, P, C). The feature map itself, row by row; for SigLIP, 6 x 6 pooled windows of it.
      second: the `Features` of `backbone.second`, for a head that asks for them.
      tokens: the `Tokens` of texts, which have no quadrants and no patches.
    """

    vector: Any
    quadrants: Any = None
    patches: Any = None
    second: Any = None
    tokens: Any = None


PARTS = ("vector", "quadrants", "patches")
"""The kinds of feature that every backbone for pictures offers."""
