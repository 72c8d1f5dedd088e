"""The encoder of texts."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from pclp_jax import _imports
from pclp_jax.backbones import catalog
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.backbones.text import published
from pclp_jax.backbones.text.backbone import MOST_TOKENS, TextBackbone
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.sources import UNREAD_SCORE
from pclp_jax.data.texts import Texts
from pclp_jax.encoders.base import Encoder, InputSpec, Scored
from pclp_jax.encoders.texts import extractor, language, words
from pclp_jax.encoders.texts.cache import TextCache
from pclp_jax.encoders.texts.source import TextSource
from pclp_jax.errors import UserError
from pclp_jax.features import Features, Tokens
from pclp_jax.nets import inference
from pclp_jax.nets.network import Network, Variables
from pclp_jax.ops.devices import Devices

# A window holds about two sentences. In the hundreds of tokens that a backbone can read, one sentence on another topic
# takes on the meaning of the rest. With its frame, such a window fills one of the extractor's lengths.
_CAPACITY = 46

log = logging.getLogger("pclp_jax")


@dataclasses.dataclass(frozen=True)
class TextEncoder(Encoder):
    """Hands the network the vectors and the tokens of a frozen text backbone.

    `columns` are the titles of the table's columns that held the texts, if they came from one.
    """

    stored_as: ClassVar[str] = "texts"
    takes: ClassVar[type[Texts]] = Texts
    explains: ClassVar[bool] = True

    backbone: TextBackbone
    columns: tuple[str, ...] | None = None
    scaling: str = "unit"

    @classmethod
    def open(cls, dataset: Dataset, settings: BackboneSettings) -> "TextEncoder":
        encoder = cls.from_settings(settings, dataset.columns)
        language.check_collection(encoder.backbone, Texts.coerce(dataset.train.inputs).texts)
        return encoder

    @classmethod
    def from_settings(cls, settings: BackboneSettings, columns: tuple[str, ...] | None = None) -> "TextEncoder":
        """Opens the encoder of the config section `backbone`."""
        if not catalog.reads_texts(settings.name):
            raise UserError(f"The data is texts, and {settings.name} reads pictures. Set backbone.name=minilm.")
        if not settings.frozen or settings.weights == "random":
            raise UserError("A text backbone is not trained. Leave backbone.frozen True, and its weights pretrained.")
        return cls(published.load(settings.name, settings.weights).with_capacity(_CAPACITY), columns)

    @classmethod
    def restore(cls, spec: InputSpec, record: Any, arrays: Variables, allow: _imports.Allowed) -> "TextEncoder":
        return cls(TextBackbone.restore(record, arrays), spec.columns)

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.backbone.name, columns=self.columns)

    @property
    def width(self) -> int:
        return self.backbone.config.width

    @property
    def weights_hash(self) -> str:
        return self.backbone.identity

    def source(self, inputs: Texts) -> TextSource:
        return self._source(inputs.texts, stores=True)

    def keep_features(self, inputs: Texts, distributed: bool = False) -> None:
        TextCache(inputs.texts, self.backbone, stores=True)

    def score(
        self, network: Network, variables: Variables, inputs: Texts, distributed: bool = False
    ) -> Iterator[Scored]:
        """Scores texts, with the features that the cache has of them. It stores none."""
        for block in extractor.blocks(inputs.texts):
            source = self._source(inputs.texts[block], stores=False)
            scores = inference.score(network, variables, source, np.arange(len(source)), Devices.first_local())
            yield source.without_unread(scores)

    def explain(
        self, network: Network, variables: Variables, inputs: Texts, calibrate: Callable[[np.ndarray], np.ndarray]
    ) -> list[words.WordEvidence]:
        """Returns each text's `WordEvidence`."""
        head, found = inference.compiled(network, "logits"), []
        for block in extractor.blocks(inputs.texts):
            texts = inputs.texts[block]
            computed, encodings = (
                extractor.extract(self.backbone, texts, with_outputs=True),
                self.backbone.tokenize(texts),
            )
            languages = language.unread_languages(self.backbone, texts)
            for text, features, encoding, is_foreign in zip(texts, computed, encodings, languages, strict=True):
                scores = words.token_scores(functools.partial(head, variables), features, network.classes)
                logits = calibrate(np.full_like(scores, UNREAD_SCORE) if is_foreign else scores)
                found.append(words.by_word(text, encoding, logits))
        return found

    def encode(self, batch: tuple[jax.Array, jax.Array]) -> Features:
        """Encodes n texts from their token ids in windows, (n, w, t), and the (n, w) lengths of those."""
        (ids, lengths), backbone = batch, self.backbone
        variables, frame = jax.tree.map(jnp.asarray, backbone.variables), backbone.frame(backbone.recipe.text_prefix)
        windows = backbone.read_windows(variables, frame, ids.reshape(-1, ids.shape[2]), lengths.reshape(-1))
        vector = backbone.merge_windows(windows.vectors.reshape(*lengths.shape, self.width), lengths, jnp)
        mask = jnp.arange(ids.shape[2]) < lengths[..., None]
        return Features(vector, tokens=Tokens(windows.tokens.reshape(*ids.shape, self.width), ids, mask))

    @property
    def text_backbone(self) -> TextBackbone:
        return self.backbone

    def record(self) -> dict[str, Any]:
        return self.backbone.record()

    def arrays(self) -> Variables:
        return self.backbone.arrays()

    def _source(self, texts: Sequence[str], stores: bool) -> TextSource:
        cache = TextCache(texts, self.backbone, stores)
        if cut_short := int((cache.counts >= MOST_TOKENS).sum()):
            log.warning("%d text(s) are read only up to the limit of %s tokens.", cut_short, f"{MOST_TOKENS:,}")
        return TextSource(cache.vectors, cache, language.mark_unread(self.backbone, texts))
