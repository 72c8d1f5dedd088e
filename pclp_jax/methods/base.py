"""What a method is given, what it may ask of the training loop, and what it hands back."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from pclp_jax.data.batches import Batch, Batches
from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.sources import Source, Vectors
from pclp_jax.learner import Learner, Recipe
from pclp_jax.nets import backbones, scaling
from pclp_jax.nets.network import Network, Variables

Metrics = dict[str, Array]


class State(NamedTuple):
    """Attributes:
    learner: the network that predicts.
    memory: whatever else the method carries from step to step: thresholds, tables, other networks.
    """

    learner: Learner
    memory: dict[str, Any]


# A step must be hashable, and hold no arrays: equal steps then share their compiled program.
Step = Callable[[State, Batch, Array], tuple[State, Metrics]]


@dataclasses.dataclass(frozen=True)
class Stage:
    """Attributes:
    name: unique in a run; its checkpoints and curves are filed under it.
    refresh: runs on the host before each epoch, and gives the new memory.
    """

    name: str
    network: Network
    step: Step
    state: State
    batches: Batches
    epochs: float
    refresh: Callable[[State, int], dict[str, Any]] | None = None


class Runner(Protocol):
    @property
    def devices(self) -> int: ...

    def run(self, stage: Stage) -> State:
        """Trains, or resumes, or returns the state that the stage once ended with."""

    def remember(self, name: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """Computes arrays once in the life of a workdir."""

    def score(
        self, network: Network, variables: Variables, source: Source, rows: np.ndarray, output: str = "logits"
    ) -> np.ndarray:
        """One of the network's outputs on the plain view of these rows."""


@dataclasses.dataclass(frozen=True)
class Task:
    """The training rows. Neither hidden labels nor test labels can be reached from here.

    Attributes:
      network: with a linear head. Methods clone it to change the head.
      pretrained: the trunk's variables, if it trains and has pretrained weights.
      val: inputs and labels of the validation rows.
    """

    config: ConfigDict
    source: Source
    labels: np.ndarray
    network: Network
    runner: Runner
    pretrained: Variables | None = None
    val: tuple[Source, np.ndarray] | None = None

    @property
    def labeled(self) -> np.ndarray:
        return np.flatnonzero(is_labeled(self.labels))

    @property
    def pool(self) -> np.ndarray:
        """The rows that have an unknown entry."""
        return np.flatnonzero(np.isnan(self.labels).any(axis=1))

    @functools.cached_property
    def scaled(self) -> tuple[scaling.Statistics, Any]:
        """For vectors: the scaling's statistics, and all training rows scaled by them."""
        assert isinstance(self.source, Vectors)
        statistics = scaling.fit(self.network.scaling, self.source.matrix)
        return statistics, scaling.apply_to_all(self.network.scaling, statistics, self.source.matrix)

    def key(self, purpose: int) -> Array:
        return jax.random.fold_in(jax.random.key(self.config.seed), purpose)

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.config.seed, purpose])

    def score(self, network: Network, variables: Variables, rows: np.ndarray, output: str = "logits") -> np.ndarray:
        return self.runner.score(network, variables, self.source, rows, output)

    def recipe(self, **changes: Any) -> Recipe:
        train, trunk = self.config.train, self.network.trunk
        frozen = backbones.frozen_modules(trunk.name, trunk.frozen_stages) if trunk else ()
        recipe = Recipe(train.head_rate, train.rate, train.weight_decay, train.ema, train.accumulate, frozen)
        return dataclasses.replace(recipe, **changes)

    def batches(
        self, network: Network, *streams: tuple[np.ndarray, int], weak: bool = False, cutout: bool = True
    ) -> Batches:
        """Each stream is rows and their number in one update. Empty streams are left out."""
        train = self.config.train
        sized = [(rows, -(-count // train.accumulate)) for rows, count in streams if len(rows)]
        spare = -sum(count for _, count in sized) % self.runner.devices
        sized[-1] = sized[-1][0], sized[-1][1] + spare
        share = train.cutout if cutout else 0.0
        return Batches(self.source, self.labels, tuple(sized), self.config.seed, weak, share, network.parts)

    def joint_batches(self, network: Network, weak: bool = False) -> Batches:
        train = self.config.train
        streams = (self.labeled, train.labeled_batch), (self.pool, train.unlabeled_batch)
        return self.batches(network, *streams, weak=weak)


@dataclasses.dataclass(frozen=True)
class Fit:
    """Attributes:
    link: what the scores mean; a key of `calibration.LINKS`.
    held_out: for each labelled row, the scores of a fit that did not see its labels.
    cleaned: (n, c), the probability that each training label is true, for methods that doubt them.
    targets: (n, c), what calibration should take for the labels, if it is neither they nor `cleaned`.
    details: for the report: "adjacency", "prior_samples" (logits) and "samples" (pictures).
    chosen: settings that the method chose for itself, for results.json.
    """

    network: Network
    variables: Variables
    link: str
    held_out: np.ndarray | None = None
    cleaned: np.ndarray | None = None
    targets: np.ndarray | None = None
    details: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    chosen: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Method:
    """A method is a frozen dataclass. Its fields become the config section of its name."""

    needs_vectors: ClassVar[bool] = False  # It cannot train a backbone.
    reads_candidates: ClassVar[bool] = False  # It takes positive labels as candidates.

    def fit(self, task: Task) -> Fit:
        raise NotImplementedError

    def faults(self) -> list[str]:
        """What is wrong with the settings, beyond being negative."""
        return []
