"""Converting the tags of each example to a label matrix."""

import collections
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from pclp_jax.data import limits

# An example's tags; or a value of 1, 0 or NaN for each tag that it mentions; or None if it is unlabelled.
Tags: TypeAlias = Iterable[str] | Mapping[str, float] | None


def normalize_name(name: str) -> str:
    """Returns the form in which names are compared: letter case, spacing and Unicode form do not count."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def to_matrix(
    examples: Sequence[Tags], classes: Sequence[str] = (), source: object = "The labels", others: float = 0.0
) -> tuple[tuple[str, ...], np.ndarray]:
    """Builds a label matrix with a column for each tag.

    Args:
      examples: the tags of each example.
      classes: the classes that come first, used or not. The rest follow in alphabetical order, each in
        its commonest spelling.
      source: what to call the labels in an error.
      others: the label of a class that a labelled example does not mention.

    Returns:
      The classes, and (examples, classes) float32 labels.
    """
    rows = [tags if tags is None or isinstance(tags, Mapping) else dict.fromkeys(tags, 1.0) for tags in examples]
    spellings = collections.Counter(tag for row in rows for tag in row or ())
    commonest = {normalize_name(tag): tag for tag, _ in reversed(spellings.most_common())}
    names = {normalize_name(name): name for name in classes}
    names |= {key: commonest[key] for key in sorted(commonest) if key not in names}
    limits.check_labels(source, len(rows), len(names))

    position = {key: column for column, key in enumerate(names)}
    column_of = {tag: position[normalize_name(tag)] for tag in spellings}
    labels = np.full((len(rows), len(names)), others, np.float32)
    for number, row in enumerate(rows):
        if row is None:
            labels[number] = np.nan
            continue
        for tag, value in row.items():
            labels[number, column_of[tag]] = value
    return tuple(names.values()), labels


def from_list(labels: np.ndarray, in_list: np.ndarray | bool = True) -> np.ndarray:
    """Returns the `Split.from_list` mask of (rows, classes) labels, of which those `in_list` came from tag lists.

    A row with no tag is no list: it says `none`. Nor is one with no class left out but for unknown ones.
    """
    has_unknowns_only = np.isnan(labels).any(axis=1) & ~(labels == 0).any(axis=1)
    return in_list & ~np.isnan(labels) & ((labels == 1).any(axis=1) & ~has_unknowns_only)[:, None]


def in_order(labels: np.ndarray, given: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    """Reorders (rows, given) labels to (rows, wanted), matched by name. A class that is not given is unknown."""
    if tuple(given) == tuple(wanted):
        return labels
    limits.check_labels("The data", len(labels), len(wanted))
    position = {normalize_name(name): j for j, name in enumerate(given)}
    padded = np.column_stack([labels, np.full(len(labels), np.nan, np.float32)])
    return np.ascontiguousarray(padded[:, [position.get(normalize_name(name), -1) for name in wanted]])
