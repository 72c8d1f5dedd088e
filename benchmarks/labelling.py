"""The labelling loop, played with the true labels as the answers: the suggestions, the estimate and the mistakes.

It resumes, and writes results.json and labelling.md. labelling_speed.py times the page.
"""

import argparse
import functools
import itertools
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common
from pclp_jax import _files, config, config_files, pipeline, suggest
from pclp_jax.active.advisor import Advisor
from pclp_jax.config.settings import Settings
from pclp_jax.data.dataset import Dataset, is_labeled
from pclp_jax.data.sources import Source
from pclp_jax.encoders.frozen import CachedFeatures
from pclp_jax.numerics import mistakes

SETS = {
    "voc": ("VOCdevkit/VOC2007", ""),
    "ucm": ("ucm/images", "ucm/labels.csv"),
    "coffee": ("coffee/images", "coffee/labels.csv"),
}
COUNTS = (20, 40, 60, 80, 100)  # The labelled pictures after each round.
ESTIMATED_FROM = 60
CHECKED = (100, 300)  # The sizes of the label sets in which mistakes are sought: the suggested 100, and a random 300.
FLIPPED = 0.03
# Suggestions have no randomness of their own, so each seed gets a pool of its own: this share of the training rows.
POOL_SHARE = 0.8

Run = dict[str, Any]


class Player:
    """One pool of pictures, whose true labels are revealed as they are asked for.

    With `develop`, the test rows are never opened, and the training rows outside the pool stand in for them.
    """

    def __init__(self, data: Path, name: str, config_name: str, seed: int, develop: bool) -> None:
        settings, dataset, sources = _opened(data, name, config_name, develop)
        self.rng = np.random.default_rng(seed)
        inside = self.rng.permutation(len(dataset.train)) < POOL_SHARE * len(dataset.train)
        pool, rest = np.flatnonzero(inside), np.flatnonzero(~inside)
        if dataset.test and sources.test:
            self.test, self.test_labels = sources.test, dataset.test.labels
        else:
            self.test, self.test_labels = _take(sources.train, rest), dataset.train.labels[rest]
        self.truth = dataset.train.labels[pool]
        self.session = pipeline.Session(
            settings.replace(seed=seed),
            Dataset(dataset.classes, dataset.train.take(pool), descriptions=dataset.descriptions),
            sources._replace(train=_take(sources.train, pool), val=None, test=None),
        )

    def fit(self, rows: Sequence[int], answers: np.ndarray) -> tuple[pipeline.Trained, Advisor]:
        """Fits a model to the `answers` in `rows` alone."""
        labels = np.full_like(answers, np.nan)
        labels[rows] = answers[rows]
        trained = self.session.fit(labels)
        thresholds, features = trained.model.thresholds, self.session.features
        return trained, Advisor(labels, trained.probabilities, thresholds, trained.held_out, features)

    def rounds(self, strategy: str) -> Iterator[tuple[pipeline.Trained, Advisor]]:
        """Yields the fit after each round. `strategy` says whether its pictures are `suggested` or `random`."""
        order, rows, advisor = self.rng.permutation(len(self.truth)), [], None
        if not self.session.settings.method.needs_labels:
            _, advisor = self.fit([], self.truth)
        for count in COUNTS:
            if strategy == "random":
                rows = order[:count].tolist()
            elif advisor is None:
                rows = suggest(self.session.features, count).tolist()
            else:
                rows += [entry.row for entry in advisor.label_next(count - len(rows))]
            trained, advisor = self.fit(rows, self.truth)
            yield trained, advisor

    def score(self, trained: pipeline.Trained, advisor: Advisor) -> Run:
        """Returns the estimated mAP, beside the true mAP on the test rows and on the pool's unlabelled rows."""
        estimate, labeled = advisor.estimate(trained.model.classes), is_labeled(advisor.labels)
        assert estimate is not None and advisor.held_out is not None
        return {
            "test": common.mean_ap(self.test_labels, trained.predict(self.test)),
            "pool": common.mean_ap(self.truth[~labeled], trained.probabilities[~labeled]),
            "plain": common.mean_ap(self.truth[labeled], advisor.held_out),
            **{name: estimate[name] for name in ("labeled", "mAP", "low", "high")},
        }

    def seek_mistakes(self, rows: Sequence[int], rate: float) -> Run:
        """Flips a share `rate` of the entries, and scores our list of mistakes and cleanlab's on the same fit."""
        flipped = self.rng.random(self.truth.shape) < rate
        trained, advisor = self.fit(rows, np.where(flipped, 1 - self.truth, self.truth))
        rows, prior = np.sort(rows).tolist(), trained.model.prior
        given, flipped = advisor.labels[rows], flipped[rows]
        assert advisor.held_out is not None
        probabilities = prior.each_given_rest(advisor.held_out, given)
        listed = np.zeros(self.truth.shape, bool)
        for entry in advisor.likely_mistakes(prior):
            listed[entry.row, entry.column] = True
        return {
            "ours": _detection_scores(listed[rows], mistakes.doubts(probabilities, given), flipped),
            "cleanlab": _detection_scores(*_cleanlab(probabilities, given), flipped),
        }

    def play(self) -> Run:
        found: Run = {}
        for strategy in ("random", "suggested"):
            fits = list(self.rounds(strategy))
            found[strategy] = [self.score(*fit) for fit in fits]
        suggested = np.flatnonzero(is_labeled(fits[-1][1].labels)).tolist()
        drawn = self.rng.permutation(len(self.truth))[: CHECKED[1]].tolist()
        for rows in (suggested, drawn):
            found[f"clean {len(rows)}"] = self.seek_mistakes(rows, 0)
            found[f"flipped {len(rows)}"] = self.seek_mistakes(rows, FLIPPED)
        return found


@functools.lru_cache(1)
def _opened(data: Path, name: str, config_name: str, develop: bool) -> tuple[Settings, Dataset, pipeline.Sources]:
    path, labels = SETS[name]
    changes = {"data.path": data / path, "data.labels": labels and data / labels}
    settings = config.resolve(config.updated(config_files.load(config_name), changes))
    dataset = pipeline.read(settings.data)
    if develop:
        dataset = Dataset(dataset.classes, dataset.train, descriptions=dataset.descriptions)
    return settings, dataset, pipeline.open_sources(settings, dataset)


def _take(source: Source, rows: np.ndarray) -> CachedFeatures:
    assert isinstance(source, CachedFeatures)
    return CachedFeatures(source.matrix[rows], source.cache.take(rows))


def _cleanlab(probabilities: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the entries that cleanlab's defaults list, and its doubt of each entry."""
    from cleanlab import multilabel_classification as cleanlab

    tags = [np.flatnonzero(row).tolist() for row in given]
    with warnings.catch_warnings(action="ignore"):  # It warns of classes with few examples.
        listed = cleanlab.filter.find_multilabel_issues_per_class(tags, probabilities, n_jobs=1)
    return listed, 1 - cleanlab.rank.get_label_quality_scores_per_class(tags, probabilities)


def _detection_scores(listed: np.ndarray, doubt: np.ndarray, flipped: np.ndarray) -> Run:
    """Scores a list of mistakes, in percent: the pictures it names, precision, recall, F1, and its ranking's AP."""
    named = {"named": 100 * float(listed.any(axis=1).mean())}
    if not flipped.any():
        return named
    hits, claims, flips = (int(each.sum()) for each in (listed & flipped, listed, flipped))
    return named | {
        "precision": 100 * hits / max(claims, 1),
        "recall": 100 * hits / flips,
        "F1": 200 * hits / (claims + flips),
        "AP": common.mean_ap(flipped.ravel(), doubt.ravel()),
    }


def suggestions_table(runs: dict[str, list[Run]]) -> str:
    def line(name: str, strategy: str) -> list[str]:
        rounds = zip(*(run[strategy] for run in runs[name]), strict=True)
        return [name, strategy, *(common.mean_and_deviation([each["test"] for each in seeds]) for seeds in rounds)]

    lines = itertools.starmap(line, itertools.product(runs, ("random", "suggested")))
    return common.table(["mAP", "Pictures", *map(str, COUNTS)], lines)


def estimate_table(runs: dict[str, list[Run]]) -> str:
    def line(name: str, strategy: str) -> list[str]:
        chosen = runs.get(name) or itertools.chain(*runs.values())
        rounds = [each for run in chosen for each in run[strategy] if each["labeled"] >= ESTIMATED_FROM]
        of = {field: np.array([each[field] for each in rounds]) for field in rounds[0]}
        cells = [name, strategy]
        for truth in (of["test"], of["pool"]):
            held = (of["low"] <= truth) & (truth <= of["high"])
            cells += [f"{np.abs(of['mAP'] - truth).mean():.1f}", f"{held.sum()} of {len(held)}"]
        return [*cells, f"{(of['high'] - of['low']).mean():.1f}", f"{np.abs(of['plain'] - of['test']).mean():.1f}"]

    header = ["Estimate", "Pictures", "Error, test", "Held", "Error, pool", "Held", "Width", "Error of plain folds"]
    return common.table(header, itertools.starmap(line, itertools.product([*runs, "all"], ("random", "suggested"))))


def mistakes_table(runs: dict[str, list[Run]]) -> str:
    def cell(name: str, case: str, measure: str) -> str:
        means = (np.mean([run[case][who][measure] for run in runs[name]]) for who in ("ours", "cleanlab"))
        return " / ".join(f"{mean:.0f}" for mean in means)

    def line(name: str, count: int) -> list[str]:
        found = (cell(name, f"flipped {count}", measure) for measure in ("precision", "recall", "F1", "AP"))
        return [name, str(count), *found, cell(name, f"clean {count}", "named")]

    header = ["Ours / cleanlab, %", "Labels", "Precision", "Recall", "F1", "AP", "Pictures named with no flips"]
    return common.table(header, itertools.starmap(line, itertools.product(runs, CHECKED)))


def main(flags: argparse.Namespace) -> None:
    logging.getLogger("pclp_jax").setLevel(logging.ERROR)
    store = common.Store(flags.output, {"develop": flags.develop, "counts": COUNTS, "flipped": FLIPPED})

    def play(config_name: str, name: str, seed: int) -> Run:
        print(f"{config_name} on {name}, seed {seed}", file=sys.stderr)
        return Player(flags.data, name, config_name, seed, flags.develop).play()

    runs = {
        f"{name}, `{config_name}`": [
            store.get(f"{config_name} {name} {seed}", functools.partial(play, config_name, name, seed))
            for seed in flags.seeds
        ]
        for config_name in flags.configs
        for name in flags.sets
    }
    text = "\n".join(table(runs) for table in (suggestions_table, estimate_table, mistakes_table))
    _files.write_text(flags.output / "labelling.md", text)
    print(text)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", type=Path, required=True, help="the folder that holds VOCdevkit, ucm and coffee")
    flags.add_argument("--output", type=Path, required=True, help="the folder for the results")
    flags.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    flags.add_argument("--configs", nargs="+", default=["fast", "tagger"])
    flags.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    flags.add_argument("--develop", action="store_true", help="score on training rows, to choose settings")
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
