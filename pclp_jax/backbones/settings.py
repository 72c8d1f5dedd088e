"""The config section `backbone`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field

from pclp_jax.backbones import catalog
from pclp_jax.backbones.architecture import STAGES
from pclp_jax.backbones.backbone import Backbone


@dataclasses.dataclass(frozen=True)
class BackboneSettings:
    """The settings of the network that reads pictures or texts."""

    name: str = "dinov2_small"
    """The backbone's name: resnet50, resnet18, dinov2_small, siglip2_base or tiny (no pretrained weights); the hub
    name or the folder of a ResNet, ViT, DINOv2 or SigLIP; or package.module:function. For texts: minilm,
    minilm_multilingual, or the hub name or the folder of a BERT, RoBERTa, XLM-R or MPNet."""
    frozen: bool = True
    """Whether the backbone's features are computed once and cached. If False a backbone for pictures trains."""
    weights: str = ""
    """The hub name or local path of other weights for the backbone. Empty means its own, and "random" means none."""
    image_size: Annotated[int, Field(ge=16, le=2048)] = 224
    """The side in pixels of the square to which each picture is resized, with no crop."""
    normalize: bool = True
    """Whether pixels are standardised as the weights expect. If False the backbone gets them in 0..1."""
    second: str = ""
    """A second frozen backbone, named like backbone.name, for a method that reads two. Empty means none."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The precision of a frozen transformer's matrix products. bfloat16 is quicker where the hardware has it, and
    not exact."""
    frozen_stages: Annotated[int, Field(ge=0, le=STAGES)] = 0
    """The number of stages, from the first of four, that stay frozen in a backbone that trains."""
    train_norm: bool = True
    """Whether batch norm uses the batch's statistics in training."""
    remat: bool = False
    """Whether activations are recomputed in the backward pass, which takes less memory and more time."""

    def backbone(self) -> Backbone:
        """Returns the first backbone. Its weights are not yet read."""
        backbone = catalog.lookup(self.name, self.weights)
        if self.normalize:
            return backbone
        return dataclasses.replace(backbone, preprocessing=backbone.preprocessing.unnormalized())

    def faults(self) -> list[str]:
        """Lists what is wrong beyond the fields' own constraints."""
        names = {"name": self.name} | ({"second": self.second} if self.second else {})
        return [f"{key}={fault}" for key, name in names.items() if (fault := catalog.name_fault(name))]
