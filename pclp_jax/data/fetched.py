"""Pictures that are not files on this machine: they were read from an archive, or are fetched when they are needed."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

from pclp_jax.data import decoding
from pclp_jax.data.decoding import BrokenPicture
from pclp_jax.data.locations import Location, TransferError
from pclp_jax.data.pictures import Pictures

_CONNECTIONS = 16

Item: TypeAlias = bytes | Location | BrokenPicture
"""A picture's file, its place, or why there is neither."""


@dataclasses.dataclass(frozen=True)
class FetchedPictures(Pictures):
    """Pictures that are each an `Item`.

    A `TransferError` stops the work, since the picture may be fine. With `skip_unreachable` it counts as broken.
    """

    items: Sequence[Item]
    skip_unreachable: bool = False

    def __len__(self) -> int:
        return len(self.items)

    @property
    def concurrent_reads(self) -> int:
        return _CONNECTIONS if any(isinstance(item, Location) for item in self.items) else 1

    def read(self, index: int) -> bytes:
        if isinstance(item := self.items[index], BrokenPicture):
            raise item
        try:
            data = item if isinstance(item, bytes) else item.read_bytes()
        except TransferError as error:
            if self.skip_unreachable:
                raise BrokenPicture(f"it cannot be fetched ({error.__cause__})") from error
            raise TransferError(f"{error} --config.data.skip_bad=True passes over such pictures.") from error
        if isinstance(item, Location) and item.is_web and decoding.is_heif(data):
            raise BrokenPicture("it is HEIC, whose decoder is not safe for files from the web. Convert it to JPEG")
        return data

    def take(self, rows: np.ndarray) -> "FetchedPictures":
        return dataclasses.replace(self, items=[self.items[row] for row in rows])

    def versions(self) -> list[bytes]:
        with ThreadPoolExecutor(self.concurrent_reads) as threads:
            return list(threads.map(self._version_or_none, range(len(self))))

    def _version(self, index: int) -> bytes:
        if not isinstance(item := self.items[index], Location):
            return super()._version(index)
        with item.reached() as system:
            return repr((item.text, sorted(system.info(item.path).items()))).encode()
