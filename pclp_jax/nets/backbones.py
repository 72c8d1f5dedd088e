"""The table of backbones, and the one way to build any of them."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from pclp_jax.errors import UserError
from pclp_jax.maps import Maps
from pclp_jax.nets import resnet, vit
from pclp_jax.nets.pixels import IMAGENET_MEAN, IMAGENET_STD

__all__ = ["BACKBONES", "Backbone", "Maps", "describe", "frozen_modules", "trunk"]

STAGES = 4


@dataclasses.dataclass(frozen=True)
class Backbone:
    """Attributes:
    layout: the architecture.
    hub: where its default weights lie on the Hugging Face hub; "" if there are none.
    vector_size: the length of a pooled vector.
    patch_size: the channels of one cell of the map.
    rectified: whether its outputs are never negative.
    """

    layout: resnet.Layout | vit.Layout
    hub: str
    vector_size: int
    patch_size: int
    rectified: bool


_TINY = resnet.Layout((1, 1, 1, 1), (16, 32, 64, 64), (1, 2, 2, 1), stem_size=3, stem_pool=False)

BACKBONES = {
    "resnet18": Backbone(resnet.Layout((2, 2, 2, 2)), "timm/resnet18.a1_in1k", 512, 512, True),
    "resnet50": Backbone(resnet.Layout((3, 4, 6, 3), bottleneck=True), "timm/resnet50.a1_in1k", 2048, 2048, True),
    "dinov2_small": Backbone(vit.Layout(384, depth=12, heads=6), "facebook/dinov2-small", 768, 384, False),
    "tiny": Backbone(_TINY, "", 64, 64, True),
}


def describe(name: str) -> Backbone:
    if name not in BACKBONES:
        raise UserError(f"backbone.name={name!r} is not known. Choose one of {', '.join(BACKBONES)}.")
    return BACKBONES[name]


def _check_stages(frozen_stages: int) -> None:
    if not 0 <= frozen_stages <= STAGES:
        raise UserError(f"A backbone has {STAGES} stages, so {frozen_stages} cannot be frozen.")


def trunk(
    name: str,
    *,
    dtype: DTypeLike = jnp.float32,
    frozen_stages: int = 0,
    train_norm: bool = True,
    remat: bool = False,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> nn.Module:
    """A module from (pixels, train) to float32 `Maps`. Pixels are (n, H, W, 3) in 0..255.

    Args:
      name: a key of `BACKBONES`.
      dtype: the type of the products. Parameters and statistics stay float32.
      frozen_stages: above 0, the stem and this many of the four stages use running statistics and
        pass no gradient, to their parameters or to the pixels.
      train_norm: if False, batch norm uses its running statistics in training too.
      remat: recompute each block in the backward pass, to save memory.
      mean: subtracted from pixels scaled to 0..1.
      std: divides them next.
    """
    layout = describe(name).layout
    _check_stages(frozen_stages)
    if isinstance(layout, vit.Layout):
        return vit.ViT(layout, dtype, frozen_stages, remat, tuple(mean), tuple(std))
    return resnet.ResNet(layout, dtype, frozen_stages, train_norm, remat, tuple(mean), tuple(std))


def frozen_modules(name: str, frozen_stages: int) -> tuple[str, ...]:
    """The top-level keys of `params` that get no gradient. Keep weight decay off them too."""
    _check_stages(frozen_stages)
    stages = tuple(f"stage{stage + 1}" for stage in range(frozen_stages))
    if isinstance(describe(name).layout, vit.Layout) and frozen_stages == STAGES:
        stages += ("norm",)
    return ("stem", *stages) if stages else ()
