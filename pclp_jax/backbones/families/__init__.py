"""The families of backbones. A new one is a file here with a subclass of `Architecture`, and a line in `FAMILIES`."""

from pclp_jax.backbones.architecture import Architecture
from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.backbones.families import custom, resnet, siglip, vit

FAMILIES: list[type[Architecture]] = [
    resnet.ResNetConfig,
    vit.ViTConfig,
    siglip.SiglipConfig,
    custom.CustomArchitecture,
]


def open_checkpoint(source: str) -> Checkpoint:
    """Returns the checkpoint at `source`, at its pinned commit if a preset takes its weights from there."""
    pinned = {preset.source: preset.revision for family in FAMILIES for preset in family.presets().values()}
    return Checkpoint(source, pinned.get(source))
