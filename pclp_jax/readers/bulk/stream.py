"""An input that is read in blocks, and that can be divided among shards."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from pclp_jax import _parallel
from pclp_jax._sharding import WHOLE, Shard
from pclp_jax.data.dataset import Split, unlabeled
from pclp_jax.data.fetched import FetchedPictures, Item
from pclp_jax.data.locations import Location
from pclp_jax.data.pictures import PictureFiles

BLOCK_PICTURES = 256
_BLOCK_BYTES = 2**25  # A block of pictures that are in memory ends once it holds this much.
# With fewer files than this to a shard, whole files would divide the work too unevenly.
_FILES_TO_A_SHARD = 4


@dataclasses.dataclass(frozen=True)
class InputStream:
    """The examples to predict.

    Attributes:
      blocks: yields a shard's examples in order, in blocks that are not empty. It may be called more than once.
      count: gives the number of a shard's examples, or None if only reading them all would tell.
      left_out: the files that were meant to be read and cannot be. It is complete once the blocks have been read.
    """

    blocks: Callable[[Shard], Iterator[Split]]
    count: Callable[[Shard], int | None] = lambda _: None
    left_out: Sequence[str] = ()

    @classmethod
    def of(cls, rows: Split, block_rows: int = BLOCK_PICTURES) -> "InputStream":
        """Returns the stream of rows that are all at hand, as those of a file that was read whole are."""

        def blocks(shard: Shard) -> Iterator[Split]:
            mine = rows_of_shard(rows, shard)
            return (rows.take(mine[block]) for block in _parallel.blocks(len(mine), block_rows))

        return cls(blocks, lambda shard: len(rows_of_shard(rows, shard)))

    @classmethod
    def of_files(cls, files: Sequence[Location], read: Callable[[int, Shard], Iterator[Split]]) -> "InputStream":
        """Returns the stream of files that each hold many examples. `read` takes a file's position among them.

        Where there are enough, the shards divide the files, so that each is fetched and read only once.
        """

        def blocks(shard: Shard) -> Iterator[Split]:
            by_file = len(files) >= _FILES_TO_A_SHARD * shard.total
            for position in range(shard.number, len(files), shard.total) if by_file else range(len(files)):
                yield from read(position, WHOLE if by_file else shard)

        return cls(blocks)

    def names(self) -> list[str]:
        """Reads all the examples for their names."""
        return [name for block in self.blocks(WHOLE) for name in block.names]

    def with_labels(self, labels: np.ndarray) -> "InputStream":
        """Returns the stream with these labels, which have a row for each of `names()`."""

        def blocks(shard: Shard) -> Iterator[Split]:
            start = 0
            for block in self.blocks(WHOLE):
                labeled = dataclasses.replace(block, labels=labels[start : start + len(block)])
                start += len(block)
                if len(mine := rows_of_shard(labeled, shard)):
                    yield labeled.take(mine)

        return dataclasses.replace(self, blocks=blocks)


def rows_of_shard(rows: Split, shard: Shard) -> np.ndarray:
    """Returns the indices of the rows that are the shard's."""
    return np.flatnonzero(np.fromiter(map(shard.holds, rows.names), bool, len(rows)))


def picture_blocks(named: Iterable[tuple[str, Item]], skip_unreachable: bool = False) -> Iterator[Split]:
    """Gathers named pictures into blocks that take little memory."""
    remaining = iter(named)
    while True:
        names, items, size = [], [], 0
        for name, item in itertools.islice(remaining, BLOCK_PICTURES):
            names.append(name)
            items.append(item)
            size += len(item) if isinstance(item, bytes) else 0
            if size >= _BLOCK_BYTES:
                break
        if not names:
            return
        paths = [item.path for item in items if isinstance(item, Location) and item.is_local]
        yield unlabeled(
            names, PictureFiles(paths) if len(paths) == len(items) else FetchedPictures(items, skip_unreachable)
        )
