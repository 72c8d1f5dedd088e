"""From a name to a backbone: one that we ship, a model on the hub or on disk, or a user's function."""

import dataclasses
import difflib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pclp_jax import _imports
from pclp_jax.backbones import from_timm, from_transformers
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.checkpoint import Checkpoint, is_hub_name
from pclp_jax.backbones.families import custom, resnet, siglip, vit
from pclp_jax.backbones.pixels import SYMMETRIC
from pclp_jax.errors import UserError

_SHIPPED = (
    Backbone("resnet18", resnet.ResNetConfig((2, 2, 2, 2)), source="timm/resnet18.a1_in1k"),
    Backbone("resnet50", resnet.ResNetConfig((3, 4, 6, 3), bottleneck=True), source="timm/resnet50.a1_in1k"),
    Backbone(
        "dinov2_small",
        vit.ViTConfig(width=384, depth=12, heads=6, hidden=1536, patch=14, grid=37, layer_scale=True),
        source="facebook/dinov2-small",
    ),
    Backbone(
        "siglip2_base",
        siglip.SiglipConfig(width=768, depth=12, heads=12, hidden=3072, patch=16, grid=14, activation="gelu_tanh"),
        SYMMETRIC,
        source="google/siglip2-base-patch16-224",
    ),
    Backbone(
        "tiny",
        resnet.ResNetConfig((1, 1, 1, 1), (16, 32, 64, 64), (1, 2, 2, 1), stem_width=16, stem_size=3, stem_pool=False),
    ),
)


def presets() -> dict[str, Backbone]:
    """Returns the backbones that have a short name."""
    return {backbone.name: backbone for backbone in _SHIPPED}


_SUPPORTED = (
    "The supported families are ResNet, ViT, DINOv2 and SigLIP (1, and 2 at a fixed resolution), in the layout of "
    "transformers or of timm. Any Flax module can be given as backbone.name=package.module:function."
)


def name_fault(name: str) -> str | None:
    """Why `name` cannot name a backbone, as far as can be told with no download and no import."""
    if name in presets() or _is_local(name) or _imports.is_name(name) or is_hub_name(name):
        return None
    close = difflib.get_close_matches(name, presets(), 1)
    return (
        f"{name} is not one of {', '.join(presets())}, nor a folder that exists, a hub name such as "
        "microsoft/resnet-50, or package.module:function" + (f" (did you mean {close[0]}?)" if close else "")
    )


def lookup(name: str, weights: str = "") -> Backbone:
    """The backbone of this name. Its weights are not yet read.

    Args:
      name: a key of `presets()`; a folder or a hub name; or package.module:function.
      weights: a file, a folder or a hub name to take the weights from in place of its own; or "random".
    """
    if fault := name_fault(name):
        raise UserError(f"backbone.name={fault}.")
    if name in presets():
        backbone = presets()[name]
    elif _imports.is_name(name) and not _is_local(name):
        if weights not in ("", "random"):
            raise UserError(f"{name} gives its own weights. Leave backbone.weights empty.")
        backbone = from_function(_imports.resolve(name, "backbone.name"), name)
    else:
        backbone = _from_files(name)
    return dataclasses.replace(backbone, source=weights or backbone.source)


def from_function(function: Any, name: str) -> Backbone:
    """The backbone of a user's `function`. `backbones.own` says what it returns."""
    return Backbone(name, custom.CustomArchitecture(name, function), custom.PREPROCESSING)


def _is_local(name: str) -> bool:
    return bool(name) and Path(name).expanduser().exists()


def _from_files(name: str) -> Backbone:
    checkpoint = Checkpoint(name)
    config = checkpoint.json("config.json")
    if config is None:
        raise UserError(
            f"{name} has no config.json to say what it is. If it holds only weights, give it as backbone.weights, "
            f"with their architecture as backbone.name. {_SUPPORTED}"
        )
    kind = str(config.get("architecture") or config.get("model_type"))
    if "architecture" in config and from_timm.supports(kind):
        read = from_timm.describe
    elif "architecture" not in config and kind in from_transformers.MODEL_TYPES:
        read = from_transformers.describe
    else:
        raise UserError(f"{name} is a model of the kind {kind}, which is not supported. {_SUPPORTED}")
    try:
        layout, preprocessing = read(config, checkpoint)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise UserError(f"{name} is a {kind} that cannot be used: {_reason(error)}. {_SUPPORTED}") from error
    return Backbone(name, layout, preprocessing, source=name)


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))} is {first['input']!r} ({first['msg']})"
    return f"its files lack {error}" if isinstance(error, KeyError) else str(error)
