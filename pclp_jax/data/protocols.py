"""The protocols by which a benchmark withholds or spoils labels that are known. Each depends on a seed alone.

The protocol of a labelled share, in which whole rows lose their labels, is `dataset.hide_labels`.
"""

import dataclasses

import numpy as np

from pclp_jax.data.dataset import Split
from pclp_jax.data.settings import DataSettings

# Each protocol has a stream of random numbers of its own.
_SINGLE_POSITIVE, _KNOWN_ENTRIES, _FALSE_CANDIDATES = range(3)


def apply(split: Split, data: DataSettings, seed: int) -> Split:
    """Returns the rows with the labels that the protocols in `data` leave them."""
    if data.single_positive:
        split = single_positive(split, seed)
    if data.known_fraction < 1:
        split = known_entries(split, data.known_fraction, seed)
    if data.false_fraction:
        split = false_candidates(split, data.false_fraction, seed)
    return split


def single_positive(split: Split, seed: int) -> Split:
    """Keeps one positive of each row, drawn uniformly (Cole et al., 2021). A row that has none becomes unlabelled."""
    is_positive = split.labels == 1
    drawn = np.where(is_positive, _draws(split, seed, _SINGLE_POSITIVE), -1).argmax(axis=1)
    return _keeping(split, is_positive & (drawn[:, None] == np.arange(is_positive.shape[1])))


def known_entries(split: Split, fraction: float, seed: int) -> Split:
    """Keeps each entry with the probability `fraction` (Durand et al., 2019). One seed's shares are nested."""
    return _keeping(split, _draws(split, seed, _KNOWN_ENTRIES) < fraction)


def false_candidates(split: Split, fraction: float, seed: int) -> Split:
    """Makes each negative a candidate with the probability `fraction`. The true labels are kept for scoring."""
    is_false = (split.labels == 0) & (_draws(split, seed, _FALSE_CANDIDATES) < fraction)
    candidates = np.where(is_false, np.float32(1), split.labels)
    return dataclasses.replace(split, labels=candidates, truth=split.targets, from_list=None)


def _draws(split: Split, seed: int, protocol: int) -> np.ndarray:
    return np.random.default_rng([seed, protocol, len(split)]).random(split.labels.shape, np.float32)


def _keeping(split: Split, kept: np.ndarray) -> Split:
    return dataclasses.replace(split, labels=np.where(kept, split.labels, np.float32(np.nan)), from_list=None)
