"""Makes the runs of a comparison, and keeps each in a folder of its own under `cells`.

A folder is named for all that decides its result, so a finished run is found again by any command that has it, and
one whose settings, labels or own code have changed is not.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import shutil
import time
import traceback
from pathlib import Path
from typing import Any

import filelock
import numpy as np

import pclp_jax
from pclp_jax import _files, _imports, pipeline
from pclp_jax.compare.grid import METRICS
from pclp_jax.config.settings import Settings
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.settings import DataSettings, ReadingSettings
from pclp_jax.errors import UserError
from pclp_jax.runs import identity, workdir

FORMAT = 1
Result = dict[str, Any]
"""A cell's result.json. It has "scores" if the run finished, and "error" if it failed."""

_NAME_DIGITS = 16
_PLOTTED = 24  # The commonest classes, whose co-occurrence is kept.
_PLACES = ("data.path", "data.labels")  # The data counts by what it holds, so it may move.


class Cells:
    """The runs in one --output. Several processes may work on it at once."""

    def __init__(self, output: Path) -> None:
        self._folder = output / "cells"
        self._read = functools.lru_cache(maxsize=1)(lambda reading: pipeline.read(reading[0], takes=reading[1]))
        self._fingerprint = functools.cache(lambda reading: _fingerprint(self._read(reading)))
        self._digest = functools.cache(_files.digest)
        self._sources: dict[Any, pipeline.Sources] = {}

    def folder(self, settings: Settings) -> Path:
        """The folder of the run with these settings. It reads the data, the first time that it meets it."""
        flat = identity.flat_config(settings.as_dict())
        changed = {key: new for key, (_, new) in identity.differences({}, flat).items() if key not in _PLACES}
        if settings.data.papers_fraction < 1:  # It decides whether data.labeled_fraction holds.
            changed["data.papers_fraction"] = settings.data.papers_fraction
        files = [path for key, value in changed.items() for path in identity.named_files(key, value) if path.is_file()]
        if _imports.is_name(settings.method_name):
            files += _source_files(type(settings.method))
        contents = self._fingerprint(_reading(settings)), workdir.guide_checksum(settings)
        decisive = repr((sorted(changed.items()), contents, [self._digest(path) for path in files]))
        return self._folder / hashlib.sha256(decisive.encode()).hexdigest()[:_NAME_DIGITS]

    def run(self, settings: Settings, folder: Path) -> Result | None:
        """Makes or resumes the run, unless it is finished. Returns None if another process is making it."""
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(_files.folder_lock(folder, wait=False))
            except filelock.Timeout:
                return None
            if "scores" in (result := stored(folder)):
                return result
            result = {"format": FORMAT, "version": pclp_jax.__version__}
            _files.write_json(folder / "settings.json", workdir.config_record(settings))
            try:
                result |= self._measure(settings, folder)
            # A method may be the user's own program, and one that fails must not end the others.
            except (Exception, SystemExit) as error:
                _files.write_text(folder / "error.txt", traceback.format_exc())
                result["error"] = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            _files.write_json(folder / "result.json", result)
            if "scores" in result:
                (folder / "error.txt").unlink(missing_ok=True)
                shutil.rmtree(folder / "checkpoints", ignore_errors=True)
            return result

    def _measure(self, settings: Settings, folder: Path) -> Result:
        dataset = splits.divide(self._read(_reading(settings)), settings.data, settings.seed)
        if dataset.test is None:
            raise UserError("The data has no labelled rows to test on.")
        pipeline.check_trainable(settings, dataset)
        sources = self._open(settings, dataset)
        assert sources.test is not None
        began = time.monotonic()
        # Only a backbone that trains takes long enough to be worth checkpoints.
        trained = pipeline.train(settings, dataset, sources, None if sources.train.is_fixed else folder)
        seconds = time.monotonic() - began
        if not (test := pipeline.score_new_rows(trained, sources.test, dataset.test)):
            raise UserError("Every test row is a copy of a labelled training row, so none can be scored.")

        model = trained.model
        scores = pipeline.summarize(model, *test)
        if settings.train.best_on_test and scores["mAP"] is not None:
            scores["best_on_test"] = trained.best_on_test(scores["mAP"])
        shares = [share for share in trained.loop.metrics_log.values("adversarial_share") if share]
        tags = model.prior.tags(model.probabilities(test.scores), model.thresholds)
        return {
            "scores": {name: scores.get(name) for name in METRICS},
            "labeled": int(dataset.train.labeled.sum()),
            "test_rows": scores["rows"],
            "adversarial_share": float(np.median(shares)) if shares else None,
            "seconds": seconds,
            "co_occurrence": _co_occurrence(dataset.classes, test.targets == 1, tags == 1),
        }

    def _open(self, settings: Settings, dataset: Dataset) -> pipeline.Sources:
        """The sources of the last run, if this one reads the same rows in the same way; or else new ones."""
        rows = tuple(tuple(split.names) if split else () for split in (dataset.train, dataset.val, dataset.test))
        encoder = pipeline.encoder_class(settings, dataset), settings.backbone, settings.method.reads_second
        key = _reading(settings), encoder, rows
        if key in self._sources:
            pipeline.check_backbone(settings, self._sources[key].encoder)
        else:
            self._sources.clear()
            self._sources[key] = pipeline.open_sources(settings, dataset)
        return self._sources[key]


def stored(folder: Path) -> Result:
    """The result in a cell's folder, which is empty if the run has not ended."""
    try:
        return _files.read_versioned(folder / "result.json", FORMAT)
    except FileNotFoundError:
        return {}


def _reading(settings: Settings) -> tuple[DataSettings, type[Inputs] | None]:
    """The keys that say how the data is read, with the defaults for how it is divided; and as which kind of input."""
    names = [*(field.name for field in dataclasses.fields(ReadingSettings)), "classes", "download"]
    return DataSettings(**{name: getattr(settings.data, name) for name in names}), pipeline.input_kind(settings)


def _fingerprint(dataset: Dataset) -> str:
    """A hash of all the rows, with whatever else a split or a score depends on."""
    digest = hashlib.sha256(repr(dataset.descriptions).encode())
    for split in (dataset.train, dataset.val, dataset.test):
        digest.update(b"|")
        if split:
            digest.update(workdir.fingerprint(Dataset(dataset.classes, split)).encode())
            digest.update(np.nan_to_num(split.targets, nan=-1).tobytes() + split.is_from_list.tobytes())
            digest.update(repr(None if split.groups is None else split.groups.tolist()).encode())
    return digest.hexdigest()


def _source_files(method: type) -> list[Path]:
    """The files that define a user's method and those of its base classes that are the user's too."""
    modules = (inspect.getmodule(kind) for kind in method.__mro__ if not kind.__module__.startswith("pclp_jax."))
    return [Path(file) for module in modules if (file := getattr(module, "__file__", None))]


def _co_occurrence(classes: tuple[str, ...], truth: np.ndarray, tags: np.ndarray) -> dict[str, Any]:
    """For the true and the predicted tags, the share of the rows with one class that also have another."""
    shown = np.sort(np.argsort(-truth.sum(axis=0), kind="stable")[:_PLOTTED])

    def given_each(flags: np.ndarray) -> list[list[float]]:
        together = flags[:, shown].T.astype(float) @ flags[:, shown]
        return (together / np.maximum(together.diagonal(), 1)[:, None]).round(3).tolist()

    return {"classes": [classes[j] for j in shown], "true": given_each(truth), "predicted": given_each(tags)}
