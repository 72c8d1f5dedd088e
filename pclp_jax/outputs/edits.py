"""Telling a file that we wrote from one that a person has since typed into, so that typed work is never replaced."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from pclp_jax import _files

EDITED = "edited"
"""The folder of a workdir in which edited files are kept, numbered in the order of their keeping."""

_NUMBERED = re.compile(r"(?P<stem>.+)\.(?P<number>[0-9]+)(?P<ending>\.[a-z]+)")

log = logging.getLogger("pclp_jax")


def numbered_copies(folder: Path) -> list[tuple[int, str, Path]]:
    """Returns the files of a folder that are named like `a.1.csv`, in order: the number, `a.csv`, and the path."""
    matches = (_NUMBERED.fullmatch(path.name) for path in folder.glob("*.*.*") if path.is_file())
    return sorted((int(each["number"]), each["stem"] + each["ending"], folder / each[0]) for each in matches if each)


@dataclasses.dataclass(frozen=True)
class EditTracker:
    """The checksums of the files that we wrote in a folder. They lie in the folder, and move with it.

    A file with no checksum counts as edited, so a lost checksum costs a spare copy and nothing else.
    """

    folder: Path

    def _checksum_file(self, path: Path) -> Path:
        return self.folder / ".written" / f"{path.name}.sha256"

    def note(self, path: Path) -> None:
        """Records a file that has just been written."""
        _files.write_text(self._checksum_file(path), _files.digest(path))

    def is_edited(self, path: Path) -> bool:
        """Whether the file exists and may hold something that we did not write."""
        checksum = self._checksum_file(path)
        return path.is_file() and not (checksum.is_file() and checksum.read_bytes() == _files.digest(path).encode())

    def copy_edited(self, names: Sequence[str], staged: Path) -> None:
        """Copies those of the files that are edited to where they are kept once `staged` is moved into the folder."""
        last = max((number for number, _, _ in numbered_copies(self.folder / EDITED)), default=0)
        edited = [self.folder / name for name in names if self.is_edited(self.folder / name)]
        for number, path in enumerate(sorted(edited, key=lambda path: path.stat().st_mtime_ns), last + 1):
            kept = Path(EDITED, f"{path.stem}.{number}{path.suffix}")
            _files.copy(path, staged / kept)
            state = "was edited" if self._checksum_file(path).exists() else "may have been edited"
            log.warning("%s %s, so it is kept as %s.", path.name, state, self.folder / kept)

    def edited(self, names: Sequence[str]) -> list[Path]:
        """Returns every edited version of these files, oldest first: those that were kept, then those in place."""
        kept = [path for _, name, path in numbered_copies(self.folder / EDITED) if name in names]
        return kept + [self.folder / name for name in names if self.is_edited(self.folder / name)]
