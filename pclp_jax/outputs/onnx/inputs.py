"""What a graph takes for each kind of input, and the generated examples on which it is checked."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from PIL import Image

from pclp_jax.backbones.text.backbone import MOST_TOKENS, TextBackbone
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.sources import UNREAD_SCORE
from pclp_jax.data.table import Table
from pclp_jax.data.texts import Texts
from pclp_jax.encoders.texts import language
from pclp_jax.errors import UserError
from pclp_jax.model import Model

_BATCH, _TOKENS, _WINDOWS, _WINDOW_LENGTH = jax.export.symbolic_shape("n, tokens, windows, window_length")
_MISSING_SHARE = 0.1
_OUTLIER = 1000  # In its column's usual deviations.
_SPECIAL_TOKENS = 2  # One opens a text, and one closes it.

Arrays = dict[str, jax.ShapeDtypeStruct]
Score = Callable[[Any], jax.Array]


@dataclasses.dataclass(frozen=True)
class GraphInputs(abc.ABC):
    """The inputs of the graph of `model`."""

    model: Model

    @abc.abstractmethod
    def arrays(self) -> Arrays:
        """Returns the shape and the type of each input, by its name."""

    @abc.abstractmethod
    def describe(self) -> str:
        """Says how the inputs must be prepared."""

    @abc.abstractmethod
    def metadata(self) -> dict[str, Any]:
        """Returns what a program must know to prepare them, as JSON values."""

    @abc.abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Any:
        """Draws examples that the model takes."""

    def feed(self, examples: Any) -> dict[str, np.ndarray]:
        """Returns the graph's inputs for some of the examples that `draw` gave."""
        return dict.fromkeys(self.arrays(), examples)

    def scores(self, score: Score, *arrays: jax.Array) -> jax.Array:
        """Returns the scores of the graph's inputs. `score` gives those of a batch that `Encoder.encode` takes."""
        return score(*arrays)

    def formulas(self) -> dict[str, str]:
        """Returns the values of the symbolic sizes that `scores` uses besides the inputs' own."""
        return {}

    def not_carried(self) -> list[str]:
        """Says in a sentence each what the model does with its inputs, and the file does not."""
        return []

    def tokenizer_json(self) -> str | None:
        """Returns the content of the tokenizer's file, if the graph needs one beside it."""
        return None


class _PictureInputs(GraphInputs):
    @property
    def _size(self) -> int:
        return self.model.inputs.image_size or 0

    @property
    def _filter(self) -> str:
        return self.model.encoder.backbones[0].preprocessing.resample

    def arrays(self) -> Arrays:
        return {"pictures": jax.ShapeDtypeStruct((_BATCH, self._size, self._size, 3), np.uint8)}

    def describe(self) -> str:
        size = self._size
        return (
            f"uint8 pictures (n, {size}, {size}, 3), not normalised. Turn each upright by its EXIF orientation, "
            f"convert it to sRGB with any transparency laid on white, and squash all of it to {size} x {size}, "
            f"with no crop, by Pillow's {self._filter} filter. "
            f"The model decodes a JPEG after Pillow's draft(None, ({size}, {size}))."
        )

    def metadata(self) -> dict[str, Any]:
        return {"resize": {"size": self._size, "filter": self._filter, "crop": False}}

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws pictures which, like photographs, have edges and detail at every scale."""
        size = self._size

        def layer(cells: int, resample: Image.Resampling) -> np.ndarray:
            colours = Image.fromarray(rng.integers(256, size=(cells, cells, 3), dtype=np.uint8))
            return (np.asarray(colours.resize((size, size), resample)) - 127.5) * rng.random() / cells**0.5

        def picture() -> np.ndarray:
            smooth = sum(layer(2**level, Image.Resampling.BICUBIC) for level in range(size.bit_length()))
            return 127.5 + smooth + 2 * layer(int(rng.integers(3, 9)), Image.Resampling.NEAREST)

        return np.clip([picture() for _ in range(count)], 0, 255).astype(np.uint8)

    def not_carried(self) -> list[str]:
        backbones = self.model.encoder.backbones
        sentences = [
            f"A second resizing: the model resizes a picture again for {backbone.name}, by the {own} filter, while "
            f"the file gives the {self._filter} picture to both backbones. They agree on pictures that have the "
            "model's size already. On others the probabilities differ, and a tag near its threshold may change."
            for backbone in backbones
            if (own := backbone.preprocessing.resample) != self._filter
        ]
        if any(backbone.precision != "float32" for backbone in backbones):
            sentences.append("bfloat16: the file computes in float32, and was checked against the model in float32.")
        return sentences


class _TableInputs(GraphInputs):
    def arrays(self) -> Arrays:
        return {"rows": jax.ShapeDtypeStruct((_BATCH, self.model.encoder.width), np.float32)}

    def describe(self) -> str:
        spec = self.model.inputs
        order = "the metadata's columns" if spec.columns else "the features that the model was trained on"
        return (
            f"float32 rows (n, {spec.width}), in the order of {order}, dense and not scaled, "
            "with NaN for a missing value and nothing infinite."
        )

    def metadata(self) -> dict[str, Any]:
        return {"columns": self.model.inputs.columns}

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws rows in the range of the model's table, some with zeros, gaps or an outlier."""
        shift, scale = (np.asarray(self.model.variables["scaling"][name]) for name in ("shift", "scale"))
        deviations = rng.standard_normal((count, len(shift))) / len(shift) ** 0.5
        deviations[::2] *= rng.random(deviations[::2].shape) < 0.2
        deviations[-1, rng.integers(len(shift))] = _OUTLIER / len(shift) ** 0.5
        rows = shift + deviations / np.where(scale > 0, scale, 1)
        rows[1::3][rng.random(rows[1::3].shape) < _MISSING_SHARE] = np.nan
        return rows.astype(np.float32)


class _TextInputs(GraphInputs):
    """The graph takes whole texts, and cuts them into windows itself."""

    @property
    def _backbone(self) -> TextBackbone:
        assert self.model.encoder.text_backbone is not None
        return self.model.encoder.text_backbone

    def arrays(self) -> Arrays:
        return dict.fromkeys(("input_ids", "attention_mask"), jax.ShapeDtypeStruct((_BATCH, _TOKENS), np.int64))

    def describe(self) -> str:
        return (
            "int64 input_ids and attention_mask (n, tokens), as encode_batch of the library tokenizers gives them with "
            "the file that is named as the tokenizer. Join the cells of several columns by a blank line."
        )

    def metadata(self) -> dict[str, Any]:
        return {"columns": self.model.inputs.columns}

    def draw(self, count: int, rng: np.random.Generator) -> list[str]:
        """Draws texts of the class names and of random words, from empty to a few windows long."""
        backbone, classes = self._backbone, self.model.classes
        lengths = np.geomspace(1, 2.5 * backbone.capacity, count - 1).astype(int)
        drawn = (rng.integers(backbone.tokenizer.get_vocab_size(), size=[length]).tolist() for length in lengths)
        texts = [f"{classes[rng.integers(len(classes))]} {backbone.tokenizer.decode(ids)}" for ids in drawn]
        english = [f"the {' and the '.join(['matter of this'] * length)}" for length in lengths // 5]
        languages = language.unread_languages(backbone, texts)  # Random words may look foreign.
        return ["", *np.where(np.array(languages) == "", texts, english).tolist()]

    def feed(self, examples: list[str]) -> dict[str, np.ndarray]:
        encodings = tokenizers.Tokenizer.from_str(self.tokenizer_json()).encode_batch(examples)
        return {
            "input_ids": np.array([each.ids for each in encodings], np.int64),
            "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        }

    def scores(self, score: Score, *arrays: jax.Array) -> jax.Array:
        ids, mask = arrays
        counts = mask.sum(axis=1, keepdims=True) - _SPECIAL_TOKENS
        # The opening token is cut off. The closing one lies beyond the lengths, as padding does.
        padding = [(0, 0, 0), (-1, _WINDOWS * _WINDOW_LENGTH - _TOKENS + 1, 0)]
        windows = jax.lax.pad(ids, 0, padding).reshape(_BATCH, _WINDOWS, _WINDOW_LENGTH)
        capacity = self._backbone.capacity
        lengths = jnp.clip(counts - capacity * jnp.arange(_WINDOWS), 0, capacity)
        return jnp.where(counts > 0, score((windows, lengths)), UNREAD_SCORE)

    def formulas(self) -> dict[str, str]:
        own, capacity = f"max(tokens - {_SPECIAL_TOKENS}, 1)", self._backbone.capacity
        return {"windows": f"({own} - 1) // {capacity} + 1", "window_length": f"min({own}, {capacity})"}

    def not_carried(self) -> list[str]:
        if not language.reads_only_english(self._backbone):
            return []
        return [
            "The check of the language: the model gives no tags to a text that is not English, and the file cannot "
            "tell. Where other languages may come, train with backbone.name=minilm_multilingual."
        ]

    def tokenizer_json(self) -> str:
        tokenizer = self._backbone.new_tokenizer()
        tokenizer.enable_truncation(MOST_TOKENS + _SPECIAL_TOKENS)
        tokenizer.enable_padding(pad_id=0, pad_token=tokenizer.id_to_token(0))
        return str(tokenizer.to_str())


_KINDS: dict[type[Inputs], type[GraphInputs]] = {Pictures: _PictureInputs, Table: _TableInputs, Texts: _TextInputs}  # type: ignore[type-abstract]


def of(model: Model) -> GraphInputs:
    """Returns the inputs of the model's graph."""
    if (kind := model.encoder.takes) not in _KINDS:
        raise UserError(f"Models of pictures, of tables and of texts can be exported, and this is one of {kind.kind}.")
    return _KINDS[kind](model)
