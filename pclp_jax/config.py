"""The base config, each field explained, and its validation. Configs in `configs/` start from `base()`."""

import dataclasses
import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from pclp_jax.errors import UserError
from pclp_jax.methods import METHODS
from pclp_jax.methods.base import Method
from pclp_jax.nets.backbones import BACKBONES, STAGES


def base() -> ConfigDict:
    """The defaults suit a table or a frozen backbone. A method with settings has a section of its name."""
    sections = {name: dataclasses.asdict(method()) for name, method in METHODS.items()}
    settings = {
        "seed": 1,  # The split and all other randomness.
        "method": "pclp",
        "prior": "scm",  # Of `pclp` and `pclp_direct`: scm, factorized, or none for no generative term.
        "alpha": 1.0,  # The weight of pseudo-labels in the predictor's loss, Eq. 1.
        "data": {
            "path": "",  # A folder or a file; or tfds:voc/2012; or generated:scenes.
            "labels": "",  # For a folder of pictures: a table, a COCO JSON file or a folder of YOLO files.
            "label_columns": "",  # A table's labels: names, patterns, or a count from the start (6) or the end (-6).
            "empty_rows": "auto",  # A row with no tag at all: negative, unlabeled, or auto.
            "blank_cells": "auto",  # A blank cell in a row that has others filled: negative, unknown, or auto.
            "difficult": "absent",  # A VOC class with only difficult objects: absent, unknown or present.
            "skip_bad": False,  # Leave out missing or broken pictures and contradictory rows, with a count.
            "labeled_fraction": 1.0,  # For benchmarks: hide the other training labels.
            "test_fraction": 0.0,  # Where the data has no test rows: set this share of the labelled ones aside.
            "val_fraction": 0.0,  # The same for validation rows, which serve selection and calibration.
            "clean_val": False,  # Where a file has candidates and truth: validation rows get their true labels.
            "workers": 0,  # Processes that decode and augment pictures. 0 uses threads.
        },
        "backbone": {
            "name": "dinov2_small",  # resnet50, resnet18, dinov2_small, or tiny (no pretrained weights).
            "frozen": True,  # Compute features once and cache them, instead of training the backbone.
            "weights": "",  # A hub name or a local path. Empty is the default; "random" is none.
            "image_size": 224,  # Pictures are squashed to this side.
            "frozen_stages": 0,  # In a backbone that trains: of its four stages, the first ones that do not.
            "train_norm": True,  # Whether batch norm uses the batch's statistics in training.
            "remat": False,  # Recompute activations in the backward pass: less memory, more time.
        },
        "train": {
            "warmup_epochs": 5,  # Passes over the labelled rows, before any unlabelled row is used.
            "warmup_batch": 32,
            "epochs": 6,  # Passes over the unlabelled rows.
            "labeled_batch": 16,  # Batches are for one update, over all devices.
            "unlabeled_batch": 48,
            "accumulate": 1,  # Divide each batch into this many steps, to save memory.
            "rate": 1e-4,  # The peak learning rate of the backbone.
            "head_rate": 5e-4,  # Of the layers above it.
            "weight_decay": 1e-4,
            "ema": 0.9997,  # The teacher's largest decay. It is lower early on, so short runs work too.
            "dropout": 0.5,  # Of fixed features, in the strong view.
            "cutout": 0.5,  # The side of the strong view's cutout, as a share of the picture's.
            "precision": "auto",  # Of a backbone that trains, G and D: float32, bfloat16, or auto (by device).
            "select": "final",  # Keep each stage's final weights; or its best epoch's, on val by this metric.
            "best_on_test": False,  # Also report the papers' figure: the best epoch on the test set.
            "folds": 3,  # With no test set: refits for a cross-validated estimate, where they are cheap.
            "checkpoint_seconds": 300.0,
        },
        **{name: section for name, section in sections.items() if section},
    }
    return ConfigDict(settings).lock()


_CHOICES = {
    "method": tuple(METHODS),
    "prior": ("scm", "factorized", "none"),
    "data.empty_rows": ("auto", "negative", "unlabeled"),
    "data.blank_cells": ("auto", "negative", "unknown"),
    "data.difficult": ("absent", "unknown", "present"),
    "backbone.name": tuple(BACKBONES),
    "backbone.frozen_stages": tuple(range(STAGES + 1)),
    "train.precision": ("auto", "float32", "bfloat16"),
    "train.select": ("final", "mAP", "average_precision"),
}
_RANGES = {
    "seed": (0, 2**31 - 1),
    "data.labeled_fraction": (1e-9, 1),
    "backbone.image_size": (16, 2048),
    "train.ema": (1e-9, 1),
    "train.cutout": (0, 1),
    **dict.fromkeys(("data.test_fraction", "data.val_fraction", "train.dropout"), (0, 0.95)),
    **{f"train.{name}": (1, 10**6) for name in ("warmup_batch", "labeled_batch", "unlabeled_batch", "accumulate")},
}


def flatten(settings: Mapping[str, Any] | ConfigDict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping | ConfigDict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def assign(config: ConfigDict, key: str, value: Any) -> None:
    """Sets a dotted key. Text is read as the field's type."""
    known = dict(flatten(config))
    if key not in known:
        close = difflib.get_close_matches(key, known, 1) + [name for name in known if name.endswith(f".{key}")]
        raise UserError(f"There is no setting {key}." + (f" Did you mean {close[0]}?" if close else ""))
    kind = type(known[key])
    try:
        if kind is bool:
            value = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[str(value).lower()]
        value = kind(str(value)) if kind is int else kind(value)
    except (KeyError, ValueError, TypeError) as error:
        wanted = {bool: "True or False", int: "a whole number"}.get(kind, "a number")
        raise UserError(f"{key} must be {wanted}, not {value!r}.") from error
    section, _, name = key.rpartition(".")
    (config[section] if section else config)[name] = value


def updated(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """A copy with these changes, which may be nested or have dotted keys."""
    config = ConfigDict(config.to_dict()).lock()
    for key, value in flatten(changes):
        assign(config, key, value)
    return config


def method(config: ConfigDict) -> Method:
    return METHODS[config.method](**config.get(config.method, {}))


def validate(config: ConfigDict) -> None:
    faults = []
    for key, value in flatten(config):
        low, high = _RANGES.get(key, (0, math.inf))
        if key in _CHOICES and value not in _CHOICES[key]:
            faults.append(f"{key}={value} is not one of {', '.join(map(str, _CHOICES[key]))}")
        elif isinstance(value, int | float) and not (low <= value <= high and math.isfinite(value)):
            faults.append(f"{key}={value} must be " + (f"from {low:g} to {high:g}" if key in _RANGES else "0 or more"))
    if config.method in METHODS:
        faults += [f"{config.method}.{fault}" for fault in method(config).faults()]
    if faults:
        raise UserError("; ".join(faults) + ".")
