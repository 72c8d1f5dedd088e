"""The commands `pclp train` and `pclp check`. Each returns the object that is printed."""

import contextlib
import logging
import time
from pathlib import Path
from typing import Any

from pclp_jax import _files, encoders, pipeline
from pclp_jax.config.settings import Settings
from pclp_jax.data import scenes, schema, splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.errors import UserError, format_list
from pclp_jax.ops.devices import Devices, is_main_process
from pclp_jax.outputs import report, run_tables, saved_prior
from pclp_jax.readers import download, tfds
from pclp_jax.readers.rules import rules_for
from pclp_jax.runs import corrections, cost, identity, results, workdir
from pclp_jax.store.migrations.workdirs import LegacyReading

log = logging.getLogger("pclp_jax")


def check(settings: Settings, folder: Path | None = None) -> dict[str, Any]:
    """Reads the data as a run in `folder` would, shows how, and gives its counts. Nothing is written there."""
    dataset = _read(settings, None, corrections.gather(settings, folder), workdir.legacy_reading(folder))
    try:
        pipeline.check_trainable(settings, dataset)
    except UserError as error:
        log.warning("%s", error)
    return dataset.summary()


def train(settings: Settings, folder: Path, command: identity.Command | None = None) -> dict[str, Any]:
    """Trains or resumes in `folder`, writes the model, the tables and the report there, and returns results.json.

    By the `command` that gave the settings, a run is recognised after an upgrade.
    """
    settings = corrections.without_own_lists(settings, folder)
    with workdir.locked(folder, settings) if is_main_process() else contextlib.nullcontext():
        if not is_main_process():
            Devices().barrier()  # The first process may have to write the data.
        dataset = _read_for_training(settings, folder)
        encoder = pipeline.open_encoder(settings, dataset)
        record = workdir.describe(settings, command, dataset, encoder.weights_hash, folder)
        workdir.check_same_run(folder, record, command)
        if is_main_process():
            workdir.check_room(folder, dataset, encoder.pretrained)
            record = workdir.with_first_guide(folder, record)
            workdir.begin(folder, record)
            Devices().barrier()

        began = time.monotonic()
        sources = pipeline.open_sources(settings, dataset, encoder)
        trained = pipeline.train(settings, dataset, sources, folder)
        scores, held_out = results.measure(settings, dataset, sources, trained)
        scores["seconds"] = {
            "total": time.monotonic() - began,
            "stages": trained.loop.stage_seconds,
            "waiting_for_input": trained.loop.input_seconds,
        }
        if not is_main_process():
            return scores

        summary = results.advise(settings, folder, dataset, sources, trained, scores, held_out)
        with workdir.finishing(folder, record) as staged:
            trained.model.save(staged / "model")
            if trained.fit.prior:
                saved_prior.SavedPrior(dataset.classes, trained.fit.prior, trained.fit.link).save(
                    staged / saved_prior.NAME
                )
            report.write(staged, summary)
            _files.write_json(staged / "results.json", summary.results)
            run_tables.stage(folder, staged, trained.model, dataset, summary)  # Last, to see the latest edits.
        return dict(summary.results)


def _read(settings: Settings, folder: Path | None, answers: list[Path], legacy: LegacyReading) -> Dataset:
    dataset = pipeline.read(settings.data, folder, answers, pipeline.input_kind(settings))
    for line in schema.describe(dataset.schemas):
        log.info("%s", line)
    dataset = splits.divide(dataset, settings.data, settings.seed, legacy.random_split)
    rules = rules_for(settings.rules, dataset, settings.data.encoding)
    if broken := results.breaches(dataset, rules):
        examples = format_list([f"{name} ({rule})" for name, rule in broken], 3)
        log.warning("The given labels break a rule %d time(s): %s.", len(broken), examples)
    return dataset


def _read_for_training(settings: Settings, folder: Path) -> Dataset:
    """Reads the data, and says what the run will cost. It says so before a long download."""
    if not _is_local(settings.data.path):
        cost.warn_if_long(settings, None)
    answers, legacy = corrections.gather(settings, folder, begins=is_main_process()), workdir.legacy_reading(folder)
    dataset = _read(settings, folder, answers, legacy)
    if dataset.index_base == "0" and legacy.zero_last:
        log.info("This run began with feature 0 at the end, so the file is read again in that order.")
        dataset = _read(settings.replace(data={"index_base": "zero_last"}), folder, answers, legacy)
    dataset = legacy.apply_to_lists(dataset)
    pipeline.check_trainable(settings, dataset)
    counts = dataset.summary()
    log.info(
        "%d classes; %d labelled, %d unlabelled and %d test rows. The workdir is %s.",
        *(len(dataset.classes), counts["labeled"], counts["unlabeled"], counts["test"], folder),
    )
    if pipeline.encoder_class(settings, dataset).is_trainable:
        cost.warn_if_long(settings, (counts["labeled"], counts["unlabeled"]))
    elif not settings.backbone.frozen and encoders.encoder_for(dataset.train.inputs, trainable=True).is_trainable:
        log.info("%s does not train a backbone, so %s is used frozen.", settings.method_name, settings.backbone.name)
    return dataset


def _is_local(path: str) -> bool:
    place = download.cached(path) or Path(path).expanduser()
    return path in scenes.KINDS or path.startswith(tfds.PREFIX) or place.exists()
