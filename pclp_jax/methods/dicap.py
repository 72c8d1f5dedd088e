"""DiCaP (Han et al., AAAI 2026): a pseudo-label weighs as much as it is likely to be right."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from pclp_jax.methods.base import Fit, Task
from pclp_jax.methods.rule import LabeledOnly, Loss, Memory, Rule, Seen, Teacher, masked_mean, train, warm_up
from pclp_jax.nets import backbones
from pclp_jax.nets.network import Network

BINS = 20
CENTRES = (np.arange(BINS) + 0.5) / BINS


def reliability(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The share of true positives at each of `CENTRES`, over all classes, by an isotonic fit."""
    from sklearn.isotonic import IsotonicRegression

    known = ~np.isnan(labels)
    if not known.any():
        return CENTRES
    binned = CENTRES[np.minimum((scores[known] * BINS).astype(int), BINS - 1)]
    return np.asarray(IsotonicRegression(out_of_bounds="clip").fit(binned, labels[known]).predict(CENTRES))


def midrange(scores: np.ndarray, chosen: np.ndarray, default: float) -> np.ndarray:
    """For each class, halfway between the lowest and the highest chosen score."""
    middle = (scores.min(axis=0, where=chosen, initial=1) + scores.max(axis=0, where=chosen, initial=0)) / 2
    return np.where(chosen.any(axis=0), middle, default)


def contrast(weak: Array, strong: Array, chosen: Array, temperature: float = 0.1) -> Array:
    """Among a class's chosen entries, each view's embedding (n, c, k) must pick out its partner."""
    similarity = jnp.einsum("ick,jck->cij", weak, strong) / temperature
    similarity = jnp.where(chosen.T[:, :, None] & chosen.T[:, None, :], similarity, -1e9)
    both = jax.nn.log_softmax(similarity, axis=1) + jax.nn.log_softmax(similarity, axis=2)
    return -masked_mean(jnp.diagonal(both, axis1=1, axis2=2), chosen.T)


@dataclasses.dataclass(frozen=True)
class Dicap(Rule):
    reader: ClassVar[str] = "teacher"

    estimation_share: float = 0.2  # Of the labelled rows; they set the weights, and are trained on only at the end.
    contrast: float = 0.02
    final_epochs: int = 2

    def faults(self) -> list[str]:
        return ["estimation_share must be below 1"] * (self.estimation_share >= 1)

    def network(self, task: Task) -> Network:
        return task.network.clone(head="embeddings", width=16)

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        rows = np.flatnonzero(memory["known"].any(axis=1))
        scores, labels = expit(teacher(rows)), np.where(memory["known"], memory["labels"], np.nan)[rows]
        unseen = np.isnan(task.labels[rows]).all(axis=1)
        return {
            **memory,
            "reliability": reliability(scores[unseen], labels[unseen]).astype(np.float32),
            # A class with no labelled positive gets thresholds that no score passes.
            "upper": np.maximum(0.5, midrange(scores, labels == 1, 2)).astype(np.float32),
            "lower": np.where((labels == 1).any(axis=0), np.minimum(0.5, midrange(scores, labels == 0, 0)), -1).astype(
                np.float32
            ),
        }

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        scores = jax.nn.sigmoid(seen.weak["logits"])
        right = jnp.interp(scores, CENTRES, memory["reliability"])
        positive, negative = scores >= memory["upper"], scores <= memory["lower"]
        loss = self.pseudo_labeled(seen, memory, positive * 1.0, jnp.where(positive, right, negative * (1 - right)))
        unsure = contrast(seen.weak["embeddings"], seen.strong["embeddings"], seen.unknown & ~positive & ~negative)
        return loss._replace(value=loss.value + self.contrast * unsure)

    def fit(self, task: Task) -> Fit:
        network, settings = self.network(task), task.config.train
        shuffled = np.random.default_rng(task.config.seed).permutation(task.labeled)
        estimation = np.sort(shuffled[: int(self.estimation_share * len(shuffled))])
        labels = task.labels.copy()
        labels[estimation] = np.nan
        rest = dataclasses.replace(task, labels=labels)

        variables = warm_up(rest, self, network)
        if len(rest.pool):
            ones = np.ones(labels.shape[1], np.float32)
            memory = {"known": ~np.isnan(task.labels), "labels": task.labels == 1, "upper": ones, "lower": ones}
            memory["reliability"] = CENTRES.astype(np.float32)
            batches = rest.joint_batches(network, weak=True)
            variables = train(rest, "train", self, network, variables, batches, settings.epochs, memory)
        if len(estimation):
            trunk = network.trunk and dataclasses.replace(network.trunk, frozen_stages=backbones.STAGES)
            last = dataclasses.replace(task, network=network.clone(trunk=trunk))
            batches = last.batches(network, (estimation, settings.warmup_batch))
            variables = train(last, "final", LabeledOnly(self), last.network, variables, batches, self.final_epochs)
        return Fit(network, variables, self.link)
