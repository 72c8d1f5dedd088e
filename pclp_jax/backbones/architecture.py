"""What a family of networks provides, so that the rest of the package need not know the families."""

import abc
import dataclasses
from typing import ClassVar

import flax.linen as nn

from pclp_jax.backbones.pixels import Preprocessing

STAGES = 4
"""Every backbone is divided into a stem and this many stages, which can be frozen from the first on."""


@dataclasses.dataclass(frozen=True)
class ModuleOptions:
    """How a backbone's module runs when it trains. The defaults also serve inference.

    Attributes:
      dtype: the type of the products. Parameters and statistics stay float32.
      frozen_stages: above 0, the stem and this many stages use running statistics and pass no
        gradient, to their parameters or to the pixels.
      train_norm: if False, batch norm uses its running statistics in training too.
      remat: recompute each block in the backward pass, to save memory.
    """

    dtype: str = "float32"
    frozen_stages: int = 0
    train_norm: bool = True
    remat: bool = False


class Architecture(abc.ABC):
    """A network's layout without its weights: a frozen dataclass, whose fields a saved model records.

    Attributes:
      family: its name in a saved model and in the cache.
      rectified: whether its features are never negative.
    """

    family: ClassVar[str]
    rectified: ClassVar[bool] = False

    @abc.abstractmethod
    def module(self, preprocessing: Preprocessing, training: ModuleOptions) -> nn.Module:
        """A module from (pixels, train) to float32 `Features`. Pixels are (n, H, W, 3) in 0..255."""

    @abc.abstractmethod
    def gflop(self, size: int) -> float:
        """Roughly the arithmetic of a forward pass on one picture of `size` x `size`, in 1e9 operations."""

    @property
    def narrow(self) -> bool:
        """Whether it may have a convolution of few channels, whose rounding depends on a picture's place in a batch."""
        return False

    def frozen_modules(self, frozen_stages: int) -> tuple[str, ...]:
        """The top-level keys of `params` that get no gradient. Keep weight decay off them too."""
        stages = tuple(f"stage{stage + 1}" for stage in range(frozen_stages))
        return ("stem", *stages) if stages else ()
