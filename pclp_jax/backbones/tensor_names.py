"""Where each of our variables lies in the files of transformers and of timm, and how it is turned."""

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from pclp_jax.backbones.families import resnet, siglip, vit

Place = tuple[str, ...]
"""A variable's path in our tree, below its collection."""


class Origin(NamedTuple):
    """A tensor's name in the file, and the function that brings it to our layout."""

    name: str
    convert: Callable[[np.ndarray], np.ndarray] = np.asarray


class Fused(NamedTuple):
    """One of several layers that share a tensor, as queries, keys and values may."""

    name: str
    part: int
    parts: int


Names = dict[str, str | Fused]
"""From our modules to theirs. {layer} is a block's number, and {leaf} is weight or bias."""

_NORM_LEAVES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}

_TRANSFORMERS_VIT: Names = {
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
_TRANSFORMERS_DINOV2: Names = _TRANSFORMERS_VIT | {
    "norm1": "encoder.layer.{layer}.norm1.{leaf}",
    "scale1": "encoder.layer.{layer}.layer_scale1.lambda1",
    "norm2": "encoder.layer.{layer}.norm2.{leaf}",
    "fc1": "encoder.layer.{layer}.mlp.fc1.{leaf}",
    "fc2": "encoder.layer.{layer}.mlp.fc2.{leaf}",
    "scale2": "encoder.layer.{layer}.layer_scale2.lambda1",
}
_TRANSFORMERS_SWIGLU: Names = _TRANSFORMERS_DINOV2 | {
    "fc1": "encoder.layer.{layer}.mlp.weights_in.{leaf}",
    "fc2": "encoder.layer.{layer}.mlp.weights_out.{leaf}",
}
_TRANSFORMERS_SIGLIP: Names = {
    "stem/positions": "embeddings.position_embedding.weight",
    "stem/projection": "embeddings.patch_embedding.{leaf}",
    "norm1": "encoder.layers.{layer}.layer_norm1.{leaf}",
    "query": "encoder.layers.{layer}.self_attn.q_proj.{leaf}",
    "key": "encoder.layers.{layer}.self_attn.k_proj.{leaf}",
    "value": "encoder.layers.{layer}.self_attn.v_proj.{leaf}",
    "output": "encoder.layers.{layer}.self_attn.out_proj.{leaf}",
    "norm2": "encoder.layers.{layer}.layer_norm2.{leaf}",
    "fc1": "encoder.layers.{layer}.mlp.fc1.{leaf}",
    "fc2": "encoder.layers.{layer}.mlp.fc2.{leaf}",
    "norm": "post_layernorm.{leaf}",
    "pooling/token": "head.probe",
    "pooling/query": Fused("head.attention.in_proj_{leaf}", 0, 3),
    "pooling/key": Fused("head.attention.in_proj_{leaf}", 1, 3),
    "pooling/value": Fused("head.attention.in_proj_{leaf}", 2, 3),
    "pooling/output": "head.attention.out_proj.{leaf}",
    "pooling/norm": "head.layernorm.{leaf}",
    "pooling/fc1": "head.mlp.fc1.{leaf}",
    "pooling/fc2": "head.mlp.fc2.{leaf}",
}
_TRANSFORMERS_TEXT: Names = _TRANSFORMERS_SIGLIP | {"norm": "final_layer_norm.{leaf}", "projection": "head.{leaf}"}
_TIMM: Names = {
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
    "pooling/token": "attn_pool.latent",
    "pooling/query": "attn_pool.q.{leaf}",
    "pooling/key": Fused("attn_pool.kv.{leaf}", 0, 2),
    "pooling/value": Fused("attn_pool.kv.{leaf}", 1, 2),
    "pooling/output": "attn_pool.proj.{leaf}",
    "pooling/norm": "attn_pool.norm.{leaf}",
    "pooling/fc1": "attn_pool.mlp.fc1.{leaf}",
    "pooling/fc2": "attn_pool.mlp.fc2.{leaf}",
}

BODY = ("layer", "encoder.", "embeddings.register", "blocks.", "reg_token", "norm_pre.", "fc_norm.", "attn_pool.")
"""A tensor that begins so is part of the network proper, and not of a classifier that we may leave aside."""


def origin(place: Place, layout: resnet.ResNetConfig | vit.ViTConfig, stored: Container[str]) -> Origin:
    """Finds the variable at `place`. The names that are `stored` tell which library wrote the file."""
    if isinstance(layout, resnet.ResNetConfig):
        from_transformers = "embedder.embedder.convolution.weight" in stored
        conv, norm = (_transformers_unit if from_transformers else _torchvision_unit)(place[:-1])
        if place[-1] == "kernel":
            return Origin(f"{conv}.weight", lambda x: x.transpose(2, 3, 1, 0))
        return Origin(f"{norm}.{_NORM_LEAVES[place[-1]]}")
    if "pos_embed" in stored:
        names = _TIMM
    elif isinstance(layout, siglip.SiglipConfig):
        names = _TRANSFORMERS_SIGLIP
    elif layout.layer_scale:
        names = _TRANSFORMERS_SWIGLU if layout.activation == "swiglu" else _TRANSFORMERS_DINOV2
    else:
        names = _TRANSFORMERS_VIT
    return _stem_origin(place, layout, names) if place[0] == "stem" else _layer_origin(place, layout, names)


def text_origin(place: Place, layout: vit.ViTConfig) -> Origin:
    """Finds a variable of SigLIP's text tower."""
    name, convert = _layer_origin(place, layout, _TRANSFORMERS_TEXT)
    return Origin(f"text_model.{name}", convert)


def _stage_and_block(modules: Place) -> tuple[int, int]:
    """Both counted from 0."""
    return int(modules[0].removeprefix("stage")) - 1, int(modules[1].removeprefix("block"))


def _torchvision_unit(modules: Place) -> tuple[str, str]:
    """The names of a convolution and of its norm. timm has the same."""
    if modules == ("stem",):
        return "conv1", "bn1"
    (stage, block), unit = _stage_and_block(modules), modules[2]
    prefix = f"layer{stage + 1}.{block}"
    if unit == "shortcut":
        return f"{prefix}.downsample.0", f"{prefix}.downsample.1"
    return f"{prefix}.{unit}", f"{prefix}.{unit.replace('conv', 'bn')}"


def _transformers_unit(modules: Place) -> tuple[str, str]:
    """The names of a convolution and of its norm."""
    prefix = "embedder.embedder"
    if modules != ("stem",):
        (stage, block), unit = _stage_and_block(modules), modules[2]
        unit = unit if unit == "shortcut" else f"layer.{int(unit.removeprefix('conv')) - 1}"
        prefix = f"encoder.stages.{stage}.layers.{block}.{unit}"
    return f"{prefix}.convolution", f"{prefix}.normalization"


def _stem_origin(place: Place, layout: vit.ViTConfig, names: Names) -> Origin:
    def positions(stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The class token's, which is zero if the file gives it none, and the grid's."""
        rows = stored.reshape(-1, layout.width)
        if len(rows) == layout.grid**2:
            rows = np.vstack([np.zeros_like(rows[0]), rows])
        return rows[0], rows[1:].reshape(layout.grid, layout.grid, layout.width)

    origins: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
        "token": ("stem/token", np.ravel),
        "token_registers": ("stem/token_registers", lambda x: x[0]),
        "token_position": ("stem/positions", lambda x: positions(x)[0]),
        "positions": ("stem/positions", lambda x: positions(x)[1]),
        "kernel": ("stem/projection", lambda x: x.transpose(2, 3, 1, 0).reshape(-1, len(x))),
        "bias": ("stem/projection", np.asarray),
    }
    module, convert = origins[place[-1]]
    return Origin(str(names[module]).format(leaf="bias" if place[-1] == "bias" else "weight"), convert)


def _layer_origin(place: Place, layout: vit.ViTConfig, names: Names) -> Origin:
    if place == ("pooling", "token"):
        return Origin(str(names["pooling/token"]), lambda x: x[0])
    layer, module = None, "/".join(place[:-1])
    if place[0].startswith("stage"):
        stage, block = _stage_and_block(place)
        layer, module = layout.layers(stage)[block], place[2]
    entry = names[module]
    name, part, parts = entry if isinstance(entry, Fused) else (entry, 0, 1)
    name = name.format(layer=layer, leaf="bias" if place[-1] == "bias" else "weight")
    return Origin(name, lambda x: np.split(x, parts)[part].T)
