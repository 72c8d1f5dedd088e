"""Label files that no other tool's reader claims: tables, JSON records and the answers of `pclp label`."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from pclp_jax.answers import reader
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import text
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.reader import JSON_ENDINGS, Reader, ReadingContext
from pclp_jax.readers.tables import label_table, rows

# The metadata of Hugging Face's image folders is a table with a column `file_name`, and is read as such.
HUGGING_FACE_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_SQLITE = b"SQLite format 3\0"


def page_answers(file: ReadingContext, own_classes: Sequence[str] = ()) -> Annotations:
    """Reads the file of `pclp label`. `reader.read_answers` says what `own_classes` are."""
    classes, names, labels, from_list = reader.read_answers(file.path, file.index.folder, own_classes)
    schema = TableSchema(str(file.path), PAGE_READER.name)
    return Annotations(schema, classes, names, labels, np.zeros(len(names), bool), overrides=True, from_list=from_list)


def read_table(file: ReadingContext) -> list[Annotations]:
    """Reads a table that names an example in each row."""
    return label_table.read(*file.table, file.index, file.options)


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


def _is_sqlite(file: ReadingContext) -> bool:
    return not file.path.is_dir() and text.start_of(file.path, len(_SQLITE)) == _SQLITE


PAGE_READER = Reader("the answers of `pclp label`", _is_sqlite, page_answers, "labels", searched=False)
OTHER_XML_READER = Reader("XML", lambda file: file.ending == ".xml", _refuse_xml, "labels", searched=False)
JSON_READER = Reader("JSON records", lambda file: file.ending in JSON_ENDINGS, _read_json, "labels", searched=False)
TABLE_READER = Reader("a table", lambda _: True, read_table, "labels", searched=False)
