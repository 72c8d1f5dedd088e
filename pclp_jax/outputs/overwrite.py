"""Deciding which existing files `pclp predict --output` may overwrite: only its own, untouched."""

import contextlib
import hashlib
import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pclp_jax import _files
from pclp_jax._sharding import WHOLE, Shard
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, provenance
from pclp_jax.readers.tables import rows

_SAMPLED_ROWS = 50
_CACHE_REMEDY = "Make room there, or set PCLP_CACHE to another folder."

log = logging.getLogger("pclp_jax")


def _checksum_file(path: Path) -> Path:
    """Returns the file with an output's checksum. It lies in the cache, so the user's folder gains no stray file."""
    return _files.cache_root() / "predictions" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def check(path: Path, inputs: Iterable[Path], shard: Shard = WHOLE) -> None:
    """Refuses to replace an input, a table that a person has edited or has open, or any file but a prediction."""
    _files.check_closed(path)
    _files.check_writable(path.parent, "Name another --output.")
    stored = _stored_checksum(path)
    if _has_content(path):
        if any(each.exists() and path.samefile(each) for each in inputs):
            raise UserError(f"--output={path} is an input, so it is not replaced. Name another file.")
        if stored not in (None, _files.digest(path)):
            raise UserError(
                f"--output={path} has changed since it was written, so it is not replaced. Name another file."
            )
        if (earlier := _stored_shard(path)).total == shard.total and earlier != shard:
            raise UserError(
                f"--output={path} holds shard {earlier}, so it is not replaced. Give each shard a file of its own, "
                f"as in --output={path.with_stem(path.stem + '-{shard}')}."
            )
        if stored is None and not _looks_predicted(path):
            raise UserError(f"--output={path} is not an earlier prediction, so it is not replaced. Name another file.")
    try:
        _files.check_writable(_checksum_file(path).parent, _CACHE_REMEDY)
    except UserError as error:
        if stored is not None and not os.access(_checksum_file(path).parent, os.W_OK):
            raise  # The record could be neither renewed nor removed, and the new table would pass for an edited one.
        log.warning("%s Until then, a copy is kept of each output that is replaced.", error)


@contextlib.contextmanager
def keeping_edits(path: Path, shard: Shard = WHOLE) -> Iterator[Path]:
    """Yields a scratch path that then replaces `path`. What may hold a person's work by that time is kept.

    Nothing else may be writing `path`.
    """
    _files.remove_leftovers(path)
    with _files.atomic(path) as scratch:
        yield scratch
        digest = _files.digest(scratch)
        if _has_content(path) and _files.digest(path) not in (_stored_checksum(path), digest):
            places = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
            kept = next(place for place in places if not place.exists())
            _files.copy(path, kept)
            log.warning("%s may have been edited, so a copy is kept as %s.", path, kept)
        # With no record, the next run is only more careful. With an old one, it would refuse this table as edited.
        with contextlib.suppress(OSError):
            _checksum_file(path).unlink()
    with contextlib.suppress(OSError):
        _files.write_text(_checksum_file(path), digest if shard == WHOLE else f"{digest} {shard}")


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _record(path: Path) -> list[str]:
    """Returns an output's checksum, and then its shard if it is one; or nothing if there is no record."""
    try:
        return _checksum_file(path).read_text(encoding="ascii", errors="replace").split(" ")
    except OSError:
        return []


def _stored_checksum(path: Path) -> str | None:
    return next(iter(_record(path)), None)


def _stored_shard(path: Path) -> Shard:
    return next((Shard.parse(text, {}) for text in _record(path)[1:]), WHOLE)


def _looks_predicted(path: Path) -> bool:
    """Whether it has the columns that we write, with probabilities where a label table has only 0 and 1."""
    try:
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            with path.open(encoding="utf-8-sig") as stream:
                lines = [line.rstrip(",\n") for line in itertools.islice(stream, _SAMPLED_ROWS) if line[0] == "{"]
            records = list(map(json.loads, lines))
            header, body = list(records[0]), [list(record.values()) for record in records]
        else:
            header, *body = (
                row.cells for row in itertools.islice(rows.read(path, Options(), streamed=True)[1], _SAMPLED_ROWS)
            )
        if header[0] not in ("file", "row"):
            return False
        if header[-2:] == ["labels", provenance.TITLE]:
            return True
        numbers = [float(cell) for cells in body for cell in cells[1 : len(header) - 1]]
    except (UserError, ValueError, TypeError, IndexError, RecursionError):
        return False
    return header[-1] == "labels" and all(0 <= p <= 1 for p in numbers) and any(0 < p < 1 for p in numbers)
