"""Roboflow's exports: a folder for each split, with its pictures and one label file."""

import dataclasses

import numpy as np

from pclp_jax.readers.annotations import Annotations

FILE_NAMES = ("_classes.csv", "_annotations.coco.json", "_annotations.csv")
PATTERNS = tuple(f"*/{name}" for name in FILE_NAMES)
_UNLABELED = "Unlabeled"  # A column of _classes.csv that marks the pictures that have no class.


def tidied(table: Annotations) -> Annotations:
    """What was read from a _classes.csv, without the column that is no class."""
    schema = dataclasses.replace(table.schema, format="a Roboflow export")
    columns = tuple(each._replace(role="unused") if each.name == _UNLABELED else each for each in schema.columns)
    kept = np.array([name != _UNLABELED for name in table.classes], bool)
    classes = tuple(name for name in table.classes if name != _UNLABELED)
    schema = dataclasses.replace(schema, columns=columns)
    return dataclasses.replace(table, schema=schema, classes=classes, labels=table.labels[:, kept], from_list=None)
