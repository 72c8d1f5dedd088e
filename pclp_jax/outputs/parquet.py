"""Writing a table of predictions as Parquet."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pclp_jax import _files
from pclp_jax.outputs import tables

_GROUP_CELLS, _GROUP_ROWS = 2**18, 2**13  # The limits of a row group, which is in memory until it is written.


def write(path: Path, header: Sequence[str], rows: tables.Rows) -> None:
    """Streams rows of a name, probabilities, a list of tags and their origin. The numbers are those of a CSV file.

    The columns' types are fixed, so that the files of shards have one schema even where one has no rows or no tags.
    """
    kinds = [pa.string(), *[pa.float64()] * (len(header) - 3), pa.list_(pa.string()), pa.string()]
    schema, remaining = pa.schema(list(zip(header, kinds, strict=True))), map(tables.expand, rows)
    size = max(1, min(_GROUP_ROWS, _GROUP_CELLS // len(header)))
    with _files.atomic(path) as scratch, scratch.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
        while group := list(itertools.islice(remaining, size)):
            names, *others = zip(*group, strict=True)
            # A file's name need not be valid Unicode.
            writer.write_table(
                pa.table([[name.encode(errors="backslashreplace") for name in names], *others], schema=schema)
            )
