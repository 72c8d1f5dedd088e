"""CAP (Xie et al., NeurIPS 2023): each class gets as many positives as its labelled frequency predicts."""

import dataclasses

import numpy as np

from pclp_jax.methods.instance import EpochLabels
from pclp_jax.methods.rule import Memory


@dataclasses.dataclass(frozen=True)
class Cap(EpochLabels):
    positive_share: float = 1.0  # Of the pseudo-positives, the surest share that is trained on.
    negative_share: float = 0.998

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        count = len(scores)
        frequency = (labels == 1).sum(axis=0) / np.maximum((~np.isnan(labels)).sum(axis=0), 1)
        # By rank, not by threshold: ties cannot inflate a count, and a count of 0 selects nothing.
        rank = np.argsort(np.argsort(-scores, axis=0, kind="stable"), axis=0)

        def first(share: np.ndarray) -> np.ndarray:
            return np.floor(share * count + 1e-9)

        sure_positive = rank < first(self.positive_share * frequency)
        sure_negative = count - 1 - rank < first(self.negative_share * (1 - frequency))
        return {"targets": rank < first(frequency), "weights": sure_positive | sure_negative}
