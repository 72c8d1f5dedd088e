"""Vision transformers as transformers and timm store them: the sizes in their configs, and their tensors' names."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, PositiveFloat, PositiveInt

from pclp_jax.backbones.architecture import stage_and_block
from pclp_jax.backbones.checkpoint import Shapes
from pclp_jax.backbones.families.transformer import Activation, TransformerConfig
from pclp_jax.backbones.weights import TensorSource, VariablePath

_ACTIVATIONS: dict[str, Activation] = {"gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
HiddenAct = Literal["gelu", "gelu_pytorch_tanh", "gelu_new"]
_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16, "giant": 16, "gigantic": 16}
_HEADS |= {"so400m": 16, "giantopt": 16}

TIMM_STEM = rf"(vit|deit)_({'|'.join(_HEADS)})_patch\d+_"
"""The pattern with which the name of a plain transformer of timm begins."""


class Fused(NamedTuple):
    """One of several layers that share a tensor, as queries, keys and values may."""

    name: str
    part: int
    parts: int


TensorNames = dict[str, str | Fused]
"""A checkpoint's name for each of our modules. {layer} is a block's number, and {leaf} is weight or bias."""

TIMM_NAMES: TensorNames = {
    "stem/token": "cls_token",
    "stem/token_registers": "reg_token",
    "stem/positions": "pos_embed",
    "stem/projection": "patch_embed.proj.{leaf}",
    "norm1": "blocks.{layer}.norm1.{leaf}",
    "query": Fused("blocks.{layer}.attn.qkv.{leaf}", 0, 3),
    "key": Fused("blocks.{layer}.attn.qkv.{leaf}", 1, 3),
    "value": Fused("blocks.{layer}.attn.qkv.{leaf}", 2, 3),
    "output": "blocks.{layer}.attn.proj.{leaf}",
    "scale1": "blocks.{layer}.ls1.gamma",
    "norm2": "blocks.{layer}.norm2.{leaf}",
    "fc1": "blocks.{layer}.mlp.fc1.{leaf}",
    "fc2": "blocks.{layer}.mlp.fc2.{leaf}",
    "scale2": "blocks.{layer}.ls2.gamma",
    "norm": "norm.{leaf}",
}


class TransformersViT(BaseModel):
    """A config.json of transformers, with that library's defaults, since a file may leave them out."""

    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    hidden_act: HiddenAct = "gelu"
    layer_norm_eps: PositiveFloat = 1e-12
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 16
    qkv_bias: bool = True

    def fields(self) -> dict[str, Any]:
        """Returns the fields of a `TransformerConfig`."""
        return {
            "width": self.hidden_size,
            "depth": self.num_hidden_layers,
            "heads": self.num_attention_heads,
            "hidden": self.intermediate_size,
            "patch": self.patch_size,
            "grid": self.image_size // self.patch_size,
            "activation": _ACTIVATIONS[self.hidden_act],
            "epsilon": self.layer_norm_eps,
            "qkv_bias": self.qkv_bias,
        }


def timm_fields(name: str, arguments: dict[str, Any], shapes: Shapes) -> dict[str, Any]:
    """Returns the fields of the `TransformerConfig` of a model of timm."""
    width, _, patch, _ = shapes["patch_embed.proj.weight"]
    hidden = shapes["blocks.0.mlp.fc2.weight"][1]
    return {
        "width": width,
        "depth": len({key.split(".")[1] for key in shapes if key.startswith("blocks.")}),
        "heads": arguments.get("num_heads") or _HEADS[name.split("_")[1]],
        "hidden": hidden,
        "patch": patch,
        "grid": math.isqrt(shapes["pos_embed"][1]),  # The root drops the class token's position, if there is one.
        "activation": "swiglu" if shapes["blocks.0.mlp.fc1.weight"][0] == 2 * hidden else "gelu",
        "layer_scale": "blocks.0.ls1.gamma" in shapes,
        "qkv_bias": "blocks.0.attn.qkv.bias" in shapes,
        "registers": shapes["reg_token"][1] if "reg_token" in shapes else 0,
        "antialias": True,
    }


def locate(path: VariablePath, config: TransformerConfig, names: TensorNames) -> TensorSource:
    """Finds a transformer's variable in a checkpoint that has these `names`."""
    leaf = "bias" if path[-1] == "bias" else "weight"
    if path[0] == "stem":
        module, convert = _stem_sources(config)[path[-1]]
        return TensorSource(str(names[module]).format(leaf=leaf), convert)
    layer, module = None, "/".join(path[:-1])
    if path[0].startswith("stage"):
        stage, block = stage_and_block(path)
        layer, module = config.layers(stage)[block], path[2]
    entry = names[module]
    name, part, parts = entry if isinstance(entry, Fused) else (entry, 0, 1)
    return TensorSource(name.format(layer=layer, leaf=leaf), lambda x: np.split(x, parts)[part].T)


def _stem_sources(config: TransformerConfig) -> dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]]:
    def positions(stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the class token's position, which is zero if the file gives it none, and the grid's positions."""
        rows = stored.reshape(-1, config.width)
        if len(rows) == config.grid**2:
            rows = np.vstack([np.zeros_like(rows[0]), rows])
        return rows[0], rows[1:].reshape(config.grid, config.grid, config.width)

    return {
        "token": ("stem/token", np.ravel),
        "token_registers": ("stem/token_registers", lambda x: x[0]),
        "token_position": ("stem/positions", lambda x: positions(x)[0]),
        "positions": ("stem/positions", lambda x: positions(x)[1]),
        "kernel": ("stem/projection", lambda x: x.transpose(2, 3, 1, 0).reshape(-1, len(x))),
        "bias": ("stem/projection", np.asarray),
    }
