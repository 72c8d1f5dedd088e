"""From a config to the rows that a run may see."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from pclp_jax import files
from pclp_jax.data import audit, download, scenes
from pclp_jax.data.dataset import Dataset, Split, hide_labels, hold_out
from pclp_jax.data.layout import some
from pclp_jax.data.readers import Options, read_dataset
from pclp_jax.errors import UserError

SCENES = "generated:scenes"

log = logging.getLogger("pclp_jax")


def read(config: ConfigDict, workdir: Path | None = None, answers: Sequence[Path] = ()) -> Dataset:
    """The data as its files have it.

    Args:
      config: its section `data` says what to read, and how.
      workdir: where generated scenes are written first; by default the cache.
      answers: a run's own lists, oldest first. What a person answered in them is laid over the training rows.
    """
    options = Options.from_settings(config.data.to_dict(), answers=tuple(map(str, answers)))
    if config.data.path != SCENES:
        return read_dataset(download.locate(config.data.path, allowed=config.data.download), options)
    folder = (workdir or files.cache_root()) / "scenes"
    if not folder.exists():
        scenes.write(folder)
    return read_dataset(folder, options)


def divide(dataset: Dataset, config: ConfigDict) -> Dataset:
    """Sets test and validation rows aside and hides labels, as `config.data` asks."""
    data, train, val, test = config.data, dataset.train, dataset.val, dataset.test
    if test is None and data.test_fraction:
        train, test = hold_out(train, data.test_fraction, config.seed)
    if data.labeled_fraction < 1 and train.labeled.any():
        train = hide_labels(train, data.labeled_fraction, config.seed)
    if data.labeled_fraction == 0:
        val = None  # Its labels would calibrate a model that is said to have seen none.
    if data.unknown_as_absent:
        train, val = _unknown_as_absent(train), val and _unknown_as_absent(val)
    if val is None and data.val_fraction:
        train, val = hold_out(train, data.val_fraction, config.seed)
    if data.clean_val:
        if val is None or val.truth is None:
            raise UserError("data.clean_val needs a file with both candidates and true labels, and data.val_fraction.")
        val = dataclasses.replace(val, labels=val.truth)
    return dataclasses.replace(dataset, train=train, val=_labeled_part(val), test=_labeled_part(test))


def _unknown_as_absent(split: Split) -> Split:
    return dataclasses.replace(
        split, labels=np.where(split.labeled[:, None], np.nan_to_num(split.labels), split.labels)
    )


def _labeled_part(split: Split | None) -> Split | None:
    return split.take(np.flatnonzero(split.labeled)) if split and split.labeled.any() else None


def check_trainable(dataset: Dataset, needs_labels: bool = True) -> None:
    """Refuses labels that nothing can be learned from, and warns of whatever else would spoil the result.

    Args:
      dataset: the rows, after `divide`.
      needs_labels: False for a method that can work from class names alone.
    """
    labels, classes = dataset.train.labels, np.array(dataset.classes)
    if not len(dataset.train):
        raise UserError("The data has no training rows.")
    audit.warn(dataset)
    if not needs_labels:
        return
    has_positive, has_negative = (labels == 1).any(axis=0), (labels == 0).any(axis=0)
    if dataset.train.labeled.sum() < 2 or not has_positive.any():
        raise UserError(
            f"Training needs at least two labelled rows and one positive label. The data has "
            f"{dataset.train.labeled.sum()} labelled training rows, with {(labels == 1).sum()} positives."
            + (" --config=tagger needs only the names of the classes." if dataset.has_pictures else "")
        )
    if not has_negative.any():
        raise UserError(
            "The labels hold only positives and unknowns, so a model would give every class to every row. Mark some "
            "classes as absent, or set data.unknown_as_absent=True to train as if a labelled row lacked the classes "
            "that it leaves unknown. Its scores then count each missing positive as an error."
        )
    if unseen := classes[~has_positive].tolist():
        log.warning("These classes have no labelled positive, so they are never predicted: %s.", some(unseen, 20))
    if constant := classes[has_positive & ~has_negative].tolist():
        log.warning("These classes have no labelled negative, so they cannot be learned: %s.", some(constant, 20))
