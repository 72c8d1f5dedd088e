"""Pseudo-labels chosen row by row from the teacher's scores: IAT-1, IAT-K and IAT (Xie et al., 2023)."""

import dataclasses

import numpy as np
from jax import Array

from pclp_jax import losses
from pclp_jax.methods.base import Task
from pclp_jax.methods.rule import Loss, Memory, Rule, Seen, Teacher


def top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Marks the k highest scores of each row. Ties go to the lower class."""
    return np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1) < k


@dataclasses.dataclass(frozen=True)
class EpochLabels(Rule):
    """Targets and weights for every unknown entry, set before each epoch."""

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        """From the teacher's logits on the pool to its "targets", its "weights", and anything else to keep."""
        raise NotImplementedError

    def memory(self, task: Task) -> Memory:
        return {name: np.zeros(task.labels.shape, np.float32) for name in ("targets", "weights")}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        new = self.label(teacher(task.pool), task.labels, memory)
        tables = EpochLabels.memory(self, task)
        for name, table in tables.items():
            table[task.pool] = new.get(name, 1)
        # Nothing is known about a class with no labelled positive.
        tables["weights"] *= (task.labels == 1).any(axis=0)
        return {**memory, **new, **tables}

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        targets: Array = memory["targets"][seen.rows]
        return self.pseudo_labeled(seen, memory, targets, memory["weights"][seen.rows])


@dataclasses.dataclass(frozen=True)
class Top1(EpochLabels):
    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        return {"targets": top_k(scores, 1)}


@dataclasses.dataclass(frozen=True)
class TopK(EpochLabels):
    k: int = 0  # 0 takes the mean number of labels of a labelled row, rounded up.

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        usual = np.nansum(labels) / (~np.isnan(labels)).any(axis=1).sum()
        return {"targets": top_k(scores, self.k or max(int(np.ceil(usual)), 1))}


@dataclasses.dataclass(frozen=True)
class Iat(EpochLabels):
    threshold: float = 0.5  # On the probability that an ASL score stands for.

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        return {"targets": np.asarray(losses.asymmetric_probability(scores)) >= self.threshold}
