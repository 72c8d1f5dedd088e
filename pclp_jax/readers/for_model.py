"""Input for a saved model, with its features and classes put in the model's order."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from pclp_jax.data import tags
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table, matrix_of
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, joining, label_sources, loading, names
from pclp_jax.readers.exports import keywords
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import rows as tables


def inputs(path: str, options: Options) -> Split:
    """Reads a data set that `bulk` cannot stream. `options.takes` is the model's kind of input."""
    dataset = _read(path, dataclasses.replace(options, needs_labels=False, labels=""))
    return features_in_order(path, dataset, dataset.test or dataset.train, options)


def wanted(options: Options) -> str:
    """Says what the model takes, as in "pictures"."""
    assert options.takes is not None
    return f"a table of {options.width} features" if options.width else options.takes.kind


def _read(path: str, options: Options) -> Dataset:
    """Reads a data set, and refuses one that holds another kind of input than the model takes."""
    assert options.takes is not None
    # A folder that no format claims would be searched for pictures, and all of them checked.
    if options.width and (Path(path).is_dir() or names.looks_like_picture(path)):
        source = loading.context(path, options, log.warning)
        if not loading.reader_of(source, for_pictures=True):
            raise UserError(f"The model takes {wanted(options)}, and {path} is not one.")
    dataset = loading.read_dataset(path, options)
    if not isinstance(dataset.train.inputs, options.takes):
        raise UserError(f"The model takes {wanted(options)}, and {path} holds {dataset.train.inputs.kind}.")
    return dataset


def with_known(path: str, options: Options, rows: Split, folder: Path | None = None) -> Split:
    """Returns `rows`, which were read from `path`, with what `options.labels` knows of the model's classes.

    As in `known=` in Python, a tag that a list leaves out is unknown, unless `options` say otherwise. If the examples
    are files, `folder` is where they lie.
    """
    place = Path(path).expanduser()
    if options.blank_cells == "auto":
        options = dataclasses.replace(options, blank_cells="unknown")
    if options.empty_rows == "auto":
        options = dataclasses.replace(options, empty_rows="unlabeled")
    unknown = np.full((len(rows), len(options.classes)), np.nan, np.float32)
    dataset = Dataset(options.classes, dataclasses.replace(rows, labels=unknown, truth=None))
    texts = rows.inputs.all_texts()
    index = names.Index(rows.names, folder, options.name_suffix, options.exclude, options.reads_texts, texts)
    unused: list[str] = []
    source = loading.context(folder or place, options, unused.append)
    files = []
    if folder and "xmp" in label_sources.words_in(options.labels):
        files.append(keywords.read(source, rows.names, asked=False))
    for known in label_sources.label_files(options.labels):
        file = source.at(known, index=index)
        if not (known.is_file() or (known.is_dir() and label_sources.is_export(file))):
            raise UserError(f"The labels {known} do not exist.")
        is_table = file.ending in (*tables.ENDINGS, ".json", ".jsonl")
        if folder is None and (known.samefile(place) or not (is_table or label_sources.is_export(file))):
            return dataclasses.replace(dataset.train, labels=_own_labels(known, len(rows), options))
        files += label_sources.read(file)
    dataset = joining.lay_over(dataset, index, [(dataclasses.replace(file, roles=()), unused.append) for file in files])
    if unused:
        log.warning("%d rows of the known labels are not used: %s.", len(unused), format_list(unused, 3))
    labels = _classes_in_order(options.labels, dataset.train.labels, dataset.classes, options.classes)
    return dataclasses.replace(dataset.train, labels=labels)


def _own_labels(path: Path, count: int, options: Options) -> np.ndarray:
    """Returns the labels of a file that holds features too, row for row as `inputs` gives them."""
    dataset = loading.read_dataset(path, dataclasses.replace(options, labels="", table_shape="wide", keeps_order=True))
    rows = dataset.test or dataset.train
    if len(rows) != count:
        raise UserError(f"{path} has labels for {len(rows)} rows, and the input has {count}.")
    return _classes_in_order(str(path), rows.labels, dataset.classes, options.classes)


def labeled(path: str, options: Options) -> Dataset:
    """Returns the labelled rows of each split, with their true labels where the file has candidates too."""
    dataset = _read(path, options)

    def arranged(rows: Split) -> Split:
        rows = features_in_order(path, dataset, rows.take(np.flatnonzero(rows.labeled)), options)
        labels = _classes_in_order(path, rows.targets, dataset.classes, options.classes)
        return dataclasses.replace(rows, labels=labels, truth=None)

    return dataclasses.replace(dataset.map(arranged), classes=options.classes)


def features_in_order(path: str, dataset: Dataset, rows: Split, options: Options) -> Split:
    """Returns `rows` with the model's features in its order, if it takes a fixed number of them."""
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
