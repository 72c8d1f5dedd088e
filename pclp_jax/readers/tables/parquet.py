"""The cells of a Parquet file, as text."""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pclp_jax.data import limits, memory
from pclp_jax.errors import UserError
from pclp_jax.readers.tables import marks, workbooks

BUFFER_BYTES = 2**16
"""How much of a column is read at a time. With no buffer, pyarrow reads a whole row group's."""
_BATCH_VALUES = 100_000
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_LABELS_TITLE = re.compile(r"(?i).*(label|tag|class|target|categor).*|y")
_to_json = functools.partial(json.dumps, ensure_ascii=False, default=str)


def cells(path: Path, streamed: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yields the titles on line 0, and row n on line n. A vector, such as an embedding, gets a column an entry.

    The limits on size do not apply to rows that are `streamed`.
    """
    try:
        with path.open("rb") as stream:
            yield from _cells(path, pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False), streamed)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path} is no readable Parquet file ({error}).") from error


def _cells(path: Path, file: pq.ParquetFile, streamed: bool) -> Iterator[tuple[int, list[str]]]:
    # Bytes are no cells. Of a picture as Hugging Face stores it, only the path is read.
    leaves = [j for j, leaf in enumerate(file.schema) if not _holds_bytes(leaf)]
    values = _checked_size(path, file.metadata, leaves, streamed)
    wanted = [file.schema.column(j).path for j in leaves] if len(leaves) < len(file.schema) else None
    rows_at_once = max(1, _BATCH_VALUES * file.metadata.num_rows // max(values, 1))
    class_names = _class_names(file.schema_arrow.metadata or {})
    widths = _vector_widths(file, rows_at_once)
    line = characters = 0
    for batch in file.iter_batches(rows_at_once, columns=wanted, use_threads=False):
        named = list(zip(batch.schema.names, batch.columns, strict=True))
        if line == 0:
            yield 0, [title for name, _ in named for title in _titles(name, widths.get(name))]
        kinds = [(_is_list(column.type), class_names.get(name), widths.get(name)) for name, column in named]
        for row in zip(*(column.to_pylist() for _, column in named), strict=True):
            line += 1
            try:
                written = [cell for value, kind in zip(row, kinds, strict=True) for cell in _as_cells(value, *kind)]
            except ValueError as error:
                raise UserError(f"{path}, row {line}: {error}.") from error
            characters += sum(map(len, written))
            yield line, written
        limits.check(path, "or more characters when unpacked", characters, limits.TEXT_BYTES)
        if streamed:
            characters = 0


def _holds_bytes(leaf: Any) -> bool:
    return leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE" and leaf.path.endswith(".bytes")


def _checked_size(path: Path, metadata: Any, leaves: Sequence[int], streamed: bool) -> int:
    """Returns the number of values in these columns, after applying the limits to what the file's footer declares."""
    limits.check(path, "columns", metadata.num_columns, limits.FEATURES)
    groups = [[metadata.row_group(group).column(j) for j in leaves] for group in range(metadata.num_row_groups)]
    values = sum(chunk.num_values for group in groups for chunk in group)
    if streamed:
        return values
    limits.check(path, "rows", metadata.num_rows, limits.ROWS)
    sizes = [sum(chunk.total_uncompressed_size for chunk in group) for group in groups]
    limits.check(path, "values", values, limits.CELLS)
    limits.check(path, "bytes when unpacked", sum(sizes), limits.TEXT_BYTES)
    memory.require(max(sizes, default=0) + 4 * values, f"Reading {path}", "Use fewer rows or columns.")
    return values


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Returns the class names of each column that Hugging Face declares as a ClassLabel, or as a list of them."""
    try:
        features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        found = {}
        for name, feature in features.items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if inner.get("_type") == "ClassLabel":
                found[name] = list(map(str, inner["names"]))
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError) as error:
        raise OSError(f"its Hugging Face metadata is damaged: {error!r}") from error
    return found


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _vector_widths(file: pq.ParquetFile, rows_at_once: int) -> dict[str, int]:
    """Returns the length of the first list in each column of fractions, but for marks under a title like `labels`."""
    widths = {}
    for field in file.schema_arrow:
        is_vector = _is_list(field.type) and pa.types.is_floating(field.type.value_type)
        if is_vector and not _LABELS_TITLE.fullmatch(field.name):
            batches = file.iter_batches(rows_at_once, columns=[field.name])
            widths[field.name] = next((len(each) for batch in batches for each in batch[0].drop_null() if len(each)), 0)
    return widths


def _titles(name: str, width: int | None) -> list[str]:
    if width is not None:
        return [f"{name}_{j}" for j in range(width)]
    return ["" if _PANDAS_INDEX.fullmatch(name) else name]


def _as_cells(value: Any, is_list: bool, class_names: list[str] | None, width: int | None) -> list[str]:
    """Turns one value into its cells: `width` of them for a vector, and otherwise one."""
    if width is not None:
        if value and len(value) != width:
            raise ValueError(f"a list has {len(value)} numbers, and the first of its column {width}")
        return list(map(workbooks.as_text, value)) if value else [""] * width
    if is_list and value is None:
        return ["?"]  # Where [] is the way to say "no tags", null says that the row is not labelled.
    if is_list:
        return [_to_json(value if class_names is None else [_class_name(each, class_names) for each in value])]
    if class_names is not None:
        name = _class_name(value, class_names)
        # As a list, a name is never divided at its commas or spaces.
        return [name if name.isalnum() or name in marks.USUAL else _to_json([name])]
    if isinstance(value, dict):
        return [value["path"] or "" if set(value) == {"path"} else _to_json(value)]
    return [value.decode(errors="replace") if isinstance(value, bytes) else workbooks.as_text(value)]


def _class_name(number: int | None, names: list[str]) -> str:
    if number is None or number < 0:  # Hugging Face writes -1 where the label is withheld.
        return "?"
    if number >= len(names):
        raise ValueError(f"it has the class {number}, and only {len(names)} are named")
    return names[number]
