"""Predicts with two frozen backbones. A test runs it alone, and as each process of a job: FOLDER COORDINATOR RANK."""

import os
import sys
from pathlib import Path

import jax
import numpy as np

from pclp_jax import runtime
from pclp_jax.backbones import frozen, passes
from pclp_jax.backbones.encoder import Encoder
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.dataset import PictureFiles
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
    return Encoder.open(BackboneSettings(**names, image_size=SIZE), trains=False)


def logits(folder, divided=False):
    """NaN for a picture that cannot be read."""
    variables = {"scaling": {"shift": np.zeros(WIDTH, "f"), "scale": np.ones(WIDTH, "f")}}
    rows = encoder(folder).stream(Network(Both(WIDTH), "none"), variables, pictures(folder), divided)
    return np.array([np.full(WIDTH, np.nan) if isinstance(row, str) else row for row in rows])


def main(folder, coordinator, rank):
    runtime.join(coordinator, 2, rank)
    devices, features = [], frozen.features

    def watched(backbone, variables, pixels):
        devices.append(jax.tree.leaves(variables)[0].device.id)
        return features(backbone, variables, pixels)

    frozen.features, passes.PICTURES_PER_EXCHANGE = watched, 4
    results = {"cached": logits(folder, divided=True), "devices": list(devices)}
    if rank:  # Only one process loses its cache, and both must then do without.
        os.environ["PCLP_CACHE"] = __file__
    np.savez(folder / f"{rank}.npz", **results, uncached=logits(folder, divided=True))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
