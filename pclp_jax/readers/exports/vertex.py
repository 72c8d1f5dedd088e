"""Vertex AI's and AutoML Vision's files for pictures: JSON Lines, or CSV with no header."""

import re
from collections.abc import Iterable
from typing import Any

from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import annotations, assemble
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import NothingToRead
from pclp_jax.readers.reader import Reader, ReadingContext
from pclp_jax.readers.tables import marks
from pclp_jax.readers.tables.rows import Row

_NO_TAGS = "none_of_the_above"
_USES = assemble.SPLITS | {"": "train", "unassigned": "train"}
_LISTS = ("classificationAnnotations", "boundingBoxAnnotations")


def _recognizes(file: ReadingContext) -> bool:
    """Whether JSON records are a data set's, or a batch prediction's."""
    first = file.records[0] if file.records else {}
    return "imageGcsUri" in first or {"instance", "prediction"} <= first.keys()


def _read(file: ReadingContext) -> Annotations:
    """Reads JSON Lines. A picture with no annotation is unlabelled, and None_of_the_above is no tags."""
    if "imageGcsUri" not in file.records[0]:
        raise NothingToRead(f"{file.path} holds a Vertex AI model's predictions, which are not labels.")

    def entry(record: dict[str, Any]) -> tuple[str, str, list[str]]:
        made = [record.get("classificationAnnotation"), *(each for key in _LISTS for each in record.get(key) or ())]
        use = (record.get("dataItemResourceLabels") or {}).get("aiplatform.googleapis.com/ml_use", "")
        return str(use), str(record["imageGcsUri"]), [str(each["displayName"]) for each in made if each]

    return _annotations(file, map(entry, file.records))


def _recognizes_table(file: ReadingContext) -> bool:
    """Whether each row is an optional split, a gs:// address, and names of classes or a name and a box."""
    entries = list(map(_entry, file.table[1]))
    if not entries or not all(address.startswith("gs://") for _, address, _ in entries):
        return False
    tags = {tag for _, _, each in entries for tag in each}
    return not any(re.search(r"[,;|\[]", tag) for tag in tags) and not all(tag in marks.USUAL for tag in tags)


def _read_table(file: ReadingContext) -> Annotations:
    return _annotations(file, map(_entry, file.table[1]))


def _entry(row: Row) -> tuple[str, str, list[str]]:
    use, address, *cells = row.cells if normalize_name(row.cells[0]) in _USES and row.cells[1:] else ["", *row.cells]
    corners = [cell for cell in cells[1:] if cell]
    is_box = (
        len(cells) > 6 and len(corners) in (4, 8) and all(re.fullmatch(r"[01](\.\d*)?|\.\d+", each) for each in corners)
    )
    return use, address, [cell for cell in (cells[:1] if is_box else cells) if cell]


def _annotations(file: ReadingContext, entries: Iterable[tuple[str, str, list[str]]]) -> Annotations:
    """Builds annotations from the split, address and classes of each entry. The entries of one picture add up."""
    tags: dict[tuple[str, str], list[str]] = {}
    for use, address, classes in entries:
        tags.setdefault((_USES.get(normalize_name(use), "train"), address), []).extend(classes)
    examples = [[tag for tag in each if normalize_name(tag) != _NO_TAGS] if each else None for each in tags.values()]
    roles = [role for role, _ in tags]
    is_divided = set(roles) != {"train"} and file.options.split_column != "none"
    names = file.index.local_names([address for _, address in tags])
    return annotations.from_tags(file.schema, names, examples, file.options, roles=roles if is_divided else ())


READER = Reader("a Vertex AI export", _recognizes, _read, "labels")
TABLE_READER = Reader(READER.name, _recognizes_table, _read_table, "labels", searched=False)
