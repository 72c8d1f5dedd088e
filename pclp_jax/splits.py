"""From a config to the rows that a run may see."""

import dataclasses
import logging
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from pclp_jax import files
from pclp_jax.data import scenes
from pclp_jax.data.dataset import Dataset, hide_labels, hold_out
from pclp_jax.data.readers import Options, read_dataset
from pclp_jax.data.readers.options import some
from pclp_jax.errors import UserError

SCENES = "generated:scenes"
READING = ("labels", "skip_bad", "empty_rows", "blank_cells", "label_columns", "difficult")

log = logging.getLogger("pclp_jax")


def read(config: ConfigDict, workdir: Path | None = None) -> Dataset:
    """The data as its files have it. Generated scenes are first written into the workdir."""
    path = config.data.path
    if path == SCENES:
        path = (workdir or files.cache_root()) / "scenes"
        if not path.exists():
            scenes.write(path)
    return read_dataset(path, Options(**{name: config.data[name] for name in READING}))


def divide(dataset: Dataset, config: ConfigDict) -> Dataset:
    """Sets test and validation rows aside and hides labels, as `config.data` asks."""
    data, train, val, test = config.data, dataset.train, dataset.val, dataset.test
    if test is None and data.test_fraction:
        train, test = hold_out(train, data.test_fraction, config.seed)
    if data.labeled_fraction < 1 and train.labeled.any():
        train = hide_labels(train, data.labeled_fraction, config.seed)
    if val is None and data.val_fraction:
        train, val = hold_out(train, data.val_fraction, config.seed)
    if data.clean_val:
        if val is None or val.truth is None:
            raise UserError("data.clean_val needs a file with both candidates and true labels, and data.val_fraction.")
        val = dataclasses.replace(val, labels=val.truth)
    val, test = (part and (part.take(np.flatnonzero(part.labeled)) or None) for part in (val, test))
    return dataclasses.replace(dataset, train=train, val=val, test=test)


def check_trainable(dataset: Dataset) -> None:
    labels, classes = dataset.train.labels, np.array(dataset.classes)
    if dataset.train.labeled.sum() < 2 or not (labels == 1).any():
        raise UserError(
            f"Training needs at least two labelled rows and one positive label. The data has "
            f"{dataset.train.labeled.sum()} labelled training rows, with {(labels == 1).sum()} positives."
        )
    if len(unseen := classes[~(labels == 1).any(axis=0)]):
        log.warning("These classes have no labelled positive, so they are never predicted: %s.", some(list(unseen), 20))
    if len(constant := classes[(labels == 1).any(axis=0) & ~(labels == 0).any(axis=0)]):
        log.warning("These classes have no labelled negative, so they cannot be learned: %s.", some(list(constant), 20))
