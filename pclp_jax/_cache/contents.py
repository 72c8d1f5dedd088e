"""The cache's own files, known by their places and names, since the folder may hold a user's files too.

An entry's modification time is that of its last use. No link is followed.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_SHARD = "[0-9a-f]{2}"
_KEY = re.compile("[0-9a-f]{32}")
_SCRATCH = re.compile(r"\.[0-9a-f]{8,}\.partial(\.[0-9a-f]+)?")


class Kind(NamedTuple):
    """A kind of entry that can be computed again: the names of its folders from the root down, and of its files."""

    folders: tuple[str, ...]
    name: re.Pattern[str]
    is_empty: bool = False


KINDS = {
    "features": Kind(("features-1", r".+-[0-9a-f]+-squash\d+", _SHARD), _KEY),
    "texts": Kind(("texts-1", "[0-9a-f]{24}", _SHARD), _KEY),
    "tokens": Kind(("tokens-1", "[0-9a-f]{24}", _SHARD), _KEY),
    "compiled": Kind(("compiled",), re.compile(".+-[0-9a-f]{64}-cache")),
    "checked": Kind(("checked",), re.compile("[0-9a-f]{64}"), is_empty=True),
}

KEPT = ("data", "predictions", "progress", "scenes", "tied_scenes")
"""The folders that are never dropped.

They hold fetched data sets, the checksums that guard edited outputs, unfinished predictions, and generated scenes.
"""


class Entry(NamedTuple):
    """A file's name, its size in bytes, and the time of its last use in nanoseconds."""

    name: str
    size: int
    used: int


def touch(path: Path) -> bool:
    """Records a use of an entry, where that is permitted, and returns whether the entry exists."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    except OSError:
        return os.path.exists(path)  # noqa: PTH110, which raises no error in a folder that is closed to us.
    return True


def folders(root: Path, kind: Kind) -> list[Path]:
    """Returns the folders that hold entries of this kind."""
    found = [root]
    for pattern in kind.folders:
        found = [child for parent in found for child in _subfolders(parent, pattern)]
    return found


def entries(folder: Path, kind: Kind) -> list[Entry]:
    """Returns the entries in one of the kind's `folders`."""
    return [entry for entry in _files(folder, kind.name) if not (kind.is_empty and entry.size)]


def scratch_files(folder: Path) -> Iterator[tuple[Path, int]]:
    """Yields the path and time of each unfinished entry under one backbone's `folder`."""
    for shard in _subfolders(folder, _SHARD):
        yield from ((shard / entry.name, entry.used) for entry in _files(shard, _SCRATCH))


def kept_sizes(folder: Path) -> Iterator[int]:
    """Yields the size of each file under one of the `KEPT` folders."""
    if not folder.is_symlink():
        yield from (entry.size for entry in _files(folder, re.compile(".+")))
        for child in _subfolders(folder, ".+"):
            yield from kept_sizes(child)


def _children(folder: Path) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as children:  # It may be gone, or closed to us.
        yield from children


def _subfolders(folder: Path, pattern: str) -> list[Path]:
    named = (child for child in _children(folder) if re.fullmatch(pattern, child.name))
    return [Path(child) for child in named if child.is_dir(follow_symlinks=False)]


def _files(folder: Path, name: re.Pattern[str]) -> Iterator[Entry]:
    for child in _children(folder):
        if name.fullmatch(child.name) and child.is_file(follow_symlinks=False):
            try:
                state = child.stat(follow_symlinks=False)
            except OSError:  # Another job has dropped it.
                continue
            yield Entry(child.name, state.st_size, state.st_mtime_ns)
