"""PCLP's second stage: the predictor f learns from the labels and from the soft labels of the classifier S."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax import losses
from pclp_jax.axis import masked_mean
from pclp_jax.data.batches import Batch
from pclp_jax.methods.rule import LOSSES, BatchOutputs, Loss, Memory, Rule, RuleStep
from pclp_jax.nets.network import Variables
from pclp_jax.nets.spectral import halve
from pclp_jax.numerics import calibration
from pclp_jax.train_state import TrainState


@dataclasses.dataclass(frozen=True)
class Predictor(Rule):
    """The predictor's risk, Eq. 1 and 2: the mean loss on the labels, plus alpha times that on the soft labels.

    Its memory holds "alpha", and as "targets" the soft labels of all training rows. Under a `MosaicStep`, the mean
    loss on the mosaics is added, also times alpha.

    Attributes:
      kind: a key of `LOSSES`.
      consistency: the weight of the cross-entropy against the network's own probabilities on the weak view.
    """

    kind: str
    consistency: float

    @property
    def reader(self) -> str:  # type: ignore[override]
        return "student" if self.consistency else ""

    def loss(self, seen: BatchOutputs, memory: Memory) -> Loss:
        loss = LOSSES[self.kind]
        value = masked_mean(loss(seen.logits, seen.labels), ~seen.unknown)
        targets = memory["targets"][seen.rows]
        value += memory["alpha"] * masked_mean(loss(seen.logits, targets), seen.unknown)
        if "tiles" in seen.strong:
            in_any_tile = jnp.where(seen.unknown, targets, seen.labels)[seen.strong["tiles"]].max(axis=1)
            value += memory["alpha"] * loss(seen.strong["mosaic_logits"], in_any_tile).mean()
        if self.consistency:
            agreement = losses.binary_cross_entropy(seen.logits, jax.nn.sigmoid(seen.weak["logits"]))
            value += self.consistency * masked_mean(agreement, seen.unknown)
        return Loss(value * seen.labels.shape[1], memory, {})


@dataclasses.dataclass(frozen=True)
class OnePassStep(RuleStep):
    """A step whose training pass includes the unlabelled rows' weak view, as in the authors' code.

    Attributes:
      labeled: the rows at the start of a batch whose one view is already the weak one.
    """

    labeled: int

    def outputs(self, learner: TrainState, params: Any, batch: Batch, key: Array) -> tuple[BatchOutputs, Variables]:
        count = len(batch.rows)
        views = jax.tree.map(lambda one, other: jnp.concatenate([one, other[self.labeled :]]), batch.strong, batch.weak)
        outputs, statistics = self.network.train_pass({**learner.variables, "params": params}, views, key)
        logits = outputs["logits"]
        weak = jax.lax.stop_gradient(jnp.concatenate([logits[: self.labeled], logits[count:]]))
        return BatchOutputs(batch.rows, batch.labels, {"logits": logits[:count]}, {"logits": weak}), statistics


@dataclasses.dataclass(frozen=True)
class MosaicStep(RuleStep):
    """A step whose training pass includes mosaics of the batch's own pictures, as in SpliceMix (Wang et al., 2023).

    A large object's label is sure, so at half its size it teaches what the small ones look like.

    Attributes:
      mosaics: how many there are for each picture.
    """

    mosaics: float

    def outputs(self, learner: TrainState, params: Any, batch: Batch, key: Array) -> tuple[BatchOutputs, Variables]:
        count, (tiles_key, dropout_key) = len(batch.rows), jax.random.split(key)
        pixels = jnp.asarray(batch.strong, jnp.float32)
        tiles = jax.random.randint(tiles_key, (math.ceil(self.mosaics * count), 4), 0, count)
        both = batch._replace(strong=jnp.concatenate([pixels, mosaic(pixels[tiles])]))
        seen, statistics = super().outputs(learner, params, both, dropout_key)
        strong = {"logits": seen.logits[:count], "mosaic_logits": seen.logits[count:], "tiles": tiles}
        return seen._replace(strong=strong), statistics


def mosaic(pictures: Array) -> Array:
    """Lays each four of the pictures (m, 4, H, W, 3) out two by two, and shrinks that to (m, H, W, 3)."""
    count, _, height, width, channels = pictures.shape
    grid = pictures.reshape(count, 2, 2, height, width, channels).swapaxes(2, 3)
    return halve(grid.reshape(count, 2 * height, 2 * width, channels))


def with_quarters(whole: np.ndarray, quarters: np.ndarray) -> np.ndarray:
    """Averages pictures' logits (m, c) with the largest and with the mean of their quarters' logits, (m, 4, c)."""
    return (whole + quarters.max(axis=1) + quarters.mean(axis=1)) / 3


def matched_logits(logits: np.ndarray, labels: np.ndarray, link: str, sharpness: float) -> np.ndarray:
    """Turns scores (m, c) trained with the loss `link` into sharpened logits with the frequencies of `labels`."""
    logits = sharpness * calibration.LINKS[link][0] * logits
    return logits + calibration.match_frequency(logits, calibration.frequency(labels))
