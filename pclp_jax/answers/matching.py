"""Finding a picture again after it was moved, renamed or edited, so that its answers follow it and no other."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from pclp_jax.data import decoding

_SKETCH_SIDE = 8
# Saving a picture again, or smaller, moves its sketch by a level or two of 255. Another picture moves it by tens.
_SAME_PICTURE = 6


class FileFingerprint(NamedTuple):
    """The marks by which a picture's file is recognised, besides its name.

    Attributes:
      stamp: the file's time and inode. While they stand, it need not be read again.
      digest: the SHA-256 of the file.
      sketch: a tiny copy of the pixels, which outlasts an edit of the metadata. Empty if they cannot be decoded.
    """

    size: int
    stamp: str
    digest: str
    sketch: bytes


class StoredPicture(NamedTuple):
    """A picture as it was last seen. One whose file could not be read at the time has only its name."""

    name: str
    fingerprint: FileFingerprint | None


def fingerprint(path: Path) -> FileFingerprint | None:
    """Returns the fingerprint of a file, or None if it cannot be read."""
    try:
        stamp, data = _stamp(path), path.read_bytes()
    except OSError:
        return None
    try:
        sketch = decoding.decode(data, _SKETCH_SIDE).resize((_SKETCH_SIDE,) * 2, Image.Resampling.BOX).tobytes()
    except decoding.BrokenPicture:
        sketch = b""
    return FileFingerprint(len(data), stamp, hashlib.sha256(data).hexdigest(), sketch)


def renewed(before: FileFingerprint | None, path: Path) -> FileFingerprint | None:
    """Returns a file's fingerprint now, or `before` if the file is unchanged or cannot be read."""
    try:
        is_unchanged = before is not None and _stamp(path) == before.stamp
    except OSError:
        return before
    return before if is_unchanged else fingerprint(path) or before


def locate(known: Mapping[int, StoredPicture], files: Mapping[str, Path]) -> dict[int, StoredPicture]:
    """Matches the `known` pictures to `files`, and returns those found as they are now. No file is matched twice.

    A picture is the file of its name if that has the same bytes; else any file that has; else the file of its name
    if that still looks the same, turned or not.
    """
    free = {name: path for name, path in files.items() if path.is_file()}
    found: dict[int, StoredPicture] = {}
    now = functools.cache(lambda name: fingerprint(files[name]))

    def claim(key: int, name: str, current: FileFingerprint | None) -> None:
        found[key] = StoredPicture(name, current)
        del free[name]

    for key, (name, before) in known.items():
        if before and name in free:
            current = renewed(before, free[name])
            if current and current.digest == before.digest:
                claim(key, name, current)

    lost = {key: picture.fingerprint for key, picture in known.items() if key not in found and picture.fingerprint}
    sizes = {before.size for before in lost.values()}
    by_digest: dict[str, list[str]] = {}
    for name, path in free.items() if lost else ():
        if path.stat().st_size in sizes and (current := now(name)):
            by_digest.setdefault(current.digest, []).append(name)
    for key, before in lost.items():
        if names := by_digest.get(before.digest):
            name = names.pop(0)
            claim(key, name, now(name))

    for key, (name, before) in known.items():
        if key not in found and name in free and (before is None or looks_the_same(before, now(name))):
            claim(key, name, before and now(name))
    return found


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


def looks_the_same(before: FileFingerprint, after: FileFingerprint | None) -> bool:
    """Whether two fingerprints are of one picture, which may have been saved again, resized or turned."""
    if after is not None and after.digest == before.digest:
        return True
    if after is None or not before.sketch or not after.sketch:
        return False
    shape = (_SKETCH_SIDE, _SKETCH_SIDE, -1)
    first, second = (np.frombuffer(each.sketch, np.uint8).astype(int).reshape(shape) for each in (before, after))
    return any(np.abs(first - np.rot90(second, turns)).mean() <= _SAME_PICTURE for turns in range(4))
