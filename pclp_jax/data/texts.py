"""Texts as `Inputs`."""

import dataclasses
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from pclp_jax.data import fingerprints
from pclp_jax.data.inputs import Inputs
from pclp_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Texts(Inputs):
    """Texts of any length. One that holds only spaces is empty."""

    kind: ClassVar[str] = "texts"

    texts: Sequence[str]

    @staticmethod
    def recognizes(x: Any) -> bool:
        return isinstance(x, Texts)  # Strings may be paths. Only a text backbone makes them texts.

    @staticmethod
    def coerce(x: Any) -> "Texts":
        """Takes one string or many. None and NaN are empty, and the cells of a row of strings are joined."""
        if isinstance(x, Texts):
            return x
        if isinstance(x, str):
            return Texts([x])
        if not isinstance(x, Iterable) or isinstance(x, bytes | Mapping | set | frozenset):
            raise UserError(f"The model takes a string or a list of strings, and got {type(x).__name__}.")
        rows = _cells_of_frame(x) if hasattr(x, "iloc") else x
        return Texts([_text_of(row, index) for index, row in enumerate(rows)])

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: np.ndarray) -> "Texts":
        return Texts([self.texts[row] for row in rows])

    @property
    def is_empty(self) -> np.ndarray:
        return np.array([not canonical(text) for text in self.texts], bool)

    def text(self, row: int) -> str:
        return self.texts[row]

    def fingerprints(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        return fingerprints.of_texts(list(map(canonical, self.texts))), np.zeros((len(self), 0), np.float32)

    def versions(self) -> list[bytes]:
        return [each.tobytes() for each in fingerprints.of_texts(self.texts)]

    def signature(self) -> list[np.ndarray]:
        return [fingerprints.of_texts(self.texts)]


def are_no_paths(x: Any) -> bool:
    """Whether `x` is a list or a column of strings, none of which names a file."""
    is_column = isinstance(x, list | tuple) or getattr(x, "ndim", 0) == 1
    strings = [value for value in x if isinstance(value, str)] if is_column else []
    return bool(strings) and not any(map(os.path.isfile, strings))


def joined(cells: Iterable[str]) -> str:
    """Makes one text of several, such as a subject and a body, with a blank line between them."""
    return "\n\n".join(cell.strip() for cell in cells if cell.strip())


def canonical(text: str) -> str:
    """Returns what copies of a text have in common: its characters without case or any spacing.

    Models store hashes of this, so it must not change.
    """
    return "".join(unicodedata.normalize("NFKC", text).casefold().translate(_INVISIBLE).split())


_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))


def _cells_of_frame(frame: Any) -> np.ndarray:
    return np.asarray(frame.to_numpy(dtype=object, na_value=None))


def _text_of(value: Any, index: int) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return joined(_text_of(cell, index) for cell in value)
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
        return ""
    if not isinstance(value, str):
        raise UserError(f"The model takes texts, and the example at index {index} holds {type(value).__name__}.")
    return str(value)
