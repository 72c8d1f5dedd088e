"""Pictures that lie in a column of Parquet files, read as they are needed."""

import collections
import dataclasses
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.data.pictures import Pictures

_KEPT_BYTES = 2**29  # The size of the cache of row groups. Parquet can be read only a whole group at a time.


class Shard(NamedTuple):
    """One Parquet file of pictures.

    Attributes:
      path: the file's absolute path.
      column: the column of its pictures, which holds bytes, or a struct of `bytes` and `path`.
      starts: the first row of each of its row groups.
      modified: when it was written, so that a group that is kept is never taken for that of a newer file.
    """

    path: str
    column: str
    starts: tuple[int, ...]
    modified: int


@dataclasses.dataclass(frozen=True)
class ParquetPictures(Pictures):
    """Pictures in Parquet files, at (n, 2) `places` that are each a position in `shards` and a row of that file."""

    shards: tuple[Shard, ...]
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def read(self, index: int) -> bytes:
        number, row = self.places[index].tolist()
        shard = self.shards[number]
        group = int(np.searchsorted(shard.starts, row, side="right")) - 1
        stored = _row_group(shard, group)[row - shard.starts[group]].as_py()
        if not isinstance(stored, dict):
            return stored or b""
        if stored["bytes"] is None and stored.get("path"):  # The picture was not embedded.
            return (Path(shard.path).parent / str(stored["path"])).read_bytes()
        return stored["bytes"] or b""

    def take(self, rows: np.ndarray) -> "ParquetPictures":
        return ParquetPictures(self.shards, self.places[rows])


_lock = threading.Lock()
_groups: collections.OrderedDict[tuple[str, int, int], Any] = collections.OrderedDict()  # The last used is last.


def _row_group(shard: Shard, group: int) -> Any:
    import pyarrow
    from pyarrow import parquet

    key = (shard.path, shard.modified, group)
    with _lock:
        if key not in _groups:
            try:
                with parquet.ParquetFile(Path(shard.path)) as file:
                    _groups[key] = file.read_row_group(group, [shard.column], use_threads=False).column(0)
            except pyarrow.ArrowException as error:
                raise OSError(f"{shard.path} is damaged: {error}") from error
            while len(_groups) > 1 and sum(each.nbytes for each in _groups.values()) > _KEPT_BYTES:
                _groups.popitem(last=False)
        _groups.move_to_end(key)
        return _groups[key]
