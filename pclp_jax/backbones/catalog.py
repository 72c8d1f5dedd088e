"""Finding a backbone by its name: a preset, a model on the hub or on disk, or a user's function."""

import dataclasses
import difflib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pclp_jax import _imports
from pclp_jax.backbones import hub_configs
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.checkpoint import is_hub_name
from pclp_jax.backbones.families import FAMILIES, custom, open_checkpoint
from pclp_jax.backbones.pixels import IMAGENET
from pclp_jax.backbones.text import published
from pclp_jax.errors import UserError


def presets() -> dict[str, Backbone]:
    """Returns the backbones of all families that have a short name."""
    return {
        name: Backbone(name, preset.architecture, preset.preprocessing, preset.source)
        for family in FAMILIES
        for name, preset in family.presets().items()
    }


def name_fault(name: str) -> str | None:
    """Says why `name` cannot name a backbone, as far as can be told with no download and no import."""
    short_names = [*presets(), *published.PRESETS]
    if name in short_names or _is_local(name) or _imports.is_name(name) or is_hub_name(name):
        return None
    close = difflib.get_close_matches(name, short_names, 1)
    return (
        f"{name} is not one of {', '.join(short_names)}, nor a folder that exists, a hub name such as "
        "microsoft/resnet-50, or package.module:function" + (f" (did you mean {close[0]}?)" if close else "")
    )


def reads_texts(name: str) -> bool:
    """Whether `name` is that of a text backbone. Of a model on the hub, it fetches only the config."""
    if fault := name_fault(name):
        raise UserError(f"backbone.name={fault}.")
    if name in presets() or name in published.PRESETS or (_imports.is_name(name) and not _is_local(name)):
        return name in published.PRESETS
    return (open_checkpoint(name).json("config.json") or {}).get("model_type") in published.MODEL_TYPES


def lookup(name: str, weights: str = "") -> Backbone:
    """Returns the backbone of this name. Its weights are not yet read.

    Args:
      name: a key of `presets()`; a folder or a hub name; or package.module:function.
      weights: a file, a folder or a hub name to take the weights from in place of its own; or "random".
    """
    if reads_texts(name):
        raise UserError(f"{name} reads texts, and this needs a backbone for pictures, such as dinov2_small.")
    if name in presets():
        backbone = presets()[name]
    elif _imports.is_name(name) and not _is_local(name):
        if weights not in ("", "random"):
            raise UserError(f"{name} gives its own weights. Leave backbone.weights empty.")
        backbone = from_function(_imports.resolve(name, "backbone.name"), name)
    else:
        backbone = _from_files(name)
    return dataclasses.replace(backbone, source=weights or backbone.source)


def from_function(function: Callable[[], Any], name: str) -> Backbone:
    """Returns the backbone of a user's `function`. `families.custom` says what that must return."""
    return Backbone(name, custom.CustomArchitecture(name, function), IMAGENET.unnormalized())


def _is_local(name: str) -> bool:
    return bool(name) and Path(name).expanduser().exists()


def _from_files(name: str) -> Backbone:
    checkpoint = open_checkpoint(name)
    config = checkpoint.json("config.json")
    if config is None:
        raise UserError(
            f"{name} has no config.json to say what it is. If it holds only weights, give it as backbone.weights, "
            f"with their architecture as backbone.name. {_supported()}"
        )
    kind = str(config.get("architecture") or config.get("model_type"))
    if "architecture" in config:
        read = hub_configs.read_timm
        families = [family for family in FAMILIES if family.timm_pattern and re.fullmatch(family.timm_pattern, kind)]
    else:
        read, families = hub_configs.read_transformers, [family for family in FAMILIES if kind in family.model_types]
    if not families:
        raise UserError(f"{name} is a model of the kind {kind}, which is not supported. {_supported()}")
    try:
        return Backbone(name, *read(families[0], config, checkpoint), source=name)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise UserError(f"{name} is a {kind} that cannot be used: {_reason(error)}. {_supported()}") from error


def _supported() -> str:
    *others, last = (title for family in FAMILIES for title in family.published_as)
    return (
        f"The supported families are {', '.join(others)} and {last}, in the layout of transformers or of timm. "
        f"For texts they are {published.SUPPORTED}. "
        "Any Flax module can be given as backbone.name=package.module:function."
    )


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))} is {first['input']!r} ({first['msg']})"
    return f"its files lack {error}" if isinstance(error, KeyError) else str(error)
