"""Atomic replacement of several files in a folder: a kill at any point leaves all the old ones or all the new.

One rename changes one name. So each file first gives way to a symbolic link that leads, through `.commit/current`, to
its own old contents. Turning `current` from `old` to `new` then changes them all at once, and the new files take the
links' places. Where there are no links, as on Windows, `current` is a plain file that marks the new files as the valid
ones, and `visible` finds those that have yet to be moved.

Renaming the whole folder would not do: it also holds checkpoints, its lock and the user's own files.
"""

import contextlib
import errno
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from pclp_jax import _files
from pclp_jax.errors import UserError

_FOLDER = ".commit"
_FORMAT = 1
_RETRY_SECONDS = (0.01, 0.05, 0.25, 1.0)  # On Windows a file cannot be replaced while a reader has it open.


@contextlib.contextmanager
def together(folder: Path, outdated: Iterable[str] = ()) -> Iterator[Path]:
    """Yields an empty folder. If the block succeeds, its files replace those of the same names in `folder`, at once.

    Args:
      folder: the folder to change, whose lock must be held.
      outdated: files that are deleted in the same moment, unless the block writes them anew.
    """
    commit = _Commit(folder)
    commit.settle()
    try:
        commit.new.mkdir(parents=True)
        yield commit.new
        commit.decide(outdated)
        commit.settle()
    finally:
        commit.settle()  # After a failure, or a Ctrl-C within the call above.


def settle(folder: Path) -> None:
    """Completes or undoes what a killed `together(folder)` left. The folder's lock must be held."""
    _Commit(folder).settle()


def visible(path: Path) -> Path:
    """Returns where a file's valid contents lie: at `path`, unless its commit has yet to move them there."""
    for folder in path.parents[:2]:
        commit = _Commit(folder)
        if commit.current.is_file() and (waiting := commit.new / path.relative_to(folder)).is_file():
            return waiting
    return path


class _Commit:
    """One atomic change to `folder`. Its plan has each file's name, with the checksum of the file that it replaces."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.work = folder, folder / _FOLDER
        self.old, self.new, self.current, self.plan = (self.work / name for name in ("old", "new", "current", "plan"))

    def decide(self, outdated: Iterable[str]) -> None:
        """Makes the new files the valid ones. Until its last rename, the old ones are."""
        written = sorted(path.relative_to(self.new).as_posix() for path in self.new.rglob("*") if path.is_file())
        deleted = [name for name in outdated if name not in written and (self.folder / name).is_file()]
        names = written + deleted
        _files.sync_tree(self.new)
        replaced = {name: _checksum(self.folder / name) for name in names}
        _files.write_text(self.plan, json.dumps({"format": _FORMAT, "replaced": replaced, "deleted": deleted}))
        _files.sync(self.folder)
        if self._keep_old(names):
            _files.sync_tree(self.old)
            _files.sync(self.work)
            for name in names:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                self._link(self.folder / name, self._link_target(name))
            self._sync_folders(names)
            self._link(self.current, self.new.name)
            _files.sync(self.work)
        else:
            _files.write_text(self.current, self.new.name)

    def _keep_old(self, names: list[str]) -> bool:
        """Gives each old file a second name under `current`. Returns False if the file system has no links."""
        if os.name == "nt":  # Its links need a privilege, and one to a folder cannot be replaced.
            return False
        self.old.mkdir()
        try:
            for name in names:
                if (self.folder / name).exists():
                    (self.old / name).parent.mkdir(parents=True, exist_ok=True)
                    (self.old / name).hardlink_to((self.folder / name).resolve())
            self.current.symlink_to(self.old.name)
        except OSError:
            return False
        return True

    def _link_target(self, name: str) -> str:
        """Returns the target of a file's link. It is relative, so that it holds when the folder is moved."""
        return os.path.relpath(self.work.resolve() / self.current.name / name, (self.folder / name).parent.resolve())

    def _link(self, path: Path, target: str) -> None:
        scratch = path.with_name(f".{path.name}.link")
        scratch.unlink(missing_ok=True)
        scratch.symlink_to(target)
        scratch.replace(path)

    def _is_linked(self, name: str) -> bool:
        path = self.folder / name
        return path.is_symlink() and path.readlink().as_posix().endswith(f"{_FOLDER}/{self.current.name}/{name}")

    def settle(self) -> None:
        """Puts the valid files in their places. It may be killed and repeated."""
        if self.plan.exists():
            plan = _files.read_versioned(self.plan, _FORMAT)
            names = list(plan["replaced"])
            if any(Path(name).anchor or ".." in Path(name).parts for name in names):
                raise UserError(f"{self.plan} names files outside {self.folder}, so it was not written by pclp-jax.")
            if self.current.is_file() or (self.current.is_symlink() and self.current.readlink().name == self.new.name):
                self._complete(plan["replaced"], plan["deleted"])
            else:
                self._undo(names)
            self._sync_folders(names)
            if not self.current.is_dir() or self.current.is_symlink():  # A copy of the folder may have followed it.
                self.current.unlink(missing_ok=True)
            self.plan.unlink()
        if self.work.exists():
            shutil.rmtree(self.work)

    def _complete(self, replaced: dict[str, str | None], deleted: list[str]) -> None:
        for name, checksum in replaced.items():
            path, waiting = self.folder / name, self.new / name
            if name not in deleted and not waiting.exists():
                continue  # It has been moved.
            if not self._is_linked(name) and _checksum(path) not in (checksum, None):
                continue  # A person has saved it since the kill.
            if name in deleted:
                path.unlink(missing_ok=True)
            else:
                _move(waiting, path)

    def _undo(self, names: list[str]) -> None:
        for name in names:
            path = self.folder / name
            path.with_name(f".{path.name}.link").unlink(missing_ok=True)
            if self._is_linked(name) and (self.old / name).exists():
                _move(self.old / name, path)
            elif self._is_linked(name):
                path.unlink()
            if path.parent != self.folder and path.parent.is_dir() and not any(path.parent.iterdir()):
                path.parent.rmdir()

    def _sync_folders(self, names: list[str]) -> None:
        for folder in {self.folder, *((self.folder / name).parent for name in names)}:
            if folder.is_dir():
                _files.sync(folder)


def _checksum(path: Path) -> str | None:
    return _files.digest(path) if path.is_file() else None


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    for pause in _RETRY_SECONDS if os.name == "nt" else ():
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _files.copy(source, target)  # Its folder is a link to another disk.
        source.unlink()
