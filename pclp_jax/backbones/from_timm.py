"""A model's architecture and preprocessing, from the files that `timm` writes.

Its config.json gives only the architecture's name, so the sizes come from the tensors' shapes. Some of
its variants have the tensors of a plain network and compute something else, so the name must be known.
"""

import math
import re
from typing import Any

from pydantic import TypeAdapter

from pclp_jax.backbones.architecture import STAGES
from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.backbones.families import resnet, siglip, vit
from pclp_jax.backbones.pixels import Preprocessing

Shapes = dict[str, tuple[int, ...]]

_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16, "giant": 16, "gigantic": 16}
_HEADS |= {"so400m": 16, "giantopt": 16}
_DINOV2_GIANT_HEADS = 24
_RESNET = re.compile(r"resnet\d+|wide_resnet\d+_2")
_TRANSFORMER = re.compile(
    rf"(vit|deit)_(?P<size>{'|'.join(_HEADS)})_patch\d+_(\d+|(reg4_)?dinov2|siglip_(gelu_tanh_)?\d+)"
)
# timm's SigLIPs have the exact GELU, but for these.
_TANH_GELU = re.compile(r"vit_(base_patch32|so400m_patch16|giantopt_patch16)_siglip_\d+|.*gelu_tanh.*")
# The arguments of `timm.create_model` that the shapes show, or that leave the features as they are.
_PLAIN_ARGUMENTS = {
    *("img_size", "patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio", "qkv_bias", "layers", "channels"),
    *("in_chans", "num_classes", "global_pool", "drop_rate", "drop_path_rate", "dynamic_img_size"),
}


def supports(architecture: str) -> bool:
    """Whether we compute what timm's `architecture` does."""
    return bool(_RESNET.fullmatch(architecture) or _TRANSFORMER.fullmatch(architecture))


def describe(
    config: dict[str, Any], checkpoint: Checkpoint
) -> tuple[resnet.ResNetConfig | vit.ViTConfig, Preprocessing]:
    """Reads a `config` whose architecture is supported. Values that we cannot compute raise ValueError."""
    name, arguments = config["architecture"], config.get("model_args") or {}
    if unknown := sorted(arguments.keys() - _PLAIN_ARGUMENTS):
        raise ValueError(f"the model argument {unknown[0]} is not supported")
    published = config.get("pretrained_cfg", config)
    preprocessing = TypeAdapter(Preprocessing).validate_python(
        {
            "mean": published["mean"],
            "std": published["std"],
            "resample": published["interpolation"],
            "size": published["input_size"][-1],
        }
    )
    shapes = checkpoint.tensors().shapes
    layout = _resnet(shapes) if _RESNET.fullmatch(name) else _transformer(name, arguments.get("num_heads"), shapes)
    return layout, preprocessing


def _blocks(shapes: Shapes, prefix: str) -> int:
    return len({name.split(".")[1] for name in shapes if name.startswith(f"{prefix}.")})


def _resnet(shapes: Shapes) -> resnet.ResNetConfig:
    stages = [f"layer{stage + 1}" for stage in range(STAGES)]
    widths = tuple(shapes[f"{stage}.0.conv2.weight"][0] for stage in stages)
    layout: dict[str, Any] = {"widths": widths, "stem_width": shapes["conv1.weight"][0]}
    if last := shapes.get("layer1.0.conv3.weight"):
        layout |= {"bottleneck": True, "expansion": last[0] // widths[0]}
    return resnet.ResNetConfig(tuple(_blocks(shapes, stage) for stage in stages), **layout)


def _transformer(name: str, heads: int | None, shapes: Shapes) -> vit.ViTConfig:
    width, _, patch, _ = shapes["patch_embed.proj.weight"]
    hidden = shapes["blocks.0.mlp.fc2.weight"][1]
    gated = shapes["blocks.0.mlp.fc1.weight"][0] == 2 * hidden
    size = name.split("_")[1]
    usual_heads = _DINOV2_GIANT_HEADS if size == "giant" and "dinov2" in name else _HEADS[size]
    return (siglip.SiglipConfig if "siglip" in name else vit.ViTConfig)(
        width=width,
        depth=_blocks(shapes, "blocks"),
        heads=heads or usual_heads,
        hidden=hidden,
        patch=patch,
        grid=math.isqrt(shapes["pos_embed"][1]),  # The root drops the class token's position, if there is one.
        activation="swiglu" if gated else "gelu_tanh" if _TANH_GELU.fullmatch(name) else "gelu",
        layer_scale="blocks.0.ls1.gamma" in shapes,
        qkv_bias="blocks.0.attn.qkv.bias" in shapes,
        registers=shapes["reg_token"][1] if "reg_token" in shapes else 0,
        antialias=True,
    )
