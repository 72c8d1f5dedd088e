"""Reads the rows of a run, and checks that something can be learned from them."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax import _files, encoders
from pclp_jax.config.settings import Settings
from pclp_jax.data import misspellings, scenes
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.settings import DataSettings
from pclp_jax.data.texts import Texts
from pclp_jax.errors import UserError, format_list
from pclp_jax.pipeline.inputs import encoder_class
from pclp_jax.readers import download, options_from, read_dataset

log = logging.getLogger("pclp_jax")


def input_kind(settings: Settings) -> type[Inputs] | None:
    """The kind of input as which a run's files are read, or None if the data itself decides."""
    return Texts if encoders.takes_texts(settings.backbone) else None


def read(
    data: DataSettings, workdir: Path | None = None, answers: Sequence[Path] = (), takes: type[Inputs] | None = None
) -> Dataset:
    """The data as its files have it.

    Args:
      workdir: where generated scenes are written first; by default the cache.
      answers: a run's own lists, oldest first. What a person answered in them is laid over the training rows.
      takes: the run's `input_kind`.
    """
    options = options_from(dataclasses.asdict(data), answers=tuple(map(str, answers)), takes=takes)
    if data.path not in scenes.KINDS:
        return read_dataset(download.locate(data.path, allowed=data.download), options)
    folder = (workdir or _files.cache_root()) / data.path.removeprefix("generated:")
    if not folder.exists():
        scenes.write(folder, kind=scenes.KINDS[data.path])
    return read_dataset(folder, options)


def check_trainable(settings: Settings, dataset: Dataset) -> None:
    """Refuses divided data that the method cannot learn from, and warns of whatever else would spoil the result.

    No feature is computed for that.
    """
    if not len(dataset.train):
        raise UserError("The data has no training rows.")
    encoder_class(settings, dataset).check_trainable(dataset)
    misspellings.warn_of_misspellings(dataset)
    if settings.precision and not settings.method.solves and dataset.val is None:
        raise UserError(
            f"precision={settings.precision:g} needs held-out scores, which {settings.method_name} does not give. "
            "Set data.val_fraction, or use the config tagger or fast."
        )
    if settings.method.needs_labels:
        _check_labels(dataset)
    if not dataset.train.labeled.any():
        settings.method.check_names(dataset.classes, dataset.descriptions, dataset.train.inputs)


def _check_labels(dataset: Dataset) -> None:
    labels, classes = dataset.train.labels, np.array(dataset.classes)
    has_pictures = isinstance(dataset.train.inputs, Pictures)
    has_positive = (labels == 1).any(axis=0)
    if dataset.train.labeled.sum() < 2 or not has_positive.any():
        raise UserError(
            f"Training needs at least two labelled rows and one positive label. The data has "
            f"{dataset.train.labeled.sum()} labelled training rows, with {(labels == 1).sum()} positives."
            + (" --config=tagger needs only the names of the classes." if has_pictures else "")
        )
    if (labels == 1).all():
        raise UserError("Every row has every class, so nothing can be learned. Add rows that lack some.")
    if unseen := classes[~has_positive].tolist():
        log.warning(
            "These classes have no labelled positive, so they are never predicted: %s.", format_list(unseen, 20)
        )
    if constant := classes[(labels[dataset.train.labeled] == 1).all(axis=0) & (labels == 0).any()].tolist():
        log.warning(
            "These classes have no labelled negative, so they cannot be learned: %s.", format_list(constant, 20)
        )
