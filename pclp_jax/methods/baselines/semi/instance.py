"""Pseudo-labels chosen row by row from the teacher's scores: IAT-1, IAT-K and IAT (Xie et al., 2023)."""

import dataclasses
import math

import numpy as np
from pydantic import NonNegativeInt

from pclp_jax import losses
from pclp_jax._ranges import Probability
from pclp_jax.data.dataset import is_labeled
from pclp_jax.methods.base import Task
from pclp_jax.methods.rule import BatchOutputs, Loss, Memory, Rule, Teacher


def ranks(scores: np.ndarray, axis: int) -> np.ndarray:
    """The place of each score along `axis`, from 0 for the highest. Ties go to the lower index."""
    highest_first = np.argsort(-scores, axis=axis, kind="stable")
    return np.argsort(highest_first, axis=axis)


@dataclasses.dataclass(frozen=True)
class EpochLabels(Rule):
    """A rule whose memory is "targets" and "weights", both (n, c), which `label` sets before each epoch."""

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        """Chooses pseudo-labels for the unlabelled rows.

        Args:
          scores: (u, c), the teacher's logits on those rows.
          labels: (n, c), the labels of all the training rows.
          memory: the memory as the last epoch left it.

        Returns:
          "targets", (u, c); "weights", (u, c), unless all are 1; and anything else to remember.
        """
        raise NotImplementedError

    def memory(self, task: Task) -> Memory:
        return {name: np.zeros(task.labels.shape, np.float32) for name in ("targets", "weights")}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        rows = task.unlabeled_rows
        new = self.label(teacher(rows), task.labels, memory)
        targets, weights = np.zeros((2, *task.labels.shape), np.float32)
        targets[rows], weights[rows] = new["targets"], new.get("weights", 1)
        # Nothing is known about a class with no labelled positive.
        weights *= (task.labels == 1).any(axis=0)
        return {**memory, **new, "targets": targets, "weights": weights}

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        return self.pseudo_labeled(batch, memory, memory["targets"][batch.rows], memory["weights"][batch.rows])


@dataclasses.dataclass(frozen=True)
class Top1(EpochLabels):
    """IAT-1: each row gets its likeliest label."""

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        return {"targets": ranks(scores, axis=1) == 0}


@dataclasses.dataclass(frozen=True)
class TopK(EpochLabels):
    """IAT-K: each row gets its k likeliest labels."""

    k: NonNegativeInt = 0
    """The number of pseudo-labels that each example gets. 0 takes the mean of the labelled examples, rounded up."""

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        usual = math.ceil(np.nansum(labels) / is_labeled(labels).sum())
        return {"targets": ranks(scores, axis=1) < (self.k or max(usual, 1))}


@dataclasses.dataclass(frozen=True)
class Iat(EpochLabels):
    """IAT: each row gets the labels that pass one threshold."""

    threshold: Probability = 0.5
    """The probability from which a pseudo-label is positive. An ASL score is first turned into one."""

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        return {"targets": np.asarray(losses.asymmetric_probability(scores)) >= self.threshold}
