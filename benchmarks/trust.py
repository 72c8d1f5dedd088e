"""The figures of docs/trust.md: tags from no labels, from incomplete keywords, and at a precision. It resumes."""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common
from pclp_jax import _files, config, config_files, metrics, pipeline
from pclp_jax.active.advisor import Advisor, Entry
from pclp_jax.data import splits, tags
from pclp_jax.data.dataset import Split, hide_labels
from pclp_jax.errors import UserError

SURE = 0.9
ANSWERS = 20
PRECISION, LABELS, KEPT_FROM, FEWEST_TAGS = 0.9, 300, 0.85, 10
SHOWN = 5  # The tags shown for each picture, when the recall of real keywords is measured.
NO_EDGES: dict[str, Any] = {"prior": "factorized", "links": False}
VOC_NAMES = {
    "German": "Flugzeug, Fahrrad, Vogel, Boot, Flasche, Bus, Auto, Katze, Stuhl, Kuh, Esstisch, Hund, Pferd, Motorrad, "
    "Person, Topfpflanze, Schaf, Sofa, Zug, Fernseher",
    "French": "avion, vélo, oiseau, bateau, bouteille, bus, voiture, chat, chaise, vache, table à manger, chien, "
    "cheval, moto, personne, plante en pot, mouton, canapé, train, téléviseur",
    "Spanish": "avión, bicicleta, pájaro, barco, botella, autobús, coche, gato, silla, vaca, mesa de comedor, perro, "
    "caballo, moto, persona, planta en maceta, oveja, sofá, tren, televisor",
    "Russian": "самолёт, велосипед, птица, лодка, бутылка, автобус, машина, кошка, стул, корова, обеденный стол, "
    "собака, лошадь, мотоцикл, человек, комнатное растение, овца, диван, поезд, телевизор",
    "Chinese": "飞机, 自行车, 鸟, 船, 瓶子, 公共汽车, 汽车, 猫, 椅子, 牛, "
    "餐桌, 狗, 马, 摩托车, 人, 盆栽, 羊, 沙发, 火车, 电视",
}


def one_keyword(labels: np.ndarray, seed: int) -> np.ndarray:
    """Keeps one of each row's true tags, at random."""
    chance = np.random.default_rng(seed).random(labels.shape) * (labels == 1)
    return labels * (chance == chance.max(axis=1, keepdims=True))


class Bench:
    """Fits of `tagger` to one data set. With `development`, a third of the training rows stands for the test rows."""

    def __init__(self, path: str, store: common.Store, seeds: list[int], development: bool) -> None:
        self.name, self.store, self.seeds = Path(path).name, store, seeds
        self.config = config.updated(config_files.load("tagger"), {"data.path": path})
        self.settings = config.resolve(self.config)
        self.dataset = pipeline.read(self.settings.data)
        if development:
            train, test = splits.hold_out(self.dataset.train, 1 / 3, seed=0)
            self.dataset = dataclasses.replace(self.dataset, train=train, test=test)
        if self.dataset.test is None:
            raise UserError(f"{path} has no test rows.")
        self.truth, self.test = np.nan_to_num(self.dataset.train.labels), self.dataset.test
        self._label_free: dict[str, Any] = {}

    @functools.cached_property
    def _sources(self) -> pipeline.Sources:
        return pipeline.open_sources(self.settings, self.dataset)

    def _fit(self, train: Split, changes: dict[str, Any], classes: Sequence[str] = ()) -> pipeline.Trained:
        dataset = dataclasses.replace(self.dataset, train=train, classes=tuple(classes) or self.dataset.classes)
        settings = config.resolve(config.updated(self.config, changes))
        return pipeline.train(settings, dataset, self._sources, label_free=self._label_free)

    def _with(self, labels: np.ndarray, from_list: np.ndarray | None = None) -> Split:
        return dataclasses.replace(self.dataset.train, labels=labels, from_list=from_list)

    def _on_test(self, trained: pipeline.Trained) -> tuple[np.ndarray, np.ndarray]:
        """Returns the probabilities and the labels of the test rows that are new to the model."""
        assert self._sources.test
        is_new = ~trained.model.has_seen(self.test)
        return trained.predict(self._sources.test)[is_new], self.test.targets[is_new]

    def _scores(self, trained: pipeline.Trained) -> dict[str, Any]:
        scores = common.test_scores(trained, self._sources, self.dataset)
        return {name: scores[name] for name in ("mAP", "macro_f1")}

    def get(self, measure: str, *arguments: Any) -> dict[str, Any]:
        """Returns the result of the method named `measure`, from the store if it is there."""
        name = " ".join(map(str, (self.name, measure, *arguments)))
        return self.store.get(name, lambda: getattr(self, measure)(*arguments))

    def by_seed(self, measure: str, *arguments: Any) -> Callable[[str], list[float]]:
        """Returns a function from the name of a figure to its value for each seed."""
        runs = [self.get(measure, seed, *arguments) for seed in self.seeds]
        return lambda figure: [run[figure] for run in runs]

    def names(self, changes: dict[str, Any], language: str = "") -> dict[str, Any]:
        """Scores a fit to the class names alone, with no labels."""
        classes = VOC_NAMES[language].split(", ") if language else ()
        trained = self._fit(self._with(np.full_like(self.truth, np.nan)), changes, classes)
        probabilities, targets = self._on_test(trained)
        sure = targets[probabilities > SURE] == 1
        ratio = (probabilities > trained.model.thresholds).sum() / (targets == 1).sum()
        counts = {"sure": len(sure), "right": int(sure.sum()), "withheld": list(trained.model.withheld)}
        return self._scores(trained) | counts | {"ratio": float(ratio)}

    def complete(self, seed: int, as_lists: bool) -> dict[str, Any]:
        """Scores a fit to every true tag."""
        trained = self._fit(self._with(self.truth, tags.from_list(self.truth) if as_lists else None), {"seed": seed})
        return self._scores(trained) | {"incomplete": trained.omission is not None}

    def keywords(self, seed: int, changes: dict[str, Any], answers: int = 0) -> dict[str, Any]:
        """Scores a fit to one keyword a picture, and to `answers` true answers from all over missing_tags.csv."""
        labels = one_keyword(self.truth, seed)
        from_list, true_share = tags.from_list(labels), 1 - labels.sum() / self.truth.sum()
        trained = self._fit(self._with(labels, from_list), {"seed": seed, **changes})
        if answers and (asked := _missing(trained, labels)):
            for row, column, _ in asked[:: max(1, len(asked) // answers)][:answers]:
                labels[row, column], from_list[row, column] = self.truth[row, column], False
            trained = self._fit(self._with(labels, from_list), {"seed": seed, **changes})
        found = [self.truth[row, column] for row, column, _ in _missing(trained, labels)]
        return self._scores(trained) | {
            "left_out": 100 * float(true_share),
            "estimated": _estimated(trained),
            "precision": 100 * float(sum(found)) / max(len(found), 1),
            "recall": 100 * float(sum(found) / (self.truth - labels).sum()),
        }

    def at_precision(self, seed: int, changes: dict[str, Any], one_each: bool = False) -> dict[str, Any]:
        """Scores `at_precision` after a fit to `LABELS` labelled pictures, which have all their tags or one each."""
        labels = one_keyword(self.truth, seed) if one_each else self.truth
        train = hide_labels(
            self._with(labels, tags.from_list(labels) if one_each else None), LABELS / len(labels), seed
        )
        trained = self._fit(train, {"seed": seed, **changes})
        probabilities, targets = self._on_test(trained)
        strict = trained.model.at_precision(PRECISION)
        given = (probabilities > strict.thresholds) & ~np.isnan(targets)
        hits, judged = (given & (targets == 1)).sum(axis=0), given.sum(axis=0) >= FEWEST_TAGS
        kept = hits[judged] >= KEPT_FROM * given.sum(axis=0)[judged]
        counts = {"judged": int(judged.sum()), "kept": int(kept.sum()), "withheld": len(strict.withheld)}
        return counts | {"recall": 100 * float(hits.sum() / (targets == 1).sum())}

    def real_keywords(self, changes: dict[str, Any]) -> dict[str, Any]:
        """Scores a fit to the data's own lists. Its test rows are as incomplete, so they can judge recall alone."""
        train = self.dataset.train
        trained = self._fit(train, changes)
        probabilities, targets = self._on_test(trained)
        shown = np.take_along_axis(targets, np.argsort(-probabilities, axis=1)[:, :SHOWN], axis=1)
        tagged = probabilities > trained.model.thresholds
        return {
            "at_five": 100 * float((shown == 1).sum() / (targets == 1).sum()),
            "recall": 100 * float(tagged[targets == 1].mean()),
            "tags": float(tagged.sum(axis=1).mean()),
            "mAP": metrics.mean_average_precision(targets, probabilities),
            "estimated": _estimated(trained),
            "first": [(train.names[i], self.dataset.classes[j]) for i, j, _ in _missing(trained, train.labels)[:50]],
        }


def _missing(trained: pipeline.Trained, labels: np.ndarray) -> list[Entry]:
    advisor, omission = Advisor(labels, trained.probabilities, trained.model.thresholds), trained.estimated_omission
    return advisor.missing_tags(omission) if omission else []


def _estimated(trained: pipeline.Trained) -> float:
    return 100 * found.left_out()[1] if (found := trained.estimated_omission) else 0.0


def _by_set(title: str, benches: Sequence[Bench], column: Callable[[Bench], dict[str, str]]) -> str:
    columns = [column(bench) for bench in benches]
    lines = [[line, *(each[line] for each in columns)] for line in columns[0]]
    return common.table([title, *(bench.name for bench in benches)], lines)


def no_labels(bench: Bench) -> dict[str, str]:
    """Returns a data set's column in the table of fits with no labels."""
    run = bench.get("names", {})
    return {
        "Macro F1": f"{run['macro_f1']:.1f}",
        "The same without the prior's edges": f"{bench.get('names', NO_EDGES)['macro_f1']:.1f}",
        "mAP": f"{run['mAP']:.1f}",
        "Tags given, over the true count": f"{run['ratio']:.2f}",
        f"Right, of the tags above {SURE}": f"{run['right']} of {run['sure']}" if run["sure"] else "none so sure",
        "Classes withheld": f"{len(run['withheld'])} of {len(bench.dataset.classes)}",
    }


def keywords(bench: Bench) -> dict[str, str]:
    """Returns a data set's column in the table of incomplete keywords."""
    whole, lists = bench.by_seed("complete", False), bench.by_seed("complete", True)
    before, after = bench.by_seed("keywords", {"data.tag_lists": "complete"}), bench.by_seed("keywords", {})
    answered = bench.by_seed("keywords", {}, ANSWERS)
    low, reached, high = (np.mean(each("macro_f1")) for each in (before, after, whole))
    figures = {
        "Macro F1, complete labels": whole("macro_f1"),
        "Complete labels given as lists": lists("macro_f1"),
        "One keyword, the rest read as absent": before("macro_f1"),
        "One keyword": after("macro_f1"),
        "The same without the prior's edges": bench.by_seed("keywords", NO_EDGES)("macro_f1"),
        f"One keyword and {ANSWERS} answers": answered("macro_f1"),
        "Gap closed by allowing for omission, %": [100 * (reached - low) / (high - low)],
        "True tags left out, %": after("left_out"),
        "Its estimate": after("estimated"),
        f"After {ANSWERS} answers": answered("estimated"),
        "`missing_tags.csv`, precision": after("precision"),
        "`missing_tags.csv`, recall": after("recall"),
    }
    return {title: common.mean_and_deviation(values) for title, values in figures.items()}


def precision(bench: Bench) -> dict[str, str]:
    """Returns a data set's column in the table of `--precision`. Classes are counted over all seeds."""
    runs = bench.by_seed("at_precision", {})

    def kept(*arguments: Any) -> str:
        each = bench.by_seed("at_precision", *arguments)
        return f"{sum(each('kept'))} of {sum(each('judged'))}"

    return {
        f"Classes at {KEPT_FROM} or more, of those with {FEWEST_TAGS} tags": kept({}),
        "The same without the prior's edges": kept(NO_EDGES),
        "The same with one keyword a picture": kept({}, True),
        "Classes withheld": f"{sum(runs('withheld'))} of {len(bench.seeds) * len(bench.dataset.classes)}",
        "True tags that are given, %": common.mean_and_deviation(runs("recall")),
    }


def languages(voc: Bench) -> str:
    """Returns the table of VOC with no labels and with its classes named in other languages."""
    runs = {"English": voc.get("names", {})} | {name: voc.get("names", {}, name) for name in VOC_NAMES}
    titles = {"mAP": "mAP", "macro_f1": "Macro F1"}
    lines = [[title, *(f"{run[name]:.1f}" for run in runs.values())] for name, title in titles.items()]
    return common.table([voc.name, *runs], lines)


def real(bench: Bench) -> str:
    """Returns the table of a data set whose keywords are as people wrote them."""
    declared = {"data.tag_lists": "incomplete"}
    ways = {"Declared complete": {"data.tag_lists": "complete"}, "By default": {}, "Declared incomplete": declared}
    ways["The same without the prior's edges"] = declared | NO_EDGES
    titles = {"at_five": f"Recall at {SHOWN} tags", "recall": "Recall of the tags given", "tags": "Tags a picture"}
    titles |= {"mAP": "mAP", "estimated": "Left out, estimated, %"}
    lines = [[way, *(f"{bench.get('real_keywords', ways[way])[name]:.1f}" for name in titles)] for way in ways]
    return common.table([bench.name, *titles.values()], lines)


def main(flags: argparse.Namespace) -> None:
    """Runs what is missing of the chosen tables."""
    protocol = dict(config.flatten(config_files.load("tagger"))) | {"development": flags.development}
    store = common.Store(flags.output, protocol)

    def on(path: str) -> Bench:
        return Bench(path, store, flags.seeds, flags.development)

    def by_set(title: str, column: Callable[[Bench], dict[str, str]]) -> str:
        return _by_set(title, [on(path) for path in flags.data], column)

    tables: dict[str, Callable[[], str]] = {
        "names": lambda: by_set("No labels", no_labels),
        "keywords": lambda: by_set("Keywords", keywords),
        "precision": lambda: by_set(f"`--precision={PRECISION}`, {LABELS} labels", precision),
        "languages": lambda: languages(on(flags.voc)) if flags.voc else "",
        "real": lambda: real(on(flags.keywords)) if flags.keywords else "",
    }
    for name in flags.tables:
        _files.write_text(flags.output / f"{name}.md", text := tables[name]())
        print(text)


def parser() -> argparse.ArgumentParser:
    tables = ["names", "keywords", "precision", "languages", "real"]
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", nargs="+", required=True, help="sets of pictures with complete labels and test rows")
    flags.add_argument("--voc", help="VOC 2007, to be named in other languages")
    flags.add_argument("--keywords", help="a set whose labels are real keywords")
    flags.add_argument("--output", type=Path, required=True, help="the folder for the results")
    flags.add_argument("--tables", nargs="+", choices=tables, default=tables)
    flags.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    flags.add_argument("--development", action="store_true", help="score on a third of the training rows")
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
