"""LL-R, LL-Ct and LL-Cp (Kim et al., CVPR 2022): unknown entries are negatives, except those that hurt most."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax._ranges import Probability
from pclp_jax.methods.base import Task
from pclp_jax.methods.baselines.semi.positives import PositivesRule
from pclp_jax.methods.rule import BatchOutputs, Loss, Memory, Teacher

_ROUNDING = 1e-4  # Keeps a product that is whole but for float32's error from being rounded up.


@dataclasses.dataclass(frozen=True)
class LargeLoss(PositivesRule):
    """The base of the three large-loss rules. The memory's "share" of a batch's unknown entries is flagged."""

    # The authors' best on VOC: by this share of a batch's entries, the flagged ones grow in each epoch.
    authors_growth: ClassVar[float] = 0.002

    share: Probability = 0.0
    """The share of the unknown entries that the last epoch flags as false negatives. 0 takes the labelled
    examples' share of positives, which is what is there to be found; or with only positives, the authors' schedule."""

    def memory(self, task: Task) -> Memory:
        return {"share": np.float32(0)}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        if task.has_only_positives and not self.share:
            growth = self.authors_growth / np.isnan(task.labels).mean()
        else:
            growth = (self.share or float(np.nanmean(task.labels))) / max(task.config.train.epochs - 1, 1)
        return {**memory, "share": np.float32(epoch * growth)}

    def flag(self, batch: BatchOutputs, memory: Memory, eligible: Array) -> Array:
        """Marks this epoch's share of false negatives: the (n, c) `eligible` entries of largest loss as negatives."""
        count = jnp.ceil(batch.unknown.sum() * memory["share"] - _ROUNDING)
        # That loss grows with the logit. The count is traced, so `top_k` cannot take it.
        logits = jnp.where(eligible, jax.lax.stop_gradient(batch.logits), -jnp.inf).ravel()
        largest = jnp.zeros(logits.size, bool).at[jnp.argsort(-logits)].set(jnp.arange(logits.size) < count)
        return eligible & largest.reshape(eligible.shape)


@dataclasses.dataclass(frozen=True)
class Reject(LargeLoss):
    """LL-R: a flagged entry is left out."""

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        kept = ~self.flag(batch, memory, batch.unknown)
        return self.pseudo_labeled(batch, memory, jnp.zeros_like(batch.logits), kept.astype(jnp.float32))


@dataclasses.dataclass(frozen=True)
class CorrectForNow(LargeLoss):
    """LL-Ct: a flagged entry is a positive, for this step."""

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        flagged = self.flag(batch, memory, batch.unknown)
        return self.pseudo_labeled(batch, memory, flagged.astype(jnp.float32))


@dataclasses.dataclass(frozen=True)
class CorrectForGood(LargeLoss):
    """LL-Cp: a flagged entry is a positive from then on. The memory's "corrected", (n, c), marks those."""

    authors_growth: ClassVar[float] = 0.001

    def memory(self, task: Task) -> Memory:
        return {**super().memory(task), "corrected": np.zeros(task.labels.shape, bool)}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        # Corrections add up by themselves, so every epoch after the first flags the same share.
        return super().refresh(task, teacher, memory, min(epoch, 1))

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        before = memory["corrected"][batch.rows]
        after = before | self.flag(batch, memory, batch.unknown & ~before)
        corrected = memory["corrected"].at[batch.rows].max(after)  # A row may be in a batch twice.
        return self.pseudo_labeled(batch, {**memory, "corrected": corrected}, after.astype(jnp.float32))
