"""Keeping the cache within its bound, by dropping the entries that were used longest ago.

Jobs add what they write to a stored total. The entries are listed only when that passes the bound, or is a day old.
"""

import array
import contextlib
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pclp_jax import _files
from pclp_jax._cache import claims, contents
from pclp_jax._cache.contents import Entry
from pclp_jax.errors import UserError

DEFAULT_GB = 20.0
_SLACK = 0.1  # The share of the bound that an eviction frees, so that the next is not due at once.
_RECOUNT_SECONDS = 24 * 3600  # The total misses what killed jobs and earlier releases wrote.


def bound() -> float:
    """Returns the cache's bound in bytes, from `PCLP_CACHE_GB`."""
    text = os.environ.get("PCLP_CACHE_GB", "").strip()
    with contextlib.suppress(ValueError):
        if 0 <= (size := float(text or DEFAULT_GB) * 1e9) < math.inf:
            return size
    raise UserError(
        f"PCLP_CACHE_GB is {text!r}, and must be a number of gigabytes from 0 up, such as 50 or 0.5. "
        f"Unset it for the default of {DEFAULT_GB:g}."
    )


class Budget:
    """One writer's account with the cache at `root`. In a cache that cannot be written to, it does nothing.

    Args:
      spare_since: entries that were used from this time on, in nanoseconds, are kept as if they were claimed.
    """

    def __init__(self, root: Path, spare_since: float = math.inf) -> None:
        self._root, self._spare_since = root, spare_since
        self._needed = 0.0  # What the last eviction could not drop. Another is of no use until that has grown.

    def reserve(self, size: int) -> None:
        """Makes room for `size` bytes that are about to be written."""
        self._settle(0, size)

    def record(self, size: int) -> None:
        """Counts `size` bytes that were written, and makes up for them."""
        self._settle(size, 0)

    def _settle(self, written: int, coming: int) -> None:
        if not (written or coming) or not os.access(self._root, os.W_OK):
            return
        limit = bound()
        with contextlib.suppress(OSError):
            if _add_to_total(self._root, written) + coming > max(limit, (1 + _SLACK) * self._needed):
                self._needed = self._evict(limit, coming)

    def _evict(self, limit: float, coming: int) -> float:
        """Counts the entries, and drops the oldest if they exceed `limit`. Returns the size that had to stay."""
        _store_total(self._root, 0)  # What other jobs write during the count is added to it.
        live, total, times, sizes = claims.LiveClaims(self._root), 0, array.array("q"), array.array("q")
        for kind, folder in _folders(self._root):
            entries = contents.entries(folder, kind)
            total += sum(entry.size for entry in entries)
            for entry in live.unclaimed(folder.parent, entries):
                if entry.used < self._spare_since:
                    times.append(entry.used)
                    sizes.append(entry.size)
        needed = total + coming - sum(sizes)
        if total + coming > limit and times:
            total -= _drop(self._root, live, _oldest(times, sizes, total + coming - (1 - _SLACK) * limit)).size
        _add_to_total(self._root, total, is_count=True)
        return needed


class Amount(NamedTuple):
    """A number of files, and their size in bytes."""

    files: int = 0
    size: int = 0

    def plus(self, entries: list[Entry]) -> "Amount":
        """Returns this amount with these entries added."""
        return Amount(self.files + len(entries), self.size + sum(entry.size for entry in entries))


def usage(root: Path) -> tuple[dict[str, Amount], Amount]:
    """Returns what each kind of entry takes, and how much of it all is claimed by running jobs."""
    live, amounts, unclaimed = claims.LiveClaims(root), dict.fromkeys(contents.KINDS, Amount()), Amount()
    for name, kind in contents.KINDS.items():
        for folder in contents.folders(root, kind):
            entries = contents.entries(folder, kind)
            amounts[name] = amounts[name].plus(entries)
            unclaimed = unclaimed.plus(live.unclaimed(folder.parent, entries))
    files, size = map(sum, zip(*amounts.values(), strict=True))
    return amounts, Amount(files - unclaimed.files, size - unclaimed.size)


def clear(root: Path) -> Amount:
    """Drops every entry that no running job claims, and returns what went."""
    dropped = _drop(root, claims.LiveClaims(root), lambda _: True)
    with contextlib.suppress(OSError):
        _total_file(root).unlink()
    return dropped


def sweep(root: Path, folder: Path) -> None:
    """Deletes the scratch files that killed jobs left in a backbone's `folder`: those older than all its claims."""
    if folder.resolve() != root.resolve() / folder.relative_to(root):
        return
    with contextlib.suppress(OSError):
        found = list(contents.scratch_files(folder))
        since = claims.LiveClaims(root).since(folder) if found else None  # A writer claims before it writes.
        for path, written in found:
            if since is None or written < since:
                path.unlink(missing_ok=True)


def _folders(root: Path) -> Iterator[tuple[contents.Kind, Path]]:
    return ((kind, folder) for kind in contents.KINDS.values() for folder in contents.folders(root, kind))


def _oldest(times: "array.array[int]", sizes: "array.array[int]", excess: float) -> Callable[[Entry], bool]:
    """Returns a test that, asked once of each entry, picks the oldest ones that add up to `excess` bytes."""
    order = np.argsort(times)
    used, freed = np.asarray(times)[order], np.asarray(sizes)[order]
    cutoff = int(used[min(int(np.searchsorted(freed.cumsum(), excess)), len(used) - 1)])
    from_ties = excess - int(freed[used < cutoff].sum())  # A coarse clock gives many entries the same time.

    def is_picked(entry: Entry) -> bool:
        nonlocal from_ties
        if entry.used == cutoff and from_ties > 0:
            from_ties -= entry.size
            return True
        return entry.used < cutoff

    return is_picked


def _drop(root: Path, live: claims.LiveClaims, is_picked: Callable[[Entry], bool]) -> Amount:
    """Deletes the picked entries that are not claimed, and then what is left over in the backbones' folders."""
    dropped, shards = Amount(), dict[Path, list[Path]]()
    for kind, folder in _folders(root):
        if len(kind.folders) > 1:
            shards.setdefault(folder.parent, []).append(folder)
        if picked := list(filter(is_picked, live.unclaimed(folder.parent, contents.entries(folder, kind)))):
            with claims.exclusive(root):
                live.refresh()
                unclaimed = live.unclaimed(folder.parent, picked)
                dropped = dropped.plus([entry for entry in unclaimed if _unlink(folder / entry.name)])
    for backbone, folders in shards.items():
        sweep(root, backbone)
        with claims.exclusive(root):
            live.refresh()
            for folder in (*folders, backbone) if live.since(backbone) is None else ():
                with contextlib.suppress(OSError):  # It is not empty.
                    folder.rmdir()
    return dropped


def _unlink(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True


def _total_file(root: Path) -> Path:
    return root / claims.JOBS / "total.json"


def _store_total(root: Path, size: int, counted: float = 0.0) -> None:
    with contextlib.suppress(OSError):  # On a full disk, entries must still be dropped.
        _files.write_text(_total_file(root), json.dumps({"bytes": size, "counted": counted}), durable=False)


def _add_to_total(root: Path, size: int, is_count: bool = False) -> float:
    """Adds to the stored total, and returns it; or infinity if it is missing, damaged or too old to be trusted."""
    with claims.exclusive(root):
        try:
            stored = json.loads(_total_file(root).read_bytes())
            total, counted = int(stored["bytes"]) + size, float(stored["counted"])
        except (OSError, ValueError, KeyError, TypeError):
            total, counted = size, 0.0
        if size or is_count:
            _store_total(root, total, counted := time.time() if is_count else counted)
    return total if abs(time.time() - counted) < _RECOUNT_SECONDS else math.inf
