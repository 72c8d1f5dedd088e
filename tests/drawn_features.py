"""Tasks on made-up features of pictures, so that the closed-form methods can be tested with no backbone."""

import dataclasses

import numpy as np

from pclp_jax.encoders.frozen import CachedFeatures
from pclp_jax.features import Features
from pclp_jax.methods.base import Task
from pclp_jax.nets.heads import Linear
from pclp_jax.nets.network import Network
from pclp_jax.training.loop import Loop
from tests.support import settings

WIDTH = 48


@dataclasses.dataclass
class InMemory:
    """Stands in for a `Cache`."""

    features: Features
    second: "InMemory | None" = None
    patch_reads: int = 0

    def __len__(self):
        return len(self.features.vector)

    @property
    def shapes(self):
        return Features(self.features.vector.shape[1:], None, self.features.patches.shape[1:])

    def read(self, rows, part):
        if part == "second":
            return Features(self.second.read(rows, "vector"), None, self.second.read(rows, "patches"))
        self.patch_reads += part == "patches"
        return getattr(self.features, part)[np.asarray(rows)]


def draw_labels(rows=300, frequencies=(0.3, 0.3, 0.2, 0.2), seed=0):
    return np.float32(np.random.default_rng(seed).random((rows, len(frequencies))) < frequencies)


def objects(labels, side=4, size=5.0, seed=0):
    """Class j is one patch that points along axis j, among patches of noise. The vector is the mean patch."""
    rng = np.random.default_rng(seed)
    patches = rng.standard_normal((len(labels), side * side, WIDTH), np.float32)
    rows, classes = np.nonzero(labels)
    patches[rows, rng.integers(side * side, size=len(rows)), classes] += size
    return InMemory(Features(patches.mean(axis=1), None, patches.astype(np.float16)))


def scenes(labels, seed=0):
    """Makes features in which only the vector tells the classes. The patches are noise."""
    noise = objects(0 * labels, seed=seed).features
    noise.vector[:, : labels.shape[1]] += 0.6 * labels
    return InMemory(noise)


def first(labels, count):
    """Keeps the labels of the first rows, and none for the rest."""
    return np.where(np.arange(len(labels))[:, None] < count, labels, np.float32(np.nan))


def task_for(cache, labels, changes=None, **fields):
    chosen = settings(**changes or {})
    network = Network(Linear(labels.shape[1]), "unit")
    return Task(
        chosen.for_methods, CachedFeatures.of(cache), labels, network, Loop(chosen.train, chosen.seed), **fields
    )
