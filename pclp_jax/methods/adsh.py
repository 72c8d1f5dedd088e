"""ADSH (Guo and Li, ICML 2022), with each label as a two-class problem."""

import dataclasses

import numpy as np

from pclp_jax import calibration, losses
from pclp_jax.methods.base import Task
from pclp_jax.methods.instance import EpochLabels
from pclp_jax.methods.rule import Memory


@dataclasses.dataclass(frozen=True)
class Adsh(EpochLabels):
    """The majority side keeps what passes `threshold`; the other side keeps the same share of its entries."""

    threshold: float = 0.95

    def memory(self, task: Task) -> Memory:
        return {**super().memory(task), "minority": np.full(task.labels.shape[1], self.threshold, np.float32)}

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        probability = np.asarray(losses.asymmetric_probability(scores))
        targets, confidence = probability >= 0.5, np.maximum(probability, 1 - probability)
        in_majority = targets == (calibration.frequency(labels) > 0.5)
        minority = np.array(memory["minority"])
        for j, side in enumerate(in_majority.T):
            if side.any() and not side.all():
                ranked = -np.sort(-confidence[~side, j])
                kept = round(float((confidence[side, j] >= self.threshold).mean()) * len(ranked))
                minority[j] = ranked[kept - 1] if kept else 2  # Above any confidence.
        weights = confidence >= np.where(in_majority, self.threshold, minority)
        return {"targets": targets, "weights": weights, "minority": minority}
