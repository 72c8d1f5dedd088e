"""The accuracy of docs/texts.md, which resumes, and the time against SetFit. Both write Markdown.

A data set is a folder with texts.csv, whose column `split` says train or test, and classes.txt.
"""

import argparse
import dataclasses
import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, setfit_baseline
from pclp_jax import config, config_files, pipeline
from pclp_jax.backbones.text import published
from pclp_jax.config.settings import Settings
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.texts import Texts

ROWS: dict[str, dict[str, Any]] = {
    "tagger": {},
    "tagger, prior=none": {"prior": "none"},
    "tagger, multilingual": {"backbone.name": "minilm_multilingual"},
    "ridge": {"method": "ridge"},
    "pclp_direct": {"method": "pclp_direct"},
    "pclp": {"method": "pclp"},
    "pclp, prior=none": {"method": "pclp", "prior": "none"},
}
SETFIT = "SetFit"
SCORES = {"mAP": 1, "micro F1": 1, "tags given over true": 2}  # With the digits that each is shown to.


def settings_for(folder: Path, changes: dict[str, Any]) -> Settings:
    data = {"data.path": str(folder / "texts.csv"), "data.classes": str(folder / "classes.txt")}
    return config.resolve(config.updated(config_files.load("text"), data | changes))


@functools.cache
def read(folder: Path) -> Dataset:
    return pipeline.read(settings_for(folder, {}).data, takes=Texts)


def divided(folder: Path, labels: int, seed: int) -> Dataset:
    """Returns the data with that many labelled training rows, as `data.labeled_fraction` picks them."""
    whole = read(folder)
    data = dataclasses.replace(settings_for(folder, {}).data, labeled_fraction=labels / len(whole.train))
    return splits.divide(whole, data, seed)


def scores(dataset: Dataset, probabilities: np.ndarray, tags: np.ndarray) -> dict[str, Any]:
    assert dataset.test is not None
    targets, given = dataset.test.targets, float(tags.sum())
    micro_f1 = 200 * float((targets * tags).sum()) / (given + float(targets.sum()))
    values = common.mean_ap(targets, probabilities), micro_f1, given / float(targets.sum())
    return dict(zip(SCORES, values, strict=True))


def run_ours(changes: dict[str, Any], folder: Path, labels: int, seed: int) -> dict[str, Any]:
    settings, dataset = settings_for(folder, changes | {"seed": seed}), divided(folder, labels, seed)
    sources = pipeline.open_sources(settings, dataset)
    trained = pipeline.train(settings, dataset, sources)
    assert sources.test is not None
    probabilities = trained.predict(sources.test)
    return scores(dataset, probabilities, trained.model.prior.tags(probabilities, trained.model.thresholds))


def run_setfit(folder: Path, labels: int, seed: int) -> dict[str, Any]:
    dataset = divided(folder, labels, seed)
    assert dataset.test is not None
    rows = dataset.train.take(np.flatnonzero(dataset.train.labeled))
    texts, new_texts = (Texts.coerce(split.inputs).texts for split in (rows, dataset.test))
    encoder = published.PRESETS["minilm"].source
    return scores(dataset, *setfit_baseline.fit_and_predict(encoder, texts, rows.labels, new_texts, seed))


def accuracy(flags: argparse.Namespace) -> None:
    """Scores each of --rows on the test rows, with each count of --labels."""
    store = common.Store(flags.output, {})
    for row in flags.rows:
        run: Callable[..., Any] = run_setfit if row == SETFIT else functools.partial(run_ours, ROWS[row])
        counts = [count for count in flags.labels if count or row.startswith("tagger")]
        results = {
            (folder.name, count): [
                store.get(f"{row}/{folder.name}/{count}/{seed}", functools.partial(run, folder, count, seed))
                for seed in (flags.seeds if count else flags.seeds[:1])  # With no labels, the seed chooses nothing.
            ]
            for folder in flags.data
            for count in counts
        }
        for score, digits in SCORES.items():
            means = np.array([np.mean([each[score] for each in cell]) for cell in results.values()])
            means = means.reshape(len(flags.data), len(counts))
            names, lines = [*(folder.name for folder in flags.data), "mean"], [*means, means.mean(axis=0)]
            cells = ([name, *(f"{x:.{digits}f}" for x in line)] for name, line in zip(names, lines, strict=True))
            print(common.table([f"{row}: {score}", *map(str, counts)], cells))


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def against_setfit(flags: argparse.Namespace) -> None:
    """Times both from the files to the test rows' tags, after their imports. Ours has no cached features."""
    import setfit  # noqa: F401

    lines = []
    for folder in flags.data:
        for count in flags.labels:
            with tempfile.TemporaryDirectory() as empty:
                os.environ["PCLP_CACHE"] = empty
                ours = seconds(functools.partial(run_ours, {}, folder, count, 1))
            theirs = seconds(functools.partial(run_setfit, folder, count, 1))
            lines.append([folder.name, str(count), f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
    print(common.table(["Data", "Labels", "Ours, s", "SetFit, s", "Ratio"], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {"accuracy": accuracy, "against_setfit": against_setfit}
    parser.add_argument("command", choices=commands)
    parser.add_argument("--data", type=common.listed(Path), required=True, help="The data sets' folders.")
    parser.add_argument("--labels", type=common.listed(int), default=[0, 30, 100, 500])
    parser.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, SETFIT], default=["tagger"])
    parser.add_argument("--output", type=Path, default=Path("runs/texts"))
    common.run(parser, lambda flags: commands[flags.command](flags))


if __name__ == "__main__":
    main()
