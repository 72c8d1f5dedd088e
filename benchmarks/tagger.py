"""The figures of docs/tagger.md: `tagger` and `fast` beside names alone and ridge. It resumes, and writes Markdown."""

import argparse
import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, whole_run
from pclp_jax import _files, config, config_files, metrics, pipeline
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.config.settings import Settings
from pclp_jax.data import splits
from pclp_jax.errors import UserError
from pclp_jax.numerics.scaling import unit

# Each row is a config, and changes to it.
ROWS: dict[str, tuple[str, dict[str, Any]]] = {
    "tagger": ("tagger", {}),
    "tagger, nonsense names": ("tagger", {}),
    "tagger, SigLIP alone": ("tagger", {"backbone.second": ""}),
    "ridge on SigLIP": ("tagger", {"backbone.second": "", "method": "ridge"}),
    "fast": ("fast", {}),
    "ridge on DINOv2": ("fast", {"method": "ridge"}),
}
SHARES = (0.01, 0.05, 0.2)
COUNTS = (30, 100, 300)
NONSENSE_COUNT = 100
FAST_SHARES = (0.05, 0.1, 0.15, 0.2)


def nonsense(count: int) -> tuple[str, ...]:
    """Returns `count` words of three made-up syllables."""
    rng = np.random.default_rng(0)
    return tuple(
        "".join(rng.choice(list("bdgkvz")) + rng.choice(list("aeiou")) for _ in range(3)) for _ in range(count)
    )


class Bench:
    """Runs on one data set, each scored on its test rows. Runs in a row on the same backbones share their features."""

    def __init__(self, path: str, store: common.Store, seeds: list[int]) -> None:
        self.path, self.name, self.store, self.seeds = path, Path(path).name, store, seeds
        self.dataset = common.read(path)
        if self.dataset.test is None:
            raise UserError(f"{path} has no test rows.")
        self.targets = self.dataset.test.targets
        self._opened: dict[BackboneSettings, tuple[pipeline.Sources, dict[str, Any]]] = {}

    def _open(self, settings: Settings) -> tuple[pipeline.Sources, dict[str, Any]]:
        if settings.backbone not in self._opened:
            self._opened.clear()
            self._opened[settings.backbone] = pipeline.open_sources(settings, self.dataset), {}
        return self._opened[settings.backbone]

    def _measure(self, row: str, share: float, seed: int) -> dict[str, float]:
        name, changes = ROWS[row]
        changes = {**changes, "seed": seed, "data.labeled_fraction": share}
        settings = config.resolve(config.updated(config_files.load(name), changes))
        dataset, (sources, label_free) = splits.divide(self.dataset, settings.data, seed), self._open(settings)
        if "nonsense" in row:
            dataset = dataclasses.replace(dataset, classes=nonsense(len(dataset.classes)))
        trained = pipeline.train(settings, dataset, sources, label_free=label_free)
        assert sources.test and dataset.test
        scores = common.test_scores(trained, sources, dataset)
        result = {"mAP": scores["mAP"], "macro_f1": scores["macro_f1"]}
        if row == "tagger" and (ridge := trained.fit.baseline):
            rows = np.flatnonzero(~trained.model.has_seen(dataset.test))
            ranked = trained.loop.score(ridge.network, ridge.variables, sources.test, rows)
            result["baseline"] = metrics.mean_average_precision(self.targets[rows], ranked)
        print(self.name, row, share, seed, result, file=sys.stderr)
        return result

    def _plain(self) -> dict[str, float]:
        """Scores SigLIP as published: one caption against the whole picture, and its own probability above a half."""
        sources, _ = self._open(config.resolve(config_files.load("tagger")))
        text, targets = sources.encoder.text_tower(), self.targets
        assert text and sources.test
        cosines = unit(sources.test.vectors()) @ text.embed([f"a photo of a {name}" for name in self.dataset.classes]).T
        tags = text.logit_scale * cosines + text.logit_bias > 0
        _, macro_f1 = metrics.f1(targets, tags)
        assert macro_f1 is not None
        return {"mAP": metrics.mean_average_precision(targets, cosines), "macro_f1": macro_f1}

    def plain(self, metric: str) -> str:
        """Returns a table's cell for plain zero-shot scores."""
        return f"{self.store.get(f'{self.name} plain', self._plain)[metric]:.1f}"

    def cell(self, row: str, share: float, metric: str = "mAP") -> str:
        """Returns the mean and deviation over the seeds. With no labels nothing is random, so one seed serves."""
        runs = [
            self.store.get(f"{self.name} {row} {share} {seed}", functools.partial(self._measure, row, share, seed))
            for seed in (self.seeds if share else self.seeds[:1])
        ]
        return common.mean_and_deviation([run[metric] for run in runs])


def by_share(bench: Bench) -> str:
    """Returns the table of the tagger on VOC by labelled share, from no labels up."""
    lines = [
        [f"Plain zero-shot, {title}", bench.plain(metric), *[""] * len(SHARES)]
        for title, metric in (("mAP", "mAP"), ("macro F1", "macro_f1"))
    ]
    lines += [
        ["`tagger`, mAP", *(bench.cell("tagger", share) for share in (0, *SHARES))],
        ["`tagger`, macro F1", *(bench.cell("tagger", share, "macro_f1") for share in (0, *SHARES))],
        ["Ridge on both backbones, mAP", "", *(bench.cell("tagger", share, "baseline") for share in SHARES)],
        ["`tagger` on SigLIP alone, mAP", *(bench.cell("tagger, SigLIP alone", share) for share in (0, *SHARES))],
        ["Ridge on SigLIP, mAP", "", *(bench.cell("ridge on SigLIP", share) for share in SHARES)],
    ]
    return common.table([bench.name, "No labels", *(f"{share:.0%}" for share in SHARES)], lines)


def by_count(bench: Bench) -> str:
    """Returns the table of `tagger` and `fast` by number of labels, beside the baselines they must not lose to."""
    shares = [count / bench.dataset.train.labeled.sum() for count in COUNTS]
    with_nonsense = shares[COUNTS.index(NONSENSE_COUNT)]

    def line(title: str, row: str, metric: str = "mAP") -> list[str]:
        return [title, "", *(bench.cell(row, share, metric) for share in shares)]

    lines = [
        ["`tagger`", *(bench.cell("tagger", share) for share in (0, *shares))],
        line("Ridge on both backbones", "tagger", "baseline"),
        [
            "`tagger`, nonsense names",
            "",
            *(bench.cell("tagger, nonsense names", share) if share == with_nonsense else "" for share in shares),
        ],
        ["`tagger` on SigLIP alone", *(bench.cell("tagger, SigLIP alone", share) for share in (0, *shares))],
        line("Ridge on SigLIP", "ridge on SigLIP"),
        line("`fast`", "fast"),
        line("Ridge on DINOv2", "ridge on DINOv2"),
    ]
    return common.table([f"{bench.name}, mAP", "No labels", *map(str, COUNTS)], lines)


def fast_by_share(bench: Bench) -> str:
    """Returns the table of `fast` and `ridge` on VOC by labelled share."""
    lines = [
        [title, *(bench.cell(row, share) for share in FAST_SHARES)]
        for title, row in (("`fast`", "fast"), ("`ridge`", "ridge on DINOv2"))
    ]
    return common.table([f"{bench.name}, mAP", *(f"{share:.0%}" for share in FAST_SHARES)], lines)


def costs(voc: str) -> str:
    """Times whole runs on VOC with a tenth labelled. The features must be cached. Each runs once first, to compile."""
    data = [f"--config.data.path={Path(voc).resolve()}", "--config.data.labeled_fraction=0.1"]
    lines = []
    for name in ("tagger", "fast"):
        cost = [whole_run.measure([f"--config={name}", *data]) for _ in range(2)][-1]
        lines.append(
            [f"`{name}`", f"{cost['seconds']:.1f}", f"{cost['cpu_seconds']:.1f}", f"{cost['peak_bytes'] / 1e9:.2f}"]
        )
    return common.table(["Whole run", "Seconds", "CPU seconds", "Peak GB"], lines)


def main(flags: argparse.Namespace) -> None:
    """Runs what is missing of the chosen tables."""
    store = common.Store(flags.output, dict(config.flatten(config_files.load("tagger"))))

    def on(path: str) -> Bench:
        return Bench(path, store, flags.seeds)

    tables: dict[str, Callable[[], str]] = {
        "shares": lambda: by_share(on(flags.voc)),
        "counts": lambda: "\n".join(by_count(on(path)) for path in (flags.voc, *flags.others)),
        "fast": lambda: fast_by_share(on(flags.voc)),
        "costs": lambda: costs(flags.voc),
    }
    for name in flags.tables:
        _files.write_text(flags.output / f"{name}.md", text := tables[name]())
        print(text)


def parser() -> argparse.ArgumentParser:
    tables = ["shares", "counts", "fast", "costs"]
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--voc", required=True, help="VOC 2007, as data.path")
    flags.add_argument("--others", nargs="*", default=[], help="more sets of pictures that have test rows")
    flags.add_argument("--output", type=Path, required=True, help="the folder for the results")
    flags.add_argument("--tables", nargs="+", choices=tables, default=tables)
    flags.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
