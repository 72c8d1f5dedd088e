"""Matching names as people and tools write them to the pictures of a folder, or to the rows of a table."""

import collections
import filecmp
import functools
import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from pclp_jax.data import discovery, text_ids
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers.options import log

_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio puts it before an uploaded name.
_WHOLE_FLOAT = re.compile(r"(\d+)[.,]0+")  # pandas writes 12 as 12.0 in a column that has a gap.
_BEFORE_NUMBER = re.compile(r"^[a-z]+[-_ ]?(?=\d+$)")
_PICTURE_ENDING = re.compile(rf"({'|'.join(map(re.escape, discovery.PICTURE_ENDINGS))})(\?\S*)?$", re.IGNORECASE)


def find_pictures(folder: Path, exclude: str = "") -> list[str]:
    """Returns the pictures below `folder`, as sorted relative names. What is left out is counted in the log.

    Raises:
      UserError: there are none.
    """
    return pictures_among(discovery.scan(folder, exclude), folder, exclude)


def pictures_among(found: discovery.FolderScan, folder: Path, exclude: str) -> list[str]:
    """Does what `find_pictures` does, for a folder that is already scanned."""
    by_reason = collections.defaultdict(list)
    for name, reason in found.unread.items():
        by_reason[reason].append(name)
    unread = [f"Left out {len(names)} ({format_list(names, 3)}): {reason}." for reason, names in by_reason.items()]
    unwanted = [
        *_counted(folder, found.housekeeping, "in bins, snapshots, thumbnails or hidden folders"),
        *_counted(folder, found.excluded, "by data.exclude"),
    ]
    if not (usable := found.pictures):
        advice = " ".join([*unread, *unwanted]) or "Check the path."
        raise UserError(f"There are no pictures in {folder} or below it. {advice}")
    for line in unwanted:
        log.info("%s", line)
    for line in unread:
        log.warning("%s", line)
    exclusions = discovery.Exclusions(exclude, folder)
    used = {typed for name in (*found.excluded, *found.housekeeping) for typed in exclusions.fitting(name)}
    if unused := [typed for typed in exclusions.typed if typed not in used]:
        log.warning("Nothing in %s fits %s of data.exclude.", folder, format_list(unused))
    return usable


def _counted(folder: Path, names: Sequence[str], why: str) -> list[str]:
    """Returns a line that counts the pictures in these files and folders, if there are any."""
    counts = {name: count for name in names if (count := discovery.count_pictures(folder / name))}
    return [f"Left out {sum(counts.values())} picture(s) {why}: {format_list(list(counts), 3)}."] if counts else []


def looks_like_picture(cell: str) -> bool:
    """Whether text is the name or the address of a picture file."""
    return _PICTURE_ENDING.search(cell) is not None


class Index:
    """Finds examples by name. Case, backslashes, the ending and leading folders may differ, if one picture fits.

    Args:
      names: the names of the pictures, relative to `folder`, or of a table's rows.
      folder: the pictures' folder, or None for a table's rows.
      suffix: the value of `data.name_suffix`.
      exclude: the value of `data.exclude`, by which the pictures were found.
      of_texts: whether the files in `folder` are texts, and not pictures.
      texts: the text of each example, by which answers find it. Its name from `text_ids.unique_names` fits it too.
    """

    def __init__(
        self,
        names: Sequence[str],
        folder: Path | None = None,
        suffix: str = "",
        exclude: str = "",
        of_texts: bool = False,
        texts: Sequence[str] = (),
    ) -> None:
        self.names, self.folder, self.texts, self._suffix = names, folder, texts, suffix
        self._own_path = folder.absolute().parts if folder else ()
        self._exclusions = discovery.Exclusions(exclude, folder or Path())
        self.noun = "row" if folder is None else "text" if of_texts else "picture"
        self._endings = discovery.TEXT_ENDINGS if of_texts else discovery.PICTURE_ENDINGS
        self._exact: dict[str, list[int]] = collections.defaultdict(list)
        self._whole: dict[str, list[int]] = collections.defaultdict(list)
        self._tails: dict[str, list[int]] = collections.defaultdict(list)
        for row, unique in enumerate(text_ids.unique_names(names, texts)):
            if unique != names[row]:
                self._exact[unique].append(row)
        for row, name in enumerate(names):
            self._exact[name].append(row)
            *folders, file = normalize_name(name).split("/")
            stem, ending = posixpath.splitext(file) if folder else (file, "")
            stem = stem.removesuffix(normalize_name(suffix))
            # A spreadsheet turns 000012 into 12.
            for last in {file, stem + ending, stem, (stem.lstrip("0") or "0") if stem.isdigit() else stem}:
                self._whole["/".join([*folders, last])].append(row)
                for start in range(1, len(folders) + 1):
                    self._tails["/".join([*folders[start:], last])].append(row)

    def home_of(self, source: Path) -> str:
        """Returns the folder of a label file among the pictures, or "" if it lies at their top or outside."""
        parent = Path(os.path.abspath(source)).parent  # noqa: PTH100, since a link must not be followed out.
        top = Path(os.path.abspath(self.folder or parent))  # noqa: PTH100
        return parent.relative_to(top).as_posix() if top in parent.parents else ""

    def find(self, typed: str, home: str = "") -> list[int]:
        """Returns the rows that fit a name best. It is sought first in `home`, the folder of the file that has it."""
        for spelling in _spellings(typed):
            if found := self._fits(spelling, home):
                return found
        return []

    def _fits(self, typed: str, home: str) -> list[int]:
        if home and (found := self._whole.get(normalize_name(posixpath.normpath(f"{home}/{typed}")))):
            return found
        if typed in self._exact:
            return self._exact[typed]
        parts = normalize_name(typed).split("/")
        if found := self._whole.get("/".join(parts)) or self._tails.get("/".join(parts)):
            return found
        # Leading folders are dropped only down to a whole name: dogs/1.jpg is not cats/1.jpg.
        shorter = (self._whole.get("/".join(parts[start:])) for start in range(1, len(parts)))
        return next(filter(None, shorter), [])

    def leaves_out(self, typed: str, home: str = "") -> bool:
        """Whether a name is that of a picture which is excluded or lies in a bin. Its row is then passed over."""
        if self.folder is None:
            return False
        fits = self._with_excluded.find(typed, home) if self._exclusions.typed else []
        if fits and all(self._exclusions.fitting(self._with_excluded.names[row]) for row in fits):
            return True
        name = next(_spellings(typed))
        folders = name.split("/")[:-1]
        # A name may begin with the whole path of the pictures' own folder, here or on another machine.
        in_bin = any(
            discovery.is_housekeeping(part, parent) and not part.startswith(".") and part not in self._own_path
            for parent, part in zip(["", *folders], folders, strict=False)
        )
        return in_bin or (bool(self._exclusions.fitting(name)) and not self.find(typed, home))

    def knows(self, typed: str, home: str = "") -> bool:
        """Whether a name fits a row, or a picture that `data.exclude` left out."""
        if self.folder and self._exclusions.typed and self._with_excluded.find(typed, home):
            return True
        return bool(self.find(typed, home))

    def in_folder(self, typed: str) -> list[int]:
        """Returns the pictures in the one folder that a name stands for, as 50000 does for a study's s50000."""
        fits = next(filter(None, (self._folders.get(normalize_name(spelling)) for spelling in _spellings(typed))), {})
        return next(iter(fits.values())) if len(fits) == 1 else []

    @functools.cached_property
    def _folders(self) -> dict[str, dict[str, list[int]]]:
        """Maps each way to name a folder to the folders that fit it, each with its pictures."""
        found: dict[str, dict[str, list[int]]] = collections.defaultdict(dict)
        for row, name in enumerate(self.names if self.folder else ()):
            *folders, _ = normalize_name(name).split("/")
            for stop, last in enumerate(folders, 1):
                tails = {"/".join(folders[start:stop]) for start in range(stop)}
                for key in tails | {_BEFORE_NUMBER.sub("", last)}:
                    found[key].setdefault("/".join(folders[:stop]), []).append(row)
        return found

    @functools.cached_property
    def _with_excluded(self) -> "Index":
        assert self.folder is not None
        files = sorted(name for name in discovery.scan(self.folder).files if name.lower().endswith(self._endings))
        return Index(files, self.folder, self._suffix)

    def fault(self, typed: str, found: list[int], source: Path) -> str | None:
        """Says why the name in `source` does not stand for exactly one row, or returns None if it does."""
        if len(found) > 1:
            return f"{typed} could be any of {format_list([self.names[row] for row in found])}"
        if not found and self.folder and (reason := discovery.unread_format(typed)):
            return f"{typed}: {reason}"
        if not found:
            return f"there is no {self.noun} {typed}" if typed else f"the {self.noun}'s name is blank"
        if self.folder and self.leads_elsewhere(typed, found[0]):
            matched = self.folder / self.names[found[0]]
            for meant in (start / typed.replace("\\", "/") for start in (source.parent, self.folder)):
                if os.path.isfile(meant) and not filecmp.cmp(meant, matched):  # noqa: PTH113, for overlong names.
                    return (
                        f"{typed} lies outside {self.folder}, and is not the {self.noun} {self.names[found[0]]} there"
                    )
        return None

    def leads_elsewhere(self, typed: str, row: int) -> bool:
        """Whether a name that fits `row` has folders that the picture is not in."""
        if self.folder is None or not ("/" in typed or "\\" in typed):
            return False
        *folders, _ = normalize_name(next(_spellings(typed))).split("/")
        own = normalize_name(f"{self.folder.absolute().name}/{self.names[row]}").split("/")[:-1]
        shared = min(len(folders), len(own))
        return shared > 0 and folders[-shared:] != own[-shared:]

    def local_names(self, addresses: Sequence[str]) -> list[str]:
        """Returns a cloud's addresses without the folders that they all share, since a local copy may lie anywhere.

        As many of those folders are kept as the pictures here have too. Nothing is ever fetched.
        """
        paths = [(address.partition("://")[2] or address).split("/") for address in addresses]
        shared = len(posixpath.commonprefix([path[:-1] for path in paths]))
        readings = [["/".join(path[start:]) for path in paths] for start in range(shared + 1)]
        return max(reversed(readings), key=lambda names: sum(len(self.find(name)) == 1 for name in names[:200]))

    def suffixes(self, typed: Sequence[str]) -> list[str]:
        """Returns the values of `data.name_suffix` with which one of these names would fit a picture."""
        stems = [posixpath.splitext(posixpath.basename(name))[0] for name in self.names]
        pattern = re.compile(rf"(?:{'|'.join(map(re.escape, filter(None, typed)))})([-_. ].+)")
        return sorted({match[1] for stem in stems if (match := pattern.fullmatch(stem))})


def _spellings(typed: str) -> Iterator[str]:
    """Yields the name as it is typed, and then with what tools add taken off again."""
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
