"""What the four commands do. Each returns the object that is printed."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from pclp_jax import config as settings
from pclp_jax import cost, files, model, pipeline, report, splits, workdir
from pclp_jax.data.dataset import Dataset, PictureFiles, Split
from pclp_jax.data.readers import Options, for_model
from pclp_jax.data.sources import Vectors
from pclp_jax.errors import UserError
from pclp_jax.training.devices import Devices, leads

RESULTS_FORMAT = 1
_CHEAP = 2 * 10**9  # Rows x features x classes, up to which a method is refitted for an estimate.

log = logging.getLogger("pclp_jax")


def check(config: ConfigDict) -> dict[str, Any]:
    settings.validate(config)
    dataset = splits.divide(splits.read(config), config)
    try:
        splits.check_trainable(dataset)
    except UserError as error:
        log.warning("%s", error)
    return dataset.summary()


def train(config: ConfigDict, folder: Path) -> dict[str, Any]:
    settings.validate(config)
    with workdir.locked(folder, config) if leads() else contextlib.nullcontext():
        if not leads():
            Devices().any(True)  # The first process may have to write the data.
        dataset = _read(config, folder)
        weights = pipeline.pretrained(config, dataset)
        about = workdir.describe(config, workdir.fingerprint(dataset), weights and weights.identity)
        workdir.check_same_run(folder, about)
        if leads():
            files.write_json(folder / "config.json", about)
            Devices().any(True)

        began = time.monotonic()
        sources = pipeline.open_sources(config, dataset, weights)
        trained = pipeline.train(config, dataset, sources, folder)
        if leads():
            trained.model.save(folder / "model")
        results, held_out = _results(config, dataset, sources, trained)
        results["seconds"] = {
            "total": time.monotonic() - began,
            "stages": trained.loop.trained,
            "waiting_for_input": trained.loop.waited,
        }
        if leads():
            _write_outputs(folder, dataset, trained, results, held_out)
            log.info("The model is in %s, and the report in %s.", folder / "model", folder / "report.html")
    return results


def _read(config: ConfigDict, folder: Path) -> Dataset:
    try:
        dataset = splits.divide(splits.read(config, folder), config)
    except UserError:
        cost.warn_if_long(config, None)
        raise
    splits.check_trainable(dataset)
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


def _results(
    config: ConfigDict, dataset: Dataset, sources: pipeline.Sources, trained: pipeline.Trained
) -> tuple[dict[str, Any], np.ndarray | None]:
    """The contents of results.json, and held-out probabilities for the labelled rows if there are any."""
    results = {"format": RESULTS_FORMAT, "method": config.method, "data": dataset.summary(), "test": None}
    if dataset.test and sources.test:
        results["test"] = trained.evaluate(sources.test, dataset.test.targets)
    if watched := trained.loop.curves.values("test_mAP"):
        results["best_on_test"] = {"mAP": max(*watched, results["test"]["mAP"])}

    held_out, labeled = trained.fit.held_out, dataset.train.labeled
    if held_out is not None:
        held_out = trained.model.calibration.probabilities(held_out)
    elif dataset.test is None and isinstance(sources.train, Vectors):
        size = np.prod(sources.train.matrix.shape, dtype=float) * len(dataset.classes)
        if 2 <= config.train.folds <= labeled.sum() / 3 and size <= _CHEAP:
            held_out = pipeline.cross_validate(config, dataset, sources)
    if dataset.test is None and held_out is not None:
        results["cross_validation"] = pipeline.summarize(trained.model, dataset.train.targets[labeled], held_out)
    if trained.fit.chosen:
        results["chosen"] = dict(trained.fit.chosen)
    return results, held_out


def _write_outputs(
    folder: Path, dataset: Dataset, trained: pipeline.Trained, results: dict[str, Any], held_out: np.ndarray | None
) -> None:
    rows, fitted = dataset.train, trained.model
    unlabeled, labeled = np.flatnonzero(~rows.labeled).tolist(), np.flatnonzero(rows.labeled).tolist()
    pairs = ((rows.names[row], trained.probabilities[row]) for row in unlabeled)
    _write_predictions(folder / "pseudo_labels.csv", fitted, pairs, fitted.thresholds)
    if (cleaned := trained.fit.cleaned) is not None:
        _write_predictions(
            folder / "cleaned_labels.csv", fitted, ((rows.names[row], cleaned[row]) for row in labeled), 0.5
        )
    findings = report.Findings(
        dataset.classes, rows, trained.probabilities, fitted.thresholds, held_out, cleaned, trained.fit.details,
        trained.loop.curves.points, results,
    )  # fmt: skip
    report.write(folder, findings)
    files.write_json(folder / "results.json", results)


def _write_predictions(
    path: Path, fitted: model.Model, rows: Iterator[tuple[str, np.ndarray]], thresholds: Any
) -> None:
    def cells(name: str, probabilities: np.ndarray) -> Sequence[Any]:
        tags = (fitted.classes[j] for j in np.flatnonzero(probabilities > thresholds))
        return [name, *probabilities.tolist(), ";".join(tags)]

    header = ["file" if fitted.inputs.backbone else "row", *fitted.classes, "labels"]
    files.write_csv(path, header, (cells(*row) for row in rows))


def _options(fitted: model.Model, **reading: Any) -> Options:
    return Options(classes=fitted.classes, columns=fitted.inputs.columns, width=fitted.inputs.width, **reading)


def _streamed(fitted: model.Model, rows: Split, broken: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    results = tqdm(fitted.stream(rows.inputs), "predicting", len(rows), delay=2, mininterval=1)
    for name, result in zip(rows.names, results, strict=True):
        if isinstance(result, str):
            log.warning("%s is skipped: %s.", name, result)
            broken.append(name)
        else:
            yield name, result


def predict(model_path: str, input_path: str, output: Path, **reading: Any) -> dict[str, Any]:
    """A picture that cannot be read is named, and gets no row."""
    fitted = model.load(model_path)
    rows = for_model.inputs(input_path, _options(fitted, **reading))
    _check_output(output, [input_path, *(rows.inputs.paths if isinstance(rows.inputs, PictureFiles) else ())])
    broken: list[str] = []

    def readable() -> Iterator[tuple[str, np.ndarray]]:
        yield from _streamed(fitted, rows, broken)
        if len(broken) == len(rows):
            raise UserError(f"No picture in {input_path} could be read.")

    _write_predictions(output, fitted, readable(), fitted.thresholds)
    return {"output": str(output), "rows": len(rows) - len(broken), "skipped": broken}


def _check_output(output: Path, inputs: Sequence[str]) -> None:
    """Only earlier predictions are ever replaced, so a slip cannot cost a table of labels."""
    if output.is_dir():
        raise UserError(f"--output={output} is a folder. Name a CSV file.")
    if output.exists() and output.stat().st_size:
        with output.open(errors="replace") as stream:
            header = stream.readline(10**7).strip()
        ours = header.startswith(("file,", "row,")) and header.endswith(",labels") and header.count(",") > 1
        if not ours or any(Path(path).exists() and output.samefile(path) for path in inputs):
            raise UserError(f"--output={output} is an input, or is not an earlier prediction, so it is not replaced.")


def evaluate(model_path: str, input_path: str, **reading: Any) -> dict[str, Any]:
    fitted = model.load(model_path)
    rows = for_model.labeled(input_path, _options(fitted, **reading))
    probabilities = [row for _, row in _streamed(fitted, rows, [])]
    if len(probabilities) < len(rows):
        raise UserError(f"Some pictures of {input_path} cannot be read, so there is no score.")
    return pipeline.summarize(fitted, rows.labels, np.array(probabilities))
