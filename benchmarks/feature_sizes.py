"""What smaller pictures and bfloat16 save in time and cost in mAP, for a frozen backbone. Only training rows are used.

python benchmarks/feature_sizes.py --data VOCdevkit/VOC2007 --sizes 224,168 --precisions float32,bfloat16
"""

import argparse
import itertools
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import pclp_jax
from benchmarks import common
from pclp_jax import config
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data import splits
from pclp_jax.data.pictures import Pictures
from pclp_jax.encoders import cache
from pclp_jax.encoders.base import Encoder
from pclp_jax.encoders.extractor import Extractor
from pclp_jax.numerics import scaling

DRAWS = 20  # Of the labelled rows. Every size gets the same ones.
PENALTY = 0.5  # Of ridge regression, on vectors of length 1.
TIMED = 32  # Pictures.


def ridge_map(vectors: np.ndarray, labels: np.ndarray, labeled: int) -> float:
    """The mAP of ridge regression on the other rows, averaged over draws of `labeled` rows."""
    kernel, scores = vectors @ vectors.T, []
    for seed in range(DRAWS):
        known, rest = np.split(np.random.default_rng(seed).permutation(len(labels)), [labeled])
        targets = labels[known] - labels[known].mean(axis=0)
        dual = np.linalg.solve(kernel[np.ix_(known, known)] + PENALTY * np.eye(labeled), targets)
        scores.append(pclp_jax.metrics.mean_average_precision(labels[rest], kernel[np.ix_(rest, known)] @ dual))
    return float(np.mean(scores))


def cpu_seconds(source: Pictures, extractor: Extractor) -> float:
    """For one picture, from its file to its entry. The best of three passes, the first of which compiles."""
    times = []
    for _ in range(3):
        began = time.process_time()
        list(cache.compute(source, range(TIMED), extractor))
        times.append(time.process_time() - began)
    return min(times) / TIMED


def main(flags: argparse.Namespace) -> None:
    train = splits.read(config.updated(config.base(), {"data.path": flags.data})).train
    sample = train.take(np.random.default_rng(0).permutation(len(train))[: flags.rows])
    assert isinstance(sample.inputs, Pictures)
    header = ["Size", "Precision", "CPU ms a picture", *(f"mAP, {count} labels" for count in flags.labels)]
    print(common.table(header, []), end="")
    for size, precision in itertools.product(flags.sizes, flags.precisions):
        encoder = Encoder.open(BackboneSettings(flags.backbone, image_size=size, precision=precision), trains=False)
        vectors = encoder.cache(sample.inputs).read(range(len(sample)), "vector")
        scaled = scaling.apply_to_all(encoder.scaling, scaling.fit(encoder.scaling, vectors), vectors)
        scores = [f"{ridge_map(scaled, np.nan_to_num(sample.labels), count):.1f}" for count in flags.labels]
        time_taken = f"{1000 * cpu_seconds(sample.inputs, encoder.first):.0f}"
        print("|", " | ".join([str(size), precision, time_taken, *scores]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="labelled pictures, as data.path")
    parser.add_argument("--backbone", default="dinov2_small")
    parser.add_argument("--sizes", type=common.listed(int), default=[224, 196, 168])
    parser.add_argument("--precisions", type=common.listed(str), default=["float32"])
    parser.add_argument("--rows", type=int, default=500, help="the training pictures that are used")
    parser.add_argument("--labels", type=common.listed(int), default=[125, 300])
    common.run(parser, main)
