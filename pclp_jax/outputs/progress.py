"""What a prediction has worked out so far, kept on disk so that the same command goes on from there after a kill.

The file is a row of records, each an example's key, its float64 probabilities, and the CRC-32 of both. A key is a hash
of the model and of the example's version. So a picture that changed is scored again, pictures may come and go between
two attempts, and flags that only choose tags from the probabilities may differ.
"""

import contextlib
import hashlib
import shutil
import struct
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import filelock
import numpy as np

from pclp_jax import _files
from pclp_jax.errors import UserError

_KEY, _CHECK = struct.Struct("<Q"), struct.Struct("<I")
_SECONDS_UNSAVED = 0.2  # A kill loses no more work than this, beside what is being computed.
_READ_BYTES = 2**22


class Progress:
    """The probabilities that an earlier attempt left in `file`, to which this attempt adds its own.

    Attributes:
      scratch: the folder for this attempt's unfinished output.
    """

    def __init__(self, file: BinaryIO, scratch: Path, model_hash: str, classes: int) -> None:
        self.scratch = scratch
        self._file, self._model_hash = file, model_hash.encode()
        self._record = np.dtype([("key", "<u8"), ("probabilities", "<f8", (classes,)), ("check", "<u4")])
        self._saved_at = time.monotonic()
        size, length = self._record.itemsize, file.seek(0, 2)
        file.truncate(length - length % size)  # The last record may have been cut short.
        file.seek(0)
        parts = iter(lambda: file.read(size * max(1, _READ_BYTES // size)), b"")
        keys = np.concatenate(
            [np.zeros(0, "<u8"), *(np.frombuffer(part, self._record)["key"].copy() for part in parts)]
        )
        self._positions = np.argsort(keys, kind="stable")
        self._keys = keys[self._positions]

    def find(self, versions: Sequence[bytes]) -> dict[int, np.ndarray]:
        """Returns the probabilities of the examples with these `Inputs.versions` that it has, by their positions."""
        if not len(self._keys):
            return {}
        keys = np.frombuffer(b"".join(map(self._key, versions)), "<u8")
        latest = np.searchsorted(self._keys, keys, side="right") - 1
        found = {}
        for row in np.flatnonzero(self._keys[latest] == keys).tolist():
            self._file.seek(int(self._positions[latest[row]]) * self._record.itemsize)
            data = self._file.read(self._record.itemsize)
            record = np.frombuffer(data, self._record)[0]
            if record["check"] == zlib.crc32(data[: -_CHECK.size]):  # A power cut may have spoiled it.
                found[row] = record["probabilities"]
        self._file.seek(0, 2)
        return found

    def add(self, version: bytes, probabilities: np.ndarray) -> None:
        """Records one example, unless it has no version."""
        if not version:
            return
        data = self._key(version) + np.asarray(probabilities, "<f8").tobytes()
        self._file.write(data + _CHECK.pack(zlib.crc32(data)))
        if time.monotonic() - self._saved_at > _SECONDS_UNSAVED:
            self.save()

    def save(self) -> None:
        """Hands what was added to the system, where a kill does not reach it."""
        self._file.flush()
        self._saved_at = time.monotonic()

    def _key(self, version: bytes) -> bytes:
        return hashlib.blake2b(self._model_hash + version, digest_size=_KEY.size).digest()


@contextlib.contextmanager
def kept_in(parent: Path, job: str, model_hash: str, classes: int) -> Iterator[Progress]:
    """Yields the progress of the `job` that writes a named output, in a hidden folder that goes once it succeeds.

    Raises:
      UserError: another process is at work on the same job.
    """
    folder = parent / f".pclp-progress-{hashlib.sha256(job.encode(errors='surrogatepass')).hexdigest()[:16]}"
    path = folder / f"{classes}-classes"  # Their number sets the size of a record.
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_files.folder_lock(folder, wait=False))
        except filelock.Timeout:
            raise UserError(f"Another prediction is writing {job}. Give each its own --output.") from None
        is_done, scratch = False, folder / "scratch"
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            with path.open("a+b") as file:
                yield Progress(file, scratch, model_hash, classes)
            is_done = True
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            if is_done or not any(each.stat().st_size for each in folder.glob("*-classes")):
                stack.close()
                shutil.rmtree(folder, ignore_errors=True)
