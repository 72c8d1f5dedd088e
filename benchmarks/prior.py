"""Measures when the label prior pays.

With --data: what the joint prior gains on real tables and pictures (see joint.py). Without: what the prior does for
the mAP of PCLP on generated tables, in which label correlation and the evidence for a label both vary.
"""

import argparse
import functools
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, joint
from pclp_jax import _files, config, pipeline
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table

CLASSES, GROUPS, FEATURES, FREQUENCY = 16, 4, 128, 0.2
TRAIN, TEST, LABELED = 1500, 2000, 100
PRIORS = ("none", "factorized", "scm")


def generate(correlation: float, evidence: float, seed: int) -> Dataset:
    """Generates a table whose labels are thresholded normals, with this correlation inside each group.

    A label moves x by `evidence` standard deviations of the noise, along a direction of its own.
    """
    rng, rows = np.random.default_rng(seed), TRAIN + TEST
    shared = rng.standard_normal((rows, GROUPS)).repeat(CLASSES // GROUPS, axis=1)
    latent = correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.standard_normal((rows, CLASSES))
    labels = (latent > norm.isf(FREQUENCY)).astype(np.float32)
    directions = np.linalg.qr(rng.standard_normal((FEATURES, CLASSES)))[0].T
    x = (evidence * labels @ directions + rng.standard_normal((rows, FEATURES))).astype(np.float32)
    everything = Split(list(map(str, range(rows))), Table(x), labels)
    return Dataset(
        tuple(map(str, range(CLASSES))), everything.take(np.arange(TRAIN)), test=everything.take(np.arange(TRAIN, rows))
    )


def measure(method: str, prior: str, correlation: float, evidence: float, seed: int) -> dict[str, Any]:
    changes = {"method": method, "prior": prior, "seed": seed, "data.labeled_fraction": LABELED / TRAIN}
    settings = config.resolve(config.updated(config.base(), changes))
    dataset = splits.divide(generate(correlation, evidence, seed), settings.data, seed)
    sources = pipeline.open_sources(settings, dataset)
    return {"mAP": common.test_scores(pipeline.train(settings, dataset, sources), sources, dataset)["mAP"]}


def on_generated_tables(flags: argparse.Namespace) -> None:
    store = common.Store(flags.output, dict(config.flatten(config.base())))
    figure, lines = Figure((4.2 * len(flags.methods), 3.6), layout="constrained"), []
    panels = figure.subplots(1, len(flags.methods), sharey=True, squeeze=False)[0]
    for (method, axes), (colour, evidence) in itertools.product(
        zip(flags.methods, panels, strict=True), enumerate(flags.evidence)
    ):
        runs = itertools.product([method], PRIORS, flags.correlations, [evidence], flags.seeds)
        found = [store.get(" ".join(map(str, run)), functools.partial(measure, *run))["mAP"] for run in runs]
        none, factorized, scm = np.reshape(found, (len(PRIORS), len(flags.correlations), -1))
        for name, other, style in (("none", none, "-o"), ("factorized", factorized, "--")):
            axes.plot(
                flags.correlations,
                (scm - other).mean(axis=1),
                style,
                color=f"C{colour}",
                label=f"over {name}, evidence {evidence:g}",
            )
        axes.set(title=method, xlabel="label correlation", ylabel="gain of scm, mAP")
        axes.grid(True, alpha=0.3)
        for k, correlation in enumerate(flags.correlations):
            gains = (common.mean_and_deviation(scm[k] - other[k]) for other in (none, factorized))
            lines.append([f"`{method}`", f"{evidence:g}", f"{correlation:g}", f"{none[k].mean():.1f}", *gains])
    panels[0].legend(frameon=False, fontsize=8)
    figure.savefig(flags.output / "prior.png", dpi=110)
    text = common.table(
        ["Method", "Evidence", "Correlation", "mAP of `none`", "`scm` over `none`", "`scm` over `factorized`"], lines
    )
    _files.write_text(flags.output / "prior.md", text)
    print(text)


def main(flags: argparse.Namespace) -> None:
    if flags.data:
        joint.main(flags)
    else:
        on_generated_tables(flags)


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--output", type=Path, required=True, help="the folder for the results")
    flags.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    real = flags.add_argument_group("real data")
    real.add_argument("--data", nargs="+", help="the data sets, each a value of data.path")
    real.add_argument(
        "--set",
        type=common.assignments,
        default={},
        help="config keys as KEY=VALUE,...; the method is ridge unless set",
    )
    real.add_argument("--labeled", type=int, default=200, help="how many rows keep their labels")
    real.add_argument("--classes", type=int, default=20, help="a table keeps this many of its commonest classes")
    real.add_argument("--development", action="store_true", help="score training rows, for choosing settings")
    generated = flags.add_argument_group("generated tables")
    generated.add_argument("--methods", type=common.listed(str), default=["pclp", "pclp_direct"])
    generated.add_argument("--correlations", type=common.listed(float), default=[0.0, 0.5, 0.9])
    generated.add_argument("--evidence", type=common.listed(float), default=[1.0, 1.5, 2.0])
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
