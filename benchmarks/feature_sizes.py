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
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.pictures import Pictures
from pclp_jax.encoders import cache
from pclp_jax.encoders.extractor import Extractor
from pclp_jax.encoders.frozen import FrozenEncoder
from pclp_jax.numerics import scaling

DRAWS = 20  # How often the labelled rows are drawn. Every size gets the same draws.
PENALTY = 0.5  # The ridge penalty, for vectors of length 1.
TIMED = 32  # The pictures that are timed.


def ridge_map(vectors: np.ndarray, labels: np.ndarray, labeled: int) -> float:
    """Returns the mAP of ridge regression on the unlabelled rows, averaged over draws of `labeled` rows."""
    kernel, scores = vectors @ vectors.T, []
    for seed in range(DRAWS):
        known, rest = np.split(np.random.default_rng(seed).permutation(len(labels)), [labeled])
        targets = labels[known] - labels[known].mean(axis=0)
        dual = np.linalg.solve(kernel[np.ix_(known, known)] + PENALTY * np.eye(labeled), targets)
        scores.append(pclp_jax.metrics.mean_average_precision(labels[rest], kernel[np.ix_(rest, known)] @ dual))
    return float(np.mean(scores))


def cpu_seconds(source: Pictures, extractor: Extractor) -> float:
    """Returns the CPU seconds from a picture's file to its cache entry: the best of three passes, as one compiles."""
    times = []
    for _ in range(3):
        began = time.process_time()
        list(cache.compute(source, range(TIMED), extractor))
        times.append(time.process_time() - began)
    return min(times) / TIMED


def main(flags: argparse.Namespace) -> None:
    train = common.read(flags.data).train
    sample = train.take(np.random.default_rng(0).permutation(len(train))[: flags.rows])
    assert isinstance(sample.inputs, Pictures)
    header = ["Size", "Precision", "CPU ms a picture", *(f"mAP, {count} labels" for count in flags.labels)]
    print(common.table(header, []), end="")
    for size, precision in itertools.product(flags.sizes, flags.precisions):
        encoder = FrozenEncoder.from_settings(BackboneSettings(flags.backbone, image_size=size, precision=precision))
        vectors = encoder.cache(sample.inputs).read(range(len(sample)), "vector")
        scaled = scaling.apply_to_all(encoder.scaling, scaling.fit(encoder.scaling, vectors), vectors)
        scores = [f"{ridge_map(scaled, np.nan_to_num(sample.labels), count):.1f}" for count in flags.labels]
        time_taken = f"{1000 * cpu_seconds(sample.inputs, encoder.extractor):.0f}"
        print("|", " | ".join([str(size), precision, time_taken, *scores]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="labelled pictures, as data.path")
    parser.add_argument("--backbone", default="dinov2_small")
    parser.add_argument("--sizes", type=common.listed(int), default=[224, 196, 168])
    parser.add_argument("--precisions", type=common.listed(str), default=["float32"])
    parser.add_argument("--rows", type=int, default=500, help="how many training pictures are used")
    parser.add_argument("--labels", type=common.listed(int), default=[125, 300])
    common.run(parser, main)
