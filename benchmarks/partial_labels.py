"""PARD and its rivals under k-fold cross-validation, on real candidates or on synthetic ones. It resumes.

A tenth of the rows is set aside first and is never scored. With their true labels, they go to `pml_md`,
which cannot do without, and to any method that is named with a suffix:

  +tuned   the slides' protocol. They choose the epoch, and PARD's settings, and serve for nothing else.
  +clean   as `data.clean_val`. They set PARD's noise rate, and calibrate the probabilities.
"""

import argparse
import dataclasses
import functools
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
from ml_collections import ConfigDict

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common
from pclp_jax import _files, config, config_files, metrics, pipeline
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.settings import DataSettings
from pclp_jax.data.splits import hold_out_at_random
from pclp_jax.errors import UserError

METHODS = ["pard", "fpml", "particle_vls", "pml_ni", "pml_md", "upml_hl", "upml_rl", "pml_gan", "mili_pml"]
REFERENCES = ["candidates", "truth"]  # `bce` on the candidates taken as true, and on the true labels.
SUFFIXES: dict[str, dict[str, Any]] = {
    "": {},
    "tuned": {"train.select": "average_precision", "pard.tune": "all"},
    "clean": {"data.clean_val": True},
}
METRICS = {"average_precision": 1, "ranking_loss": -1, "hamming_loss": -1, "one_error": -1, "coverage": -1}


def with_candidates(rows: Split, gamma: int, seed: int) -> Split:
    """Gives each row gamma% as many false candidates as it has true labels, drawn uniformly."""
    truth = rows.labels
    order = np.argsort(np.argsort(np.random.default_rng(seed).random(truth.shape) + truth, axis=1), axis=1)
    false = order < np.floor(gamma / 100 * truth.sum(axis=1, keepdims=True) + 0.5)
    return dataclasses.replace(rows, labels=np.maximum(truth, false), truth=truth)


def commonest(dataset: Dataset, count: int) -> Dataset:
    """Keeps the commonest labels, and drops the rows left empty."""
    kept = np.sort(np.argsort(-dataset.train.labels.sum(axis=0), kind="stable")[:count])
    rows = dataclasses.replace(dataset.train, labels=dataset.train.labels[:, kept])
    return Dataset(tuple(dataset.classes[j] for j in kept), rows.take(np.flatnonzero(rows.labels.any(axis=1))))


def config_for(base: ConfigDict, row: str) -> ConfigDict:
    """Returns the config of a table's row, which is METHOD[+SUFFIX][:KEY=VALUE,...]. METHOD may be module:Class."""
    name, changes = re.split(r":(?=[\w.]+=)", row, maxsplit=1) if "=" in row else (row, "")
    method, _, suffix = name.partition("+")
    if suffix not in SUFFIXES:
        raise UserError(f"{row} has the suffix +{suffix}. Choose +tuned or +clean.")
    chosen = {"method": method, "data.clean_val": method == "pml_md", **SUFFIXES[suffix]}
    if method in REFERENCES:
        # PARD's rates are for a penalised predictor; `bce` would overfit at them, and flatter PARD.
        usual = config.base().train
        chosen |= {"method": "bce", "train.head_rate": usual.head_rate, "train.dropout": usual.dropout}
    return config.updated(config.updated(base, chosen), common.assignments(changes))


def measure(base: ConfigDict, row: str, dataset: Dataset) -> dict[str, Any]:
    """Trains one row's method on one fold, and scores it against the fold's true test labels."""
    train, val, test = dataset.train, dataset.val, dataset.test
    assert val and test
    chosen = config_for(base, row)
    settings = config.resolve(chosen)
    clean = settings.data.clean_val or settings.train.select != "final" or chosen.pard.tune != "none"
    seen = Split(train.names, train.inputs, train.targets if re.match(r"truth($|[+:])", row) else train.labels)
    given = Dataset(dataset.classes, seen, Split(val.names, val.inputs, val.targets) if clean else None, test)
    sources = pipeline.open_sources(settings, given)
    assert sources.test
    began = time.monotonic()
    trained = pipeline.train(settings, given, sources)
    middle = time.monotonic()
    probabilities = trained.predict(sources.test)
    result = {"train_seconds": middle - began, "test_seconds": time.monotonic() - middle}
    result |= metrics.summary(test.targets, probabilities, trained.model.thresholds, dataset.classes)
    del result["AP"]
    cleaned = seen.labels if trained.fit.cleaned is None else trained.fit.cleaned > 0.5
    return {**result, "label_f1": metrics.f1(train.targets, cleaned)[0], "chosen": dict(trained.fit.chosen)}


def folds(dataset: Dataset, count: int, seed: int) -> list[Dataset]:
    """Returns `count` folds, or just one for a data set that has a test split of its own."""
    rest, val = hold_out_at_random(dataset.train, 0.1, seed)
    if dataset.test:
        return [Dataset(dataset.classes, rest, val, dataset.test)]
    fold = np.random.default_rng(seed).permutation(len(rest)) % count
    return [
        Dataset(dataset.classes, rest.take(np.flatnonzero(fold != k)), val, rest.take(np.flatnonzero(fold == k)))
        for k in range(count)
    ]


def wilcoxon(cells: dict[str, dict[str, list[dict[str, Any]]]], rival: str, metric: str) -> str:
    """Tests PARD against a rival at the 0.05 level, over the data sets and folds that both were run on."""
    differences = [
        np.mean([ours[metric] - theirs[metric] for ours, theirs in zip(cell["pard"], cell[rival], strict=False)])
        for cell in cells.values()
        if rival in cell
    ]
    gains = METRICS[metric] * np.array(differences)
    p = scipy.stats.wilcoxon(gains).pvalue if gains.any() and len(gains) > 1 else 1.0
    signed_ranks = np.sign(gains) * scipy.stats.rankdata(np.abs(gains))
    verdict = "tie" if p >= 0.05 else "win" if signed_ranks.sum() > 0 else "loss"
    return f"{verdict} [{p:.2g}]"


def markdown(runs: dict[str, dict[str, Any]]) -> str:
    """Returns the tables of everything in the store, so that methods may be run on different data sets in turn."""
    cells: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for key, run in runs.items():
        data, row, _ = key.rsplit(" | ", 2)
        cells.setdefault(data, {}).setdefault(row, []).append(run)
    rows, text = list(dict.fromkeys(row for cell in cells.values() for row in cell)), ""
    for metric in (*METRICS, "mAP", "label_f1", "train_seconds", "test_seconds"):
        digits = 3 if metric in METRICS or metric == "test_seconds" else 1
        lines = (
            [
                data,
                *(
                    common.mean_and_deviation([run[metric] for run in cell[row]], digits) if row in cell else ""
                    for row in rows
                ),
            ]
            for data, cell in cells.items()
        )
        text += common.table([metric, *rows], lines) + "\n"
    paired = {data: cell for data, cell in cells.items() if "pard" in cell}
    rivals = [row for row in rows if not row.startswith("pard") and any(row in cell for cell in paired.values())]
    return text + common.table(
        ["PARD against", *rivals],
        ([metric, *(wilcoxon(paired, rival, metric) for rival in rivals)] for metric in METRICS),
    )


def main(flags: argparse.Namespace) -> None:
    # The joint label prior changes none of these scores, and takes time to fit.
    base = config.updated(config_files.load("pard"), {"links": False, **flags.set})
    rows = list(dict.fromkeys([*flags.methods, *flags.references]))
    for row in rows:
        config.validate(config_for(base, row))  # A mistake shows before the hours of work.
    store = common.Store(flags.output, {**dict(config.flatten(base)), "folds": flags.folds, "top": flags.top})
    for path in flags.data:
        dataset, name = pipeline.read(DataSettings(**{**base.data, "path": path})), Path(path).stem
        versions = {name: dataset}
        if dataset.train.truth is None:
            dataset = commonest(dataset, flags.top) if dataset.test is None else dataset
            noisy = {gamma: with_candidates(dataset.train, gamma, base.seed) for gamma in flags.gammas}
            versions = {f"{name} {gamma}%": dataclasses.replace(dataset, train=each) for gamma, each in noisy.items()}
        for title, version in versions.items():
            for k, part in enumerate(folds(version, flags.folds, base.seed)[: flags.first]):
                for row in rows:
                    store.get(f"{title} | {row} | {k}", functools.partial(measure, base, row, part))
            print(f"{title} is done.", file=sys.stderr)
    _files.write_text(flags.output / "tables.md", text := markdown(store.runs))
    print(text)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument(
        "--data", nargs="+", required=True, help="the data sets, each a data.path; clean ones get synthetic candidates"
    )
    flags.add_argument("--output", type=Path, required=True, help="the folder for the results")
    flags.add_argument(
        "--methods",
        nargs="+",
        default=METHODS,
        help="the rows: NAME or module:Class, then [+tuned|+clean][:KEY=VALUE,...]",
    )
    flags.add_argument(
        "--references", nargs="*", default=REFERENCES, choices=REFERENCES, help="the reference rows to add, if any"
    )
    flags.add_argument("--gammas", type=common.listed(int), default=[100, 250])
    flags.add_argument("--folds", type=int, default=10)
    flags.add_argument("--first", type=int, help="run only this many of the folds")
    flags.add_argument("--top", type=int, default=15, help="how many labels a clean table keeps")
    flags.add_argument("--set", type=common.assignments, default={}, help="config keys for every run, as KEY=VALUE,...")
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
