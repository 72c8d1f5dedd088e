"""Matching file names as people type them to the pictures in a folder."""

import collections
import posixpath
from collections.abc import Sequence

from pclp_jax.data import pictures
from pclp_jax.data.readers.options import some
from pclp_jax.data.readers.text import fold


class Index:
    """Letter case, backslashes, the ending and leading folders may all differ, if one picture fits."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._exact = {name: row for row, name in enumerate(names)}
        self._whole: dict[str, list[int]] = collections.defaultdict(list)
        self._tails: dict[str, list[int]] = collections.defaultdict(list)
        for row, name in enumerate(names):
            parts = fold(name).split("/")
            stem = posixpath.splitext(parts[-1])[0]
            # A spreadsheet turns 000012 into 12.
            for last in {parts[-1], stem, (stem.lstrip("0") or "0") if stem.isdigit() else stem}:
                self._whole["/".join([*parts[:-1], last])].append(row)
                for start in range(1, len(parts)):
                    self._tails["/".join([*parts[start:-1], last])].append(row)

    def find(self, typed: str) -> list[int]:
        """The pictures that fit best."""
        typed = posixpath.normpath(typed.replace("\\", "/"))
        if typed in self._exact:
            return [self._exact[typed]]
        parts = fold(typed).split("/")
        if found := self._whole.get("/".join(parts)) or self._tails.get("/".join(parts)):
            return found
        # Leading folders are dropped only down to a whole name: dogs/1.jpg is not cats/1.jpg.
        shorter = (self._whole.get("/".join(parts[start:])) for start in range(1, len(parts)))
        return next(filter(None, shorter), [])

    def fault(self, typed: str, found: list[int]) -> str:
        if found:
            return f"{typed} could be any of {some([self._names[row] for row in found])}"
        return f"there is no picture {typed}" if typed else "the file name is blank"


def looks_like_picture(cell: str) -> bool:
    return cell.lower().endswith(pictures.ENDINGS)
