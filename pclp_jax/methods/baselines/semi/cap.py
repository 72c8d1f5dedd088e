"""CAP (Xie et al., NeurIPS 2023): each class gets as many positives as its labelled frequency predicts."""

import dataclasses

import numpy as np

from pclp_jax._ranges import Probability
from pclp_jax.methods.baselines.semi.instance import EpochLabels, ranks
from pclp_jax.methods.rule import Memory

_ROUNDING = 1e-9  # 0.29 * 100 is 28.999... in floating point.


@dataclasses.dataclass(frozen=True)
class Cap(EpochLabels):
    """CAP: class-aware pseudo-labels."""

    positive_share: Probability = 1.0
    """The share of each class's pseudo-positives that is trained on, the surest first."""
    negative_share: Probability = 0.998
    """The share of each class's pseudo-negatives that is trained on, the surest first."""

    def label(self, scores: np.ndarray, labels: np.ndarray, memory: Memory) -> Memory:
        rows = len(scores)
        known = (~np.isnan(labels)).sum(axis=0)
        frequency = (labels == 1).sum(axis=0) / np.maximum(known, 1)
        # By rank, not by threshold: ties cannot inflate a count, and a count of 0 selects nothing.
        from_top = ranks(scores, axis=0)
        from_bottom = rows - 1 - from_top

        def count(share: np.ndarray) -> np.ndarray:
            return np.floor(share * rows + _ROUNDING)

        sure_positive = from_top < count(self.positive_share * frequency)
        sure_negative = from_bottom < count(self.negative_share * (1 - frequency))
        return {"targets": from_top < count(frequency), "weights": sure_positive | sure_negative}
