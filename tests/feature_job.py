"""Predicts with two frozen backbones. A test runs it alone, and as each process of a job: FOLDER COORDINATOR RANK."""

import os
import sys
from pathlib import Path

import jax
import numpy as np

from pclp_jax import runtime
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.encoders import data_parallel
from pclp_jax.encoders.extractor import Extractor
from pclp_jax.encoders.frozen import FrozenEncoder
from pclp_jax.nets.heads import Head
from pclp_jax.nets.network import Network
from tests.tiny_backbones import WIDTH

SIZE = 16


class Both(Head):
    @property
    def parts(self):
        return ("second",)

    def __call__(self, x, train):
        return {"logits": x.vector + x.second.patches.astype("float32").mean(axis=1)}


def pictures(folder):
    return PictureFiles(sorted(map(str, folder.glob("*.png"))))


def encoder(folder, second=True):
    names = {"name": str(folder / "first"), "second": str(folder / "second") if second else ""}
    return FrozenEncoder.from_settings(BackboneSettings(**names, image_size=SIZE))


def logits(folder, distributed=False, keep=True):
    """NaN for a picture that cannot be read."""
    variables = {"scaling": {"shift": np.zeros(WIDTH, "f"), "scale": np.ones(WIDTH, "f")}}
    if keep:
        encoder(folder).keep_features(pictures(folder), distributed)
    rows = encoder(folder).score(Network(Both(WIDTH), "none"), variables, pictures(folder), distributed)
    return np.array([np.full(WIDTH, np.nan) if isinstance(row, str) else row[0] for row in rows])


def main(folder, coordinator, rank):
    runtime.join(coordinator, 2, rank)
    devices, features = [], Extractor.features

    def watched(extractor, variables, pixels):
        devices.append(jax.tree.leaves(variables)[0].device.id)
        return features(extractor, variables, pixels)

    Extractor.features, data_parallel.PICTURES_PER_EXCHANGE = watched, 4
    results = {"cached": logits(folder, distributed=True), "devices": list(devices)}
    if rank:  # Only one process loses its cache, and both must then do without.
        os.environ["PCLP_CACHE"] = __file__
    np.savez(folder / f"{rank}.npz", **results, uncached=logits(folder, distributed=True))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
