"""PCLP's second stage: the predictor f learns from the labels and from the soft labels of the classifier S."""

import dataclasses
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
from pclp_jax.numerics import calibration
from pclp_jax.train_state import TrainState


@dataclasses.dataclass(frozen=True)
class Predictor(Rule):
    """The predictor's risk, Eq. 1 and 2: the mean loss on the labels, plus alpha times that on the soft labels.

    Its memory holds "alpha", and as "targets" the soft labels of all training rows.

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
        value += memory["alpha"] * masked_mean(loss(seen.logits, memory["targets"][seen.rows]), seen.unknown)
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


def matched_logits(logits: np.ndarray, labels: np.ndarray, link: str, sharpness: float) -> np.ndarray:
    """Turns scores (m, c) trained with the loss `link` into sharpened logits with the frequencies of `labels`."""
    logits = sharpness * calibration.LINKS[link][0] * logits
    return logits + calibration.match_frequency(logits, calibration.frequency(labels))
