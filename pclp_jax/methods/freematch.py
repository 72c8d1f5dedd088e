"""FreeMatch (Wang et al., ICLR 2023), with each label as a two-class problem. The last axis is (absent, present)."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax import losses
from pclp_jax.methods.base import Task
from pclp_jax.methods.rule import Loss, Memory, Rule, Seen, masked_mean


def _sides(logits: Array) -> tuple[Array, Array]:
    """The probability of each side, and the winner, one-hot."""
    present = losses.asymmetric_probability(logits)
    return jnp.stack([1 - present, present], axis=-1), jnp.stack([present < 0.5, present >= 0.5], axis=-1)


def _balanced(probability: Array, histogram: Array) -> Array:
    ratio = jnp.where(histogram > 0, probability / jnp.maximum(histogram, 1e-12), 0)
    return ratio / jnp.maximum(ratio.sum(axis=-1, keepdims=True), 1e-6)


def fairness(logits: Array, kept: Array, memory: Memory) -> Array:
    """The mean over labels. A label whose kept entries all fall on one side adds 0."""
    mean, histogram = (masked_mean(part, kept[..., None], over=0) for part in _sides(logits))
    wanted = _balanced(memory["probability"], memory["histogram"])
    terms = (wanted * jnp.log(_balanced(mean, histogram) + 1e-12)).sum(axis=-1)
    return jnp.where((histogram > 0).all(axis=-1), terms, 0).mean()


@dataclasses.dataclass(frozen=True)
class FreeMatch(Rule):
    reader: ClassVar[str] = "student"

    momentum: float = 0.999
    fairness: float = 0.01

    def memory(self, task: Task) -> Memory:
        halves = np.full((task.labels.shape[1], 2), 0.5, np.float32)
        return {"confidence": halves[:, :1], "probability": halves, "histogram": halves}

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        probability, winner = _sides(seen.weak["logits"])
        confidence, unknown = probability.max(axis=-1, keepdims=True), seen.unknown[..., None]
        observed = {"confidence": confidence, "probability": probability, "histogram": winner}
        rate = (1 - self.momentum) * unknown.any(axis=0)
        memory = {key: old + rate * (masked_mean(observed[key], unknown, over=0) - old) for key, old in memory.items()}

        thresholds = memory["confidence"] * memory["probability"] / memory["probability"].max(axis=-1, keepdims=True)
        kept = seen.unknown & (winner & (confidence >= thresholds)).any(axis=-1)
        value = masked_mean(losses.asymmetric(seen.logits, seen.labels), ~seen.unknown)
        value += masked_mean(kept * losses.asymmetric(seen.logits, winner[..., 1]), seen.unknown)
        value += self.fairness * fairness(seen.logits, kept, memory)
        return Loss(value, memory, {"used": masked_mean(kept, seen.unknown)})
