"""Unit vectors of texts from a backbone's text tower, each computed once and kept on disk."""

import contextlib
import dataclasses
import functools
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax import _files, _parallel
from pclp_jax._cache import claims, eviction
from pclp_jax._progress import ProgressMeter
from pclp_jax.backbones.architecture import TextModel
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.encoders import cache_files
from pclp_jax.errors import UserError

FORMAT = 1
DTYPE = np.dtype("<f4")
BATCH = 4  # Enough rows for quick products, and little is wasted on one phrase.

# Quotes, brackets, and the stops that stand inside no word or number. Signs, as in C++ or R&B, are kept.
_PUNCTUATION = re.compile(r"""["'()\[\]{}]|[.,:;!?]+(?!\w)""")


def canonical(text: str) -> str:
    """Normalises a text like a training caption: lower case, no punctuation but signs, and spaces for underscores."""
    return " ".join(_PUNCTUATION.sub("", text.replace("_", " ")).lower().split())


@dataclasses.dataclass(frozen=True)
class TextTower:
    """A text tower. It is loaded when a text is not in the cache, and then kept as long as this object.

    The probability that a text fits a picture is sigmoid(logit_scale * cosine + logit_bias).
    """

    checkpoint: Checkpoint
    model: TextModel

    @staticmethod
    def of(backbone: Backbone) -> "TextTower | None":
        """Returns the text tower in a backbone's files, if they hold one. Those of a saved model do not."""
        model = backbone.architecture.text_model(backbone.checkpoint) if backbone.pretrained else None
        return None if model is None else TextTower(backbone.checkpoint, model)

    @property
    def logit_scale(self) -> float:
        """The factor of a cosine in a logit."""
        return self.model.logit_scale_and_bias()[0]

    @property
    def logit_bias(self) -> float:
        """The offset that is added to a scaled cosine."""
        return self.model.logit_scale_and_bias()[1]

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Returns unit vectors (len(texts), D) in the space of the backbone's features.

        Each text is put in `canonical` form, and cut to the number of tokens that the tower takes.
        """
        width = self.model.width
        wanted = [canonical(text) for text in texts]
        stored = {text: cache_files.read(self._entry(text), 0, width * DTYPE.itemsize) for text in wanted}
        if missing := [text for text, data in stored.items() if data is None]:
            stored |= self._compute_and_store(missing, [self._entry(text).name for text in stored])
        return np.frombuffer(bytearray().join(stored[text] or b"" for text in wanted), DTYPE).reshape(-1, width)

    def _compute_and_store(self, texts: list[str], keys_in_use: list[str]) -> dict[str, bytes]:
        root, computed = self._folder.parents[1], {}
        with contextlib.closing(claims.Claim(root, self._folder)) as claim:
            claim.add(keys_in_use)
            eviction.sweep(root, self._folder)
            for block in ProgressMeter(_parallel.blocks(len(texts), BATCH), "texts"):
                for text, vector in zip(texts[block], self._compute(texts[block]), strict=True):
                    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
                        cache_files.write(self._entry(text), cache_files.pack([vector]))
                    computed[text] = vector.tobytes()
            self._budget.record(sum(len(data) + cache_files.CHECK_BYTES for data in computed.values()))
        return computed

    def _compute(self, texts: list[str]) -> np.ndarray:
        encodings = self._tokenizer.encode_batch(texts + [""] * (BATCH - len(texts)))
        vectors = self.model(np.array([encoding.ids for encoding in encodings]))[: len(texts)]
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(DTYPE)

    def _entry(self, text: str) -> Path:
        return cache_files.path(self._folder, hashlib.sha256(text.encode()).hexdigest()[:32])

    def _file(self, name: str) -> Path:
        if (path := self.checkpoint.file(name)) is None:
            raise UserError(f"{self.checkpoint.source} has no {name}, which its text tower needs.")
        return path

    @functools.cached_property
    def _folder(self) -> Path:
        """The cache's folder, named for the files' paths, sizes and times, since hashing them would take seconds."""
        paths = [*self.checkpoint.weight_files(), self._file("config.json"), self._file("tokenizer.json")]
        stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
        return _files.cache_root() / f"texts-{FORMAT}" / hashlib.sha256(repr(stamps).encode()).hexdigest()[:24]

    @functools.cached_property
    def _budget(self) -> eviction.Budget:
        return eviction.Budget(self._folder.parents[1])

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import tokenizers

        path, length = self._file("tokenizer.json"), self.model.length
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # It raises no narrower kind.
            raise UserError(f"{path} is damaged ({error}). Fetch it again.") from error
        # Some tokenizers name their padding token themselves. For others only their config does.
        padding = tokenizer.padding or self.checkpoint.json("tokenizer_config.json") or {}
        pad = tokenizer.token_to_id(str(padding.get("pad_token")))
        if pad is None:
            raise UserError(f"{self.checkpoint.source} needs a tokenizer_config.json that names its pad_token.")
        tokenizer.enable_padding(length=length, pad_id=pad)
        tokenizer.enable_truncation(length)
        return tokenizer
