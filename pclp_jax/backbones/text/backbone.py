"""A text backbone whole: its tokenizer, its transformer and its pooling.

A text is cut into windows, and each is read alone.
"""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
import pydantic
import tokenizers
from jax import Array, lax

from pclp_jax.backbones import weights
from pclp_jax.backbones.text import bert
from pclp_jax.backbones.weights import Variables
from pclp_jax.numerics.scaling import unit
from pclp_jax.ops.devices import Replicas

MOST_TOKENS = 32_000
"""The tokens of a text that are read: about 24,000 words of English."""

TOKEN_DTYPE = np.dtype("<f2")
_MOST_CHARACTERS = 20 * MOST_TOKENS  # No more are handed to the tokenizer.
_LAST_LAYER_WEIGHT = 2


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a model's publisher makes a vector of a text.

    Attributes:
      window: the most tokens that the model reads at once, with the special ones.
      pooling: how those become one vector.
      normalizes: whether that vector is scaled to length 1.
      text_prefix, name_prefix: the words that go before a text, and before the name of a class.
    """

    window: pydantic.PositiveInt
    pooling: Literal["mean", "cls", "max"] = "mean"
    normalizes: bool = False
    text_prefix: str = ""
    name_prefix: str = ""


class Frame(NamedTuple):
    """The token ids around each window's own: the opening token and any prefix, and the closing token."""

    before: tuple[int, ...]
    after: int

    @property
    def size(self) -> int:
        """The number of tokens that the frame adds to a window."""
        return len(self.before) + 1

    def around(self, ids: Array, lengths: Array) -> tuple[Array, Array]:
        """Frames (m, t) ids, of which the first (m,) `lengths` count. Returns the (m, t + size) ids and their mask."""
        count, ends = ids.shape[0], jnp.expand_dims(lengths, 1) + len(self.before)
        before = jnp.broadcast_to(np.array(self.before, np.int32), (count, len(self.before)))
        framed = jnp.concatenate([before, ids, jnp.zeros((count, 1), np.int32)], axis=1)
        places = jnp.arange(framed.shape[1])
        return jnp.where(places == ends, self.after, framed), places <= ends


class Windows(NamedTuple):
    """What the network gives for m windows of t tokens.

    Attributes:
      vectors: (m, width), the pooled vectors.
      tokens: (m, t, width) float16, a mix of each token's first, middle and last layer. The last alone has half
        forgotten which word it stands for.
      outputs: (m, t, width), the last layer alone, of which the vectors are made.
    """

    vectors: Any
    tokens: Any
    outputs: Any


Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclasses.dataclass(frozen=True, eq=False)
class TextBackbone:
    """A pretrained text encoder. `tokenizer_json` is the content of its tokenizer's file."""

    name: str
    config: bert.BertConfig
    recipe: Recipe
    tokenizer_json: str = dataclasses.field(repr=False)
    variables: Variables = dataclasses.field(repr=False)

    def new_tokenizer(self) -> tokenizers.Tokenizer:
        """Returns a tokenizer that neither pads nor cuts, whatever its file says."""
        tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer_json)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    @functools.cached_property
    def tokenizer(self) -> tokenizers.Tokenizer:
        """The backbone's own `new_tokenizer`."""
        return self.new_tokenizer()

    @functools.cached_property
    def replicas(self) -> Replicas:
        """The variables on the devices, where they stay between calls."""
        return Replicas(self.variables)

    def tokenize(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        """Returns each text's own tokens, up to `MOST_TOKENS`."""
        # The tokenizer refuses half of a surrogate pair, which is what is left of an emoji that was cut in two.
        readable = [text[:_MOST_CHARACTERS].encode(errors="replace").decode() for text in texts]
        encodings = self.tokenizer.encode_batch(readable, add_special_tokens=False)
        for encoding in encodings:
            encoding.truncate(MOST_TOKENS)
        return encodings

    def frame(self, prefix: str) -> Frame:
        """Returns the frame of windows that begin with `prefix`."""
        *before, after = self.tokenizer.encode(prefix.rstrip()).ids
        return Frame(tuple(before), after)

    @functools.cached_property
    def capacity(self) -> int:
        """The number of a text's own tokens in a full window."""
        return self.recipe.window - self.frame(self.recipe.text_prefix).size

    def with_capacity(self, most: int) -> "TextBackbone":
        """Returns the backbone with windows that hold at most this many of a text's own tokens."""
        window = self.recipe.window - max(self.capacity - most, 0)
        return dataclasses.replace(self, recipe=dataclasses.replace(self.recipe, window=window))

    def read_windows(
        self, variables: Variables, frame: Frame, ids: Any, lengths: Any, compiled: Compile = lambda step: step
    ) -> Windows:
        """Runs the network on (m, t) token ids, of which the first (m,) `lengths` count.

        `compiled` is applied to each of the network's steps. All blocks are the same step, so it is compiled once.
        """
        config, params = self.config, variables["params"]
        first, bias, mask = compiled(_Embed(config, frame))(params["embeddings"], ids, lengths)
        middle = last = first
        for i in range(config.depth):
            last = compiled(_Transform(config))(params[f"block{i}"], last, bias)
            middle = last if i < config.depth // 2 else middle
        return compiled(_Pool(self.recipe.pooling, len(frame.before)))(first, middle, last, mask)

    def merge_windows(self, vectors: Any, lengths: Any, xp: Any = np) -> Any:
        """Averages the (..., w, width) vectors of a text's windows by their (..., w) `lengths` into the text's own."""
        shares = lengths.astype(np.float32)[..., None]
        mean = (vectors * shares).sum(axis=-2) / xp.maximum(shares.sum(axis=-2), 1)
        return unit(mean, xp) if self.recipe.normalizes else mean

    def record(self) -> dict[str, Any]:
        """Returns the JSON values that `restore` needs besides `arrays`."""
        return {"name": self.name, "config": dataclasses.asdict(self.config), "recipe": dataclasses.asdict(self.recipe)}

    def arrays(self) -> Variables:
        """Returns the variables, and the tokenizer's file as bytes."""
        return self.variables | {"tokenizer": np.frombuffer(self.tokenizer_json.encode(), np.uint8)}

    @classmethod
    def restore(cls, record: Any, arrays: Variables) -> "TextBackbone":
        """Builds the backbone of a saved model."""
        config = pydantic.TypeAdapter(bert.BertConfig).validate_python(record["config"])
        recipe = pydantic.TypeAdapter(Recipe).validate_python(record["recipe"])
        return cls(record["name"], config, recipe, arrays["tokenizer"].tobytes().decode(), {"params": arrays["params"]})

    @functools.cached_property
    def identity(self) -> str:
        """A hash of all that its features depend on. It is the same wherever the files were read from."""
        parts = [self.record() | {"name": None}, self.tokenizer_json, weights.digest(self.variables)]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


# The steps are dataclasses, so that equal ones share their compiled programs.


@dataclasses.dataclass(frozen=True)
class _Embed:
    config: bert.BertConfig
    frame: Frame

    def __call__(self, params: Variables, ids: Array, lengths: Array) -> tuple[Any, ...]:
        framed, mask = self.frame.around(ids, lengths)
        return *bert.Embeddings(self.config).apply({"params": params}, framed, mask), mask


@dataclasses.dataclass(frozen=True)
class _Transform:
    config: bert.BertConfig

    def __call__(self, params: Variables, tokens: Array, bias: Array) -> Any:
        return bert.Block(self.config).apply({"params": params}, tokens, bias)


@dataclasses.dataclass(frozen=True)
class _Pool:
    pooling: str
    tokens_before: int

    def __call__(self, first: Array, middle: Array, last: Array, mask: Array) -> Windows:
        inside = mask[..., None]
        if self.pooling == "mean":
            vectors = jnp.where(inside, last, 0).sum(axis=1) / inside.astype(np.float32).sum(axis=1)
        elif self.pooling == "max":
            vectors = jnp.where(inside, last, bert.MASKED).max(axis=1)
        else:
            vectors = lax.index_in_dim(last, 0, axis=1, keepdims=False)
        mixed = unit(first, jnp) + unit(middle, jnp) + _LAST_LAYER_WEIGHT * unit(last, jnp)
        mixed, last = (lax.slice_in_dim(each, self.tokens_before, -1, axis=1) for each in (mixed, last))
        return Windows(vectors, mixed.astype(TOKEN_DTYPE), last)
