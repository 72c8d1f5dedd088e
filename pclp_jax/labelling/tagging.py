"""The rules for naming a tag, and for merging two."""

import unicodedata
from collections.abc import Iterable

import numpy as np

from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.outputs.tables import NO_TAGS, TAG_SEPARATOR

_MAX_NAME_LENGTH = 100


def check_name(name: str, others: Iterable[str]) -> str:
    """Returns the name with its spaces normalised, or refuses it if it cannot be a tag beside `others`."""
    name = " ".join(name.split())
    if not name:
        raise UserError("A tag needs a name.")
    if len(name) > _MAX_NAME_LENGTH:
        raise UserError(f"A tag's name has at most {_MAX_NAME_LENGTH} characters. Put the rest in its description.")
    if TAG_SEPARATOR in name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise UserError(f"A tag's name cannot hold a control character, nor “{TAG_SEPARATOR}”, which separates tags.")
    if normalize_name(name) == NO_TAGS:
        raise UserError(f"“{name}” has a meaning of its own in the table of tags. Choose another name.")
    if normalize_name(name) in map(normalize_name, others):
        raise UserError(f"There is a tag called “{name}” already. Choose another name, or merge the two.")
    return name


def merged(first: np.ndarray, second: np.ndarray, synonyms: bool) -> np.ndarray:
    """Merges two columns of 1, 0 and NaN into one, which is yes where either is.

    It is no only where both are: "not a cat" does not make "not a pet". Between `synonyms`, one no is enough.
    """
    either = np.fmax(first, second)
    return either if synonyms else np.where(either == 1, 1, np.maximum(first, second))
