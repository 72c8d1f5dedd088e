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
from pclp_jax.report import omissions
from pclp_jax.report.findings import Breach, Findings

_CHEAP = 2 * 10**9  # Rows x features x classes, up to which a method is refitted for an estimate.


def measure(
    config: ConfigDict, dataset: Dataset, sources: pipeline.Sources, trained: pipeline.Trained
) -> tuple[dict[str, Any], np.ndarray | None]:
    """Scores a run. With several processes, all of them must call this.

    Returns:
      The scores for results.json, and (labelled rows, c) held-out probabilities if there are any.
    """
    results: dict[str, Any] = {
        "format": workdir.RESULTS_FORMAT,
        "method": config.method,
        "data": dataset.summary(),
        "test": None,
    }
    held_out = trained.held_out
    if dataset.test and sources.test:
        results["test"] = test = pipeline.score_test(trained, sources.test, dataset.test)
        if test and test["mAP"] is not None and (watched := trained.loop.curves.values("test_mAP")):
            results["best_on_test"] = {"mAP": max(*watched, test["mAP"])}
        if test and (fit := trained.fit.baseline):
            rows = np.flatnonzero(~trained.model.has_seen(dataset.test))
            scores = trained.loop.score(fit.network, fit.variables, sources.test, rows)
            results |= _baseline("test_mAP", dataset.test.targets[rows], scores)
    elif _refits_are_cheap(dataset, sources) and (found := pipeline.cross_validate(config, dataset, sources, trained)):
        targets = dataset.train.targets[dataset.train.labeled]
        results["cross_validation"] = found.predictions.summary(trained.model, targets)
        if found.baseline is not None:
            results |= _baseline("cross_validation_mAP", targets, found.baseline)
        if held_out is None:
            held_out = found.predictions.probabilities
    if omission := trained.omission or trained.suspected:
        results["omission"] = omissions.describe(omission, dataset)
    if trained.fit.chosen:
        results["chosen"] = dict(trained.fit.chosen)
    if trained.loop.kept:
        results["kept"] = dict(trained.loop.kept)
    return results, held_out


def _refits_are_cheap(dataset: Dataset, sources: pipeline.Sources) -> bool:
    if not isinstance(sources.train, Vectors):
        return False
    return bool(np.prod(sources.train.matrix.shape, dtype=float) * len(dataset.classes) <= _CHEAP)


def _baseline(name: str, targets: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    """The score of ridge on the labelled rows alone, measured as the run's own score is."""
    value = metrics.supported_map(targets, scores)
    return {} if value is None else {"baseline": {"method": "ridge", name: value}}


def advise(
    config: ConfigDict,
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
    adviser = advice.Adviser(
        train.labels, trained.probabilities, model.thresholds, held_out, features, trained.omission
    )
    prior = model.prior
    results = {**scores, "prior": prior.describe(dataset.classes)}
    # Against candidates, some of them false, an estimate would not be of the true labels.
    if fit.cleaned is None and (estimate := adviser.estimate(dataset.classes, _history(folder))):
        results["estimate"] = estimate
    mistakes = answers.unreviewed(folder, dataset, adviser.likely_mistakes(prior, fit.cleaned), config.data.encoding)
    omission = trained.omission or trained.suspected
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
        label_next=adviser.label_next(withheld=trained.unverified),
        mistakes=mistakes,
        missing=adviser.missing_tags(omission) if omission else None,
        omission=trained.omission,
        precision_curves=model.precision_curves,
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
        return list(files.read_versioned(folder / "results.json", workdir.RESULTS_FORMAT)["estimate"]["history"])
    except (FileNotFoundError, UserError, KeyError):
        return []
