"""Post-norm transformers for texts: BERT (Devlin et al., 2019), RoBERTa, XLM-R and MPNet (Song et al., 2020)."""

import dataclasses
import functools
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from pclp_jax.backbones import weights
from pclp_jax.backbones.checkpoint import Tensors
from pclp_jax.backbones.families.transformer import SMALL_NORMAL, activate, split_heads
from pclp_jax.backbones.weights import TensorSource, VariablePath, Variables

MASKED = -1e9  # The logit of a place that holds no token.
_FARTHEST = 128  # MPNet gives all distances from this one on the same bias.

_EMBEDDINGS = {"words": "word_embeddings", "positions": "position_embeddings", "types": "token_type_embeddings"}
_MLP = {"fc1": "intermediate.dense", "fc2": "output.dense", "norm2": "output.LayerNorm"}
_BERT_BLOCK = {name: f"attention.self.{name}" for name in ("query", "key", "value")} | _MLP
_BERT_BLOCK |= {"output": "attention.output.dense", "norm1": "attention.output.LayerNorm"}
_MPNET_BLOCK = {name: f"attention.attn.{name[0]}" for name in ("query", "key", "value", "output")} | _MLP
_MPNET_BLOCK |= {"norm1": "attention.LayerNorm"}


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The sizes of a transformer.

    Attributes:
      vocabulary: the number of token ids.
      width: the channels of a token.
      depth: the number of blocks.
      heads: the number of attention heads.
      hidden: the inner channels of a block's MLP.
      positions: the rows of the table of positions.
      first_position: the row that a text's first token takes.
      types: the rows of the table of token types, of which the first is used. MPNet has none.
      distances: the buckets of MPNet's attention bias by distance. The others have none.
      activation: the MLP's non-linearity.
      epsilon: the epsilon of the layer norms.
    """

    vocabulary: PositiveInt
    width: PositiveInt
    depth: PositiveInt
    heads: PositiveInt
    hidden: PositiveInt
    positions: PositiveInt
    first_position: NonNegativeInt = 0
    types: NonNegativeInt = 0
    distances: NonNegativeInt = 0
    activation: Literal["gelu", "gelu_tanh"] = "gelu"
    epsilon: PositiveFloat = 1e-12

    def shapes(self) -> Variables:
        """Returns the tree of the variables' shapes, with those of each module under its name."""
        key, ids = jax.random.key(0), np.zeros((1, 1), np.int32)
        (tokens, bias), embeddings = jax.eval_shape(Embeddings(self).init_with_output, key, ids, ids == 0)
        block = jax.eval_shape(Block(self).init, key, tokens, bias)["params"]
        return {"params": {"embeddings": embeddings["params"]} | {f"block{i}": block for i in range(self.depth)}}

    def read(self, tensors: Tensors, name: str) -> Variables:
        """Reads the variables from a checkpoint in the layout of transformers. Messages call the network `name`."""
        return weights.read(tensors, self.shapes(), self._locate, name, ("encoder.",))

    def _locate(self, path: VariablePath) -> TensorSource:
        module, part, leaf = path[0], path[1], "bias" if path[-1] == "bias" else "weight"
        if part == "distances":
            return TensorSource("encoder.relative_attention_bias.weight")
        if module == "embeddings":
            return TensorSource(f"embeddings.{_EMBEDDINGS.get(part, 'LayerNorm')}.{leaf}")
        within = (_MPNET_BLOCK if self.distances else _BERT_BLOCK)[part]
        return TensorSource(f"encoder.layer.{module.removeprefix('block')}.{within}.{leaf}", np.transpose)


def _layer_norm(config: BertConfig, name: str) -> nn.Module:
    return nn.LayerNorm(config.epsilon, use_fast_variance=False, name=name)


def _rows(table: Array, indices: Array) -> Array:
    return jnp.take(table, indices, axis=0, mode="clip")


@functools.cache
def _distance_buckets(count: int) -> np.ndarray:
    """Returns the bucket of each distance from -`_FARTHEST` to +`_FARTHEST`: exact when near, and then logarithmic."""
    distances = np.arange(-_FARTHEST, _FARTHEST + 1)
    size, exact = np.abs(distances), count // 4
    growth = np.log(np.maximum(size, 1) / np.float32(exact), dtype=np.float32) / np.float32(np.log(_FARTHEST / exact))
    far = np.minimum(exact + (growth * exact).astype(int), 2 * exact - 1)
    return np.where(size < exact, size, far) + np.where(distances > 0, 2 * exact, 0)


class Embeddings(nn.Module):
    """Maps token ids and their mask, each (n, T), to tokens (n, T, width) and the bias of the attention's logits."""

    config: BertConfig

    @nn.compact
    def __call__(self, ids: Array, mask: Array) -> tuple[Array, Array]:
        config, places = self.config, jnp.arange(ids.shape[1])

        def table(name: str, rows: int, columns: int = config.width) -> Array:
            return self.param(name, SMALL_NORMAL, (rows, columns))

        tokens = _rows(table("words", config.vocabulary), ids)
        if config.types:
            tokens += table("types", config.types)[0]
        tokens += _rows(table("positions", config.positions), places + config.first_position)
        bias = jnp.where(mask, 0, MASKED)[:, None, None, :]
        if config.distances:
            by_distance = table("distances", config.distances, config.heads)[_distance_buckets(config.distances)]
            bias += _rows(by_distance, places - places[:, None] + _FARTHEST).transpose(2, 0, 1)
        return _layer_norm(config, "norm")(tokens), bias


class Block(nn.Module):
    """A block of masked attention and an MLP, each followed by its norm. It maps tokens (n, T, width) to the same."""

    config: BertConfig

    @nn.compact
    def __call__(self, tokens: Array, bias: Array) -> Array:
        config, width = self.config, self.config.width
        x = tokens.reshape(-1, width)  # XLA's products are quickest on plain matrices.
        query, key, value = (
            split_heads(nn.Dense(width, name=name)(x), tokens.shape[0], config.heads)
            for name in ("query", "key", "value")
        )
        logits = jnp.einsum("nhqc,nhkc->nhqk", query * query.shape[-1] ** -0.5, key) + bias
        shares = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
        attended = (shares @ value / shares.sum(axis=-1, keepdims=True)).swapaxes(1, 2).reshape(x.shape)
        x = _layer_norm(config, "norm1")(x + nn.Dense(width, name="output")(attended))
        hidden = activate(nn.Dense(config.hidden, name="fc1")(x), config.activation)
        return _layer_norm(config, "norm2")(x + nn.Dense(width, name="fc2")(hidden)).reshape(tokens.shape)
