"""What the names of the classes say about texts, with no label.

Matches are cosines, pooled by `head.window_scores`. The figures are from the training rows of four sets of texts, and
from parts of them with a few common classes, a few rare ones, or classes that no text has.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from pclp_jax.backbones.text.backbone import TextBackbone
from pclp_jax.data.sources import TokenRows
from pclp_jax.encoders.texts import extractor
from pclp_jax.methods.closed_form.tagger import language
from pclp_jax.methods.closed_form.tagger.tokens.packing import Packing
from pclp_jax.numerics.scaling import unit

THRESHOLD = 0.35
"""The probability of a class in a text whose match has just reached the cut."""

_DESCRIPTION_WEIGHT = 2.0  # A description outweighs the name, which is often described because it says too little.
# This share of the classes' mean is taken from each. A few classes share less, as if some others shared nothing.
_SHARED, _OTHER_CLASSES = 0.7, 3
_FLOOR = 0.25  # This quantile of a class's matches is what a text without it has, even if the class is common.
_BY_LENGTH = 0.75  # The share of that floor which grows with a window's length.
_BY_COUNT = 0.012  # Taken from the best window for each nat of their number. More would hide a topic in one paragraph.
# The cut lies this far above the floor, for texts of one window. The best of many varies less, and needs less.
_LEAST_RISE, _RISE_BY_COUNT = 0.27, 0.125
_MOST_TAGS = 1.3  # It rises until the mean text has no more tags than this, since related names all match one word.
_LOGITS_TO_CUT = 3.8  # The logits between the floor and the cut.
_FAINT = 0.05  # The weight of the random name that a class without words starts from.


class Names(NamedTuple):
    """A detector for each class. Its logit is `Batch.best_windows` with these parameters, less `floor`, plus `bias`.

    Attributes:
      shift: (C,), the mean of the training texts' tokens.
      kernel: (C, c), each class's name in the tokens' space.
      length_slope, count_slope: (c,), which take back what longer windows, and more of them, score by chance.
      floor: (c,), the score of a text without the class.
      bias: the logit of such a text.
      root_length, log_count: the mean fourth root of the length of a text's first window, and the mean logarithm of
        the number of its windows.
      has_words: (c,), whether a class has a name to go by.
    """

    shift: np.ndarray
    kernel: np.ndarray
    length_slope: np.ndarray
    count_slope: np.ndarray
    floor: np.ndarray
    bias: np.float32
    root_length: np.float32
    log_count: np.float32
    has_words: np.ndarray


def match(
    backbone: TextBackbone, source: TokenRows, rows: np.ndarray, classes: Sequence[str], descriptions: Sequence[str]
) -> Names:
    """Makes detectors of the classes' names and descriptions, and scales them to these rows of `source`."""
    packing, counts = Packing.of(source, rows), source.counts[rows]
    total = np.sum([batch.tokens.sum(axis=0, dtype=np.float32) for _, batch in packing.batches()], axis=0)
    shift = total / np.float32(max(counts.sum(), 1))
    directions = _directions(backbone, classes, descriptions)
    has_words = np.asarray(directions.any(axis=1))
    at_random = unit(np.random.default_rng(0).standard_normal(directions.shape, np.float32))
    kernel = np.where(has_words[:, None], directions, at_random).T

    no_slope, count_slope = np.zeros(len(classes), np.float32), np.full(len(classes), -_BY_COUNT, np.float32)
    matches = packing.best_windows(shift, kernel, no_slope, count_slope).clip(0)
    root_lengths = np.clip(counts, 1, source.capacity)[:, None] ** 0.25
    windows = np.maximum(np.ceil(counts / source.capacity), 1)
    length_slope = -_BY_LENGTH * np.quantile(matches / root_lengths, _FLOOR, axis=0)
    scores = matches + length_slope * root_lengths
    floor, log_count = np.quantile(scores, _FLOOR, axis=0), np.log(windows).mean()
    untagged_share = max(0, 1 - _MOST_TAGS / len(classes))
    cut = max(_LEAST_RISE * np.exp(-_RISE_BY_COUNT * log_count), np.quantile(scores - floor, untagged_share))
    gain = np.where(has_words, 1, _FAINT) * _LOGITS_TO_CUT / cut
    return Names(
        shift=shift,
        kernel=(gain * kernel).astype(np.float32),
        length_slope=(gain * length_slope).astype(np.float32),
        count_slope=(gain * count_slope).astype(np.float32),
        floor=(gain * floor).astype(np.float32),
        bias=np.float32(logit(THRESHOLD) - _LOGITS_TO_CUT),
        root_length=np.float32(root_lengths.mean()),
        log_count=np.float32(log_count),
        has_words=has_words,
    )


def _directions(backbone: TextBackbone, classes: Sequence[str], descriptions: Sequence[str]) -> np.ndarray:
    """Returns the (c, C) unit direction of each class's name and descriptions, or 0 if they hold no word."""
    names = [[" ".join(language.words(name))] for name in classes]
    described = [re.split("[;|]", text) for _, text in itertools.zip_longest(classes, descriptions, fillvalue="")]
    phrases = sorted({phrase for each in (*names, *described) for phrase in each if any(map(str.isalpha, phrase))})
    features = extractor.extract(backbone, phrases, backbone.recipe.name_prefix)
    sums = (each.tokens.sum(axis=0, dtype=np.float32) for each in features)
    vectors, nothing = dict(zip(phrases, map(unit, sums), strict=True)), np.zeros(backbone.config.width, np.float32)

    def contrasted(wordings: Sequence[Sequence[str]]) -> np.ndarray:
        """Takes from each class's mean vector what the wordings share, such as "the customer asks about"."""
        own = unit(np.array([sum((vectors.get(phrase, nothing) for phrase in each), nothing) for each in wordings]))
        is_given = own.any(axis=1, keepdims=True)
        shared = _SHARED * own.sum(axis=0) / (is_given.sum() + _OTHER_CLASSES)
        return np.where(is_given, unit(own - shared), 0)

    return unit(contrasted(names) + _DESCRIPTION_WEIGHT * contrasted(described)).astype(np.float32)
