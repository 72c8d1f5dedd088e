"""What a finished run has found: the contents of results.json, and the lists that ask for a person's look."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from pclp_jax import advice, files, metrics, pipeline
from pclp_jax.cli import answers, workdir
from pclp_jax.data.dataset import Dataset, Matrix
from pclp_jax.data.sources import Source, Vectors
from pclp_jax.errors import UserError
from pclp_jax.joint import Rules
from pclp_jax.numerics import scaling
from pclp_jax.report.findings import Breach, Findings

FORMAT = 1
_CHEAP = 2 * 10**9  # Rows x features x classes, up to which a method is refitted for an estimate.
_ROWS_A_FOLD = 3  # With fewer labelled rows than this in each fold, an estimate says nothing.


def measure(
    config: ConfigDict, dataset: Dataset, sources: pipeline.Sources, trained: pipeline.Trained
) -> tuple[dict[str, Any], np.ndarray | None]:
    """Scores a run. With several processes, all of them must call this.

    Returns:
      The scores for results.json, and (labelled rows, c) held-out probabilities if there are any.
    """
    results = {"format": FORMAT, "method": config.method, "data": dataset.summary(), "test": None}
    if dataset.test and sources.test:
        results["test"] = trained.evaluate(sources.test, dataset.test.targets)
    if watched := trained.loop.curves.values("test_mAP"):
        results["best_on_test"] = {"mAP": max(*watched, results["test"]["mAP"])}

    held_out = _held_out(config, dataset, sources, trained)
    targets = dataset.train.targets[dataset.train.labeled]
    if dataset.test is None and held_out is not None:
        results["cross_validation"] = pipeline.summarize(trained.model, targets, held_out, seen=True)
    if baseline := _baseline(dataset, sources, trained):
        results["baseline"] = baseline
    if trained.fit.chosen:
        results["chosen"] = dict(trained.fit.chosen)
    if trained.loop.kept:
        results["kept"] = dict(trained.loop.kept)
    return results, held_out


def _held_out(
    config: ConfigDict, dataset: Dataset, sources: pipeline.Sources, trained: pipeline.Trained
) -> np.ndarray | None:
    """The method's own; or else those of refits, where there is no test set and they are cheap."""
    if (own := trained.held_out) is not None:
        return own
    if dataset.test is not None or not isinstance(sources.train, Vectors):
        return None
    size = np.prod(sources.train.matrix.shape, dtype=float) * len(dataset.classes)
    if 2 <= config.train.folds <= dataset.train.labeled.sum() / _ROWS_A_FOLD and size <= _CHEAP:
        return pipeline.cross_validate(config, dataset, sources)
    return None


def _baseline(dataset: Dataset, sources: pipeline.Sources, trained: pipeline.Trained) -> dict[str, Any] | None:
    """The score of ridge on the labelled rows alone, measured as the run's own score is."""
    fit = trained.fit.baseline
    if fit is None:
        return None
    if dataset.test and sources.test:
        name, targets = "test_mAP", dataset.test.targets
        scores = trained.loop.score(fit.network, fit.variables, sources.test, np.arange(len(dataset.test)))
    elif fit.held_out is not None:
        name, targets, scores = "cross_validation_mAP", dataset.train.targets[dataset.train.labeled], fit.held_out
    else:
        return None
    if not (targets == 1).any():
        return None
    return {"method": "ridge", name: 100 * float(np.nanmean(metrics.average_precision(targets, scores)))}


def advise(
    folder: Path,
    dataset: Dataset,
    sources: pipeline.Sources,
    trained: pipeline.Trained,
    scores: Mapping[str, Any],
    held_out: np.ndarray | None,
) -> Findings:
    """Adds the estimate and the lists to what `measure` gave. The history of rounds comes from `folder`."""
    train, fit, model = dataset.train, trained.fit, trained.model
    features = _comparable(sources.train, fit.network.scaling)
    adviser = advice.Adviser(train.labels, trained.probabilities, model.thresholds, held_out, features)
    prior = model.prior
    results = {**scores, "prior": prior.describe(dataset.classes)}
    # Against candidates, some of them false, an estimate would not be of the true labels.
    if fit.cleaned is None and (estimate := adviser.estimate(dataset.classes, _history(folder))):
        results["estimate"] = estimate
    return Findings(
        classes=dataset.classes,
        train=train,
        probabilities=trained.probabilities,
        thresholds=model.thresholds,
        held_out=held_out,
        cleaned=fit.cleaned,
        details=fit.details,
        curves=trained.loop.curves.points,
        results=results,
        label_next=adviser.label_next(),
        mistakes=answers.unreviewed(folder, dataset, adviser.likely_mistakes(prior, fit.cleaned)),
        breaches=breaches(dataset, prior.rules),
        takes_answers=not workdir.has_progress(folder),
        rules=prior.rules,
    )


def breaches(dataset: Dataset, rules: Rules) -> list[Breach]:
    """Where the given labels of any split break the user's rules."""
    splits = filter(None, (dataset.train, dataset.val, dataset.test)) if rules else ()
    return [
        Breach(split.names[row], rule)
        for split in splits
        for row, rule in rules.breaches(split.labels, dataset.classes)
    ]


def _comparable(source: Source, kind: str) -> Matrix | None:
    """Features by which rows can be compared. A table's are scaled, so that no column counts more for its unit."""
    if not isinstance(source, Vectors):
        return None
    if source.cache is not None:
        return source.matrix
    return scaling.apply_to_all(kind, scaling.fit(kind, source.matrix), source.matrix)


def _history(folder: Path) -> list[dict[str, Any]]:
    """The earlier rounds in this workdir. A run does not fail for want of them."""
    try:
        return list(files.read_versioned(folder / "results.json", FORMAT)["estimate"]["history"])
    except (FileNotFoundError, UserError, KeyError):
        return []
