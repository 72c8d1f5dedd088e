"""FreeMatch (Wang et al., ICLR 2023), with each label as a two-class problem. A last axis of 2 is (absent, present)."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat

from pclp_jax import losses
from pclp_jax._ranges import Probability
from pclp_jax.axis import masked_mean
from pclp_jax.methods.base import Task
from pclp_jax.methods.rule import BatchOutputs, Loss, Memory, Rule

_TINY = 1e-12  # Keeps a quotient or a logarithm finite for a side that no entry takes.
_LEAST_SUM = 1e-6  # A divisor whose square, in the gradient, float32 still holds.


def _sides(logits: Array) -> tuple[Array, Array]:
    """Returns the probability of each side and the one-hot winner, both (n, c, 2), for (n, c) logits."""
    present = losses.asymmetric_probability(logits)
    return jnp.stack([1 - present, present], axis=-1), jnp.stack([present < 0.5, present >= 0.5], axis=-1)


def _sum_norm(probability: Array, histogram: Array) -> Array:
    """The source's SumNorm(p / h): each side's mean probability over its share of the wins, scaled to sum to 1."""
    ratio = jnp.where(histogram > 0, probability / jnp.maximum(histogram, _TINY), 0)
    return ratio / jnp.maximum(ratio.sum(axis=-1, keepdims=True), _LEAST_SUM)


def fairness(logits: Array, kept: Array, memory: Memory) -> Array:
    """The self-adaptive fairness term, as a mean over labels. One whose kept entries all take one side adds 0.

    Args:
      logits: (n, c), on the strong view.
      kept: (n, c), the entries that passed their thresholds.
      memory: holds the moving averages "probability" and "histogram", both (c, 2).
    """
    probability, histogram = (masked_mean(part, kept[..., None], over=0) for part in _sides(logits))
    expected = _sum_norm(memory["probability"], memory["histogram"])
    by_label = (expected * jnp.log(_sum_norm(probability, histogram) + _TINY)).sum(axis=-1)
    return jnp.where((histogram > 0).all(axis=-1), by_label, 0).mean()


@dataclasses.dataclass(frozen=True)
class FreeMatch(Rule):
    """FreeMatch: self-adaptive thresholds.

    Its memory is three moving averages over the unknown entries of the weak view: "confidence", (c, 1), the winning
    side's probability; "probability", (c, 2), each side's; and "histogram", (c, 2), how often each side wins.
    """

    reader: ClassVar[str] = "student"

    momentum: Probability = 0.999
    """The momentum of the moving averages that set the thresholds."""
    fairness: NonNegativeFloat = 0.01
    """The weight of the fairness term, which keeps pseudo-labels from all taking one side."""

    def memory(self, task: Task) -> Memory:
        halves = np.full((task.labels.shape[1], 2), 0.5, np.float32)
        return {"confidence": halves[:, :1], "probability": halves, "histogram": halves}

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        probability, winner = _sides(batch.weak["logits"])
        confidence = probability.max(axis=-1, keepdims=True)
        observed = {"confidence": confidence, "probability": probability, "histogram": winner}
        memory = self._update_averages(memory, observed, batch.unknown[..., None])

        # The source's global threshold, lowered for the less likely side.
        thresholds = memory["confidence"] * memory["probability"] / memory["probability"].max(axis=-1, keepdims=True)
        kept = batch.unknown & (winner & (confidence >= thresholds)).any(axis=-1)
        supervised = masked_mean(losses.asymmetric(batch.logits, batch.labels), ~batch.unknown)
        consistency = masked_mean(kept * losses.asymmetric(batch.logits, winner[..., 1]), batch.unknown)
        value = supervised + consistency + self.fairness * fairness(batch.logits, kept, memory)
        return Loss(value, memory, {"used": masked_mean(kept, batch.unknown)})

    def _update_averages(self, averages: Memory, observed: Memory, unknown: Array) -> Memory:
        """Updates the moving averages. A label with no unknown entry in the batch keeps its own."""
        rate = (1 - self.momentum) * unknown.any(axis=0)
        means = {name: masked_mean(values, unknown, over=0) for name, values in observed.items()}
        return {name: old + rate * (means[name] - old) for name, old in averages.items()}
