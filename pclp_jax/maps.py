"""What a backbone gives for a batch of pictures, whether just computed or read from the cache."""

from typing import Any, NamedTuple


class Maps(NamedTuple):
    """JAX or NumPy arrays for n pictures.

    Attributes:
      vector: (n, D). The mean of the map; for a ViT, the class token and then the mean patch.
      quadrants: (n, 4, D). The same over each quarter: top left, top right, bottom left, bottom right.
      patches: (n, P, C). The map itself, row by row.
    """

    vector: Any
    quadrants: Any = None
    patches: Any = None
