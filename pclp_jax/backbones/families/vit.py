"""Vision transformers with a class token: ViT and DINOv2."""

import dataclasses
from collections.abc import Container
from typing import Any, Self

import flax.linen as nn
from jax import Array
from pydantic import PositiveFloat, PositiveInt

from pclp_jax.backbones.architecture import ModuleOptions, Preset
from pclp_jax.backbones.checkpoint import Shapes
from pclp_jax.backbones.families import transformer_hub
from pclp_jax.backbones.families.transformer import PatchEmbeddings, TransformerConfig, encode
from pclp_jax.backbones.families.transformer_hub import TIMM_NAMES, TIMM_STEM, TensorNames, TransformersViT
from pclp_jax.backbones.features import pool
from pclp_jax.backbones.pixels import IMAGENET, SYMMETRIC, Preprocessing
from pclp_jax.backbones.weights import TensorSource, VariablePath
from pclp_jax.features import Features

_DINOV2_GIANT_HEADS = 24
_TRANSFORMERS_VIT: TensorNames = {
    "stem/token": "embeddings.cls_token",
    "stem/token_registers": "embeddings.register_tokens",
    "stem/positions": "embeddings.position_embeddings",
    "stem/projection": "embeddings.patch_embeddings.projection.{leaf}",
    "norm1": "encoder.layer.{layer}.layernorm_before.{leaf}",
    "query": "encoder.layer.{layer}.attention.attention.query.{leaf}",
    "key": "encoder.layer.{layer}.attention.attention.key.{leaf}",
    "value": "encoder.layer.{layer}.attention.attention.value.{leaf}",
    "output": "encoder.layer.{layer}.attention.output.dense.{leaf}",
    "norm2": "encoder.layer.{layer}.layernorm_after.{leaf}",
    "fc1": "encoder.layer.{layer}.intermediate.dense.{leaf}",
    "fc2": "encoder.layer.{layer}.output.dense.{leaf}",
    "norm": "layernorm.{leaf}",
}
_TRANSFORMERS_DINOV2: TensorNames = _TRANSFORMERS_VIT | {
    "norm1": "encoder.layer.{layer}.norm1.{leaf}",
    "scale1": "encoder.layer.{layer}.layer_scale1.lambda1",
    "norm2": "encoder.layer.{layer}.norm2.{leaf}",
    "fc1": "encoder.layer.{layer}.mlp.fc1.{leaf}",
    "fc2": "encoder.layer.{layer}.mlp.fc2.{leaf}",
    "scale2": "encoder.layer.{layer}.layer_scale2.lambda1",
}
_TRANSFORMERS_SWIGLU: TensorNames = _TRANSFORMERS_DINOV2 | {
    "fc1": "encoder.layer.{layer}.mlp.weights_in.{leaf}",
    "fc2": "encoder.layer.{layer}.mlp.weights_out.{leaf}",
}


class _Dinov2(TransformersViT):
    layer_norm_eps: PositiveFloat = 1e-6
    patch_size: PositiveInt = 14
    mlp_ratio: PositiveFloat = 4
    use_swiglu_ffn: bool = False

    def fields(self) -> dict[str, Any]:
        mlp: dict[str, Any] = {"hidden": int(self.hidden_size * self.mlp_ratio)}
        if self.use_swiglu_ffn:  # Two thirds of the channels keep the size of the MLP; then up to a multiple of 8.
            mlp = {"hidden": (int(mlp["hidden"] * 2 / 3) + 7) // 8 * 8, "activation": "swiglu"}
        return super().fields() | mlp | {"layer_scale": True}


class _Dinov2WithRegisters(_Dinov2):
    patch_size: PositiveInt = 16
    num_register_tokens: int = 4

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"registers": self.num_register_tokens, "antialias": True}


_CONFIGS: dict[str, tuple[type[TransformersViT], Preprocessing]] = {
    "vit": (TransformersViT, SYMMETRIC),
    "dinov2": (_Dinov2, IMAGENET),
    "dinov2_with_registers": (_Dinov2WithRegisters, IMAGENET),
}


@dataclasses.dataclass(frozen=True)
class ViTConfig(TransformerConfig):
    """A ViT or a DINOv2 of any size."""

    family = "vit"
    published_as = ("ViT", "DINOv2")
    model_types = tuple(_CONFIGS)
    timm_pattern = TIMM_STEM + r"(\d+|(reg4_)?dinov2)"

    def module(self, preprocessing: Preprocessing, options: ModuleOptions) -> nn.Module:
        return ViT(self, preprocessing, options)

    @classmethod
    def presets(cls) -> dict[str, Preset]:
        small = cls(width=384, depth=12, heads=6, hidden=1536, patch=14, grid=37, layer_scale=True)
        return {"dinov2_small": Preset(small, "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")}

    @classmethod
    def from_transformers(cls, config: dict[str, Any]) -> tuple[Self, Preprocessing]:
        schema, usual = _CONFIGS[config["model_type"]]
        vit = cls(**schema.model_validate(config).fields())
        return vit, dataclasses.replace(usual, size=vit.grid * vit.patch)

    @classmethod
    def from_timm(cls, name: str, arguments: dict[str, Any], shapes: Shapes) -> Self:
        if "_giant_" in name and "dinov2" in name and not arguments.get("num_heads"):
            arguments = arguments | {"num_heads": _DINOV2_GIANT_HEADS}
        return cls(**transformer_hub.timm_fields(name, arguments, shapes))

    def locate(self, path: VariablePath, stored: Container[str]) -> TensorSource:
        if "pos_embed" in stored:
            names = TIMM_NAMES
        elif self.layer_scale:
            names = _TRANSFORMERS_SWIGLU if self.activation == "swiglu" else _TRANSFORMERS_DINOV2
        else:
            names = _TRANSFORMERS_VIT
        return transformer_hub.locate(path, self, names)


class ViT(nn.Module):
    """Maps pixels (n, H, W, 3) in 0..255 to `Features`. A ViT has no dropout, so `train` changes no value."""

    config: ViTConfig
    preprocessing: Preprocessing
    options: ModuleOptions

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Features:
        config = self.config
        x = self.preprocessing.normalize(pixels, self.options.dtype)
        tokens = encode(PatchEmbeddings(config, name="stem")(x), config, self.options, train)
        patches = tokens[:, 1 + config.registers :]
        return pool(patches.reshape(x.shape[0], x.shape[1] // config.patch, -1, config.width), token=tokens[:, 0])
