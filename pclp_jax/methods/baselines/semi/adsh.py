"""ADSH (Guo and Li, ICML 2022), with each label as a two-class problem."""

import dataclasses

import numpy as np

from pclp_jax import losses
from pclp_jax._ranges import Probability
from pclp_jax.methods.base import Task
from pclp_jax.methods.baselines.semi.instance import EpochLabels
from pclp_jax.methods.rule import Memory
from pclp_jax.numerics import calibration

_UNREACHABLE = 2  # A threshold above any confidence.


@dataclasses.dataclass(frozen=True)
class Adsh(EpochLabels):
    """ADSH: a label's majority side keeps what passes `threshold`, and the other side the same share of its entries.

    Its memory adds "minority", (c,): the threshold of each label's other side.
    """

    threshold: Probability = 0.95
    """The confidence that a pseudo-label needs on its class's commoner side, present or absent."""

    def memory(self, task: Task) -> Memory:
        return {**super().memory(task), "minority": np.full(task.labels.shape[1], self.threshold, np.float32)}

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        probability = np.asarray(losses.asymmetric_probability(scores))
        targets = probability >= 0.5
        confidence = np.maximum(probability, 1 - probability)
        mostly_present = calibration.frequency(labels) > 0.5
        in_majority = targets == mostly_present

        minority = np.array(memory["minority"])
        for column, majority in enumerate(in_majority.T):
            if majority.any() and not majority.all():
                share_kept = float((confidence[majority, column] >= self.threshold).mean())
                surest_first = np.sort(confidence[~majority, column])[::-1]
                kept = round(share_kept * len(surest_first))
                minority[column] = surest_first[kept - 1] if kept else _UNREACHABLE
        weights = confidence >= np.where(in_majority, self.threshold, minority)
        return {"targets": targets, "weights": weights, "minority": minority}
