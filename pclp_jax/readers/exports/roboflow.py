"""The reader of Roboflow's exports: a folder for each split, with its pictures and one label file."""

import dataclasses

import numpy as np

from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import plain
from pclp_jax.readers.reader import Reader, ReadingContext

FILE_NAMES = ("_classes.csv", "_annotations.coco.json", "_annotations.csv")
_UNLABELED = "Unlabeled"  # A column of _classes.csv that marks the pictures that have no class.


def _read(file: ReadingContext) -> list[Annotations]:
    return list(map(_without_unlabeled, plain.read_table(file)))


def _without_unlabeled(table: Annotations) -> Annotations:
    columns = tuple(each._replace(role="unused") if each.name == _UNLABELED else each for each in table.schema.columns)
    kept = np.array([name != _UNLABELED for name in table.classes], bool)
    classes = tuple(name for name in table.classes if name != _UNLABELED)
    schema = dataclasses.replace(table.schema, format=READER.name, columns=columns)
    return dataclasses.replace(table, schema=schema, classes=classes, labels=table.labels[:, kept], from_list=None)


READER = Reader("a Roboflow export", lambda file: file.path.name == FILE_NAMES[0], _read, "labels", searched=False)
