"""The evidence of each word of a text: the logits that a network gives to that word as if it were the whole text."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tokenizers

from pclp_jax import _parallel
from pclp_jax.encoders.texts.extractor import TextFeatures
from pclp_jax.features import Features, Tokens

_TOKENS_AT_ONCE = 64
_LONGEST_WORD = 30  # A longer run of characters is from a script that has no spaces.


class WordEvidence(NamedTuple):
    """The evidence in one text of w words.

    Attributes:
      words: the words, as the text spells them. A mark of punctuation may be one.
      spans: (w, 2), where each starts and ends: `text[start:end]` is the word.
      weights: (c, w), each word's evidence for each class, as a calibrated logit. Higher is more.
    """

    words: list[str]
    spans: np.ndarray
    weights: np.ndarray


def token_scores(score: Callable[[Features], np.ndarray], features: TextFeatures, classes: int) -> np.ndarray:
    """Returns the (tokens, c) scores of texts that each hold one token of `features`, as it is in its context."""
    assert features.outputs is not None
    count, scores = len(features.tokens), [np.empty((0, classes), np.float32)]
    for block in _parallel.blocks(count, _TOKENS_AT_ONCE):
        places = np.resize(np.arange(block.start, block.stop), _TOKENS_AT_ONCE)
        ids = features.ids[places, None, None]
        alone = Tokens(features.tokens[places, None, None], ids, np.ones(ids.shape, bool))
        scores.append(score(Features(features.outputs[places], tokens=alone)))
    return np.concatenate(scores)[:count]


def by_word(text: str, encoding: tokenizers.Encoding, logits: np.ndarray) -> WordEvidence:
    """Gives each word of `text` the highest of its tokens' (tokens, c) `logits`."""
    spans: list[list[int]] = []
    firsts: list[int] = []
    for token, (start, end) in enumerate(encoding.offsets):
        start = end - len(text[start:end].lstrip())
        if spans and (start == end or start < spans[-1][1] or _continues(text, spans[-1], start)):
            spans[-1][1] = spans[-1][1] if start == end else max(end, spans[-1][1])
        elif start < end:
            spans.append([start, end])
            firsts.append(token)
    weights = np.maximum.reduceat(logits, firsts).T if firsts else logits[:0].T
    words = [text[start:end] for start, end in spans]
    return WordEvidence(words, np.array(spans, int).reshape(-1, 2), weights.astype(np.float32))


def _continues(text: str, word: list[int], start: int) -> bool:
    """Whether the token at `start` is a further piece of the word with this span."""

    def is_letter(character: str) -> bool:
        return unicodedata.category(character)[0] in "LMN" and unicodedata.east_asian_width(character) != "W"

    return start == word[1] and start - word[0] < _LONGEST_WORD and all(map(is_letter, text[start - 1 : start + 1]))
