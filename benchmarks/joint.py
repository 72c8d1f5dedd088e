"""What the joint prior gains on real data: a model with links against one without. Run it by `prior.py --data`."""

import argparse
import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from benchmarks import common
from pclp_jax import _files, config, config_files, metrics, pipeline
from pclp_jax.config.settings import Settings
from pclp_jax.data.dataset import Dataset, Split, is_labeled

MOST_SCORED = 800  # The most rows that are scored.
SCORED_SHARE = 0.4  # The share of a small table that is scored.
KNOWN_SHARE = 0.3  # The share of training entries that is known when partly labelled rows are completed.
CUTS = np.arange(0.1, 0.71, 0.025)  # The thresholds tried for exact sets.
BINS = 10  # The bins of the calibration error.
COLUMNS = {
    "mAP": ("mAP", 1),
    "exact": ("Exact sets, %", 1),
    "log_loss": ("Joint log-loss", 2),
    "given_half": ("mAP given half", 1),
    "calibration": ("Its calibration error, %", 1),
    "completed": ("mAP of completed entries", 1),
}


def cut_scored_rows(rows: Split) -> tuple[Split, Split]:
    """Splits a table into (training rows, rows to score), in the same way for every seed."""
    order = np.random.default_rng(0).permutation(len(rows))
    count = min(MOST_SCORED, int(SCORED_SHARE * len(rows)))
    return rows.take(order[count:]), rows.take(order[:count])


def prepare(settings: Settings, most_classes: int, development: bool) -> Dataset:
    """Reads a data set. Pictures keep their own split; a table keeps its commonest classes and the rows with one."""
    dataset = pipeline.read(settings.data)
    if dataset.test is None:
        kept = np.sort(np.argsort(-np.nansum(dataset.train.labels, axis=0), kind="stable")[:most_classes])
        rows = Split(dataset.train.names, dataset.train.inputs, dataset.train.labels[:, kept])
        train, test = cut_scored_rows(rows.take(np.flatnonzero((rows.labels == 1).any(axis=1))))
        dataset = Dataset(tuple(dataset.classes[j] for j in kept), train, test=test)
    return dataclasses.replace(dataset, test=None) if development else dataset


def calibration_error(targets: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns the expected calibration error over the entries that are not NaN, in percent."""
    known = ~np.isnan(targets)
    bins = np.minimum(probabilities[known] * BINS, BINS - 1).astype(int)
    return 100 * float(np.abs(np.bincount(bins, (targets - probabilities)[known])).sum() / known.sum())


def train(settings: Settings, dataset: Dataset, sources: pipeline.Sources, labels: np.ndarray) -> pipeline.Trained:
    rows = dataclasses.replace(dataset.train, labels=labels)
    return pipeline.train(settings, dataclasses.replace(dataset, train=rows), sources)


def measure(settings: Settings, dataset: Dataset, sources: pipeline.Sources, labeled: int) -> dict[str, Any]:
    """Returns the figures of one seed and one prior. With no test rows, unlabelled training rows are scored."""
    rng, truth = np.random.default_rng(settings.seed), dataset.train.labels
    order = rng.permutation(len(truth))
    given, others = np.sort(order[:labeled]), order[labeled:][:MOST_SCORED]
    labels = np.full_like(truth, np.nan)
    labels[given] = truth[given]
    trained = train(settings, dataset, sources, labels)
    prior = trained.model.prior
    if dataset.test and sources.test:
        probabilities, targets = trained.predict(sources.test), dataset.test.labels
    else:
        probabilities, targets = trained.probabilities[others], truth[others]

    if settings.links:
        tags = prior.likeliest(probabilities)
    else:  # The rival is one threshold, tuned for exact sets on the labelled rows.
        tuning = trained.probabilities[given] if trained.held_out is None else trained.held_out
        tags = probabilities > max(CUTS, key=lambda cut: metrics.exact_set_accuracy(truth[given], tuning > cut) or 0)

    # Each half of the classes is predicted given the other.
    first_half = rng.permutation(truth.shape[1]) < truth.shape[1] // 2
    given_half = np.where(
        first_half,
        prior.condition(probabilities, np.where(first_half, np.nan, targets)),
        prior.condition(probabilities, np.where(first_half, targets, np.nan)),
    )

    # A second run knows only some entries of its rows, and completes them.
    rows = order[:MOST_SCORED]
    partial = np.full_like(truth, np.nan)
    partial[rows] = np.where(rng.random(truth[rows].shape) < KNOWN_SHARE, truth[rows], np.nan)
    second = train(settings, dataset, sources, partial)
    unseen = second.probabilities.copy()
    if second.held_out is not None:  # As in completed_labels.csv.
        unseen[is_labeled(partial)] = second.held_out
    completed = second.model.prior.condition(unseen[rows], partial[rows])
    return {
        "mAP": common.mean_ap(targets, probabilities),
        "exact": metrics.exact_set_accuracy(targets, tags),
        "log_loss": metrics.joint_log_loss(targets, probabilities, log_prob=prior.log_prob(probabilities, targets)),
        "given_half": common.mean_ap(targets, given_half),
        "calibration": calibration_error(targets, given_half),
        "completed": common.mean_ap(np.where(np.isnan(partial[rows]), truth[rows], np.nan), completed),
        "shrinkage": prior.shrinkage,
    }


def compare(path: str, base: ConfigDict, flags: argparse.Namespace, store: common.Store) -> np.ndarray:
    """Returns the (2, columns) means over the seeds, for `factorized` and for `scm`."""
    settings = config.resolve(config.updated(base, {"data.path": path}))

    @functools.cache
    def opened() -> tuple[Dataset, pipeline.Sources]:
        dataset = prepare(settings, flags.classes, flags.development)
        return dataset, pipeline.open_sources(settings, dataset)

    def run(prior: str, seed: int) -> list[float]:
        varied = settings.replace(prior=prior, links=prior == "scm", seed=seed)
        found = store.get(f"{Path(path).name} {prior} {seed}", lambda: measure(varied, *opened(), flags.labeled))
        return [found[name] for name in COLUMNS]

    return np.mean([[run(prior, seed) for seed in flags.seeds] for prior in ("factorized", "scm")], axis=1)


def main(flags: argparse.Namespace) -> None:
    base = config.updated(config_files.load("fast"), {"method": "ridge", **flags.set})
    protocol = {"labeled": flags.labeled, "classes": flags.classes, "development": flags.development}
    store = common.Store(flags.output, dict(config.flatten(base)) | protocol)
    means = {Path(path).stem: compare(path, base, flags, store) for path in flags.data}
    means["Mean"] = np.mean(list(means.values()), axis=0)
    digits = [places for _, places in COLUMNS.values()]
    lines = [
        [name, *(f"{before:.{n}f}, {after:.{n}f}" for before, after, n in zip(*pair, digits, strict=True))]
        for name, pair in means.items()
    ]
    text = common.table(["Without links, then with", *(title for title, _ in COLUMNS.values())], lines)
    _files.write_text(flags.output / "joint.md", text)
    print(text)
