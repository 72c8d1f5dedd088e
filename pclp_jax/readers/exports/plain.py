"""Plain label files: tables, such as Roboflow's, and JSON records."""

import dataclasses
from typing import NoReturn

import numpy as np

from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.reader import JSON_ENDINGS, Reader, ReadingContext
from pclp_jax.readers.tables import label_table, rows

# The metadata of Hugging Face's image folders is a table with a column `file_name`, and is read as such.
HUGGING_FACE_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
# Roboflow exports a folder for each split, with its pictures and one of these files.
ROBOFLOW_FILES = ("_classes.csv", "_annotations.coco.json", "_annotations.csv")
_UNLABELED = "Unlabeled"  # A column of _classes.csv that marks the pictures that have no class.


def _read_table(file: ReadingContext) -> list[Annotations]:
    return label_table.read(*file.table, file.index, file.options)


def _read_roboflow(file: ReadingContext) -> list[Annotations]:
    return list(map(_without_unlabeled, _read_table(file)))


def _without_unlabeled(table: Annotations) -> Annotations:
    columns = tuple(each._replace(role="unused") if each.name == _UNLABELED else each for each in table.schema.columns)
    kept = np.array([name != _UNLABELED for name in table.classes], bool)
    classes = tuple(name for name in table.classes if name != _UNLABELED)
    schema = dataclasses.replace(table.schema, format=ROBOFLOW_READER.name, columns=columns)
    return dataclasses.replace(table, schema=schema, classes=classes, labels=table.labels[:, kept], from_list=None)


def _read_json(file: ReadingContext) -> list[Annotations]:
    def are_records(value: object) -> bool:
        return isinstance(value, list) and all(isinstance(record, dict) for record in value)

    path, document = file.path, file.document
    if isinstance(document, dict) and any(map(file.index.knows, document)):  # It maps each picture's name to its tags.
        document = [{"file": name, "tags": tags} for name, tags in document.items()]
    elif isinstance(document, dict):
        lists = [value for value in document.values() if value and are_records(value)]
        document = lists[0] if len(lists) == 1 else [document]
    if not are_records(document):
        raise UserError(f"{path} is not a labelling tool's export, nor a record for each {file.index.noun}.")
    name = "a Hugging Face image folder" if path.name in HUGGING_FACE_FILES else JSON_READER.name
    return label_table.read(TableSchema(str(path), name), rows.from_records(path, document), file.index, file.options)


def _refuse_xml(file: ReadingContext) -> NoReturn:
    raise UserError(f"{file.path} is not CVAT's XML for images. For a file a picture, name their folder.")


OTHER_XML_READER = Reader("XML", lambda file: file.ending == ".xml", _refuse_xml, "labels", searched=False)
JSON_READER = Reader("JSON records", lambda file: file.ending in JSON_ENDINGS, _read_json, "labels", searched=False)
ROBOFLOW_READER = Reader(
    "a Roboflow export", lambda file: file.path.name == ROBOFLOW_FILES[0], _read_roboflow, "labels", searched=False
)
TABLE_READER = Reader("a table", lambda _: True, _read_table, "labels", searched=False)
