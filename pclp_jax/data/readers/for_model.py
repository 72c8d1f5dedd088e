"""Input for a saved model, with its features and classes put in the model's order."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from pclp_jax.data.dataset import Dataset, PictureFiles, Split
from pclp_jax.data.readers import arrays, assemble, folder, names, read_dataset, tfds
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.data.readers.text import fold
from pclp_jax.errors import UserError


def inputs(path: str, options: Options) -> Split:
    """Every row to be predicted. `options.width` is None for a model of pictures."""
    place = Path(path).expanduser()
    if options.width is None and not path.startswith(tfds.PREFIX):
        if place.is_dir():
            found = folder.find_pictures(place)
            return assemble.pictures(place, found, np.zeros((len(found), 0)))
        if not place.exists():
            raise UserError(f"{place} does not exist. Check --input.")
        if not names.looks_like_picture(place.name):
            raise UserError(f"The model takes pictures, and {place} is not a picture or a folder.")
        return Split([place.name], PictureFiles([str(place)]), np.zeros((1, 0)))
    _check_kind(path, options)
    dataset = read_dataset(path, dataclasses.replace(options, needs_labels=False))
    return _in_order(path, dataset, dataset.test or dataset.train, options)


def labeled(path: str, options: Options) -> Split:
    """The rows to be scored: the test split if there is one, and otherwise every labelled row."""
    _check_kind(path, options)
    dataset = read_dataset(path, options)
    if dataset.has_pictures != (options.width is None):
        raise UserError(f"The model takes pictures, and {path} is a table.")
    rows = dataset.test or dataset.train or dataset.val
    if rows is None or not rows.labeled.any():
        raise UserError(f"{options.labels or path} has no labelled rows to score.")
    rows = _in_order(path, dataset, rows.take(np.flatnonzero(rows.labeled)), options)
    labels = _classes_in_order(path, rows.targets, dataset.classes, options.classes)
    return Split(rows.names, rows.inputs, labels)


def _check_kind(path: str, options: Options) -> None:
    if options.width is not None and (Path(path).is_dir() or names.looks_like_picture(path)):
        raise UserError(f"The model takes a table of {options.width} features, and {path} is not one.")


def _in_order(path: str, dataset: Dataset, rows: Split, options: Options) -> Split:
    if options.width is None:
        return rows
    features: Any = rows.inputs
    if options.columns and dataset.columns and dataset.columns != options.columns:
        position = {fold(name): j for j, name in enumerate(dataset.columns)}
        if missing := [name for name in options.columns if fold(name) not in position]:
            raise UserError(f"{path} lacks columns that the model was trained on: {some(missing)}.")
        features = features[:, [position[fold(name)] for name in options.columns]]
    if features.shape[1] != options.width:
        raise UserError(f"{path} has {features.shape[1]} features, and the model takes {options.width}.")
    return dataclasses.replace(rows, inputs=features.tocsr() if scipy.sparse.issparse(features) else features)


def _classes_in_order(path: str, labels: np.ndarray, given: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    position = {fold(name): j for j, name in enumerate(given)}
    if not position.keys() & set(map(fold, wanted)):
        if len(given) == len(wanted) and arrays.numbered(len(given)) in (tuple(given), tuple(wanted)):
            log.warning("The classes of %s are matched to the model's by position.", path)
            return labels
        raise UserError(f"{path} has the classes {some(given)}, and the model {some(wanted)}.")
    if extra := [name for name in given if fold(name) not in set(map(fold, wanted))]:
        log.warning("The model does not know these classes, so they are not scored: %s.", some(extra))
    padded = np.column_stack([labels, np.full(len(labels), np.nan, np.float32)])
    return padded[:, [position.get(fold(name), -1) for name in wanted]]
