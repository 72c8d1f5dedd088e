"""The claims by which running jobs keep their entries from being dropped.

A claim is a file with the time at which it began, a backbone's folder and keys, a line each. Its job holds a lock
beside it, which the system frees after a kill. Where a lock says nothing, because the file system has none or the job
runs on another host, the claim stands for as long as its job renews it.
"""

import contextlib
import hashlib
import os
import re
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock

from pclp_jax._cache import contents

JOBS = ".jobs"
"""The folder of the claims, under the cache's root."""

_NAME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{32}\.claim")
_HOST = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]
_RENEWAL_SECONDS = 60.0
_EXPIRY_SECONDS = 3600.0
_PATIENCE_SECONDS = 5.0  # The lock is held for milliseconds, but a suspended job must not hold up the others.


def _lock(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path, fallback_to_soft=False, thread_local=False, poll_interval=0.005)


@contextlib.contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """Holds the cache's lock, if it can be had. Entries are dropped under it, a folder at a time."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            held.enter_context(_lock(root / JOBS / "lock").acquire(timeout=_PATIENCE_SECONDS))
        yield


class Claim:
    """Keeps entries of one backbone's `folder` in the cache until `close`, or until this object is collected.

    In a cache that cannot be written to, it keeps nothing.
    """

    def __init__(self, root: Path, folder: Path) -> None:
        self._root = root
        self._file = root / JOBS / f"{_HOST}-{uuid.uuid4().hex}.claim"
        lock_file, running = self._file.with_suffix(".lock"), threading.Lock()
        lock = _lock(lock_file)
        with contextlib.suppress(OSError):
            lock.acquire(timeout=0)
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.touch()
            # The time is the file system's own, so that it compares with the times of scratch files.
            self._append([str(self._file.stat().st_mtime_ns), folder.relative_to(root).as_posix()])
        running.acquire()
        threading.Thread(target=_renew, args=(self._file, lock, running), name="cache claim", daemon=True).start()
        self.close = weakref.finalize(self, _end, self._file, running, os.getpid())

    def __getstate__(self) -> dict[str, Path]:
        """Leaves the claim's end to the original, when a copy goes to a worker process."""
        return {"_root": self._root, "_file": self._file}

    def add(self, keys: Iterable[str]) -> None:
        """Claims these keys. An entry that is found or written after this call stays."""
        with contextlib.suppress(OSError):
            self._append(keys)
            with exclusive(self._root):  # Waits for a job that is dropping entries by the claims as they were.
                pass

    def _append(self, lines: Iterable[str]) -> None:
        with os.fdopen(os.open(self._file, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write("".join(f"{line}\n" for line in lines).encode())


def _renew(file: Path, lock: filelock.BaseFileLock, running: threading.Lock) -> None:
    while not running.acquire(timeout=_RENEWAL_SECONDS):
        contents.touch(file)
    with contextlib.suppress(OSError):
        lock.release()


def _end(file: Path, running: threading.Lock, owner: int) -> None:
    """Ends a claim. The collector may call this anywhere, so it waits for no lock."""
    if os.getpid() == owner:
        _delete(file)
        running.release()


def _delete(file: Path) -> None:
    for path in (file, file.with_suffix(".lock")):
        with contextlib.suppress(OSError):
            path.unlink()


def _is_live(file: Path) -> bool:
    if file.name.startswith(_HOST):
        try:
            with _lock(file.with_suffix(".lock")).acquire(timeout=0):
                return False
        except filelock.Timeout:
            return True
        except OSError:
            pass
    return time.time() - file.stat().st_mtime < _EXPIRY_SECONDS


class _Record(NamedTuple):
    size: int
    began: int
    folder: Path
    keys: frozenset[str]


class LiveClaims:
    """The claims of all running jobs, as they were at the last `refresh`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._records: dict[Path, _Record] = {}
        self.refresh()

    def refresh(self) -> None:
        """Reads the claims that are new or have grown, and deletes those of killed jobs.

        Raises:
          OSError: a claim cannot be read, so nothing may be dropped.
        """
        jobs, records = self._root / JOBS, {}
        for file in jobs.iterdir() if jobs.is_dir() else ():
            with contextlib.suppress(FileNotFoundError, ValueError):  # It has just ended, or is just beginning.
                if file in self._records and self._records[file].size == file.stat().st_size:
                    records[file] = self._records[file]
                elif _NAME.fullmatch(file.name) and _is_live(file):
                    content = file.read_bytes()
                    began, folder, *keys, _ = content.decode().split("\n")
                    records[file] = _Record(len(content), int(began), self._root / folder, frozenset(keys))
                elif _NAME.fullmatch(file.name):
                    _delete(file)
        self._records = records

    def unclaimed(self, folder: Path, entries: list[contents.Entry]) -> list[contents.Entry]:
        """Returns those entries of a backbone's `folder` that no job claims."""
        for record in self._records.values():
            if record.folder == folder:
                entries = [entry for entry in entries if entry.name not in record.keys]
        return entries

    def since(self, folder: Path) -> int | None:
        """Returns the time at which the oldest claim in a backbone's `folder` began, if there is one."""
        return min((record.began for record in self._records.values() if record.folder == folder), default=None)
