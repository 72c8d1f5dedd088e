"""The config section `backbone`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field

from pclp_jax.backbones import catalog
from pclp_jax.backbones.architecture import STAGES
from pclp_jax.backbones.backbone import Backbone


@dataclasses.dataclass(frozen=True)
class BackboneSettings:
    """The network that reads pictures."""

    name: str = "dinov2_small"
    """resnet50, resnet18, dinov2_small, siglip2_base or tiny (no pretrained weights); the hub name or the folder of
    a ResNet, ViT, DINOv2 or SigLIP; or package.module:function."""
    frozen: bool = True
    """Compute features once and cache them, instead of training the backbone."""
    weights: str = ""
    """A hub name or a local path. Empty is the default; "random" is none."""
    image_size: Annotated[int, Field(ge=16, le=2048)] = 224
    """Pictures are squashed to this side."""
    normalize: bool = True
    """Standardise pixels as the weights expect. If False the backbone gets them in 0..1."""
    second: str = ""
    """A second frozen backbone, named as the first, for a method that reads two. Empty is none."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the products in frozen transformers. bfloat16 is quicker where the hardware has it, and not exact."""
    frozen_stages: Annotated[int, Field(ge=0, le=STAGES)] = 0
    """In a backbone that trains: of its four stages, the first ones that do not."""
    train_norm: bool = True
    """Whether batch norm uses the batch's statistics in training."""
    remat: bool = False
    """Recompute activations in the backward pass: less memory, more time."""

    def backbone(self) -> Backbone:
        """The first backbone. Its weights are not yet read."""
        backbone = catalog.lookup(self.name, self.weights)
        if self.normalize:
            return backbone
        return dataclasses.replace(backbone, preprocessing=backbone.preprocessing.unnormalized())

    def faults(self) -> list[str]:
        """What is wrong beyond the fields' own constraints."""
        names = {"name": self.name} | ({"second": self.second} if self.second else {})
        return [f"{key}={fault}" for key, name in names.items() if (fault := catalog.name_fault(name))]
