"""D2L with metric-adaptive thresholds (Xiao et al., ECCV 2024).

The heads that make pseudo-labels learn only from true labels, so their errors cannot feed themselves.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from pclp_jax import losses
from pclp_jax.methods.base import Task
from pclp_jax.methods.rule import Loss, Memory, Rule, Seen, Teacher, masked_mean
from pclp_jax.nets.network import Network, Variables


def adaptive_thresholds(scores: np.ndarray, labels: np.ndarray, beta_squared: float) -> np.ndarray:
    """For each class, the lowest of 0, 0.01, ..., 0.99 with the best F-score; NaN if it has no positive."""
    grid, positives = np.arange(100) / 100, (labels == 1).sum(axis=0)

    def f_score(threshold: float) -> np.ndarray:
        predicted = (scores >= threshold) & ~np.isnan(labels)
        hits = (predicted & (labels == 1)).sum(axis=0)
        return (1 + beta_squared) * hits / np.maximum(beta_squared * positives + predicted.sum(axis=0), 1e-9)

    return np.where(positives > 0, grid[np.argmax([f_score(t) for t in grid], axis=0)], np.nan)


def _both(pair: Array, targets: Array) -> Array:
    return (losses.asymmetric(pair[0], targets) + losses.asymmetric(pair[1], targets)).sum(axis=1).mean()


@dataclasses.dataclass(frozen=True)
class D2l(Rule):
    reader: ClassVar[str] = "teacher"

    beta_squared: float = 0.5

    def network(self, task: Task) -> Network:
        return task.network.clone(head="regions")

    def supervised(self, seen: Seen) -> Array:
        return _both(seen.strong["generator"], seen.labels)

    def hand_over(self, variables: Variables) -> Variables:
        old = variables["params"]["head"]
        head = {name: old[name.replace("utiliser", "generator")] for name in old}
        return {**variables, "params": {**variables["params"], "head": head}}

    def memory(self, task: Task) -> Memory:
        classes = task.labels.shape[1]
        return {"thresholds": np.ones(classes, np.float32), "usable": (task.labels == 1).any(axis=0)}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        thresholds = adaptive_thresholds(expit(teacher(task.labeled)), task.labels[task.labeled], self.beta_squared)
        return {**memory, "thresholds": np.nan_to_num(thresholds, nan=1).astype(np.float32)}

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        targets, used = (jax.nn.sigmoid(seen.weak["logits"]) >= memory["thresholds"], seen.unknown & memory["usable"])
        value = self.supervised(seen) + _both(seen.strong["utiliser"], jnp.where(used, targets, jnp.nan))
        return Loss(value, memory, {"positive": masked_mean(targets, used)})
