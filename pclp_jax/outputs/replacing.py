"""Which existing files `pclp predict --output` may replace: only its own, untouched."""

import contextlib
import csv
import hashlib
import itertools
import logging
import os
from collections.abc import Iterable
from pathlib import Path

from pclp_jax import files
from pclp_jax.errors import UserError
from pclp_jax.outputs import written

_SAMPLED_ROWS = 50

log = logging.getLogger("pclp_jax")


def _record(path: Path) -> Path:
    """Kept in the cache, so that the user's folder gains no file that they did not ask for."""
    return files.cache_root() / "predictions" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def note(path: Path) -> None:
    """Records a table of predictions that has just been written. Without the record, `check` is only more careful."""
    with contextlib.suppress(OSError):
        files.write_text(_record(path), written.digest(path))


def check(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses to replace an input, a table that a person has edited, or any file but an earlier prediction."""
    if not path.exists() or not path.stat().st_size:
        return
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"--output={path} is an input, so it is not replaced. Name another file.")
    if _is_untouched(path):
        return
    if _record(path).exists():
        raise UserError(f"--output={path} has changed since it was written, so it is not replaced. Name another file.")
    if not _looks_predicted(path):
        raise UserError(f"--output={path} is not an earlier prediction, so it is not replaced. Name another file.")


def keep_if_unsure(path: Path) -> None:
    """Keeps a copy of an earlier prediction of which there is no record, since it may hold a person's corrections."""
    if not path.exists() or not path.stat().st_size or _is_untouched(path):
        return
    places = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    kept = next(place for place in places if not place.exists())
    files.copy(path, kept)
    log.warning("%s may have been edited, so a copy is kept as %s.", path, kept)


def _is_untouched(path: Path) -> bool:
    return _record(path).exists() and _record(path).read_bytes() == written.digest(path).encode()


def _looks_predicted(path: Path) -> bool:
    """Whether it is a CSV file with our header, and probabilities where a label table has words or only 0 and 1."""
    with path.open(encoding="utf-8-sig", newline="") as stream:
        try:
            header, *rows = itertools.islice(csv.reader(stream), _SAMPLED_ROWS)
            numbers = [float(cell) for row in rows for cell in row[1:-1]]
        except (ValueError, csv.Error):
            return False
    has_our_header = header[:1] in (["file"], ["row"]) and header[-1] == "labels"
    return has_our_header and all(0 <= p <= 1 for p in numbers) and any(0 < p < 1 for p in numbers)
