"""Input for a saved model, with its features and classes put in the model's order."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from pclp_jax.data import tags
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.pictures import PictureFiles, Pictures
from pclp_jax.data.table import Table, matrix_of
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, joining, label_sources, names, read_dataset, shards, text, tfds
from pclp_jax.readers.exports import keywords
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import rows as tables


def inputs(path: str, options: Options) -> Split:
    """Every row to be predicted. `options.width` is None for a model of pictures."""
    place = Path(path).expanduser()
    if options.width is None and not path.startswith(tfds.PREFIX):
        if files := shards.locate(place, options):
            return shards.pictures(files)
        if place.is_dir():
            found = names.find_pictures(place, options.exclude)
            return assemble.pictures(place, found, np.zeros((len(found), 0)))
        if not place.exists():
            raise UserError(f"{place} does not exist. Check --input.")
        if not names.looks_like_picture(place.name):
            raise UserError(f"The model takes pictures, and {place} is not a picture or a folder.")
        return Split([place.name], PictureFiles([str(place)]), np.zeros((1, 0)))
    _check_kind(path, options)
    dataset = read_dataset(path, dataclasses.replace(options, needs_labels=False, labels=""))
    return _features_in_order(path, dataset, dataset.test or dataset.train, options)


def with_known(path: str, options: Options) -> Split:
    """The rows of `inputs`, with what `options.labels` knows of them as (rows, the model's classes) labels.

    As in `known=` in Python, a tag that a list leaves out is unknown, unless `options` say otherwise.
    """
    rows, place = inputs(path, options), Path(path).expanduser()
    if options.blank_cells == "auto":
        options = dataclasses.replace(options, blank_cells="unknown")
    if options.empty_rows == "auto":
        options = dataclasses.replace(options, empty_rows="unlabeled")
    unknown = np.full((len(rows), len(options.classes)), np.nan, np.float32)
    dataset = Dataset(options.classes, dataclasses.replace(rows, labels=unknown, truth=None))
    folder = None if options.width is not None else place if place.is_dir() else place.parent
    index, unused = names.Index(rows.names, folder, options.name_suffix, options.exclude), list[str]()
    files = []
    if folder and "xmp" in map(str.strip, options.labels.split(",")):
        files.append(keywords.read(folder, rows.names, options, unused, asked=False))
    for known in label_sources.label_files(options.labels):
        if not known.is_file():
            raise UserError(f"The labels {known} do not exist.")
        is_table = text.ending(known) in (*tables.ENDINGS, ".json", ".jsonl")
        if folder is None and (known.samefile(place) or not is_table):
            return dataclasses.replace(dataset.train, labels=_own_labels(known, len(rows), options))
        files += label_sources.read(known, index, options)
    dataset = joining.lay_over(dataset, index, [(dataclasses.replace(file, roles=()), unused) for file in files])
    if unused:
        log.warning("%d rows of the known labels are not used: %s.", len(unused), format_list(unused, 3))
    labels = _classes_in_order(options.labels, dataset.train.labels, dataset.classes, options.classes)
    return dataclasses.replace(dataset.train, labels=labels)


def _own_labels(path: Path, count: int, options: Options) -> np.ndarray:
    """Of a file that holds features too, row for row as `inputs` gives them."""
    dataset = read_dataset(path, dataclasses.replace(options, labels="", table_shape="wide", keeps_order=True))
    rows = dataset.test or dataset.train
    if len(rows) != count:
        raise UserError(f"{path} has labels for {len(rows)} rows, and the input has {count}.")
    return _classes_in_order(str(path), rows.labels, dataset.classes, options.classes)


def labeled(path: str, options: Options) -> Dataset:
    """The labelled rows of each split, with their true labels where the file has candidates too."""
    _check_kind(path, options)
    dataset = read_dataset(path, options)
    if isinstance(dataset.train.inputs, Pictures) != (options.width is None):
        raise UserError(f"The model takes pictures, and {path} is a table.")

    def arranged(rows: Split) -> Split:
        rows = _features_in_order(path, dataset, rows.take(np.flatnonzero(rows.labeled)), options)
        labels = _classes_in_order(path, rows.targets, dataset.classes, options.classes)
        return dataclasses.replace(rows, labels=labels, truth=None)

    return dataclasses.replace(dataset.map(arranged), classes=options.classes)


def _check_kind(path: str, options: Options) -> None:
    if options.width is not None and (Path(path).is_dir() or names.looks_like_picture(path)):
        raise UserError(f"The model takes a table of {options.width} features, and {path} is not one.")


def _features_in_order(path: str, dataset: Dataset, rows: Split, options: Options) -> Split:
    if options.width is None:
        return rows
    features: Any = matrix_of(rows.inputs)
    if options.columns and dataset.columns and dataset.columns != options.columns:
        position = {normalize_name(name): j for j, name in enumerate(dataset.columns)}
        if missing := [name for name in options.columns if normalize_name(name) not in position]:
            raise UserError(f"{path} lacks columns that the model was trained on: {format_list(missing)}.")
        features = features[:, [position[normalize_name(name)] for name in options.columns]]
    if features.shape[1] != options.width:
        raise UserError(f"{path} has {features.shape[1]} features, and the model takes {options.width}.")
    return dataclasses.replace(rows, inputs=Table(features.tocsr() if scipy.sparse.issparse(features) else features))


def _classes_in_order(path: str, labels: np.ndarray, given: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    known = set(map(normalize_name, wanted))
    if known.isdisjoint(map(normalize_name, given)):
        if len(given) == len(wanted) and assemble.numbered(len(given)) in (tuple(given), tuple(wanted)):
            log.warning("The classes of %s are matched to the model's by position.", path)
            return labels
        raise UserError(f"{path} has the classes {format_list(given)}, and the model {format_list(wanted)}.")
    if extra := [name for name in given if normalize_name(name) not in known]:
        log.warning("The model does not know these classes, so they are not used: %s.", format_list(extra))
    return tags.in_order(labels, given, wanted)
