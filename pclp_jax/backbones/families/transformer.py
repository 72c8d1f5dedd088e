"""The sizes and the layers that the families of vision transformers share."""

import dataclasses
import functools
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from pclp_jax.backbones.architecture import STAGES, Architecture, ModuleOptions, stage_names
from pclp_jax.backbones.weights import Variables
from pclp_jax.errors import UserError
from pclp_jax.features import Features
from pclp_jax.ops.attention import attend

Activation = Literal["gelu", "gelu_tanh", "swiglu"]

SMALL_NORMAL = nn.initializers.normal(0.02)  # The initialiser of ViT's tokens and positions.


@dataclasses.dataclass(frozen=True)
class TransformerConfig(Architecture):
    """A pre-norm transformer of any size (Dosovitskiy et al., 2021; Oquab et al., 2024).

    Attributes:
      width: the channels of a token.
      depth: the number of blocks.
      heads: the number of attention heads.
      hidden: the inner channels of a block's MLP.
      patch: the side of a patch in pixels.
      grid: the side of the stored grid of positions. It is resized for other pictures.
      activation: the MLP's non-linearity. With "swiglu" its first layer gives a gate as well as the values.
      epsilon: the epsilon of the layer norms.
      layer_scale: whether each branch has a learned scale for each channel, as in DINOv2.
      qkv_bias: whether queries, keys and values have a bias.
      registers: the number of extra learned tokens, which no output reads.
      antialias: whether positions are resized with antialiasing.
    """

    timm_arguments = ("patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio", "qkv_bias", "dynamic_img_size")
    body_prefixes = ("encoder.", "embeddings.register", "blocks.", "reg_token", "norm_pre.", "fc_norm.", "attn_pool.")
    supports_bfloat16 = True
    numpy_init = True

    width: PositiveInt
    depth: PositiveInt
    heads: PositiveInt
    hidden: PositiveInt
    patch: PositiveInt
    grid: PositiveInt
    activation: Activation = "gelu"
    epsilon: PositiveFloat = 1e-6
    layer_scale: bool = False
    qkv_bias: bool = True
    registers: NonNegativeInt = 0
    antialias: bool = False

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")

    def layers(self, stage: int) -> range:
        """Returns the blocks of `stage`, counted through the whole network from 0."""
        return range(stage * self.depth // STAGES, (stage + 1) * self.depth // STAGES)

    def gflop(self, size: int) -> float:
        tokens = (size // self.patch) ** 2
        attention = 4 * self.width + 2 * tokens
        mlp = (3 if self.activation == "swiglu" else 2) * self.hidden
        return 2 * self.depth * tokens * self.width * (attention + mlp) / 1e9

    def frozen_modules(self, frozen_stages: int) -> tuple[str, ...]:
        return stage_names(frozen_stages) + (("norm",) if frozen_stages == STAGES else ())

    def mixes_rows(self, options: ModuleOptions) -> bool:
        return False

    def patch_centres(self, size: int, side: int) -> np.ndarray:
        return (np.arange(side) + 0.5) * self.patch / size  # Pixels past the last whole patch are dropped.

    def cast_variables(self, variables: Variables, dtype: str) -> Variables:
        def cast(path: Any, leaf: Any) -> Any:
            in_block = path[1].key.startswith("stage") and path[-1].key == "kernel"
            return leaf.astype(jnp.dtype(dtype)) if in_block else leaf

        return jax.tree.map_with_path(cast, variables)

    def trace(self, size: int) -> tuple[Features, Variables]:
        """Traces one block and repeats its shapes, since tracing every block would take over a second."""
        features, variables = Architecture.trace(dataclasses.replace(self, depth=1), size)
        block = variables["params"][f"stage{STAGES}"]["block0"]
        stages = {
            f"stage{stage + 1}": {f"block{i}": block for i in range(len(layers))}
            for stage in range(STAGES)
            if (layers := self.layers(stage))
        }
        return features, {"params": variables["params"] | stages}


class PatchEmbeddings(nn.Module):
    """Maps normalised pixels (n, H, W, 3) to tokens (n, T, width): the class token, the registers, the patches.

    Pixels past the last whole patch are dropped.
    """

    config: TransformerConfig
    class_token: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        config, width, patch = self.config, self.config.width, self.config.patch
        count, rows, columns = x.shape[0], x.shape[1] // patch, x.shape[2] // patch
        if not (rows and columns):
            raise UserError(f"This backbone needs an image size of {patch} or more, not {min(x.shape[1:3])}.")
        positions = self.param("positions", SMALL_NORMAL, (config.grid, config.grid, width))

        x = x[:, : rows * patch, : columns * patch].reshape(count, rows, patch, columns, patch * 3)
        x = x.swapaxes(2, 3).reshape(count * rows * columns, -1)
        x = nn.Dense(width, dtype=x.dtype, name="projection")(x).reshape(count, -1, width)
        # Without antialiasing, JAX's plain "cubic" has another kernel than PyTorch's, and other edges.
        positions = jax.image.resize(positions, (rows, columns, width), "cubic-pytorch", config.antialias)
        x = x + positions.reshape(-1, width)
        if not self.class_token:
            return x

        token = self.param("token", SMALL_NORMAL, (width,)) + self.param("token_position", SMALL_NORMAL, (width,))
        front = token[None]
        if config.registers:
            front = jnp.concatenate([front, self.param("token_registers", SMALL_NORMAL, (config.registers, width))])
        return jnp.concatenate([jnp.broadcast_to(front, (count, *front.shape)), x], axis=1)


def layer_norm(config: TransformerConfig, name: str) -> nn.Module:
    """Returns a layer norm that computes its variance in two passes, as PyTorch's does."""
    return nn.LayerNorm(config.epsilon, use_fast_variance=False, name=name)


def activate(x: Array, activation: Activation) -> Array:
    """Applies the MLP's non-linearity. "swiglu" halves the last axis."""
    if activation == "swiglu":
        gate, values = jnp.split(x, 2, axis=-1)
        return nn.silu(gate) * values
    if activation == "gelu_tanh":
        return nn.gelu(x, approximate=True)
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def split_heads(x: Array, count: int, heads: int) -> Array:
    """Reshapes the tokens of `count` pictures, (count * T, width), to (count, heads, T, width / heads)."""
    return x.reshape(count, -1, heads, x.shape[-1] // heads).swapaxes(1, 2)


def _attend_head_by_head(query: Array, key: Array, value: Array) -> Array:
    """Attends in a loop over the heads. One head's weights fit a CPU's cache: DINOv2-small gains a tenth."""
    heads = tuple(part.reshape(-1, *part.shape[2:]) for part in (query, key, value))
    return jax.lax.map(lambda head: attend(*head), heads).reshape(query.shape)


class TransformerBlock(nn.Module):
    """A block of attention and an MLP. Tokens (n, T, width) stay float32; only the products are in another type."""

    config: TransformerConfig
    options: ModuleOptions
    train: bool

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        config, width, for_cpu = self.config, self.config.width, self.options.form == "cpu"
        # A CPU uses its instructions for bfloat16 only where the result is float32.
        dot = functools.partial(jax.lax.dot_general, preferred_element_type=jnp.float32 if for_cpu else None)

        def dense(name: str, x: Array, features: int = width, bias: bool = True) -> Array:
            return nn.Dense(features, bias, dtype=self.options.dtype, dot_general=dot, name=name)(x)

        def scaled(name: str, branch: Array) -> Array:
            return self.param(name, nn.initializers.ones, (width,)) * branch if config.layer_scale else branch

        x = tokens.reshape(-1, width)  # XLA's products are quickest on plain matrices.
        y = layer_norm(config, "norm1")(x)
        query, key, value = (
            split_heads(dense(name, y, bias=config.qkv_bias), tokens.shape[0], config.heads)
            for name in ("query", "key", "value")
        )
        attention = _attend_head_by_head if for_cpu and not self.train else attend
        y = attention(query * query.shape[-1] ** -0.5, key, value).swapaxes(1, 2).reshape(x.shape)
        x = x + scaled("scale1", dense("output", y))

        y = dense("fc1", layer_norm(config, "norm2")(x), config.hidden * (2 if config.activation == "swiglu" else 1))
        x = x + scaled("scale2", dense("fc2", activate(y, config.activation)))
        return x.reshape(tokens.shape)


class TransformerStage(nn.Module):
    """A quarter of a transformer's blocks."""

    config: TransformerConfig
    index: int
    options: ModuleOptions
    train: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        block = nn.remat(TransformerBlock) if self.options.remat else TransformerBlock
        for i in range(len(self.config.layers(self.index))):
            x = block(self.config, self.options, self.train, name=f"block{i}")(x)
        return x


def encode(tokens: Array, config: TransformerConfig, options: ModuleOptions, train: bool) -> Array:
    """Runs the stages and the last norm over `tokens` (n, T, width), as children of the module that calls."""
    for stage in range(STAGES):
        tokens = TransformerStage(config, stage, options, train, name=f"stage{stage + 1}")(tokens)
        if stage < options.frozen_stages:
            tokens = jax.lax.stop_gradient(tokens)
    tokens = layer_norm(config, "norm")(tokens)
    return jax.lax.stop_gradient(tokens) if options.frozen_stages == STAGES else tokens
