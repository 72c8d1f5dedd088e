"""Files that may lie anywhere that fsspec reaches: on this machine, in a bucket, on a server or in an archive."""

import contextlib
import dataclasses
import posixpath
import re
import tempfile
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from pclp_jax.errors import UserError

_ADDRESS = re.compile(r"([a-z][a-z0-9+]+::)*[a-z][a-z0-9+]+://", re.IGNORECASE)
_REFUSED = (401, 403, 410)  # HTTP statuses that asking again does not change. fsspec knows 404 itself.


class TransferError(UserError):
    """A file that could not be fetched or stored, for a reason that may pass, such as a lost connection."""


def is_address(text: str) -> bool:
    """Whether text is an address with a protocol, such as s3://bucket/photos, and not a path on this machine."""
    return _ADDRESS.match(text) is not None


@dataclasses.dataclass(frozen=True)
class Location:
    """A file or a folder: the `path` in an fsspec file `system`, and the `text` by which messages name it."""

    system: Any
    path: str
    text: str

    @classmethod
    def parse(cls, text: str) -> "Location":
        """Reads a path or an address. Nothing need lie there."""
        if not is_address(text):
            return cls(LocalFileSystem(), Path(text).expanduser().absolute().as_posix(), text)
        if text.startswith("file://"):
            return cls(LocalFileSystem(), fsspec.core.strip_protocol(urllib.parse.unquote(text)), text)
        try:
            system, path = fsspec.url_to_fs(text)
        except Exception as error:  # A protocol is unknown or lacks its package, or an archive is damaged.
            raise UserError(f"{text} cannot be opened: {error}") from error
        return cls(system, path, text)

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> "Location":
        step = urllib.parse.quote(urllib.parse.unquote(name)) if self.is_web else name
        return Location(self.system, posixpath.join(self.path, step), posixpath.join(self.text, name))

    @property
    def parent(self) -> "Location":
        """The folder that holds it."""
        return Location(self.system, posixpath.dirname(self.path), posixpath.dirname(self.text))

    @property
    def name(self) -> str:
        """The last part of its path, without the query of a web address."""
        return posixpath.basename(self.path.partition("?")[0] if self.is_web else self.path)

    @property
    def address(self) -> str:
        """Its path with the protocol before it."""
        return str(self.system.unstrip_protocol(self.path))

    @property
    def is_local(self) -> bool:
        """Whether `path` is a path on this machine."""
        return isinstance(self.system, LocalFileSystem)

    @property
    def typed_path(self) -> Path:
        """The path of a local file as the user gave it, which may be relative."""
        return Path(self.path if is_address(self.text) else self.text).expanduser()

    @property
    def is_web(self) -> bool:
        """Whether it is fetched by HTTP."""
        return self.path.startswith(("http://", "https://"))

    @contextlib.contextmanager
    def reached(self) -> Iterator[Any]:
        """Yields the file system. A fault of the network or the store becomes a `TransferError`.

        A file that is missing or forbidden raises what it would on this machine.
        """
        try:
            yield self.system
        except (UserError, FileNotFoundError, PermissionError, MemoryError):
            raise
        except Exception as error:  # Each store's client has errors of its own.
            if self.is_local:
                raise
            if (status := getattr(error, "status", None)) in _REFUSED:
                raise PermissionError(f"the server refuses {self}, with status {status}") from error
            cause = str(error) or type(error).__name__
            raise TransferError(f"{self} cannot be reached ({cause}). The same command goes on from here.") from error

    def read_bytes(self) -> bytes:
        """Returns the whole file."""
        with self.reached() as system:
            return bytes(system.cat_file(self.path))

    @contextlib.contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """Opens the file for reading from start to end. Any fault in the block counts as one of the transfer."""
        in_one_request = {"block_size": 0} if self.is_web else {}
        with self.reached() as system, system.open(self.path, "rb", **in_one_request) as stream:
            yield stream

    @contextlib.contextmanager
    def local_copy(self) -> Iterator[Path]:
        """Yields the file on this machine, fetching it if need be. Errors name the original and not the copy."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="pclp-") as folder:
            copy = Path(folder, self.name)
            with self.reached() as system:
                system.get_file(self.path, str(copy))
            try:
                yield copy
            except UserError as error:
                raise UserError(str(error).replace(str(copy), self.text)) from error
