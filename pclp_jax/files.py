"""Writing outputs so that they appear whole or not at all, and reading versioned ones back."""

import contextlib
import csv
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pclp_jax.errors import UserError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.partial.{path.name}")
    try:
        yield scratch
        if scratch.is_dir() and path.is_dir():
            # A rename cannot replace a folder that holds files.
            old = scratch.with_name(f"{scratch.name}.old")
            path.rename(old)
            scratch.rename(path)
            shutil.rmtree(old)
        else:
            scratch.replace(path)
    finally:
        _remove(scratch)


def tidy(path: Path) -> None:
    """Clears what a killed `atomic(path)` left behind. Nothing else may be writing `path`."""
    pattern = f".{'?' * 8}.partial.{path.name}"
    for leftover in [*path.parent.glob(f"{pattern}.old"), *path.parent.glob(pattern)]:
        if leftover.suffix == ".old" and not path.exists():
            leftover.rename(path)
        else:
            _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula, by a leading apostrophe."""
    return f"'{cell}" if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Streams rows to a CSV file. Strings stay text in a spreadsheet; None is an empty cell."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return as_text(value)
        return f"{value:.6g}" if isinstance(value, float) else value

    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream:
        writer = csv.writer(stream)
        writer.writerow(map(cell, header))
        writer.writerows(map(cell, row) for row in rows)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads one of our JSON files, and refuses one whose `format` is above `newest`."""
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
        version = int(value["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged or was not written by pclp-jax ({error}).") from error
    if version > newest:
        raise UserError(
            f"{path} has format {version}, and this version of pclp-jax reads up to {newest}. "
            "Upgrade pclp-jax to open it."
        )
    return dict(value)


def cache_root() -> Path:
    """Where features and compiled programs are kept: `PCLP_CACHE`, or the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("PCLP_CACHE") or platformdirs.user_cache_dir("pclp-jax")).expanduser()


def copy(source: Path, target: Path) -> None:
    (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
