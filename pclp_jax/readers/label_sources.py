"""The key `data.labels`: the files that it names, and handing each to its reader."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.answers import reader
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import coco, text
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import cvat, fiftyone, hugging_face, label_studio, roboflow, sagemaker, vertex, via
from pclp_jax.readers.names import Index
from pclp_jax.readers.options import NothingToRead, Options
from pclp_jax.readers.tables import label_table, rows

WORDS = ("xmp", "folders", "none")  # Values of `data.labels` that are no files.

JSON_ENDINGS = (".json", ".jsonl", ".ndjson", ".manifest")
_SQLITE = b"SQLite format 3\0"


def label_files(setting: str) -> list[Path]:
    """The files that `data.labels` names: one, or several with commas between them. A part may be a pattern."""
    if os.path.exists(os.path.expanduser(setting)):  # noqa: PTH110, PTH111, since Path fails on overlong names.
        return [Path(setting).expanduser()]
    parts = [os.path.expanduser(part.strip()) for part in setting.split(",") if part.strip() not in ("", *WORDS)]  # noqa: PTH111
    matches = ([part] if os.path.exists(part) else sorted(glob.glob(part)) or [part] for part in parts)  # noqa: PTH110, PTH207
    return [Path(path) for paths in matches for path in paths]


def read(path: Path, index: Index, options: Options) -> list[Annotations]:
    """What one label file says about the examples in `index`. Its format is known by its structure."""
    if text.start_of(path, len(_SQLITE)) == _SQLITE:
        return [page_answers(path, index)]
    if text.ending(path) == ".xml":
        root = text.read_xml(path, options.encoding)
        if not cvat.recognizes(root):
            raise UserError(f"{path} is not CVAT's XML for images. For a file a picture, name their folder.")
        return [cvat.read(path, root, options)]
    if text.ending(path) in JSON_ENDINGS:
        try:
            return _from_json(path, text.read_json(path, options.encoding), index, options)
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            raise UserError(f"{path} lacks a part that its format has ({error!r}). Export it again.") from error
    schema, cells = rows.read(path, options)
    table = list(cells)
    if via.recognizes_table(table):
        return [via.read_table(path, table, options)]
    if vertex.recognizes_table(table):
        return [vertex.read_table(path, table, index, options)]
    tables = label_table.read(schema, table, index, options)
    return list(map(roboflow.tidied, tables)) if path.name == roboflow.FILE_NAMES[0] else tables


def is_export(document: Any) -> bool:
    """Whether parsed JSON has the structure of a labelling tool's export."""
    records = _as_records(document)
    in_lines = sagemaker.recognizes(records) or vertex.recognizes(records)
    return in_lines or any(tool.recognizes(document) for tool in (coco, label_studio, fiftyone, via))


def _from_json(path: Path, document: Any, index: Index, options: Options) -> list[Annotations]:
    records = _as_records(document)
    if sagemaker.recognizes(records):
        return [sagemaker.read(path, records, index, options)]
    if vertex.recognizes(records):
        return [vertex.read(path, records, index, options)]
    if records and {"image_id", "category_id", "score"} <= records[0].keys():
        raise NothingToRead(f"{path} holds a model's results in COCO's format, which are not labels.")
    if via.recognizes(document):
        return [via.read(path, document, options)]
    if coco.recognizes(document):
        return [coco.read_annotations(path, document, options)]
    if label_studio.recognizes(document):
        return [label_studio.read(path, document, options)]
    if fiftyone.recognizes(document):
        return [fiftyone.read(path, document, options)]
    if isinstance(document, dict):
        lists = [value for value in document.values() if value and _are_records(value)]
        if len(lists) == 1 and not any(map(index.knows, document)):
            document = lists[0]
        elif any(map(index.knows, document)):  # From each picture's name to its tags.
            document = [{"file": name, "tags": tags} for name, tags in document.items()]
        else:
            document = [document]
    if not _are_records(document):
        raise UserError(f"{path} is not a labelling tool's export, nor a record for each {index.noun}.")
    kind = "a Hugging Face image folder" if path.name in hugging_face.FILE_NAMES else "JSON records"
    return label_table.read(TableSchema(str(path), kind), rows.from_records(path, document), index, options)


def _as_records(document: Any) -> list[dict[str, Any]]:
    """JSON Lines with one line are parsed as that object alone."""
    return [document] if isinstance(document, dict) else document if _are_records(document) else []


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(record, dict) for record in value)


def page_answers(path: Path, index: Index, own_classes: Sequence[str] = ()) -> Annotations:
    """What the file of `pclp label` says. `own_classes` is as for `reader.read_answers`."""
    classes, names, labels, from_list = reader.read_answers(path, index.folder, own_classes)
    schema = TableSchema(str(path), "the answers of `pclp label`")
    return Annotations(schema, classes, names, labels, np.zeros(len(names), bool), overrides=True, from_list=from_list)
