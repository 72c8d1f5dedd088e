"""Helpers with which the readers put names, pictures, labels and splits together."""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.data.schema import TableSchema, two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers.options import Options

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def numbered(count: int) -> tuple[str, ...]:
    """Returns the names 0, 1, 2, ... for classes or rows that have none."""
    return tuple(map(str, range(count)))


def check_names(source: object, classes: Sequence[str]) -> None:
    """Refuses class names that differ only in case or spacing."""
    counts = collections.Counter(map(normalize_name, classes))
    if twice := [name for name, count in counts.items() if count > 1]:
        raise UserError(f"{source} names a class more than once: {format_list(twice)}. Rename or merge them.")


def pictures(folder: Path, names: Sequence[str], labels: np.ndarray) -> Split:
    """Returns the rows for the pictures that have these names below `folder`."""
    paths = [os.path.join(folder, name) for name in names]  # noqa: PTH118, which is far quicker.
    return Split(list(names), PictureFiles(paths), np.asarray(labels, np.float32))


def by_role(classes: Sequence[str], rows: Split, roles: np.ndarray) -> Dataset:
    """Divides rows into "train", "val" and "test"."""
    if (roles == "train").all():
        return Dataset(tuple(classes), rows)
    train, val, test = (rows.take(np.flatnonzero(roles == role)) for role in ("train", "val", "test"))
    return Dataset(tuple(classes), train, val or None, test or None)


def role_in(name: str) -> str | None:
    """Returns the split that a file or folder is named for, as train2017 and val_list.txt are."""
    roles = {SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLITS}
    return roles.pop() if len(roles) == 1 else None


def val_as_test(rows: Split, roles: np.ndarray) -> np.ndarray:
    """Returns the splits of an export's rows. With no labelled test rows its `val` is scored, as on VOC and COCO."""
    if ((roles == "test") & rows.labeled).any():
        return roles
    return np.where(roles == "val", "test", "train")


def empty_rows(source: object, empty: np.ndarray, explicit: bool, options: Options) -> str:
    """Decides what rows with nothing in them mean: "negative", "unlabeled", or "" if there are none.

    Args:
      source: the file, for messages.
      empty: whether each of its rows is such a one.
      explicit: the file has another way to say "no tags".
      options: `empty_rows` settles it.

    Raises:
      UserError: nothing says which they are.
    """
    if not empty.any():
        return ""
    if options.empty_rows != "auto":
        return options.empty_rows
    if explicit or empty.all() or options.blank_cells == "unknown":
        return "unlabeled"
    readings = {
        "empty_rows=unlabeled": "they are not labelled yet",
        "empty_rows=negative": "they were looked at, and have none of the classes",
    }
    raise two_readings(source, f"{empty.sum()} of its {len(empty)} rows have no tag", readings)


def check_groups(dataset: Dataset, options: Options) -> None:
    """Refuses a `data.group_column` that none of the tables has. Input for a saved model may lack it."""
    if options.group_column in ("", "none") or options.classes or not options.needs_labels:
        return
    if not any(schema.having("group") for schema in dataset.schemas):
        titles = [each.name for schema in dataset.schemas for each in schema.columns if each.name]
        others = [each.name for schema in dataset.schemas for each in schema.having("id", "unused") if each.name]
        has = (
            f"It has {format_list(list(dict.fromkeys([*others, *titles])))}." if titles else "It has no named columns."
        )
        raise UserError(f"data.group_column: the data has no column {options.group_column!r} to group by. {has}")


def described(dataset: Dataset, schema: TableSchema) -> Dataset:
    """Returns the data set with this one schema, which shows its first training rows."""
    shown = schema.showing(dataset.train.names, dataset.classes, dataset.train.labels)
    return dataclasses.replace(dataset, schemas=(shown,))


def first_folder(root: Path, *names: str) -> Path | None:
    """Returns the first of these names that is a folder below `root`."""
    return next((root / name for name in names if (root / name).is_dir()), None)
