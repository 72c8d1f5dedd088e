"""A frozen backbone's features, computed once and kept on disk.

A folder is named for the format, the backbone, its weights and the picture size; an entry for its
picture's bytes. An entry holds the vector, the quadrants and the patches in turn.
"""

import copy
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from pclp_jax import _files, _parallel
from pclp_jax._cache import claims, contents, eviction
from pclp_jax._progress import ProgressMeter
from pclp_jax.data import decoding
from pclp_jax.data.pictures import Pictures
from pclp_jax.encoders import cache_files, data_parallel
from pclp_jax.encoders.extractor import DTYPES, Extractor
from pclp_jax.errors import UserError
from pclp_jax.features import PARTS, Features
from pclp_jax.ops.devices import Replicas

FORMAT = 1
_KEY_BYTES = 16
_REMEDY = "Features are cached there. Free some room, or set PCLP_CACHE to another folder."
_HASHED_TOGETHER = 64  # The files that a thread hashes in one task.
_RECORDED_TOGETHER = 256  # The entries that are written before the bound is checked again.

log = logging.getLogger("pclp_jax")

Rows = Sequence[int] | np.ndarray


class CacheUnwritable(UserError):
    """The cache is full or read-only."""


def compute(
    pictures: Pictures, rows: Sequence[int], extractor: Extractor, distributed: bool = False
) -> Iterator[tuple[str, bytes] | str]:
    """Yields the key and content of each row's entry, or why its picture cannot be read. Nothing is stored.

    The key is that of the very bytes that were decoded, since a file may be replaced at any time.
    """

    def prepare(data: bytes) -> tuple[np.ndarray, np.ndarray]:
        return np.frombuffer(_key(data), np.uint8), extractor.pixels(data)

    def entries(variables: Any, prepared: tuple[np.ndarray, np.ndarray]) -> list[bytes]:
        keys, pixels = prepared
        batch = extractor.features(variables, pixels)
        return [
            key.tobytes() + cache_files.pack(getattr(batch, part)[position] for part in PARTS)
            for position, key in enumerate(keys)
        ]

    for result in data_parallel.map_pictures(
        pictures, rows, prepare, entries, Replicas(extractor.rounded_variables), distributed
    ):
        yield result if isinstance(result, str) else (result[:_KEY_BYTES].hex(), result[_KEY_BYTES:])


def stored_features(data: bytes, extractors: Sequence[Extractor]) -> list[Features]:
    """Returns one picture's features by each extractor, with n = 1, or nothing unless the cache has them all."""
    key, found = _key(data).hex(), []
    for extractor in extractors:
        entry = cache_files.path(_folder_of(_files.cache_root(), extractor), key)
        shapes, parts = extractor.backbone.shapes(extractor.size), []
        for part in PARTS:
            if (values := _read_part(entry, shapes, part)) is None:
                return []
            parts.append(values[None])
        found.append(Features(*parts))
    return found


def _folder_of(root: Path, extractor: Extractor) -> Path:
    return root / f"features-{FORMAT}" / extractor.identity


def _stored_bytes(shapes: Features, parts: Sequence[str]) -> int:
    """Returns what these parts take in an entry, with their checksums."""
    return sum(math.prod(getattr(shapes, part)) * DTYPES[part].itemsize + cache_files.CHECK_BYTES for part in parts)


def _read_part(entry: Path, shapes: Features, part: str) -> np.ndarray | None:
    """Reads one field of an entry, or gives None if it is missing or damaged."""
    offset, size = _stored_bytes(shapes, PARTS[: PARTS.index(part)]), _stored_bytes(shapes, [part])
    data = cache_files.read(entry, offset, size - cache_files.CHECK_BYTES)
    return None if data is None else np.frombuffer(data, DTYPES[part]).reshape(getattr(shapes, part))


def _key(data: bytes) -> bytes:
    return decoding.digest(data)[:_KEY_BYTES]


def _raise_in_all(fault: str, distributed: bool) -> None:
    """Raises `CacheUnwritable` if there is a fault. If `distributed`, one in any process counts, so that none waits."""
    if distributed and multihost_utils.process_allgather(np.array(bool(fault))).any():
        fault = fault or f"The cache of another process cannot be written to. {_REMEDY}"
    if fault:
        raise CacheUnwritable(fault)


class Cache:
    """The features of some pictures. Making it only hashes their files; `fill` computes what is not on disk.

    While one thread fills it, others may read the rows that are `done`. For as long as it lives, or one that was
    taken from it, no job drops its entries.

    Attributes:
      shapes: the shapes of one picture's features.
      second: the cache of `backbone.second`, if there is one.
    """

    def __init__(self, pictures: Pictures, extractor: Extractor, second: Extractor | None = None) -> None:
        self._pictures = pictures
        self._faults: dict[str, str] = {}
        self._keys = self._hash_files()
        self._root = _files.cache_root()
        self._budget = eviction.Budget(self._root)
        self._claims: list[claims.Claim] = []
        self.second: Cache | None = None
        if second is not None:
            self.second = copy.copy(self)  # It shares the keys, the faults, the budget and the claims.
            self.second._open(second)
        self._open(extractor)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def done(self) -> np.ndarray:
        """The (n,) mask of the pictures whose features are on disk."""
        done = np.array([key in self._stored for key in self._keys], bool)
        return done if self.second is None else done & self.second.done

    @property
    def broken(self) -> dict[int, str]:
        """The rows whose pictures were found to be unreadable, and why."""
        return {row: self._faults[key] for row, key in enumerate(self._keys) if key in self._faults}

    def take(self, rows: Rows) -> "Cache":
        """Returns the cache of these rows alone. No file is read again."""
        taken = copy.copy(self)
        taken._pictures, taken._keys = self._pictures.take(np.asarray(rows, int)), [self._keys[row] for row in rows]
        taken.second = None if self.second is None else self.second.take(rows)
        return taken

    def retry(self, rows: Rows) -> None:
        """Forgets that these rows are `broken`, and hashes their files again."""
        for row in rows:
            self._faults.pop(self._keys[row], None)
            self._keys[row] = self._hash_file(row)
        if len(rows):
            self._claim_keys([self._keys[row] for row in rows])

    def fill(
        self,
        rows: Rows | None = None,
        *,
        progress: Callable[[int, int], object] | None = None,
        stop: threading.Event | None = None,
        skip_broken: bool = False,
        distributed: bool = False,
    ) -> None:
        """Computes the features that are not on disk.

        Args:
          rows: the rows to compute, in this order. By default all.
          progress: called with the entries computed so far and their total, in place of a progress bar.
          stop: once it is set, the call returns after the batches in hand.
          skip_broken: note an unreadable picture in `broken` and go on, instead of raising `BrokenPicture`.
          distributed: share the work among the processes of a `jax.distributed` job, which must all make this call.

        Raises:
          CacheUnwritable: before any is computed, if that can be foreseen.
        """
        rows = range(len(self)) if rows is None else rows
        distributed = distributed and jax.process_count() > 1
        plan = [(cache, cache._missing(rows, distributed)) for cache in self._with_second()]
        total = sum(len(missing) for _, missing in plan)
        if total:
            self._require_room(sum(cache._entry_bytes() * len(missing) for cache, missing in plan), distributed)
        for cache, missing in plan:
            if missing and not cache._is_swept:
                eviction.sweep(self._root, cache._folder)
                cache._is_swept = True
        steps = (step for cache, missing in plan for step in cache._compute(missing, skip_broken, distributed))
        hidden = progress is not None or jax.process_index() > 0
        with ProgressMeter(desc="features", total=total, disable=hidden) as bar:
            for count, _ in enumerate(steps, 1):
                if count == 1:
                    bar.unpause()  # The time spent compiling says nothing of the time that is left.
                bar.update()
                if progress is not None:
                    progress(count, total)
                if stop is not None and stop.is_set():
                    return

    def read(self, rows: Rows, part: str) -> Any:
        """Reads one field of `Features` for these rows. An entry that is missing or damaged is computed.

        The vector is float32, and the quadrants and the patches are float16. "second" gives all the
        `Features` of the second backbone, or None if there is none.
        """
        if part == "second":
            return None if self.second is None else Features(*(self.second.read(rows, each) for each in PARTS))
        for _ in range(2):  # A copy of a picture that was replaced meanwhile is found lacking only afterwards.
            if any(self._keys[row] not in self._stored for row in rows):
                self.fill(rows)
        values = np.empty((len(rows), *getattr(self.shapes, part)), DTYPES[part])
        for position, row in enumerate(rows):
            stored = _read_part(self._path(row), self.shapes, part)
            if stored is None:
                log.warning("The cache entry %s is damaged, so it is computed again.", self._path(row))
                list(self._compute([row]))
                stored = _read_part(self._path(row), self.shapes, part)
            if stored is None:
                raise OSError(f"{self._path(row)} does not read back as it was written")
            values[position] = stored
        return values

    def _open(self, extractor: Extractor) -> None:
        self.shapes = extractor.backbone.shapes(extractor.size)
        self._extractor = extractor
        self._folder = _folder_of(self._root, extractor)
        self._is_swept = False
        self._claims.append(claims.Claim(self._root, self._folder))
        self._claims[-1].add(self._keys)
        self._stored = {key for key in set(self._keys) if contents.touch(cache_files.path(self._folder, key))}

    def _claim_keys(self, keys: list[str]) -> None:
        for claim in self._claims:
            claim.add(keys)

    def _require_room(self, size: int, distributed: bool) -> None:
        self._budget.reserve(size)
        if size > eviction.bound():
            log.warning(
                "These features take %.3g GB, and the cache's bound is %g. They stay until a later job needs the room. "
                "Raise PCLP_CACHE_GB to keep them.",
                size / 1e9,
                eviction.bound() / 1e9,
            )
        fault = ""
        try:
            _files.check_writable(self._folder, _REMEDY, size)
        except UserError as error:
            fault = str(error)
        _raise_in_all(fault, distributed)

    def _with_second(self) -> list["Cache"]:
        return [self] if self.second is None else [self, self.second]

    def _hash_file(self, row: int) -> str:
        try:
            return _key(self._pictures.load(row)).hex()
        except decoding.BrokenPicture as error:
            self._faults[f"unread-{row}"] = str(error)
            return f"unread-{row}"

    def _hash_files(self) -> list[str]:
        def keys(block: slice) -> list[str]:
            return [self._hash_file(row) for row in range(block.start, block.stop)]

        with ThreadPoolExecutor() as threads:
            blocks = threads.map(keys, _parallel.blocks(len(self._pictures), _HASHED_TOGETHER))
            return [key for block in blocks for key in block]

    def _missing(self, rows: Rows, distributed: bool) -> list[int]:
        """Returns the first row of each picture that this disk lacks; if `distributed`, that any process's lacks."""
        lacking = np.array([self._keys[row] not in self._stored for row in rows], bool)
        if distributed and len(rows):
            data_parallel.require_same_count(len(rows))
            lacking = multihost_utils.process_allgather(lacking).any(axis=0)
        first: dict[str, int] = {}
        for row in np.asarray(rows, int)[lacking].tolist():
            first.setdefault(self._keys[row], row)
        return list(first.values())

    def _compute(self, rows: list[int], skip_broken: bool = False, distributed: bool = False) -> Iterator[None]:
        """Computes and stores these rows, and yields after each."""
        fault, written = "", 0
        try:
            for row, result in zip(rows, compute(self._pictures, rows, self._extractor, distributed), strict=True):
                # A file that could not be hashed has no key to be stored under, even if it can be read by now.
                result = self._faults.get(self._keys[row], result)
                if isinstance(result, str):
                    self._faults[self._keys[row]] = result
                    if not skip_broken:
                        raise self._pictures.unreadable(row, result)
                elif not fault:
                    fault = self._store(row, *result, replace=not distributed)  # The processes may share a disk.
                    written += 1
                if fault and not distributed:  # The other processes still wait for this one's share.
                    break
                if written == _RECORDED_TOGETHER:
                    self._budget.record(written * self._entry_bytes())
                    written = 0
                yield
        finally:
            self._budget.record(written * self._entry_bytes())
        _raise_in_all(fault, distributed)

    def _store(self, row: int, key: str, content: bytes, replace: bool) -> str:
        """Writes a row's entry, and gives the fault if that fails. The row takes the key, as its file may be new."""
        entry = cache_files.path(self._folder, key)
        if key != self._keys[row]:
            self._claim_keys([key])
        try:
            if replace or not entry.exists():
                cache_files.write(entry, content)
        except OSError as error:
            return f"{self._folder} cannot be written to ({error.strerror or error}). {_REMEDY}"
        self._stored.add(key)
        self._keys[row] = key
        return ""

    def _entry_bytes(self) -> int:
        return _stored_bytes(self.shapes, PARTS)

    def _path(self, row: int) -> Path:
        return cache_files.path(self._folder, self._keys[row])
