"""Computes the contents of results.json, and the lists that a finished run asks a person to look at."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax import _files, metrics, pipeline
from pclp_jax.active.advisor import Advisor
from pclp_jax.config.settings import Settings
from pclp_jax.data.dataset import Dataset
from pclp_jax.errors import UserError
from pclp_jax.joint import Constraints
from pclp_jax.numerics.omission import Omission
from pclp_jax.outputs.report.summary import RunSummary
from pclp_jax.runs import corrections, workdir

_MAX_REFIT_SIZE = 2 * 10**9  # The rows x features x classes up to which a method is refitted for an estimate.
_MIN_LISTED = 5  # A class that is listed less often is not named as an extreme of omission.
_NEGLIGIBLE = 0.03  # Lists that leave out a smaller share of the tags look complete.


def measure(
    settings: Settings, dataset: Dataset, sources: pipeline.Sources, trained: pipeline.Trained
) -> tuple[dict[str, Any], np.ndarray | None]:
    """Scores a run. With several processes, all of them must call this.

    Returns:
      The scores for results.json, and (labelled rows, c) held-out probabilities if there are any.
    """
    results: dict[str, Any] = {
        "format": workdir.RESULTS_FORMAT,
        "method": settings.method_name,
        "data": dataset.summary(),
        "test": None,
    }
    held_out = trained.held_out
    if dataset.test and sources.test:
        results["test"] = test = pipeline.score_test(trained, sources.test, dataset.test)
        if test and test["mAP"] is not None and trained.loop.metrics_log.values("test_mAP"):
            results["best_on_test"] = {"mAP": trained.best_on_test(test["mAP"])}
        if test and test["mAP"] is not None and trained.fit.stages:
            results["stages"] = pipeline.score_stages(trained, sources.test, dataset.test, test["mAP"])
        if test and (fit := trained.fit.baseline):
            rows = np.flatnonzero(~trained.model.has_seen(dataset.test))
            scores = trained.loop.score(fit.network, fit.variables, sources.test, rows)
            results |= _baseline("test_mAP", dataset.test.targets[rows], scores)
    elif _refits_are_cheap(dataset, sources) and (
        found := pipeline.cross_validate(settings, dataset, sources, trained)
    ):
        targets = dataset.train.targets[dataset.train.labeled]
        results["cross_validation"] = found.predictions.summary(trained.model, targets)
        if found.baseline is not None:
            results |= _baseline("cross_validation_mAP", targets, found.baseline)
        if held_out is None:
            held_out = found.predictions.probabilities
    if trained.estimated_omission:
        results["omission"] = _describe_omission(trained.estimated_omission, dataset)
    if trained.fit.chosen:
        results["chosen"] = dict(trained.fit.chosen)
    if trained.loop.kept:
        results["kept"] = dict(trained.loop.kept)
    return results, held_out


def _refits_are_cheap(dataset: Dataset, sources: pipeline.Sources) -> bool:
    if not sources.train.is_fixed:
        return False
    return bool(np.prod(sources.train.vectors().shape, dtype=float) * len(dataset.classes) <= _MAX_REFIT_SIZE)


def _baseline(name: str, targets: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    """Returns the score of ridge on the labelled rows alone, measured as the run's own score is."""
    value = metrics.supported_map(targets, scores)
    return {} if value is None else {"baseline": {"method": "ridge", name: value}}


def _describe_omission(omission: Omission, dataset: Dataset) -> dict[str, Any]:
    """Returns the `omission` object. A share is from 0 to 1, and None for a class that is in no list."""
    by_class, overall = omission.left_out()
    listed = omission.lists.listed.sum(axis=0)
    shares = {name: round(float(by_class[j]), 2) if listed[j] else None for j, name in enumerate(dataset.classes)}
    sentences = _say_incomplete(overall, by_class, listed, dataset) if omission.is_clear else _say_unclear(overall)
    return {"incomplete": omission.is_clear, "left_out": round(overall, 2), "classes": shares, "sentences": sentences}


def _say_unclear(overall: float) -> list[str]:
    if overall < _NEGLIGIBLE:
        return ["The lists of tags look complete, so a class that one leaves out counts as absent."]
    return [
        f"The lists may leave out about {overall:.0%} of the true tags, but complete lists can look like that, so a "
        "class that one leaves out counts as absent.",
        "To settle it, answer some of missing_tags.csv, or set data.tag_lists to complete or incomplete.",
    ]


def _say_incomplete(overall: float, by_class: np.ndarray, listed: np.ndarray, dataset: Dataset) -> list[str]:
    columns = np.flatnonzero(listed >= _MIN_LISTED)
    extremes = ""
    if len(columns) > 1:
        ends = columns[by_class[columns].argsort()[[0, -1]]]
        least, most = (f"{by_class[j]:.0%} for {dataset.classes[j]}" for j in ends)
        extremes = f", from {least} to {most}"
    sentences = [
        f"The labels seem to leave out about {overall:.0%} of the true tags{extremes}.",
        "The model allows for that, and missing_tags.csv lists the likeliest.",
    ]
    if dataset.train.is_from_list.any():
        sentences.append("If the lists leave nothing out, set data.tag_lists=complete.")
    if dataset.test and dataset.test.is_from_list.any():
        sentences.append("The test examples have such lists too, so their scores count a tag left out as an error.")
    return sentences


def advise(
    settings: Settings,
    folder: Path,
    dataset: Dataset,
    sources: pipeline.Sources,
    trained: pipeline.Trained,
    scores: Mapping[str, Any],
    held_out: np.ndarray | None,
) -> RunSummary:
    """Adds the estimate and the lists to what `measure` gave. The history of rounds comes from `folder`."""
    train, fit, model = dataset.train, trained.fit, trained.model
    features = sources.encoder.comparable_vectors(sources.train)
    advisor = Advisor(train.labels, trained.probabilities, trained.thresholds, held_out, features, trained.omission)
    prior = model.prior
    results = {**scores, "prior": prior.describe(dataset.classes)}
    is_folder = bool(train.inputs.paths) and Path(settings.data.path).expanduser().is_dir()
    results |= {"picture_folder": False, "texts": True} if train.inputs.has_texts else {"picture_folder": is_folder}
    remaining = int((np.isnan(train.labels) & ~dataset.is_unsure).any(axis=1).sum())
    # Against candidates, some of them false, an estimate would not be of the true labels.
    if fit.cleaned is None and (estimate := advisor.estimate(dataset.classes, _history(folder), remaining)):
        results["estimate"] = estimate
    mistakes = corrections.unreviewed(
        folder, dataset, advisor.likely_mistakes(prior, fit.cleaned), settings.data.encoding
    )
    return RunSummary(
        classes=dataset.classes,
        train=train,
        probabilities=trained.probabilities,
        thresholds=model.thresholds,
        held_out=held_out,
        cleaned=fit.cleaned,
        details=fit.details,
        logged_metrics=trained.loop.metrics_log.points,
        results=results,
        label_next=advisor.label_next(withheld=trained.unverified),
        mistakes=mistakes,
        missing=advisor.missing_tags(trained.estimated_omission) if trained.estimated_omission else None,
        omission=trained.omission,
        precision_curves=model.precision_curves,
        breaches=breaches(dataset, prior.rules),
        takes_answers=not workdir.has_progress(folder),
        constraints=prior.rules,
        explain=model.explain if model.encoder.explains else None,
    )


def breaches(dataset: Dataset, rules: Constraints) -> list[tuple[str, str]]:
    """Returns the row and the rule wherever the given labels of any split break the user's rules."""
    splits = filter(None, (dataset.train, dataset.val, dataset.test)) if rules else ()
    return [(split.names[row], rule) for split in splits for row, rule in rules.breaches(split.labels, dataset.classes)]


def _history(folder: Path) -> list[dict[str, Any]]:
    """Returns the earlier rounds in this workdir. A run does not fail for want of them."""
    try:
        return list(_files.read_versioned(folder / "results.json", workdir.RESULTS_FORMAT)["estimate"]["history"])
    except (FileNotFoundError, UserError, KeyError):
        return []
