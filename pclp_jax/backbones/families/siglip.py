"""The two towers of SigLIP and SigLIP 2 (Zhai et al., 2023; Tschannen et al., 2025).

They end in one space, where the cosine of a picture's vector and a text's says how well they match.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Container
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import BaseModel, PositiveFloat

from pclp_jax.backbones import weights
from pclp_jax.backbones.architecture import STAGES, ModuleOptions, Preset, TextModel
from pclp_jax.backbones.checkpoint import Checkpoint, Shapes, Tensors
from pclp_jax.backbones.families import transformer, transformer_hub
from pclp_jax.backbones.families.transformer_hub import TIMM_NAMES, TIMM_STEM, Fused, TensorNames
from pclp_jax.backbones.features import quarters
from pclp_jax.backbones.pixels import SYMMETRIC, Preprocessing
from pclp_jax.backbones.weights import TensorSource, VariablePath
from pclp_jax.features import Features
from pclp_jax.ops import backend
from pclp_jax.ops.attention import attend

# At 224 px these are windows of 4 x 4 tokens at a stride of 2. They find small objects that the pooled
# vector misses, in a fifth of the room that the tokens would take.
WINDOWS = 6
WINDOW_SHARE = 2 / 7

# timm's SigLIPs have the exact GELU, but for these.
_TANH_GELU = re.compile(r"vit_(base_patch32|so400m_patch16|giantopt_patch16)_siglip_\d+|.*gelu_tanh.*")
_TOKENS = "embeddings.token_embedding.weight"
_POSITIONS = "embeddings.position_embedding.weight"
_PROJECTION = "head.weight"
_TRANSFORMERS_SIGLIP: TensorNames = {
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
_TRANSFORMERS_TEXT = _TRANSFORMERS_SIGLIP | {"norm": "final_layer_norm.{leaf}", "projection": "head.{leaf}"}
_TIMM_SIGLIP: TensorNames = TIMM_NAMES | {
    "pooling/token": "attn_pool.latent",
    "pooling/query": "attn_pool.q.{leaf}",
    "pooling/key": Fused("attn_pool.kv.{leaf}", 0, 2),
    "pooling/value": Fused("attn_pool.kv.{leaf}", 1, 2),
    "pooling/output": "attn_pool.proj.{leaf}",
    "pooling/norm": "attn_pool.norm.{leaf}",
    "pooling/fc1": "attn_pool.mlp.fc1.{leaf}",
    "pooling/fc2": "attn_pool.mlp.fc2.{leaf}",
}


class _TransformersTower(transformer_hub.TransformersViT):
    hidden_act: transformer_hub.HiddenAct = "gelu_pytorch_tanh"
    layer_norm_eps: PositiveFloat = 1e-6


class _TransformersSiglip(BaseModel):
    vision_config: _TransformersTower = _TransformersTower()
    text_config: _TransformersTower = _TransformersTower()


@dataclasses.dataclass(frozen=True)
class SiglipConfig(transformer.TransformerConfig):
    """SigLIP's picture tower: a transformer with no class token, and a pooling head."""

    family = "siglip"
    published_as = ("SigLIP (1, and 2 at a fixed resolution)",)
    model_types = ("siglip", "siglip_vision_model")
    timm_pattern = TIMM_STEM + r"siglip_(gelu_tanh_)?\d+"

    def module(self, preprocessing: Preprocessing, options: ModuleOptions) -> nn.Module:
        return PictureTower(self, preprocessing, options)

    @classmethod
    def presets(cls) -> dict[str, Preset]:
        base = cls(width=768, depth=12, heads=12, hidden=3072, patch=16, grid=14, activation="gelu_tanh")
        revision = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
        return {"siglip2_base": Preset(base, "google/siglip2-base-patch16-224", revision, SYMMETRIC)}

    @classmethod
    def from_transformers(cls, config: dict[str, Any]) -> tuple[Self, Preprocessing]:
        if config["model_type"] == "siglip":
            tower = cls(**_TransformersSiglip.model_validate(config).vision_config.fields())
        else:
            tower = cls(**_TransformersTower.model_validate(config).fields())
        return tower, dataclasses.replace(SYMMETRIC, resample="bicubic", size=tower.grid * tower.patch)

    @classmethod
    def from_timm(cls, name: str, arguments: dict[str, Any], shapes: Shapes) -> Self:
        activation: dict[str, Any] = {"activation": "gelu_tanh"} if _TANH_GELU.fullmatch(name) else {}
        return cls(**transformer_hub.timm_fields(name, arguments, shapes) | activation)

    def locate(self, path: VariablePath, stored: Container[str]) -> TensorSource:
        names = _TIMM_SIGLIP if "pos_embed" in stored else _TRANSFORMERS_SIGLIP
        if path == ("pooling", "token"):
            return TensorSource(str(names["pooling/token"]), lambda x: x[0])
        return transformer_hub.locate(path, self, names)

    def text_model(self, checkpoint: Checkpoint) -> TextModel | None:
        tensors = Tensors(checkpoint.weight_files(), prefixes=("text_model",))
        return SiglipText(checkpoint, tensors) if {_TOKENS, _POSITIONS, _PROJECTION} <= tensors.shapes.keys() else None

    def patch_centres(self, size: int, side: int) -> np.ndarray:
        tokens = size // self.patch
        return window_matrix(tokens) @ super().patch_centres(size, tokens)

    def frozen_modules(self, frozen_stages: int) -> tuple[str, ...]:
        return super().frozen_modules(frozen_stages) + (("pooling",) if frozen_stages == STAGES else ())


def window_matrix(length: int) -> np.ndarray:
    """Returns a (WINDOWS, length) matrix whose rows average evenly spaced windows along a side of `length` tokens."""
    side = max(1, round(WINDOW_SHARE * length))
    starts = np.linspace(0, length - side, WINDOWS).round()[:, None]
    inside = (starts <= np.arange(length)) & (np.arange(length) < starts + side)
    return (inside / side).astype(np.float32)


class PoolingHead(nn.Module):
    """Pools tokens (n, h, w, width) into `Features`, all in the space of the texts.

    One learned query attends to the whole map for the vector, and to each quarter for the quadrants.
    A window gives its tokens equal weights in place of that attention.
    """

    config: SiglipConfig

    @nn.compact
    def __call__(self, grid: Array) -> Features:
        config, width = self.config, self.config.width
        count, rows, columns, _ = grid.shape
        probe = self.param("token", transformer.SMALL_NORMAL, (1, width))
        query = transformer.split_heads(nn.Dense(width, name="query")(probe), 1, config.heads)
        query = jnp.broadcast_to(query * query.shape[-1] ** -0.5, (count, *query.shape[1:]))
        keys, values = (
            nn.Dense(width, name=name)(grid.reshape(-1, width)).reshape(grid.shape) for name in ("key", "value")
        )

        def attended(keys: Array, values: Array) -> Array:
            keys, values = (transformer.split_heads(each, count, config.heads) for each in (keys, values))
            return attend(query, keys, values).reshape(count, 1, width)

        windows = jnp.einsum("ri,nijd,cj->nrcd", window_matrix(rows), values, window_matrix(columns))
        regions = [attended(keys, values), *map(attended, quarters(keys), quarters(values))]
        x = jnp.concatenate([*regions, windows.reshape(count, -1, width)], axis=1)

        x = nn.Dense(width, name="output")(x.reshape(-1, width))
        y = nn.Dense(config.hidden, name="fc1")(transformer.layer_norm(config, "norm")(x))
        x = (x + nn.Dense(width, name="fc2")(transformer.activate(y, config.activation))).reshape(count, -1, width)
        return Features(vector=x[:, 0], quadrants=x[:, 1 : len(regions)], patches=x[:, len(regions) :])


class PictureTower(nn.Module):
    """Maps pixels (n, H, W, 3) in 0..255 to `Features`. The tower has no dropout, so `train` changes no value."""

    config: SiglipConfig
    preprocessing: Preprocessing
    options: ModuleOptions

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Features:
        config = self.config
        x = self.preprocessing.normalize(pixels, self.options.dtype)
        tokens = transformer.PatchEmbeddings(config, class_token=False, name="stem")(x)
        tokens = transformer.encode(tokens, config, self.options, train)
        grid = tokens.reshape(x.shape[0], x.shape[1] // config.patch, -1, config.width)
        features = PoolingHead(config, name="pooling")(grid)
        return jax.lax.stop_gradient(features) if self.options.frozen_stages == STAGES else features


class TextModule(nn.Module):
    """Maps embedded tokens (n, T, width) to vectors (n, outputs). The `config`'s `patch` and `grid` mean nothing here.

    Padding is not masked, and the last position is pooled whether it is padding or not.
    """

    config: SiglipConfig
    outputs: int
    options: ModuleOptions

    @nn.compact
    def __call__(self, embedded: Array) -> Array:
        tokens = transformer.encode(embedded, self.config, self.options, train=False)
        return nn.Dense(self.outputs, name="projection")(tokens[:, -1])


class SiglipText:
    """The `TextModel` in a SigLIP checkpoint. Its weights are read when it is first called."""

    def __init__(self, checkpoint: Checkpoint, tensors: Tensors) -> None:
        self._checkpoint, self._tensors = checkpoint, tensors
        self.length, self.width = tensors.shapes[_POSITIONS][0], tensors.shapes[_PROJECTION][0]

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        # Only the rows in use are read: SigLIP 2's whole table takes 790 MB, twice as much as all the rest.
        used, inverse = np.unique(tokens, return_inverse=True)
        embedded = self._tensors.read(_TOKENS, used.tolist())[inverse] + self._tensors.read(_POSITIONS)
        return np.asarray(self._forward(embedded))

    def logit_scale_and_bias(self) -> tuple[float, float]:
        return math.exp(self._tensors.read("logit_scale").item()), self._tensors.read("logit_bias").item()

    @functools.cached_property
    def _forward(self) -> Callable[[np.ndarray], Array]:
        given = _TransformersSiglip.model_validate(self._checkpoint.json("config.json") or {})
        module = TextModule(SiglipConfig(**given.text_config.fields()), self.width, ModuleOptions())
        locate = functools.partial(transformer_hub.locate, config=module.config, names=_TRANSFORMERS_TEXT)
        embedded = jax.ShapeDtypeStruct((1, *self._tensors.shapes[_POSITIONS]), np.float32)
        wanted = jax.eval_shape(module.init, jax.random.key(0), embedded)
        variables = weights.read(self._tensors, wanted, locate, "SigLIP's text")
        return functools.partial(backend.jit_exact(module.apply), jax.device_put(variables))
