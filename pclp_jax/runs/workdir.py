"""A run's workdir, which takes one run at a time, and only ever the run that began it."""

import contextlib
import hashlib
import importlib.metadata
import logging
import os
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from flax import traverse_util

import pclp_jax
from pclp_jax import _files, config, config_files
from pclp_jax.config.settings import Settings
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.settings import ReadingSettings
from pclp_jax.errors import UserError
from pclp_jax.outputs import run_tables, saved_prior
from pclp_jax.runs import identity
from pclp_jax.runs.identity import NEXT_CONFIG
from pclp_jax.store import commits, model_files
from pclp_jax.store.migrations.workdirs import LegacyReading, classes_of

LISTS = ("label_next.csv", "likely_mistakes.csv", "missing_tags.csv", "all_labels.csv")
"""The tables that have a column for answers."""
OUTPUTS = (
    "config.json",
    "metrics.jsonl",
    "checkpoints",
    "model",
    "results.json",
    "report.html",
    saved_prior.NAME,
    *run_tables.NAMES,
)
RESULTS_FORMAT = 1

_NO_ROOM = "Free some room or allow writing there, or choose another --workdir."
_BYTES_PER_CELL = 8  # The size of a probability in all_labels.csv.

# What a person changes between rounds of labelling: the label files, the classes, and how files are read.
_LABEL_KEYS = ("data.classes", *(f"data.{each.name}" for each in fields(ReadingSettings) if each.name != "path"))
_LIBRARIES = ("jax", "flax", "optax", "numpy", "pillow")

log = logging.getLogger("pclp_jax")


@contextlib.contextmanager
def locked(folder: Path, settings: Settings) -> Iterator[None]:
    """Takes the folder for this run, once it is sure that the run would replace nothing but its own files."""
    outputs = [(folder / name).resolve() for name in OUTPUTS]
    for key, value in config.flatten(settings.as_dict()):
        for path in identity.named_files(key, value):
            if any(path.is_relative_to(output) for output in outputs):
                raise UserError(f"{key}: {path} is a file that this run writes. Move it, or choose another --workdir.")
    if folder.is_file():
        raise UserError(f"--workdir={folder} is a file. Name a folder.")
    if identity.read_record(folder) is None and (taken := [path.name for path in outputs if path.exists()]):
        raise UserError(f"{folder} has {', '.join(taken)}, which a run would replace. Choose another --workdir.")
    _files.check_writable(folder, _NO_ROOM)
    if (folder / "model").is_dir():
        _files.check_writable(folder / "model", _NO_ROOM)
    _check_tables_closed(folder)
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(_files.folder_lock(folder, wait=False))
        except filelock.Timeout as error:
            raise UserError(f"Another run is using {folder}. Wait for it, or choose another --workdir.") from error
        commits.settle(folder)
        commits.settle(folder / "model")
        for name in (*OUTPUTS, NEXT_CONFIG):
            _files.remove_leftovers(folder / name)
        _check_results(folder / "results.json")
        try:
            yield
        finally:
            if not has_progress(folder):
                (folder / NEXT_CONFIG).unlink(missing_ok=True)


def _check_results(path: Path) -> None:
    """Refuses results of a newer version, or that are nested too deeply to read. Damaged ones are written anew."""
    try:
        _files.read_versioned(path, RESULTS_FORMAT)
    except FileNotFoundError:
        return
    except UserError as error:
        if not isinstance(error.__cause__, ValueError | KeyError | TypeError):
            raise


def _check_tables_closed(folder: Path) -> None:
    for name in run_tables.NAMES:
        _files.check_closed(folder / name)


def check_room(folder: Path, dataset: Dataset, weights: Any) -> None:
    """Refuses a workdir that cannot take the tables and a model with these pretrained variables."""
    size = _BYTES_PER_CELL * dataset.train.labels.size + sum(leaf.nbytes for leaf in jax.tree.leaves(weights))
    _files.check_writable(folder, _NO_ROOM, size)


def begin(folder: Path, record: dict[str, Any]) -> None:
    """Records the run that is starting, which its checkpoints need. A finished run's config.json is left as it is."""
    if (folder / "model").exists() or (folder / "results.json").exists():
        if not has_progress(folder):
            _files.write_json(folder / NEXT_CONFIG, record)
    else:
        _files.write_json(folder / "config.json", record)
        (folder / NEXT_CONFIG).unlink(missing_ok=True)


@contextlib.contextmanager
def finishing(folder: Path, record: dict[str, Any]) -> Iterator[Path]:
    """Yields an empty folder for the run's outputs. With its record, they replace the earlier run's all at once."""
    with commits.together(folder, outdated=(*run_tables.NAMES, saved_prior.NAME, NEXT_CONFIG)) as staged:
        yield staged
        _files.write_json(staged / "config.json", record)
        if os.name == "nt":  # A table that was opened during the fit could not be replaced with the rest.
            _check_tables_closed(folder)


def _record_name(folder: Path) -> str:
    """Names the file that describes the folder's checkpoints if it has any, and otherwise its model."""
    return NEXT_CONFIG if has_progress(folder) and (folder / NEXT_CONFIG).exists() else "config.json"


def _record_of_progress(folder: Path) -> dict[str, Any] | None:
    return identity.read_record(folder, _record_name(folder)) if has_progress(folder) else None


def has_progress(folder: Path) -> bool:
    """Whether there are training steps to resume, which hold only for the settings and labels that made them."""
    return (folder / "checkpoints").exists()


def legacy_reading(folder: Path | None) -> LegacyReading:
    """Returns the old ways of reading the data that the folder's checkpoints rest on, if it has any."""
    return LegacyReading.of(_record_of_progress(folder) if folder else None)


def fingerprint(dataset: Dataset) -> str:
    """Returns a hash of the rows that training sees. Pictures count by their names and sizes."""
    digest = hashlib.sha256(repr(dataset.classes).encode())
    for split in filter(None, (dataset.train, dataset.val)):
        arrays = [np.nan_to_num(split.labels, nan=-1), *split.inputs.signature()]
        digest.update(repr(list(split.names)).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def config_record(settings: Settings) -> dict[str, Any]:
    """Returns the part of config.json from which --config repeats a run."""
    nested = traverse_util.unflatten_dict(identity.flat_config(settings.as_dict()), sep=".")
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES} | {"pclp-jax": pclp_jax.__version__}
    return {"format": config_files.FORMAT, "config": nested, "versions": versions}


def describe(
    settings: Settings, command: identity.Command | None, dataset: Dataset, weights: str | None, folder: Path
) -> dict[str, Any]:
    """Returns the contents of config.json for a run in `folder`. `weights` is the hash of the pretrained weights."""
    return {
        **config_record(settings),
        "command": command and command.as_json(),
        "data": fingerprint(dataset),
        **legacy_reading(folder).as_json(),
        "classes": list(dataset.classes),
        "layouts": [schema.as_json() for schema in dataset.schemas],
        "weights": weights,
        "guide": guide_checksum(settings),
    }


def guide_checksum(settings: Settings) -> str | None:
    """Returns the checksum of the model in pclp.guide. If there is none, training says so when it needs one."""
    for path in identity.named_files("pclp.guide", settings.pclp.guide) if settings.method_name == "pclp" else ():
        with contextlib.suppress(UserError):
            record = _files.read_versioned(model_files.find(path) / model_files.RECORD, model_files.FORMAT)
            return record.get("weights_sha256")
    return None


def with_first_guide(folder: Path, new: dict[str, Any]) -> dict[str, Any]:
    """Returns `new` with the guide whose soft labels the checkpoints hold, and warns if that has been refitted."""
    first = (_record_of_progress(folder) or {}).get("guide")
    if first and new["guide"] and first != new["guide"]:
        log.warning(
            "The model in pclp.guide has changed, and this run keeps the soft labels that it began with. To learn from "
            "the new one, choose another --workdir."
        )
    return {**new, "guide": first or new["guide"]}


def check_same_run(folder: Path, new: dict[str, Any], command: identity.Command | None = None) -> None:
    """Refuses to mix two runs in one folder.

    Data, weights and a guide may move. A run with nothing to resume also takes other labels, and a shipped config's new
    values.
    """
    old = identity.read_record(folder, _record_name(folder))
    if old is None or not any((folder / name).exists() for name in ("checkpoints", "model", "results.json")):
        return  # A start that failed, for want of memory say, leaves nothing to mix with.
    changes = identity.differences(identity.flat_config(old["config"]), identity.flat_config(new["config"]))
    same_inputs = (old.get("data"), old.get("weights")) == (new["data"], new["weights"])
    may_change: tuple[str, ...] = ("rules", "links")  # They enter no training step.
    if old.get("data") == new["data"]:
        may_change += ("data.path", *_LABEL_KEYS)
    if new["weights"] and old.get("weights") == new["weights"]:
        may_change += identity.WEIGHT_KEYS
    if new.get("guide") and old.get("guide") == new["guide"]:
        may_change += ("pclp.guide",)
    if not has_progress(folder):
        may_change += (*_LABEL_KEYS, "data.path") if _is_longer_table(folder, old, new) else _LABEL_KEYS
    changes = {key: pair for key, pair in changes.items() if key not in may_change}
    upgraded = changes and command and command.began(old, ignoring=may_change)

    if upgraded and not has_progress(folder):
        log.warning(
            "The shipped config has changed since this run began, so it is refitted:%s",
            identity.format_differences(changes),
        )
    elif changes:
        cause = "The shipped config has changed since it began. " if upgraded else ""
        if command and command.may_have_begun(old, changes):
            cause = "The shipped config may have changed since it began. "
        raise UserError(
            f"{folder} holds a run that differs from this one:{identity.format_differences(changes)}\n{cause}"
            f"Choose another --workdir, or go on with that run: --config={folder / _record_name(folder)}"
        )
    elif not same_inputs and has_progress(folder):
        what = "the training rows or their labels" if old.get("data") != new["data"] else "the pretrained weights"
        raise UserError(f"{folder} holds a run that differs from this one:\n  {what}\nChoose another --workdir.")


def _is_longer_table(folder: Path, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether data.path is a table that holds its own labels, with all the classes that the run had."""
    is_table = Path(new["config"]["data"]["path"]).is_file()
    return is_table and set(classes_of(folder, old)) <= set(new["classes"])
