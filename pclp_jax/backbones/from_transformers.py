"""A model's architecture and preprocessing, from the JSON files that `transformers` writes.

A file may leave out any value that is that library's default, so the defaults here are its own.
"""

import logging
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from pclp_jax.backbones.architecture import STAGES
from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.backbones.families import resnet, siglip, vit
from pclp_jax.backbones.pixels import SYMMETRIC, Preprocessing, Resample

log = logging.getLogger("pclp_jax")

_ACTIVATIONS: dict[str, vit.Activation] = {"gelu": "gelu", "gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
_HiddenAct = Literal["gelu", "gelu_pytorch_tanh", "gelu_new"]
_BOTTLENECK = 4  # A bottleneck's output has this many times its inner channels.


class _ResNet(BaseModel):
    embedding_size: PositiveInt = 64
    hidden_sizes: list[PositiveInt] = [256, 512, 1024, 2048]
    depths: Annotated[list[PositiveInt], Field(min_length=1, max_length=STAGES)] = [3, 4, 6, 3]
    layer_type: Literal["basic", "bottleneck"] = "bottleneck"
    hidden_act: Literal["relu"] = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False

    def layout(self) -> resnet.ResNetConfig:
        bottleneck = self.layer_type == "bottleneck"
        stages = list(zip(self.depths, self.hidden_sizes, strict=True))
        return resnet.ResNetConfig(
            depths=tuple(depth for depth, _ in stages),
            widths=tuple(size // _BOTTLENECK if bottleneck else size for _, size in stages),
            strides=(2 if self.downsample_in_first_stage else 1, *[2] * (len(stages) - 1)),
            bottleneck=bottleneck,
            stride_first=self.downsample_in_bottleneck,
            stem_width=self.embedding_size,
        )


class _ViT(BaseModel):
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    hidden_act: _HiddenAct = "gelu"
    layer_norm_eps: PositiveFloat = 1e-12
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 16
    qkv_bias: bool = True

    def fields(self) -> dict[str, Any]:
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

    def layout(self) -> vit.ViTConfig:
        return vit.ViTConfig(**self.fields())


class _Dinov2(_ViT):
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


class _SiglipTower(_ViT):
    hidden_act: _HiddenAct = "gelu_pytorch_tanh"
    layer_norm_eps: PositiveFloat = 1e-6

    def layout(self) -> siglip.SiglipConfig:
        return siglip.SiglipConfig(**self.fields())


class _Siglip(BaseModel):
    vision_config: _SiglipTower = _SiglipTower()
    text_config: _SiglipTower = _SiglipTower()

    def layout(self) -> siglip.SiglipConfig:
        return self.vision_config.layout()


_SIGLIP_PIXELS = Preprocessing(SYMMETRIC.mean, SYMMETRIC.std, "bicubic")

MODEL_TYPES: dict[str, tuple[type[_ResNet | _ViT | _Siglip], Preprocessing]] = {
    "resnet": (_ResNet, Preprocessing()),
    "vit": (_ViT, SYMMETRIC),
    "dinov2": (_Dinov2, Preprocessing()),
    "dinov2_with_registers": (_Dinov2WithRegisters, Preprocessing()),
    "siglip": (_Siglip, _SIGLIP_PIXELS),
    "siglip_vision_model": (_SiglipTower, _SIGLIP_PIXELS),
}
"""For each supported `model_type`: its config, and its family's usual preprocessing."""

_Side = PositiveInt | dict[str, PositiveInt | None] | None


class _Processor(BaseModel):
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    do_normalize: bool = True
    image_mean: tuple[float, float, float] | float | None = None
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | PositiveFloat | None = None
    resample: Annotated[int, Field(ge=0, lt=len(get_args(Resample)))] | None = None
    do_center_crop: bool | None = None
    crop_size: _Side = None
    size: _Side = None

    def preprocessing(self, usual: Preprocessing) -> Preprocessing:
        # We always scale to 0..1 first, so any other scale goes into the mean and the deviation.
        white = round(255 * (self.rescale_factor if self.do_rescale else 1), 9)

        def channels(given: Any, default: tuple[float, ...]) -> Any:
            values = default if given is None else given if isinstance(given, tuple) else (given,) * 3
            return tuple(value / white for value in values)

        mean, std = (self.image_mean, self.image_std) if self.do_normalize else (0.0, 1.0)
        side = (self.do_center_crop and self.crop_size) or self.size
        if isinstance(side, dict):
            side = side.get("height") or side.get("shortest_edge")
        resample = usual.resample if self.resample is None else get_args(Resample)[self.resample]
        return Preprocessing(channels(mean, usual.mean), channels(std, usual.std), resample, side or usual.size)


def describe(
    config: dict[str, Any], checkpoint: Checkpoint
) -> tuple[resnet.ResNetConfig | vit.ViTConfig, Preprocessing]:
    """Reads a `config` whose `model_type` is in `MODEL_TYPES`. Values that we cannot compute raise ValueError."""
    kind, usual = MODEL_TYPES[config["model_type"]]
    layout = kind.model_validate(config).layout()
    processor = checkpoint.json("preprocessor_config.json")
    if processor is None:
        processor = (checkpoint.json("processor_config.json") or {}).get("image_processor")
    if processor is None:
        log.warning("%s has no preprocessor_config.json, so its family's usual one is taken.", checkpoint.source)
        processor = {"size": layout.grid * layout.patch} if isinstance(layout, vit.ViTConfig) else {}
    return layout, _Processor.model_validate(processor).preprocessing(usual)


def text_layout(config: dict[str, Any]) -> vit.ViTConfig:
    """The blocks of the text tower in a SigLIP `config`."""
    return vit.ViTConfig(**_Siglip.model_validate(config).text_config.fields())
