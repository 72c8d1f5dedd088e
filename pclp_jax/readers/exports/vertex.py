"""Vertex AI's and AutoML Vision's files for pictures: JSON Lines, or CSV with no header."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import annotations, assemble
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import addresses
from pclp_jax.readers.names import Index
from pclp_jax.readers.options import NothingToRead, Options
from pclp_jax.readers.tables import marks
from pclp_jax.readers.tables.rows import Row

_NO_TAGS = "none_of_the_above"
_USES = assemble.SPLITS | {"": "train", "unassigned": "train"}
_LISTS = ("classificationAnnotations", "boundingBoxAnnotations")


def recognizes(records: list[dict[str, Any]]) -> bool:
    """Whether JSON records are a data set's, or a batch prediction's."""
    return bool(records) and ("imageGcsUri" in records[0] or {"instance", "prediction"} <= records[0].keys())


def read(path: Path, records: list[dict[str, Any]], index: Index, options: Options) -> Annotations:
    """A picture with no annotation is unlabelled, and None_of_the_above is no tags."""
    if "imageGcsUri" not in records[0]:
        raise NothingToRead(f"{path} holds a Vertex AI model's predictions, which are not labels.")

    def entry(record: dict[str, Any]) -> tuple[str, str, list[str]]:
        made = [record.get("classificationAnnotation"), *(each for key in _LISTS for each in record.get(key) or ())]
        use = (record.get("dataItemResourceLabels") or {}).get("aiplatform.googleapis.com/ml_use", "")
        return str(use), str(record["imageGcsUri"]), [str(each["displayName"]) for each in made if each]

    return _annotations(path, map(entry, records), index, options)


def recognizes_table(rows: Sequence[Row]) -> bool:
    """Whether each row is an optional split, a gs:// address, and names of classes or a name and a box."""
    entries = list(map(_entry, rows))
    if not entries or not all(address.startswith("gs://") for _, address, _ in entries):
        return False
    tags = {tag for _, _, each in entries for tag in each}
    return not any(re.search(r"[,;|\[]", tag) for tag in tags) and not all(tag in marks.USUAL for tag in tags)


def read_table(path: Path, rows: Sequence[Row], index: Index, options: Options) -> Annotations:
    """As `read`. The rows of one picture add up."""
    return _annotations(path, map(_entry, rows), index, options)


def _entry(row: Row) -> tuple[str, str, list[str]]:
    use, address, *cells = row.cells if normalize_name(row.cells[0]) in _USES and row.cells[1:] else ["", *row.cells]
    corners = [cell for cell in cells[1:] if cell]
    is_box = (
        len(cells) > 6 and len(corners) in (4, 8) and all(re.fullmatch(r"[01](\.\d*)?|\.\d+", each) for each in corners)
    )
    return use, address, [cell for cell in (cells[:1] if is_box else cells) if cell]


def _annotations(
    path: Path, entries: Iterable[tuple[str, str, list[str]]], index: Index, options: Options
) -> Annotations:
    """From the split, the address and the classes of each entry."""
    tags: dict[tuple[str, str], list[str]] = {}
    for use, address, classes in entries:
        tags.setdefault((_USES.get(normalize_name(use), "train"), address), []).extend(classes)
    examples = [[tag for tag in each if normalize_name(tag) != _NO_TAGS] if each else None for each in tags.values()]
    roles = [role for role, _ in tags]
    return annotations.from_tags(
        TableSchema(str(path), "a Vertex AI export"),
        addresses.as_names([address for _, address in tags], index),
        examples,
        options,
        empty_is_explicit=True,
        roles=roles if set(roles) != {"train"} and options.split_column != "none" else (),
    )
