"""What the names of the classes say about texts, with no label. s is the size of the folds' sample."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax.encoders.base import Encoder
from pclp_jax.methods.base import Task
from pclp_jax.methods.closed_form.tagger import language
from pclp_jax.methods.closed_form.text.packing import Packing
from pclp_jax.numerics.scaling import unit

P = dict(shared=0.7, desc=2.0, length=0.5, slope=1.0, even=4.0, spread=0.08)


class Names(NamedTuple):
    """A detector for each class, whose logit is `Batch.best_windows` with these parameters, plus the bias.

    Attributes:
      shift: (C,), the mean of the sample's tokens.
      kernel: (C, c), each class's name, in the tokens' space.
      length_slope: (c,), which takes back what a longer window scores by chance.
      usual: (c,), the median score of the sample.
      has_words: (c,), whether a class has a name to go by. One that has none gets a faint kernel at random.
    """

    shift: np.ndarray
    kernel: np.ndarray
    length_slope: np.ndarray
    usual: np.ndarray
    has_words: np.ndarray


def match(task: Task, rows: np.ndarray) -> Names:
    """Scales the class names' detectors to these s training texts."""
    source, encoder = task.source.tokens, task.encoder
    assert source is not None and encoder is not None
    packing = Packing.of(source, rows)
    total = sum(batch.tokens.sum(axis=0, dtype=np.float32) for _, batch in packing.batches())
    shift = (total / max(source.counts[rows].sum(), 1)).astype(np.float32)
    kernel = _directions(encoder, task.classes, task.descriptions, shift)
    has_words = np.linalg.norm(kernel, axis=0) > 0.5
    kernel = np.where(has_words, kernel, unit(np.random.default_rng(0).standard_normal(kernel.T.shape, np.float32)).T)

    matches = packing.best_windows(shift, kernel, np.zeros(kernel.shape[1], np.float32))
    root_lengths = np.clip(source.counts[rows], 1, source.capacity)[:, None] ** np.float32(0.25)
    length_slope = -P["length"] * np.median(matches / root_lengths, axis=0)
    scores = matches + length_slope * root_lengths
    usual = np.median(scores, axis=0)
    spread = (1.48 * np.median(np.abs(scores - usual)) + P["spread"]) / 2
    gain = np.where(has_words, 1, 0.05) * P["slope"] / spread
    return Names(shift, *((gain * each).astype(np.float32) for each in (kernel, length_slope, usual)), has_words)


def _directions(encoder: Encoder, classes: Sequence[str], descriptions: Sequence[str], shift: np.ndarray) -> np.ndarray:
    """Returns the (C, c) unit direction of each class's name and descriptions, or 0 if they hold no word."""
    names = [[" ".join(language.words(name))] for name in classes]
    described = [re.split("[;|]", text) for _, text in itertools.zip_longest(classes, descriptions, fillvalue="")]
    phrases = sorted({phrase for each in (*names, *described) for phrase in each if any(map(str.isalpha, phrase))})
    tokens = (features.tokens.astype(np.float32) for features in encoder.read_names(phrases))
    vectors = {phrase: unit(each.mean(axis=0)) for phrase, each in zip(phrases, tokens, strict=True) if len(each)}

    def contrasted(wordings: Sequence[Sequence[str]]) -> np.ndarray:
        """Takes from each class's mean vector what the wordings share, such as "the customer asks about"."""
        own = unit(np.array([sum((vectors.get(phrase, 0) for phrase in each), 0 * shift) for each in wordings]))
        is_given = np.linalg.norm(own, axis=1, keepdims=True) > 0.5
        return unit(own - P["shared"] * own.sum(axis=0) / (is_given.sum() + 3)) * is_given

    return unit(contrasted(names) + P["desc"] * contrasted(described)).T.astype(np.float32)
