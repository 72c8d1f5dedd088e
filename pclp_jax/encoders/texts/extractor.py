"""Running a text backbone over many texts, in batches of windows that are about equally long."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from pclp_jax import _parallel
from pclp_jax.backbones.text.backbone import TOKEN_DTYPE, TextBackbone, Windows
from pclp_jax.ops import backend

# A window is padded to the next of these lengths, whatever its batch holds, so its features always have the same bits.
_LENGTHS = (12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_TOKENS_ON_CPU, _TOKENS_ON_ACCELERATOR = 512, 8192  # The size of a batch.
_BLOCK_CHARACTERS, _BLOCK_TEXTS = 2**19, 4096  # The tokens of such a block take about 100 MB.

_compiled = functools.cache(backend.jit_exact)


class TextFeatures(NamedTuple):
    """One text's vector, its tokens' ids, and their `tokens` and, if asked for, `outputs`. See `Windows`."""

    vector: np.ndarray
    ids: np.ndarray
    tokens: np.ndarray
    outputs: np.ndarray | None = None


def blocks(texts: Sequence[str]) -> Iterator[slice]:
    """Divides texts into runs whose tokens can be held at once."""
    start, characters = 0, 0
    for stop, text in enumerate(texts, 1):
        characters += len(text)
        if characters >= _BLOCK_CHARACTERS or stop - start == _BLOCK_TEXTS or stop == len(texts):
            yield slice(start, stop)
            start, characters = stop, 0


def extract(
    backbone: TextBackbone, texts: Sequence[str], prefix: str | None = None, with_outputs: bool = False
) -> list[TextFeatures]:
    """Returns the features of one of the `blocks` of texts. `prefix` replaces the backbone's own for texts."""
    width = backbone.config.width
    frame = backbone.frame(backbone.recipe.text_prefix if prefix is None else prefix)
    capacity = backbone.recipe.window - frame.size
    windows: list[list[int]] = []
    of_text = []
    for encoding in backbone.tokenize(texts):
        ids, first = encoding.ids, len(windows)
        windows += [ids[part] for part in _parallel.blocks(len(ids), capacity)]
        of_text.append(slice(first, len(windows)))
    lengths = np.array([len(window) for window in windows], np.int32)
    variables = backbone.replicas.on(jax.local_devices()[0])

    def read(batch: tuple[list[int], tuple[int, int]]) -> Windows:
        members, (rows, length) = batch
        ids, counts = np.zeros((rows, length - frame.size), np.int32), np.zeros(rows, np.int32)
        for place, member in enumerate(members):
            ids[place, : lengths[member]], counts[place] = windows[member], lengths[member]
        return Windows(*map(np.asarray, backbone.read_windows(variables, frame, ids, counts, _compiled)))

    batches = _batches(lengths + frame.size, backbone.recipe.window)
    vectors = np.empty((len(windows), width), np.float32)
    none = np.empty((0, width), TOKEN_DTYPE)
    tokens, outputs = [none] * len(windows), [none] * len(windows)
    for (members, _), found in zip(batches, _parallel.prefetch(read, batches), strict=True):
        for place, member in enumerate(members):
            vectors[member], tokens[member] = found.vectors[place], found.tokens[place, : lengths[member]]
            if with_outputs:
                outputs[member] = found.outputs[place, : lengths[member]]
    return [
        TextFeatures(
            backbone.merge_windows(vectors[own], lengths[own]),
            np.fromiter(itertools.chain.from_iterable(windows[own]), np.int32),
            np.concatenate([none, *tokens[own]]),
            np.concatenate([none, *outputs[own]]) if with_outputs else None,
        )
        for own in of_text
    ]


def _batches(lengths: np.ndarray, longest: int) -> list[tuple[list[int], tuple[int, int]]]:
    """Groups windows by their framed `lengths`. Returns each batch's windows, and its padded shape."""
    by_length = collections.defaultdict(list)
    for window, length in enumerate(np.take(_LENGTHS, np.searchsorted(_LENGTHS, lengths)).tolist()):
        by_length[min(length, longest)].append(window)
    size = _TOKENS_ON_CPU if backend.on_cpu() else _TOKENS_ON_ACCELERATOR
    return [
        (windows[part], (size // length, length))
        for length, windows in by_length.items()
        for part in _parallel.blocks(len(windows), size // length)
    ]
