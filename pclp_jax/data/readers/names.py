"""Matching names as people and tools write them to the pictures of a folder, or to the rows of a table."""

import collections
import filecmp
import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from pclp_jax.data import pictures
from pclp_jax.data.readers.options import some
from pclp_jax.data.tags import fold
from pclp_jax.errors import UserError

_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio puts it before an uploaded name.
_WHOLE_FLOAT = re.compile(r"(\d+)[.,]0+")  # pandas writes 12 as 12.0 in a column that has a gap.
_PICTURE_ENDING = re.compile(rf"({'|'.join(map(re.escape, pictures.ENDINGS))})(\?\S*)?$", re.IGNORECASE)


def find_pictures(folder: Path) -> list[str]:
    """The pictures below `folder`, as sorted relative names. It is an error if there are none."""
    found = pictures.find(folder)
    if not found:
        raise UserError(f"There are no pictures in {folder} or below it. Check data.path.")
    return found


def looks_like_picture(cell: str) -> bool:
    """Whether text is the name or the address of a picture file."""
    return _PICTURE_ENDING.search(cell) is not None


class Index:
    """Letter case, backslashes, the ending and leading folders may all differ, if one picture fits.

    Args:
      names: of the pictures, relative to `folder`; or of a table's rows.
      folder: None for a table's rows.
      suffix: `data.name_suffix`.
    """

    def __init__(self, names: Sequence[str], folder: Path | None = None, suffix: str = "") -> None:
        self.names, self.folder = names, folder
        self.noun = "picture" if folder else "row"
        self._exact: dict[str, list[int]] = collections.defaultdict(list)
        self._whole: dict[str, list[int]] = collections.defaultdict(list)
        self._tails: dict[str, list[int]] = collections.defaultdict(list)
        for row, name in enumerate(names):
            self._exact[name].append(row)
            *folders, file = fold(name).split("/")
            stem, ending = posixpath.splitext(file) if folder else (file, "")
            stem = stem.removesuffix(fold(suffix))
            # A spreadsheet turns 000012 into 12.
            for last in {file, stem + ending, stem, (stem.lstrip("0") or "0") if stem.isdigit() else stem}:
                self._whole["/".join([*folders, last])].append(row)
                for start in range(1, len(folders) + 1):
                    self._tails["/".join([*folders[start:], last])].append(row)

    def home_of(self, source: Path) -> str:
        """The folder of a label file among the pictures, or "" if it lies at their top or outside."""
        parent = Path(os.path.abspath(source)).parent  # noqa: PTH100, since a link must not be followed out.
        top = Path(os.path.abspath(self.folder or parent))  # noqa: PTH100
        return parent.relative_to(top).as_posix() if top in parent.parents else ""

    def find(self, typed: str, home: str = "") -> list[int]:
        """The rows that fit best. A name is looked for first in `home`, the folder of the file that gives it."""
        for spelling in _spellings(typed):
            if found := self._fits(spelling, home):
                return found
        return []

    def _fits(self, typed: str, home: str) -> list[int]:
        if home and (found := self._whole.get(fold(posixpath.normpath(f"{home}/{typed}")))):
            return found
        if typed in self._exact:
            return self._exact[typed]
        parts = fold(typed).split("/")
        if found := self._whole.get("/".join(parts)) or self._tails.get("/".join(parts)):
            return found
        # Leading folders are dropped only down to a whole name: dogs/1.jpg is not cats/1.jpg.
        shorter = (self._whole.get("/".join(parts[start:])) for start in range(1, len(parts)))
        return next(filter(None, shorter), [])

    def fault(self, typed: str, found: list[int], source: Path) -> str | None:
        """Why the name in `source` does not stand for exactly one row, if it does not."""
        if len(found) > 1:
            return f"{typed} could be any of {some([self.names[row] for row in found])}"
        if not found:
            return f"there is no {self.noun} {typed}" if typed else f"the {self.noun}'s name is blank"
        if self.folder and self.leads_elsewhere(typed, found[0]):
            matched = self.folder / self.names[found[0]]
            for meant in (start / typed.replace("\\", "/") for start in (source.parent, self.folder)):
                if os.path.isfile(meant) and not filecmp.cmp(meant, matched):  # noqa: PTH113, for overlong names.
                    return f"{typed} lies outside {self.folder}, and is not the picture {self.names[found[0]]} there"
        return None

    def leads_elsewhere(self, typed: str, row: int) -> bool:
        """Whether a name that fits `row` has folders that the picture is not in."""
        if self.folder is None or not ("/" in typed or "\\" in typed):
            return False
        *folders, _ = fold(next(_spellings(typed))).split("/")
        own = fold(f"{self.folder.absolute().name}/{self.names[row]}").split("/")[:-1]
        shared = min(len(folders), len(own))
        return shared > 0 and folders[-shared:] != own[-shared:]

    def suffixes(self, typed: Sequence[str]) -> list[str]:
        """The values of `data.name_suffix` with which one of these names would fit a picture."""
        stems = [posixpath.splitext(posixpath.basename(name))[0] for name in self.names]
        pattern = re.compile(rf"(?:{'|'.join(map(re.escape, filter(None, typed)))})([-_. ].+)")
        return sorted({match[1] for stem in stems if (match := pattern.fullmatch(stem))})


def _spellings(typed: str) -> Iterator[str]:
    """The name as it is typed, and then with what tools add taken off again."""
    name = typed.replace("\\", "/")
    yield posixpath.normpath(name)
    if whole := _WHOLE_FLOAT.fullmatch(name):
        yield whole[1]
    if "?" in name or "%" in name:
        # Label Studio serves local files as /data/local-files/?d=folder/a.jpg.
        name = urllib.parse.unquote(name.partition("?d=")[2] or name.partition("?")[0])
        yield posixpath.normpath(name)
    if _UPLOAD_PREFIX.search(name):
        yield posixpath.normpath(_UPLOAD_PREFIX.sub("", name))
