"""D2L with metric-adaptive thresholds (Xiao et al., ECCV 2024).

The heads that make pseudo-labels learn only from true labels, so their errors cannot feed themselves.
"""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat
from scipy.special import expit

from pclp_jax import losses
from pclp_jax.axis import masked_mean
from pclp_jax.features import Features
from pclp_jax.methods.base import Task
from pclp_jax.methods.rule import BatchOutputs, Loss, Memory, Rule, Teacher
from pclp_jax.nets.heads import Head, Outputs
from pclp_jax.nets.network import Network, Variables

_THRESHOLDS = np.arange(100) / 100  # The source's grid.
_TINY = 1e-9  # The F-score's divisor where nothing is positive and nothing predicted.


class Regions(Head):
    """D2L's four heads: {whole, quadrants} x {generator, utiliser}. A table has one region, the whole.

    Besides the logits it gives "generator" and "utiliser", each (2, n, c): logits of the whole and merged quadrants.
    """

    stored_as: ClassVar[str] = "regions"

    @property
    def parts(self) -> tuple[str, ...]:
        return ("quadrants",)

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        regions = x.vector[:, None] if x.quadrants is None else x.quadrants

        def pair(role: str) -> Array:
            by_region = self.linear(regions, f"linear_parts_{role}")
            merged = (nn.softmax(by_region, axis=1) * by_region).sum(axis=1)  # The surest region counts most.
            return jnp.stack([self.linear(x.vector, f"linear_whole_{role}"), merged])

        generator = pair("generator")
        return {"logits": generator.mean(axis=0), "generator": generator, "utiliser": pair("utiliser")}


def adaptive_thresholds(scores: np.ndarray, labels: np.ndarray, beta_squared: float) -> np.ndarray:
    """Returns each class's lowest threshold of 0, 0.01, ..., 0.99 with the best F-score; NaN if it has no positive.

    Args:
      scores: (n, c), from 0 to 1.
      labels: (n, c) of 1, 0 and NaN.
      beta_squared: the weight of recall against precision.
    """
    positives = (labels == 1).sum(axis=0)

    def f_score(threshold: float) -> np.ndarray:
        predicted = (scores >= threshold) & ~np.isnan(labels)
        hits = (predicted & (labels == 1)).sum(axis=0)
        return (1 + beta_squared) * hits / np.maximum(beta_squared * positives + predicted.sum(axis=0), _TINY)

    best = np.argmax([f_score(threshold) for threshold in _THRESHOLDS], axis=0)
    return np.where(positives > 0, _THRESHOLDS[best], np.nan)


def _pair_loss(pair: Array, targets: Array) -> Array:
    """ASL of the whole's and of the quadrants' logits, summed over classes and averaged over rows."""
    whole, quadrants = pair
    return (losses.asymmetric(whole, targets) + losses.asymmetric(quadrants, targets)).sum(axis=1).mean()


@dataclasses.dataclass(frozen=True)
class D2l(Rule):
    """D2L's rule. Its memory is "thresholds" and "usable", both (c,): whether a class has a positive to set one by."""

    reader: ClassVar[str] = "teacher"

    beta_squared: NonNegativeFloat = 0.5
    """The beta² of the F-score that sets the thresholds. Below 1, precision counts for more than recall."""

    def network(self, task: Task) -> Network:
        return task.network.clone(head=Regions(task.network.classes))

    def supervised(self, batch: BatchOutputs) -> Array:
        return _pair_loss(batch.strong["generator"], batch.labels)

    def hand_over(self, variables: Variables) -> Variables:
        """The utilisers start as copies of the generators, which alone were trained in the warm-up."""
        old = variables["params"]["head"]
        head = {name: old[name.replace("utiliser", "generator")] for name in old}
        return {**variables, "params": {**variables["params"], "head": head}}

    def memory(self, task: Task) -> Memory:
        classes = task.labels.shape[1]
        return {"thresholds": np.ones(classes, np.float32), "usable": (task.labels == 1).any(axis=0)}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        thresholds = adaptive_thresholds(expit(teacher(task.labeled)), task.labels[task.labeled], self.beta_squared)
        return {**memory, "thresholds": np.nan_to_num(thresholds, nan=1).astype(np.float32)}

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        targets = jax.nn.sigmoid(batch.weak["logits"]) >= memory["thresholds"]
        used = batch.unknown & memory["usable"]
        pseudo = _pair_loss(batch.strong["utiliser"], jnp.where(used, targets, jnp.nan))
        return Loss(self.supervised(batch) + pseudo, memory, {"positive": masked_mean(targets, used)})
