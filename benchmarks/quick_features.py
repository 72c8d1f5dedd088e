"""What smaller pictures and bfloat16 save in time and cost in mAP, for the tagger. Only training rows are used.

python benchmarks/quick_features.py --data VOCdevkit/VOC2007,ucm,fashion --settings 224:float32,160:float32
"""

import argparse
import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, jax_steps, timing
from pclp_jax import config, config_files, pipeline
from pclp_jax.config.settings import Settings
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.pictures import Pictures

DRAWS = 5  # How often the labelled rows are drawn. Every setting gets the same draws.
TIMED_PICTURES, TIMED_PASSES = 16, 3


def tagger(setting: str) -> Settings:
    """Returns the tagger's config with a setting such as 208:bfloat16, which is an image size and a precision."""
    size, _, precision = setting.partition(":")
    changes = {"backbone.image_size": int(size), "backbone.precision": precision}
    return config.resolve(config.updated(config_files.load("tagger"), changes))


def development_set(path: str, rows: int) -> Dataset:
    """Returns `rows` of the training pictures, with no test rows."""
    dataset = common.read(path)
    sample = dataset.train.take(np.random.default_rng(0).permutation(len(dataset.train))[:rows])
    return dataclasses.replace(dataset, train=sample, test=None)


def mean_aps(settings: Settings, dataset: Dataset, label_counts: list[int]) -> list[float]:
    """Returns, for each number of labelled rows, the mAP on the other rows, averaged over the draws."""
    sources, label_free = pipeline.open_sources(settings, dataset), dict[str, Any]()

    def mean_ap(count: int, seed: int) -> float:
        drawn = settings.replace(seed=seed, data={"labeled_fraction": count / len(dataset.train)})
        divided = splits.divide(dataset, drawn.data, seed)
        trained = pipeline.train(drawn, divided, sources, label_free=label_free)
        rows = np.flatnonzero(~divided.train.labeled)
        scores = trained.loop.score(trained.fit.network, trained.fit.variables, sources.train, rows)
        return common.mean_ap(dataset.train.targets[rows], scores)

    return [float(np.mean([mean_ap(count, seed) for seed in range(DRAWS if count else 1)])) for count in label_counts]


def speeds(settings: list[str], pictures: Pictures) -> list[float]:
    """Returns each setting's speed over the first one's, from files to the cache's entries of both backbones."""
    runs: dict[str, Callable[[], Any]] = {
        setting: jax_steps.features(tagger(setting).backbone, pictures) for setting in settings
    }
    seconds = [row["seconds"] for row in timing.time_in_turn(runs, TIMED_PASSES).values()]
    return [seconds[0] / each for each in seconds]


def main(flags: argparse.Namespace) -> None:
    """Prints a table for each data set, and then the speeds, which need a quiet machine."""
    for path in flags.data if flags.labels else []:
        dataset = development_set(path, flags.rows)
        lines = [
            [setting, *(f"{score:.2f}" for score in mean_aps(tagger(setting), dataset, flags.labels))]
            for setting in flags.settings
        ]
        print(common.table([Path(path).name, *(f"mAP, {count} labels" for count in flags.labels)], lines), flush=True)
    pictures = development_set(flags.data[0], TIMED_PICTURES).train.inputs
    assert isinstance(pictures, Pictures)
    found = zip(flags.settings, speeds(flags.settings, pictures), strict=True)
    print(common.table(["Setting", "Speed"], [[setting, f"{speed:.2f}x"] for setting, speed in found]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=common.listed(str), required=True, help="labelled pictures, as data.path")
    parser.add_argument("--settings", type=common.listed(str), default=["224:float32", "208:bfloat16", "160:float32"])
    parser.add_argument("--rows", type=int, default=500, help="how many training pictures are used")
    parser.add_argument("--labels", type=common.listed(int), default=[0, 100], help="empty measures only the speeds")
    common.run(parser, main)
