"""A text backbone's features, computed once and kept on disk.

A folder is named for the format and the backbone; an entry for its text. An entry holds the number of tokens, the
vector, the tokens' ids and their features in turn.
"""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax import _files
from pclp_jax._cache import claims, eviction
from pclp_jax._progress import ProgressMeter
from pclp_jax.backbones.text.backbone import TOKEN_DTYPE, TextBackbone
from pclp_jax.encoders import cache_files
from pclp_jax.encoders.texts import extractor
from pclp_jax.encoders.texts.extractor import TextFeatures
from pclp_jax.ops.devices import is_main_process

FORMAT = 1
_INTEGER, _VECTOR = np.dtype("<i4"), np.dtype("<f4")
_HELD_BYTES = 2**29  # Tokens stay in memory up to this size. The others are read whenever they are needed.

log = logging.getLogger("pclp_jax")


class TextCache:
    """The features of some texts. Making it computes those that are not on disk, and if `stores` puts them there.

    Attributes:
      vectors: (n, width), the texts' vectors.
      counts: (n,), the number of each text's tokens.
      ids: each text's token ids.
      capacity: the number of tokens in a full window.
    """

    def __init__(self, texts: Sequence[str], backbone: TextBackbone, stores: bool) -> None:
        self._root = _files.cache_root()
        self._texts, self._backbone, self._stores = texts, backbone, stores
        self._folder = self._root / f"tokens-{FORMAT}" / backbone.identity[:24]
        self._keys = [hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32] for text in texts]
        self._held: dict[str, np.ndarray] = {}
        self._held_bytes, self._budget = 0, eviction.Budget(self._root)
        self.vectors = np.empty((len(texts), backbone.config.width), np.float32)
        self.ids, self.capacity = [np.empty(0, _INTEGER)] * len(texts), backbone.capacity
        if stores:
            self._claim = claims.Claim(self._root, self._folder)
            self._claim.add(self._keys)
        self._fill()
        self.counts = np.array(list(map(len, self.ids)), int)

    def read(self, rows: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        """Returns the (tokens, width) float16 tokens of these rows. An entry that is missing or damaged is computed."""
        found = {row: self._read_tokens(row) for row in rows}
        if missing := [row for row, tokens in found.items() if tokens is None]:
            found |= {row: features.tokens for row, features in zip(missing, self._compute(missing), strict=True)}
        return [np.asarray(found[row]) for row in rows]

    def _fill(self) -> None:
        first_row: dict[str, int] = {}
        firsts = np.array([first_row.setdefault(key, row) for row, key in enumerate(self._keys)], int)
        missing = [row for row in first_row.values() if not self._read_start(row)]
        if missing and self._stores:
            eviction.sweep(self._root, self._folder)
        is_shown = self._stores and is_main_process()
        with ProgressMeter(desc="features", total=len(missing), disable=not is_shown) as bar:
            for block in extractor.blocks([self._texts[row] for row in missing]):
                for row, features in zip(missing[block], self._compute(missing[block]), strict=True):
                    self.vectors[row], self.ids[row] = features.vector, features.ids
                bar.update(block.stop - block.start)
        self.vectors, self.ids = self.vectors[firsts], [self.ids[first] for first in firsts]

    def _compute(self, rows: list[int]) -> list[TextFeatures]:
        computed, written = extractor.extract(self._backbone, [self._texts[row] for row in rows]), 0
        for row, (vector, ids, tokens, _) in zip(rows, computed, strict=True):
            self._hold(row, tokens)
            if self._stores:
                arrays = np.array(len(ids), _INTEGER), vector.astype(_VECTOR), ids.astype(_INTEGER), tokens
                written += self._write(row, cache_files.pack(arrays))
        self._budget.record(written)
        return computed

    def _write(self, row: int, content: bytes) -> int:
        """Stores a row's entry, and returns its size. A cache that cannot be written to only costs time."""
        try:
            cache_files.write(self._entry(row), content)
        except OSError as error:
            self._stores = False
            log.warning(
                "%s cannot be written to (%s), so features are not kept. Free some room, or set PCLP_CACHE to another "
                "folder.",
                *(self._folder, error.strerror or error),
            )
            return 0
        return len(content)

    def _hold(self, row: int, tokens: np.ndarray) -> None:
        if self._held_bytes < _HELD_BYTES:
            self._held[self._keys[row]] = tokens
            self._held_bytes += tokens.nbytes

    def _read_start(self, row: int) -> bool:
        """Takes a row's vector and ids from its entry, and returns whether they could be read."""
        if (count := self._read_part(row, 0, 0)) is None:
            return False
        vector, ids = (self._read_part(row, int(count[0]), part) for part in (1, 2))
        if vector is None or ids is None:
            return False
        self.vectors[row], self.ids[row] = vector, ids
        return True

    def _read_tokens(self, row: int) -> np.ndarray | None:
        if (held := self._held.get(self._keys[row])) is not None:
            return held
        if (tokens := self._read_part(row, len(self.ids[row]), 3)) is not None:
            self._hold(row, tokens := tokens.reshape(-1, self.vectors.shape[1]))
        return tokens

    def _read_part(self, row: int, count: int, part: int) -> np.ndarray | None:
        """Reads the array of this number from the entry of a text of `count` tokens, or gives None if it is damaged."""
        width = self.vectors.shape[1]
        layout = (_INTEGER, 1), (_VECTOR, width), (_INTEGER, count), (TOKEN_DTYPE, count * width)
        sizes = [dtype.itemsize * length for dtype, length in layout]
        data = cache_files.read(self._entry(row), sum(sizes[:part]) + part * cache_files.CHECK_BYTES, sizes[part])
        return None if data is None else np.frombuffer(data, layout[part][0])

    def _entry(self, row: int) -> Path:
        return cache_files.path(self._folder, self._keys[row])
