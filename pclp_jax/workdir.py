"""A run's folder: one run at a time, and only ever the run that began it."""

import contextlib
import hashlib
import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

import pclp_jax
from pclp_jax import config as settings
from pclp_jax import files
from pclp_jax.data.dataset import Dataset, PictureFiles, Pictures
from pclp_jax.errors import UserError

FORMAT = 1
OUTPUTS = (
    *("config.json", "metrics.jsonl", "checkpoints", "model", "results.json", "report.html"),
    *("pseudo_labels.csv", "cleaned_labels.csv", "likely_mistakes.csv", "label_next.csv"),
)
_FREE = ("data.workers", "train.checkpoint_seconds", "backbone.remat")  # They do not change the result.
_PLACES = ("data.path", "data.labels", "backbone.weights")


def default(name: str, config: ConfigDict) -> Path:
    """Named for the settings, so that the same command resumes and another does not collide."""
    fixed = sorted((key, value) for key, value in settings.flatten(config) if key not in _FREE)
    return Path("runs", f"{Path(name).stem}-{hashlib.sha256(repr(fixed).encode()).hexdigest()[:8]}")


@contextlib.contextmanager
def locked(folder: Path, config: ConfigDict) -> Iterator[None]:
    outputs = [(folder / name).resolve() for name in OUTPUTS]
    for key in _PLACES:
        if config[key] and any(Path(config[key]).expanduser().resolve().is_relative_to(path) for path in outputs):
            raise UserError(
                f"{key}={config[key]} is a file that this run writes. Move it, or choose another --workdir."
            )
    if folder.is_file():
        raise UserError(f"--workdir={folder} is a file. Name a folder.")
    if not (folder / "config.json").exists() and (taken := [path.name for path in outputs if path.exists()]):
        raise UserError(f"{folder} has {', '.join(taken)}, which a run would replace. Choose another --workdir.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another --workdir.") from error
    with lock:
        for name in OUTPUTS:
            files.tidy(folder / name)
        yield


def fingerprint(dataset: Dataset) -> str:
    """Of the rows that training sees. Pictures count by their names and sizes."""
    digest = hashlib.sha256(repr(dataset.classes).encode())
    for split in filter(None, (dataset.train, dataset.val)):
        inputs = split.inputs
        arrays: list[Any] = [np.nan_to_num(split.labels, nan=-1)]
        if isinstance(inputs, PictureFiles):
            arrays.append([Path(path).stat().st_size for path in inputs.paths])
        elif not isinstance(inputs, Pictures):
            arrays += [inputs] if isinstance(inputs, np.ndarray) else [inputs.data, inputs.indices]
        digest.update(repr(list(split.names)).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def describe(config: ConfigDict, data: str, weights: str | None) -> dict[str, Any]:
    """The contents of config.json. Paths are made absolute, so the file can be run from anywhere."""
    paths = {key: Path(config[key]).expanduser() for key in _PLACES if config[key]}
    config = settings.updated(config, {key: os.fspath(path.resolve()) for key, path in paths.items() if path.exists()})
    versions = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy", "pillow")}
    versions["pclp-jax"] = pclp_jax.__version__
    return {"format": FORMAT, "config": config.to_dict(), "versions": versions, "data": data, "weights": weights}


def check_same_run(folder: Path, new: dict[str, Any]) -> None:
    """More labels may join a run that has nothing to resume. Data and weights may move."""
    if not (folder / "config.json").exists():
        return
    old = files.read_versioned(folder / "config.json", FORMAT)
    before = dict(settings.flatten(old.get("config", {})))
    same_inputs = (old.get("data"), old.get("weights")) == (new["data"], new["weights"])
    changes = [
        f"{key}: {before[key]!r} -> {value!r}"
        for key, value in settings.flatten(new["config"])
        if before.get(key, value) != value and key not in _FREE and not (key in _PLACES and same_inputs)
    ]
    if not changes and not same_inputs and (folder / "checkpoints").exists():
        changes = ["the training rows or their labels" if old.get("data") != new["data"] else "the pretrained weights"]
    if changes:
        listed = "".join(f"\n  {change}" for change in changes)
        raise UserError(f"{folder} holds a run that differs from this one:{listed}\nChoose another --workdir.")
