"""`pclp train` and `pclp check`. Each returns the object that is printed."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pclp_jax import config as settings
from pclp_jax import files, pipeline, report
from pclp_jax.cli import answers, cost, identity, results, workdir
from pclp_jax.data import download, layout, splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.readers import tfds
from pclp_jax.errors import UserError
from pclp_jax.joint import Rules
from pclp_jax.outputs import run_tables
from pclp_jax.training.devices import Devices, leads

log = logging.getLogger("pclp_jax")


def check(config: ConfigDict, folder: Path | None = None) -> dict[str, Any]:
    """Reads the data as a run in `folder` would, shows how, and gives its counts. Nothing is written there."""
    settings.validate(config)
    as_released = folder is not None and workdir.resumes_with_random_split(folder)
    dataset = _read(config, None, answers.gather(config, folder), as_released)
    try:
        pipeline.check_trainable(config, dataset)
    except UserError as error:
        log.warning("%s", error)
    return dataset.summary()


def train(config: ConfigDict, folder: Path, command: identity.Command | None = None) -> dict[str, Any]:
    """Trains or resumes in `folder`, and writes the model, the tables and the report there.

    Args:
      config: the settings.
      folder: the workdir.
      command: the words that gave `config`, by which a run is recognised after an upgrade.

    Returns:
      The contents of results.json.
    """
    config = answers.without_own_lists(config, folder)
    settings.validate(config)
    with workdir.locked(folder, config) if leads() else contextlib.nullcontext():
        if not leads():
            Devices().any(True)  # The first process may have to write the data.
        dataset = _read_for_training(config, folder)
        encoder = pipeline.pretrained(config, dataset)
        record = workdir.describe(config, command, dataset, encoder.identity if encoder else None, folder)
        workdir.check_same_run(folder, record, command)
        if leads():
            workdir.check_room(folder, dataset, encoder.weights.variables if encoder and encoder.weights else None)
            record = workdir.with_first_guide(folder, record)
            workdir.begin(folder, record)
            Devices().any(True)

        began = time.monotonic()
        sources = pipeline.open_sources(config, dataset, encoder)
        trained = pipeline.train(config, dataset, sources, folder)
        scores, held_out = results.measure(config, dataset, sources, trained)
        scores["seconds"] = {
            "total": time.monotonic() - began,
            "stages": trained.loop.trained,
            "waiting_for_input": trained.loop.waited,
        }
        if not leads():
            return scores

        findings = results.advise(config, folder, dataset, sources, trained, scores, held_out)
        with workdir.finishing(folder, record) as staged:
            trained.model.save(staged / "model")
            report.write(staged, findings)
            files.write_json(staged / "results.json", findings.results)
            run_tables.stage(folder, staged, trained.model, dataset, findings)  # Last, to see the latest edits.
        return dict(findings.results)


def conclude(outcome: Mapping[str, Any], folder: Path) -> None:
    """Logs the gist of what `train` returned. It comes after the long JSON, so that it stays on the screen."""
    if leads():
        for sentence in report.in_brief(outcome):
            log.info("%s", sentence)
        log.info("The model is in %s, and the report in %s.", folder / "model", folder / "report.html")


def _read(config: ConfigDict, folder: Path | None, lists: list[Path], as_released: bool) -> Dataset:
    dataset = splits.read(config, folder, lists)
    for line in layout.describe(dataset.layouts):
        log.info("%s", line)
    dataset = splits.divide(dataset, config, as_released)
    rules = Rules.read(config.rules, dataset.classes, encoding=config.data.encoding)
    if broken := results.breaches(dataset, rules):
        examples = layout.some([f"{name} ({rule})" for name, rule in broken], 3)
        log.warning("The given labels break a rule %d time(s): %s.", len(broken), examples)
    return dataset


def _read_for_training(config: ConfigDict, folder: Path) -> Dataset:
    """Also says what the run will cost, and says it before a long download."""
    if not _is_at_hand(config.data.path):
        cost.warn_if_long(config, None)
    typed, as_released = answers.gather(config, folder, begins=leads()), workdir.resumes_with_random_split(folder)
    dataset = _read(config, folder, typed, as_released)
    if dataset.index_base == "0" and workdir.resumes_with_zero_last(folder):
        log.info("This run began with feature 0 at the end, so the file is read again in that order.")
        dataset = _read(settings.updated(config, {"data.index_base": "zero_last"}), folder, typed, as_released)
    if workdir.resumes_with_complete_lists(folder):
        dataset = dataset.map(lambda split: dataclasses.replace(split, from_list=None))
    pipeline.check_trainable(config, dataset)
    counts = dataset.summary()
    log.info(
        "%d classes; %d labelled, %d unlabelled and %d test rows. The workdir is %s.",
        *(len(dataset.classes), counts["labeled"], counts["unlabeled"], counts["test"], folder),
    )
    if pipeline.trains_backbone(config, dataset):
        cost.warn_if_long(config, (counts["labeled"], counts["unlabeled"]))
    elif dataset.has_pictures and not config.backbone.frozen:
        log.info("%s does not train a backbone, so %s is used frozen.", config.method, config.backbone.name)
    return dataset


def _is_at_hand(path: str) -> bool:
    place = download.cached(path) or Path(path).expanduser()
    return path.startswith((splits.SCENES, tfds.PREFIX)) or place.exists()
