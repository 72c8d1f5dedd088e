"""Checks on a reader from outside the package, so that a fault in it gives a message and never a wrong result."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.reader import Reader, ReadingContext


def checked(reader: Any, source: str) -> Reader:
    """Returns the reader with its results checked, and its exceptions as `UserError`s. `source` is for messages."""
    if not isinstance(reader, Reader) or reader.kind not in ("dataset", "labels"):
        raise UserError(f"{source} must be a pclp_jax.readers.Reader of the kind 'dataset' or 'labels'.")

    def call(function: Callable[[ReadingContext], Any], check: Callable[[Any], Any], file: ReadingContext) -> Any:
        try:
            return check(function(file))
        except UserError:
            raise
        except Exception as error:  # The reader is the user's own program.
            fault = f"{type(error).__name__}: {error}"
            raise UserError(f"The reader {reader.name!r} failed on {file.path} ({fault}).") from error

    return dataclasses.replace(
        reader,
        for_pictures=True,
        recognizes=functools.partial(call, reader.recognizes, bool),
        read=functools.partial(call, reader.read, _dataset if reader.kind == "dataset" else _annotations),
    )


def _dataset(dataset: Any) -> Dataset:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"it must return a Dataset, not {type(dataset).__name__}")
    if not len(dataset.train):
        raise ValueError("it found no rows to read")
    classes = _classes(dataset.classes)

    def split(rows: Split) -> Split:
        if not isinstance(rows.inputs, Inputs):
            raise TypeError(f"the inputs must be a Table or PictureFiles, not {type(rows.inputs).__name__}")
        inputs = Table.coerce(rows.inputs.matrix) if isinstance(rows.inputs, Table) and len(rows) else rows.inputs
        groups = None if rows.groups is None else np.asarray(rows.groups, str)
        for what, values in (("inputs", inputs), ("groups", groups)):
            if values is not None and len(values) != len(rows):
                raise ValueError(f"it gives {len(rows)} names and {len(values)} {what}")
        labels = _labels(rows.labels, len(rows), len(classes))
        truth = None if rows.truth is None else _labels(rows.truth, len(rows), len(classes))
        from_list = None if rows.from_list is None else _labels(rows.from_list, len(rows), len(classes)) == 1
        return Split(list(map(str, rows.names)), inputs, labels, truth, groups, from_list)

    dataset = dataset.map(split)
    parts = [rows.inputs for rows in (dataset.train, dataset.val, dataset.test) if rows]
    widths = {part.matrix.shape[1] if isinstance(part, Table) else None for part in parts}
    if len(widths | ({len(dataset.columns)} if dataset.columns else set())) > 1:
        raise ValueError("its splits and its `columns` differ in their kind of input or their number of features")
    return dataclasses.replace(dataset, classes=classes, columns=tuple(dataset.columns) if dataset.columns else None)


def _annotations(file: Any) -> list[Annotations]:
    if isinstance(file, list):
        return [each for part in file for each in _annotations(part)]
    if not isinstance(file, Annotations):
        raise TypeError(f"it must return `file.annotations(tags)`, not {type(file).__name__}")
    classes = _classes(file.classes)
    labels = _labels(file.labels, len(file.names), len(classes))
    return [dataclasses.replace(file, classes=classes, names=list(map(str, file.names)), labels=labels)]


def _classes(names: Any) -> tuple[str, ...]:
    classes = tuple(names)
    if isinstance(names, str) or not all(isinstance(name, str) and name.strip() for name in classes):
        raise TypeError(f"the classes must be a sequence of names that are not blank, not {names!r:.80}")
    assemble.check_names("The reader's result", classes)
    return tuple(map(str, classes))


def _labels(values: Any, rows: int, classes: int) -> np.ndarray:
    limits.check_labels("The reader's result", rows, classes)
    labels = np.array(values, np.float32)
    if labels.shape != (rows, classes):
        raise ValueError(f"the labels have the shape {labels.shape}, and there are {rows} rows and {classes} classes")
    if wrong := sorted(set(np.unique(labels[~np.isnan(labels)]).tolist()) - {0, 1}):
        raise ValueError(f"labels must be 1, 0 or NaN for unknown, not {format_list(wrong)}")
    return labels
