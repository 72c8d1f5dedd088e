"""A grid of methods, labelled shares and seeds on one data set. It resumes, and writes JSON, a table and a plot."""

import argparse
import functools
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from ml_collections import ConfigDict

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common
from pclp_jax import _files, config, config_files, pipeline
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.settings import DataSettings
from pclp_jax.errors import UserError

_TABLE_1 = "ridge bce asl top1 topk iat ll_r ll_ct ll_cp plc adsh freematch drml cap d2l dicap pclp pclp_direct"
GRIDS = {
    "table1": _TABLE_1.split(),
    "table2": ["pclp:prior=none", "pclp:prior=factorized", "pclp"],
    "figure1": ["pclp", *(f"pclp:alpha={alpha}" for alpha in (0.1, 0.01, 0.001, 0.0001))],
    "adversary": ["pclp:prior=none", *(f"pclp:pclp.bound={bound}" for bound in (0.01, 1)), "pclp", "pclp:pclp.bound=0"],
}


def method_and_changes(row: str) -> tuple[str, dict[str, str]]:
    """Parses a table's row: METHOD or METHOD:KEY=VALUE,..., where METHOD may itself be module:Class."""
    if "=" not in row:
        return row, {}
    method = row[: row.rindex(":", 0, row.index("="))]
    return method, common.assignments(row[len(method) + 1 :])


class Grid:
    """Runs on one data set, which share its features. `base` holds the settings that they have in common."""

    def __init__(self, base: ConfigDict, output: Path) -> None:
        self.base, self.output = base, output
        self._sources: dict[str, pipeline.Sources] = {}

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The data set as its files have it, before any split."""
        return pipeline.read(DataSettings(**self.base.data))

    def measure(self, row: str, share: float, seed: int) -> dict[str, Any]:
        """Returns the test scores and the seconds of one run."""
        method, changes = method_and_changes(row)
        chosen = {"method": method, "seed": seed, "data.labeled_fraction": share, **changes}
        settings = config.resolve(config.updated(self.base, chosen))
        dataset = splits.divide(self.dataset, settings.data, settings.seed)
        if dataset.test is None:
            raise UserError("The data has no test rows. Add data.test_fraction=0.3 to --set.")
        # Pictures are opened once, unless the seed moves rows between the splits.
        on_pixels = pipeline.encoder_class(settings, dataset).is_trainable
        reading = settings.backbone, on_pixels, settings.method.reads_second
        key = f"{reading} {hash(tuple(dataset.train.names))}"
        if key not in self._sources:
            self._sources = {key: pipeline.open_sources(settings, dataset)}
        sources = self._sources[key]
        # A run on pixels takes hours, so it has checkpoints of its own until it is done.
        folder = self.output / "under_way" / f"{row}-{share}-{seed}".replace(":", "-")
        began = time.monotonic()
        trained = pipeline.train(settings, dataset, sources, folder if on_pixels else None)
        result = common.test_scores(trained, sources, dataset)
        del result["AP"], result["left_out_rows"]
        if shares := trained.loop.metrics_log.values("adversarial_share"):
            result["adversarial_share"] = shares[-1]
        if monitored := trained.loop.metrics_log.values("test_mAP"):
            result["best_on_test"] = max(*monitored, result["mAP"])
        shutil.rmtree(folder, ignore_errors=True)
        print(f"{row} at {share:.0%}, seed {seed}: {result['mAP']:.2f}", file=sys.stderr)
        return {**result, "seconds": time.monotonic() - began}


def markdown(cells: dict[str, list[list[dict[str, Any]]]], shares: list[float], metric: str) -> str:
    """Returns the table of `cells`, which holds the runs of all seeds for each row and share."""

    def line(row: str) -> list[str]:
        runs = [run for cell in cells[row] for run in cell]
        pull = [run["adversarial_share"] for run in runs if "adversarial_share" in run]
        scores = [common.mean_and_deviation([run.get(metric, run["mAP"]) for run in cell]) for cell in cells[row]]
        return [
            f"`{row}`",
            *scores,
            f"{np.mean(pull):.0%}" if pull else "",
            f"{np.median([run['seconds'] for run in runs]):.1f}",
        ]

    header = [metric, *(f"{100 * share:g}%" for share in shares), "Adversary's share of the gradient", "Seconds"]
    return common.table(header, map(line, cells))


def plot(cells: dict[str, list[list[dict[str, Any]]]], shares: list[float], path: Path) -> None:
    """Draws the mAP of `cells` with error bars, and saves it at `path`."""
    figure = Figure((max(5, 0.6 * len(cells)), 4.5), layout="constrained")
    axes = figure.add_subplot(ylabel="mAP", xlabel=f"Bars: {common.DEVIATION}")
    for column, share in enumerate(shares):
        scores = np.array([[run["mAP"] for run in row[column]] for row in cells.values()])
        axes.errorbar(
            list(cells),
            scores.mean(axis=1),
            [common.deviation(each) for each in scores],
            fmt="o",
            capsize=3,
            label=f"{100 * share:g}% labelled",
        )
    axes.tick_params(axis="x", labelrotation=60)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)


def main(flags: argparse.Namespace) -> None:
    """Runs what is missing, and writes each table and its plot."""
    base = config.updated(config_files.load(flags.config), {"data.path": flags.data, **flags.set})
    store, grid = common.Store(flags.output, dict(config.flatten(base))), Grid(base, flags.output)
    tables = {"methods": flags.methods} if flags.methods else {name: GRIDS[name] for name in flags.grid}
    metrics = ["mAP", "best_on_test"] if base.train.best_on_test else ["mAP"]

    def runs(row: str, share: float) -> list[dict[str, Any]]:
        measure = functools.partial(grid.measure, row, share)
        return [store.get(f"{row} {share} {seed}", functools.partial(measure, seed)) for seed in flags.seeds]

    for name, rows in tables.items():
        cells = {row: [runs(row, share) for share in flags.shares] for row in rows}
        text = "\n".join(markdown(cells, flags.shares, metric) for metric in metrics)
        _files.write_text(flags.output / f"{name}.md", text)
        plot(cells, flags.shares, flags.output / f"{name}.png")
        print(text)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", required=True, help="the data set, as a value of data.path")
    flags.add_argument("--output", type=Path, required=True, help="the folder for the results")
    flags.add_argument("--config", default="fast")
    flags.add_argument("--set", type=common.assignments, default={}, help="config keys for every run, as KEY=VALUE,...")
    flags.add_argument("--grid", nargs="+", choices=GRIDS, default=["table1"])
    flags.add_argument(
        "--methods", nargs="+", help="rows instead of a grid, each METHOD or METHOD:KEY=VALUE,...; also module:Class"
    )
    flags.add_argument("--shares", type=common.listed(float), default=[0.05, 0.1, 0.15, 0.2])
    flags.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
