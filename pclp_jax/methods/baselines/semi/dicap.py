"""DiCaP (Han et al., AAAI 2026): a pseudo-label weighs as much as it is likely to be right."""

import dataclasses
from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, NonNegativeFloat
from scipy.special import expit

from pclp_jax._ranges import Epochs
from pclp_jax.axis import masked_mean
from pclp_jax.backbones.architecture import STAGES
from pclp_jax.features import Features
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.methods.rule import BatchOutputs, LabeledOnly, Loss, Memory, Rule, Teacher, train, warm_up
from pclp_jax.nets.heads import GAIN, Head, Outputs
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics.scaling import unit

BINS = 20  # The bins of the scores from 0 to 1, in each of which the share of true positives is estimated.
CENTRES = (np.arange(BINS) + 0.5) / BINS
_EMBEDDING_WIDTH = 16  # Small, since a batch compares every pair of embeddings in every class.
_ABOVE_ALL, _BELOW_ALL = 2, -1  # Thresholds that no score passes.
_MASKED = -1e9  # A similarity that a softmax ignores. With -inf, a row of them would give NaN.


class ClassEmbeddings(Head):
    """DiCaP's head: a unit embedding of `width` numbers for each class, with a read-out of its own.

    Besides the logits it gives "embeddings", (n, c, width).
    """

    stored_as: ClassVar[str] = "embeddings"

    width: int

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        queries = self.param("queries", nn.initializers.normal(1.0), (self.classes, self.width))
        keys = nn.Dense(self.width, name="keys")(GAIN * x.vector)
        embeddings = unit(jnp.tanh(keys[:, None] * queries), jnp)
        readout = self.param("readout", nn.initializers.zeros, (self.classes, self.width))
        return {"logits": self.linear(x.vector) + (embeddings * readout).sum(axis=-1), "embeddings": embeddings}


def reliability(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the share of true positives at each of `CENTRES`, (BINS,), over all classes, by an isotonic fit.

    Args:
      scores: (n, c) from 0 to 1, of rows that were not trained on.
      labels: (n, c) of 1, 0 and NaN. If none is known, the scores are taken at their word.
    """
    from sklearn.isotonic import IsotonicRegression  # It takes a second to import.

    known = ~np.isnan(labels)
    if not known.any():
        return CENTRES
    bins = np.minimum((scores[known] * BINS).astype(int), BINS - 1)
    curve = IsotonicRegression(out_of_bounds="clip").fit(CENTRES[bins], labels[known])
    return np.asarray(curve.predict(CENTRES))


def midrange(scores: np.ndarray, chosen: np.ndarray, default: float) -> np.ndarray:
    """Returns the midpoint of each class's lowest and highest `chosen` (n, c) `scores`; `default` if none is chosen."""
    lowest, highest = scores.min(axis=0, where=chosen, initial=1), scores.max(axis=0, where=chosen, initial=0)
    return np.where(chosen.any(axis=0), (lowest + highest) / 2, default)


def contrast(weak: Array, strong: Array, chosen: Array, temperature: float = 0.1) -> Array:
    """InfoNCE in both directions: among a class's chosen entries, each view's embedding must pick out its partner.

    Args:
      weak: (n, c, k), unit embeddings of the weak view.
      strong: (n, c, k), unit embeddings of the strong view.
      chosen: (n, c), the entries that take part.
      temperature: divides the cosines.
    """
    similarity = jnp.einsum("ick,jck->cij", weak, strong) / temperature
    both_chosen = chosen.T[:, :, None] & chosen.T[:, None, :]
    similarity = jnp.where(both_chosen, similarity, _MASKED)
    log_probability = jax.nn.log_softmax(similarity, axis=1) + jax.nn.log_softmax(similarity, axis=2)
    return -masked_mean(jnp.diagonal(log_probability, axis1=1, axis2=2), chosen.T)


@dataclasses.dataclass(frozen=True)
class Dicap(Rule):
    """DiCaP: distribution-calibrated pseudo-labels.

    Its memory is "known" and "labels", both (n, c) and with the estimation rows; the thresholds "upper" and "lower",
    both (c,); and "reliability", (BINS,).
    """

    reader: ClassVar[str] = "teacher"

    estimation_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of the labelled examples that sets the pseudo-labels' weights. It is trained on only at the end."""
    contrast: NonNegativeFloat = 0.02
    """The weight of the contrastive loss, on the entries between the two thresholds."""
    final_epochs: Epochs = 2
    """Epochs of the last stage, in which the head alone learns from the examples of `estimation_share`."""

    def network(self, task: Task) -> Network:
        return task.network.clone(head=ClassEmbeddings(task.network.classes, _EMBEDDING_WIDTH))

    def memory(self, task: Task) -> Memory:
        ones = np.ones(task.labels.shape[1], np.float32)
        labels = {"known": ~np.isnan(task.labels), "labels": task.labels == 1}
        return {**labels, "upper": ones, "lower": ones, "reliability": CENTRES.astype(np.float32)}

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        rows = np.flatnonzero(memory["known"].any(axis=1))
        scores = expit(teacher(rows))
        labels = np.where(memory["known"], memory["labels"], np.nan)[rows]
        estimation = np.isnan(task.labels[rows]).all(axis=1)  # This stage's task does not have their labels.

        # A class with no labelled positive gets no pseudo-label of either kind.
        upper = np.maximum(0.5, midrange(scores, labels == 1, _ABOVE_ALL))
        lower = np.minimum(0.5, midrange(scores, labels == 0, 0))
        lower = np.where((labels == 1).any(axis=0), lower, _BELOW_ALL)
        new = {"upper": upper, "lower": lower, "reliability": reliability(scores[estimation], labels[estimation])}
        return {**memory, **{name: value.astype(np.float32) for name, value in new.items()}}

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        scores = jax.nn.sigmoid(batch.weak["logits"])
        positive, negative = scores >= memory["upper"], scores <= memory["lower"]
        chance_present = jnp.interp(scores, CENTRES, memory["reliability"])
        chance_right = jnp.where(positive, chance_present, negative * (1 - chance_present))
        loss = self.pseudo_labeled(batch, memory, positive.astype(jnp.float32), chance_right)
        unsure = batch.unknown & ~positive & ~negative
        contrastive = contrast(batch.weak["embeddings"], batch.strong["embeddings"], unsure)
        return loss._replace(value=loss.value + self.contrast * contrastive)

    def fit(self, task: Task) -> FitResult:
        network = self.network(task)
        groups = task.groups_of(task.labeled)
        shuffled = np.random.default_rng(task.config.seed).permutation(np.unique(groups))
        estimation = task.labeled[np.isin(groups, shuffled[: int(self.estimation_share * len(shuffled))])]
        labels = task.labels.copy()
        labels[estimation] = np.nan
        rest = dataclasses.replace(task, labels=labels)

        variables = warm_up(rest, self, network)
        if len(rest.unlabeled_rows):
            batches, epochs = rest.joint_batches(network, weak=True), task.config.train.epochs
            variables = train(rest, "train", self, network, variables, batches, epochs, self.memory(task))
        if len(estimation):
            variables = self._final_stage(task, network, variables, estimation)
        return FitResult(network, variables, self.link)

    def _final_stage(self, task: Task, network: Network, variables: Variables, rows: np.ndarray) -> Variables:
        frozen_trunk = network.trunk and dataclasses.replace(network.trunk, frozen_stages=STAGES)
        task = dataclasses.replace(task, network=network.clone(trunk=frozen_trunk))
        batches = task.batches(network, (rows, task.config.train.warmup_batch))
        return train(task, "final", LabeledOnly(self), task.network, variables, batches, self.final_epochs)
