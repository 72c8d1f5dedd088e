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
from pclp_jax.data import splits
from pclp_jax.data.sources import Vectors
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
FIRST_RELEASE = {0.05: 88.1, 0.1: 91.3, 0.15: 92.8, 0.2: 93.0}  # `fast` on VOC, seeds 1 to 3, as it published them.


def nonsense(count: int) -> tuple[str, ...]:
    """Words of three made-up syllables."""
    rng = np.random.default_rng(0)
    return tuple(
        "".join(rng.choice(list("bdgkvz")) + rng.choice(list("aeiou")) for _ in range(3)) for _ in range(count)
    )


class Bench:
    """Runs on one data set, each scored on its test rows. Runs in a row on the same backbones share their features."""

    def __init__(self, path: str, store: common.Store, seeds: list[int]) -> None:
        self.path, self.name, self.store, self.seeds = path, Path(path).name, store, seeds
        self.dataset = splits.read(config.updated(config.base(), {"data.path": path}))
        if self.dataset.test is None:
            raise UserError(f"{path} has no test rows.")
        self.targets = self.dataset.test.targets
        self._opened: dict[str, tuple[pipeline.Sources, dict[str, Any]]] = {}

    def _open(self, settings: Any) -> tuple[pipeline.Sources, dict[str, Any]]:
        if (key := str(settings.backbone)) not in self._opened:
            self._opened.clear()
            self._opened[key] = pipeline.open_sources(settings, self.dataset), {}
        return self._opened[key]

    def _measure(self, row: str, share: float, seed: int) -> dict[str, float]:
        name, changes = ROWS[row]
        settings = config.updated(config_files.load(name), {**changes, "seed": seed, "data.labeled_fraction": share})
        dataset, (sources, label_free) = splits.divide(self.dataset, settings), self._open(settings)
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
        """SigLIP as published: one caption against the whole picture, and its own probability above a half."""
        sources, _ = self._open(config_files.load("tagger"))
        assert sources.encoder is not None
        assert isinstance(sources.test, Vectors)
        text, targets = sources.encoder.backbone.text_encoder(), self.targets
        cosines = unit(sources.test.matrix) @ text.embed([f"a photo of a {name}" for name in self.dataset.classes]).T
        tags = text.logit_scale * cosines + text.logit_bias > 0
        _, macro_f1 = metrics.f1(targets, tags)
        assert macro_f1 is not None
        return {"mAP": metrics.mean_average_precision(targets, cosines), "macro_f1": macro_f1}

    def plain(self, metric: str) -> str:
        """A cell for plain zero-shot scores."""
        return f"{self.store.get(f'{self.name} plain', self._plain)[metric]:.1f}"

    def cell(self, row: str, share: float, metric: str = "mAP") -> str:
        """The mean and deviation over the seeds. With no labels nothing is random, so one serves."""
        runs = [
            self.store.get(f"{self.name} {row} {share} {seed}", functools.partial(self._measure, row, share, seed))
            for seed in (self.seeds if share else self.seeds[:1])
        ]
        return common.mean_and_deviation([run[metric] for run in runs])


def by_share(bench: Bench) -> str:
    """The tagger on VOC, from no labels up."""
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
    """Both methods beside what they must not lose to."""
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
    """`fast` on VOC, beside its first release."""
    lines = [
        [title, *(bench.cell(row, share) for share in FIRST_RELEASE)]
        for title, row in (("`fast`", "fast"), ("`ridge`", "ridge on DINOv2"))
    ]
    lines.append(["`fast`, first release", *map(str, FIRST_RELEASE.values())])
    return common.table([f"{bench.name}, mAP", *(f"{share:.0%}" for share in FIRST_RELEASE)], lines)


def costs(voc: str, release: Path | None) -> str:
    """Whole runs on VOC with a tenth labelled. The features must be cached, and each runs once before to compile."""
    runs = {"`tagger`": ("tagger", whole_run.HERE), "`fast`": ("fast", whole_run.HERE)}
    runs |= {"`fast`, first release": ("fast", release)} if release else {}
    lines = []
    for title, (name, checkout) in runs.items():
        arguments = [
            f"--config={name}",
            f"--config.data.path={Path(voc).resolve()}",
            "--config.data.labeled_fraction=0.1",
        ]
        cost = [whole_run.measure(arguments, checkout) for _ in range(2)][-1]
        lines.append([title, f"{cost['seconds']:.1f}", f"{cost['cpu_seconds']:.1f}", f"{cost['peak_bytes'] / 1e9:.2f}"])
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
        "costs": lambda: costs(flags.voc, flags.release),
    }
    for name in flags.tables:
        _files.write_text(flags.output / f"{name}.md", text := tables[name]())
        print(text)


def parser() -> argparse.ArgumentParser:
    """The flags."""
    tables = ["shares", "counts", "fast", "costs"]
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--voc", required=True, help="VOC 2007, as data.path")
    flags.add_argument("--others", nargs="*", default=[], help="more sets of pictures that have test rows")
    flags.add_argument("--output", type=Path, required=True, help="a folder")
    flags.add_argument("--tables", nargs="+", choices=tables, default=tables)
    flags.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    flags.add_argument("--release", type=Path, help="a checkout of the first release, to time beside this one")
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
