"""Atomic writes, locks, CSV output, and the reading of versioned JSON files."""

import contextlib
import csv
import errno
import glob
import hashlib
import json
import logging
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from pclp_jax.errors import UserError

NUMBER_FORMAT = "%.6g"
"""The format of numbers in tables. Six digits are about what a float32 holds."""

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # How Lustre, NFS and SMB refuse a lock.
_NO_SYNC = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EBADF)  # Some shares cannot sync a folder.
_PROBE_BYTES = 2**16
_LONGEST_KEPT_NAME = 100  # In bytes. A scratch name adds 22, and some encrypted file systems allow only 143.
_MAX_JSON_DEPTH = 100

log = logging.getLogger("pclp_jax")


@contextlib.contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, that replaces `path` if the block succeeds.

    If `durable`, it survives a power cut. That costs milliseconds a file, which a cache can spare itself.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.partial.{_short_name(path)}")
    old = scratch.with_name(f"{scratch.name}.old")
    try:
        yield scratch
        if durable:
            sync_tree(scratch)
        if scratch.is_dir() and path.is_dir():  # A rename cannot replace a folder. See `commits` for a gapless way.
            path.rename(old)
        scratch.replace(path)
        if durable:
            sync(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):  # A failed write names no file.
            error.filename = str(path)
        raise
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        _remove(old)
        _remove(scratch)


def _short_name(path: Path) -> str:
    """Returns what stands for `path` in a scratch name: its name, or for a long one a digest with the same ending."""
    name = os.fsencode(path.name)
    return path.name if len(name) <= _LONGEST_KEPT_NAME else hashlib.sha256(name).hexdigest()[:16] + path.suffix[:16]


def sync(path: Path) -> None:
    """Waits until a file's contents, or a folder's list of names, are on the disk."""
    if path.is_dir() and (os.name == "nt" or not os.access(path, os.R_OK)):
        return  # Such a folder cannot be opened.
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # Its fsync stops at the drive's own cache.
            import fcntl

            with contextlib.suppress(OSError):  # A network share has only fsync.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NO_SYNC:
            raise
    finally:
        os.close(descriptor)


def sync_tree(path: Path) -> None:
    """Waits until a file, or a folder with all that it holds, is on the disk."""
    for each in [*(path.rglob("*") if path.is_dir() else ()), path]:
        sync(each)


def check_writable(folder: Path, remedy: str, size: int = 0) -> None:
    """Makes the folder, and refuses one that is read-only, is full, or has no room for `size` more bytes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:  # Only a real write meets a quota.
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
        usage = shutil.disk_usage(folder)
    except OSError as error:
        raise UserError(f"{folder} cannot be written to ({error.strerror or error}). {remedy}") from error
    if usage.total and usage.free < size:  # Some mounted stores report no sizes.
        raise UserError(f"{folder} has {usage.free / 1e6:,.1f} MB free, and needs about {size / 1e6:,.1f}. {remedy}")


def check_closed(path: Path) -> None:
    """Refuses a file that a spreadsheet has open: Windows cannot replace it, and unsaved edits would be missed."""
    if not path.is_file():
        return
    remedy = "Save and close it, then run the command again."
    for owner in (path.with_name(f"~${path.name}"), path.with_name(f".~lock.{path.name}#")):
        if os.path.lexists(owner):
            raise UserError(f"{path} is open in a spreadsheet. {remedy} If it is not open, delete {owner}.")
    if os.name == "nt" or os.access(path, os.W_OK):  # Elsewhere a read-only file can still be replaced.
        try:
            path.open("r+b").close()
        except PermissionError as error:
            raise UserError(f"{path} is open in another program, such as Excel, or is read-only. {remedy}") from error


@contextlib.contextmanager
def folder_lock(folder: Path, wait: bool) -> Iterator[None]:
    """Holds the folder's lock. Where the file system has no locks, it warns and goes on without one.

    Raises:
      filelock.Timeout: another process holds the lock, and `wait` is false.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        try:
            # A soft lock is a file that outlives a killed process, and would keep its run from resuming.
            lock = filelock.FileLock(folder / ".lock", fallback_to_soft=False)
            held.enter_context(lock.acquire(timeout=-1 if wait else 0))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            log.warning(
                "The file system of %s has no locks, so nothing keeps a second run out of it. Run one at a time, "
                "or choose a folder on a local disk.",
                folder,
            )
        yield


def remove_leftovers(path: Path) -> None:
    """Clears what a killed `atomic(path)` left behind. Nothing else may be writing `path`."""
    pattern = f".{'?' * 8}.partial.{glob.escape(_short_name(path))}"
    for leftover in [*path.parent.glob(f"{pattern}.old"), *path.parent.glob(pattern)]:
        if leftover.suffix == ".old" and not path.exists():
            leftover.rename(path)
        else:
            _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):  # A read-only mount refuses even to remove what is not there.
        path.unlink(missing_ok=True)


def digest(path: Path) -> str:
    """Returns the SHA-256 of a file's contents."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_text(path: Path, text: str, durable: bool = True) -> None:
    """Writes a UTF-8 file atomically. See `atomic` for `durable`."""
    with atomic(path, durable) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Writes strict, indented JSON atomically."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def escape_formula(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula, by a leading apostrophe."""
    return f"'{cell}" if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def unescape_formula(cell: str) -> str:
    """Removes the apostrophe that `escape_formula` added."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def xml_text(text: str) -> str:
    """Replaces each character that XML cannot hold, such as a control character, with U+FFFD."""
    return _NOT_XML.sub("\ufffd", text)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]], delimiter: str = ",") -> None:
    """Streams rows to a UTF-8 CSV file. A string stays text, None is an empty cell, and an array fills several.

    A file that is not plain ASCII starts with a byte-order mark, without which Excel garbles accents. An ASCII file
    has none, since other programs take the mark for part of the first column's name.
    """
    is_ascii = True

    def cell(value: Any) -> Any:
        nonlocal is_ascii
        if isinstance(value, str):
            is_ascii = is_ascii and value.isascii()
            return escape_formula(value)
        return NUMBER_FORMAT % value if isinstance(value, float) else value

    def cells(row: Sequence[Any]) -> list[Any]:
        line: list[Any] = []
        for value in row:
            if isinstance(value, np.ndarray):  # One formatting for all, which is quicker.
                line += (f"{NUMBER_FORMAT} " * len(value) % tuple(value.tolist())).split()
            else:
                line.append(cell(value))
        return line

    with (
        atomic(path) as scratch,
        tempfile.TemporaryFile("w+", newline="", encoding="utf-8", errors="backslashreplace", dir=path.parent) as body,
    ):
        writer = csv.writer(body, delimiter=delimiter)
        writer.writerow(cells(header))
        writer.writerows(map(cells, rows))
        body.seek(0)
        with scratch.open("w", newline="", encoding="utf-8" if is_ascii else "utf-8-sig") as stream:
            shutil.copyfileobj(body, stream)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads one of our JSON files, and refuses one whose `format` is above `newest`."""
    return parse_versioned(path.read_bytes(), path, newest)


def parse_versioned(content: bytes, path: Path, newest: int) -> dict[str, Any]:
    """Parses versioned JSON that was already read from `path`, and refuses a `format` above `newest`."""
    try:
        value = json.loads(content)
        _check_depth(value)
        version = int(value["format"])
    except RecursionError as error:
        raise UserError(f"{path} is damaged or was not written by pclp-jax (it is nested too deeply).") from error
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise UserError(f"{path} is damaged or was not written by pclp-jax ({error}).") from error
    if version > newest:
        raise UserError(
            f"{path} has format {version}, and this version of pclp-jax reads up to {newest}. "
            "Upgrade pclp-jax to open it."
        )
    return dict(value)


def _check_depth(value: Any, depth: int = 0) -> None:
    """Refuses deep nesting, which Python's parser takes but the code that walks the value cannot."""
    if depth > _MAX_JSON_DEPTH:
        raise RecursionError
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, depth + 1)


def cache_root() -> Path:
    """Returns the folder for features and compiled programs: `PCLP_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("PCLP_CACHE") or platformdirs.user_cache_dir("pclp-jax")).expanduser()


def copy(source: Path, target: Path) -> None:
    """Copies a file or a folder atomically."""
    with atomic(target) as scratch:
        (shutil.copytree if source.is_dir() else shutil.copy2)(source, scratch)
