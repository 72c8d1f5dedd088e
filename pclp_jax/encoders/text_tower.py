"""From texts to unit vectors by SigLIP's text tower, each computed once and kept on disk."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from pclp_jax import _files, _parallel
from pclp_jax.backbones import from_transformers, tensor_names, weights
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.checkpoint import Checkpoint, Tensors
from pclp_jax.backbones.families import siglip
from pclp_jax.encoders import cache_files
from pclp_jax.errors import UserError
from pclp_jax.ops import backend

FORMAT = 1
DTYPE = np.dtype("<f4")
BATCH = 4  # Enough rows for quick products, and little is wasted on one phrase.

_TOKENS = "text_model.embeddings.token_embedding.weight"
_POSITIONS = "text_model.embeddings.position_embedding.weight"
_PROJECTION = "text_model.head.weight"
# Quotes, brackets, and the stops that stand inside no word or number. Signs, as in C++ or R&B, are kept.
_PUNCTUATION = re.compile(r"""["'()\[\]{}]|[.,:;!?]+(?!\w)""")


def canonical(text: str) -> str:
    """The form of SigLIP's captions: lower case, no punctuation but signs, single spaces. An underscore is a space."""
    return " ".join(_PUNCTUATION.sub("", text.replace("_", " ")).lower().split())


@dataclasses.dataclass(frozen=True)
class TextTower:
    """A text tower. It is loaded when a text is not in the cache, and then kept as long as this object.

    SigLIP's probability that a text fits a picture is sigmoid(logit_scale * cosine + logit_bias).
    """

    checkpoint: Checkpoint

    @staticmethod
    def of(backbone: Backbone) -> "TextTower | None":
        """The text tower in a backbone's files, if they hold one. Those of a saved model do not."""
        if not (isinstance(backbone.architecture, siglip.SiglipConfig) and backbone.pretrained):
            return None
        checkpoint = Checkpoint(backbone.source)
        has_tower = {_TOKENS, _POSITIONS, _PROJECTION} <= checkpoint.tensors().shapes.keys()
        return TextTower(checkpoint) if has_tower else None

    @property
    def logit_scale(self) -> float:
        """What multiplies a cosine."""
        return math.exp(self._tensors.read("logit_scale").item())

    @property
    def logit_bias(self) -> float:
        """What is added next."""
        return float(self._tensors.read("logit_bias").item())

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors (len(texts), D) in the space of the backbone's features.

        Each text is put in `canonical` form, and cut to the tower's length of 64 tokens.
        """
        width = self._tensors.shapes[_PROJECTION][0]
        wanted = [canonical(text) for text in texts]
        stored = {text: cache_files.read(self._entry(text), 0, width * DTYPE.itemsize) for text in wanted}
        missing = [text for text, data in stored.items() if data is None]
        if missing:
            cache_files.sweep(self._folder)
        for block in tqdm(_parallel.blocks(len(missing), BATCH), "texts", delay=2, mininterval=1):
            for text, vector in zip(missing[block], self._compute(missing[block]), strict=True):
                with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
                    cache_files.write(self._entry(text), cache_files.pack([vector]))
                stored[text] = vector.tobytes()
        return np.frombuffer(bytearray().join(stored[text] or b"" for text in wanted), DTYPE).reshape(-1, width)

    def tokenize(self, texts: Sequence[str]) -> np.ndarray:
        """Token numbers (len(texts), 64) of texts in canonical form: the text, an end token, and padding."""
        return np.array([encoding.ids for encoding in self._tokenizer.encode_batch(list(texts))])

    def _compute(self, texts: list[str]) -> np.ndarray:
        tokens = self.tokenize(texts + [""] * (BATCH - len(texts)))
        # Only the rows in use are read: SigLIP 2's whole table takes 790 MB.
        used, places = np.unique(tokens, return_inverse=True)
        embedded = self._tensors.read(_TOKENS, used.tolist())[places] + self._tensors.read(_POSITIONS)
        vectors = np.asarray(self._tower(embedded))[: len(texts)]
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(DTYPE)

    def _entry(self, text: str) -> Path:
        return cache_files.path(self._folder, hashlib.sha256(text.encode()).hexdigest()[:32])

    def _file(self, name: str) -> Path:
        if (path := self.checkpoint.file(name)) is None:
            raise UserError(f"{self.checkpoint.source} has no {name}, which its text tower needs.")
        return path

    @functools.cached_property
    def _tensors(self) -> Tensors:
        return self.checkpoint.tensors()

    @functools.cached_property
    def _folder(self) -> Path:
        """Named for the files' places, sizes and times, since hashing their content would take seconds."""
        paths = [*self.checkpoint.weight_files(), self._file("config.json"), self._file("tokenizer.json")]
        stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        return _files.cache_root() / f"texts-{FORMAT}" / hashlib.sha256(repr(stamps).encode()).hexdigest()[:24]

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import tokenizers

        path, length = self._file("tokenizer.json"), self._tensors.shapes[_POSITIONS][0]
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # It raises no narrower kind.
            raise UserError(f"{path} is damaged ({error}). Fetch it again.") from error
        # SigLIP 2 pads with <pad>, and says so itself. SigLIP pads with its end token, as only its config says.
        padding = tokenizer.padding or self.checkpoint.json("tokenizer_config.json") or {}
        pad = tokenizer.token_to_id(str(padding.get("pad_token")))
        if pad is None:
            raise UserError(f"{self.checkpoint.source} needs a tokenizer_config.json that names its pad_token.")
        tokenizer.enable_padding(length=length, pad_id=pad)
        tokenizer.enable_truncation(length)
        return tokenizer

    @functools.cached_property
    def _tower(self) -> Callable[[np.ndarray], jax.Array]:
        layout = from_transformers.text_layout(self.checkpoint.json("config.json") or {})
        tower = siglip.TextTower(layout, self._tensors.shapes[_PROJECTION][0])
        embedded = jax.ShapeDtypeStruct((BATCH, *self._tensors.shapes[_POSITIONS]), np.float32)
        wanted = jax.eval_shape(tower.init, jax.random.key(0), embedded)
        origin = functools.partial(tensor_names.text_origin, layout=layout)
        variables = weights.read(self._tensors, wanted, origin, "SigLIP's text", whole=False)

        def run(variables: Any, embedded: np.ndarray) -> Any:
            with jax.default_matmul_precision("highest"):
                return tower.apply(variables, embedded)

        return functools.partial(jax.jit(run, compiler_options=backend.compiler_options()), jax.device_put(variables))
