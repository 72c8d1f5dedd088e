"""LL-R, LL-Ct and LL-Cp (Kim et al., CVPR 2022): unknown entries are negatives, except those that hurt most."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.methods.base import Task
from pclp_jax.methods.rule import Loss, Memory, Rule, Seen, Teacher


def largest(logits: Array, eligible: Array, count: Array) -> Array:
    """Marks the `count` eligible entries of the batch whose loss as negatives is largest."""
    order = jnp.argsort(-jnp.where(eligible, jax.lax.stop_gradient(logits), -jnp.inf).ravel())
    chosen = jnp.zeros(logits.size, bool).at[order].set(jnp.arange(logits.size) < count)
    return eligible & chosen.reshape(logits.shape)


@dataclasses.dataclass(frozen=True)
class LargeLoss(Rule):
    link: ClassVar[str] = "bce"

    # The share of unknown entries that is flagged by the last epoch. The source adds 0.2% an epoch, to
    # 1.8% after ten; 0 takes the labelled rows' share of positives, which is what is there to be found.
    share: float = 0.0

    def memory(self, task: Task) -> Memory:
        return {"share": np.float32(0)}

    def growth(self, task: Task) -> float:
        return (self.share or float(np.nanmean(task.labels))) / max(task.config.train.epochs - 1, 1)

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        return {**memory, "share": np.float32(epoch * self.growth(task))}

    def flag(self, seen: Seen, memory: Memory, eligible: Array) -> Array:
        return largest(seen.logits, eligible, jnp.ceil(seen.unknown.sum() * memory["share"] - 1e-4))


@dataclasses.dataclass(frozen=True)
class Reject(LargeLoss):
    def loss(self, seen: Seen, memory: Memory) -> Loss:
        flagged = self.flag(seen, memory, seen.unknown)
        return self.pseudo_labeled(seen, memory, jnp.zeros_like(seen.logits), ~flagged * 1.0)


@dataclasses.dataclass(frozen=True)
class CorrectForNow(LargeLoss):
    def loss(self, seen: Seen, memory: Memory) -> Loss:
        return self.pseudo_labeled(seen, memory, self.flag(seen, memory, seen.unknown) * 1.0)


@dataclasses.dataclass(frozen=True)
class CorrectForGood(LargeLoss):
    def memory(self, task: Task) -> Memory:
        return {**super().memory(task), "corrected": np.zeros(task.labels.shape, bool)}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        return super().refresh(task, teacher, memory, min(epoch, 1))

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        before = memory["corrected"][seen.rows]
        after = before | self.flag(seen, memory, seen.unknown & ~before)
        corrected = memory["corrected"].at[seen.rows].max(after)
        return self.pseudo_labeled(seen, {**memory, "corrected": corrected}, after * 1.0)
