"""What a method is given (`Task`), what it may ask of the training loop (`Runner`), and what it hands back.

Throughout, n is the number of training rows and c the number of classes. Labels are 1, 0, or NaN for unknown.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import jax
import numpy as np
from jax import Array

from pclp_jax import scm
from pclp_jax.data.batches import Batches
from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.sources import Source
from pclp_jax.encoders.base import Encoder
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics import importance, scaling
from pclp_jax.numerics.calibration import Calibration
from pclp_jax.training.optimizer import Optimizer
from pclp_jax.training.settings import TrainSettings
from pclp_jax.training.stage import Stage, State


@dataclasses.dataclass(frozen=True)
class FitSettings:
    """The settings that all methods share. Each is the config key, or the section, of its name."""

    seed: int = 1
    prior: str = "scm"
    alpha: float = 1.0
    train: TrainSettings = dataclasses.field(default_factory=TrainSettings)


class Runner(Protocol):
    """The training loop, as a method sees it."""

    @property
    def devices(self) -> int:
        """How many devices share each batch."""

    def run(self, stage: Stage) -> State:
        """Trains or resumes a stage, and returns its last state. A finished stage is read from its checkpoint."""

    def compile_ahead(self, name: str, stand_in: Callable[[], Stage]) -> None:
        """Announces a later stage. `stand_in` may be called in another thread, and builds it with any weights."""

    def remember(self, name: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """Returns the arrays that the workdir keeps under `name`, and computes them the first time."""

    def score(
        self, network: Network, variables: Variables, source: Source, rows: np.ndarray, output: str = "logits"
    ) -> np.ndarray:
        """One of the network's outputs on the plain view of these rows."""


GUIDE_CHECKPOINT = "guide"  # The name under which a runner keeps the guide's "probabilities".


def _no_guide(_: Any) -> Any:
    raise ValueError("This task was made without a way to reach a guide.")


@dataclasses.dataclass(frozen=True)
class Task:
    """What a method learns from. Neither hidden labels nor test labels can be reached from here.

    Attributes:
      config: the settings that all methods share. A method's own are its fields.
      source: the inputs of the training rows.
      labels: (n, c), the labels of the training rows.
      network: the network to train, with a linear head. Methods clone it to change the head.
      runner: runs stages, and scores rows.
      pretrained: the trunk's variables, if it trains and has pretrained weights.
      val: inputs and labels of the validation rows.
      classes: the names of the label columns.
      descriptions: the user's words for each class, "" where there are none; or empty if no class has any.
      encoder: the encoder that turned the inputs into `source`.
      guide: maps a value of `pclp.guide` to that model's (n, c) probabilities for the training rows.
      fit_direct: maps (n, c) labels, or None for the run's own, to the variables and the calibration of `pclp_direct`
        on the frozen backbone.
      clean_val: whether the validation labels are the true ones, although the training labels are candidates.
      tags_per_row: where the labels hold only yeses, an estimate of how many true tags a row has, if there is one.
      stand_ins: (n, c), the noes in `labels` that nobody gave, if there are any. See `numerics.picked`.
      groups: (n,) numbers. Labelled rows that share one, such as copies, must be held out together.
      label_free: results that do not depend on the labels. A `pipeline.Session` keeps them from fit to fit.
    """

    config: FitSettings
    source: Source
    labels: np.ndarray
    network: Network
    runner: Runner
    pretrained: Variables | None = None
    val: tuple[Source, np.ndarray] | None = None
    classes: tuple[str, ...] = ()
    descriptions: tuple[str, ...] = ()
    encoder: Encoder | None = None
    guide: Callable[[str], np.ndarray] = _no_guide
    fit_direct: Callable[[np.ndarray | None], tuple[Variables, Calibration]] = _no_guide
    clean_val: bool = False
    tags_per_row: float | None = None
    stand_ins: np.ndarray | None = None
    groups: np.ndarray | None = None
    label_free: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    @functools.cached_property
    def labeled(self) -> np.ndarray:
        """The indices of the rows that have a known entry."""
        return np.flatnonzero(is_labeled(self.labels))

    @functools.cached_property
    def unlabeled_rows(self) -> np.ndarray:
        """The indices of the rows that have an unknown entry. A partly labelled row is in `labeled` too."""
        return np.flatnonzero(np.isnan(self.labels).any(axis=1))

    @functools.cached_property
    def has_only_positives(self) -> bool:
        """Whether no label is a no, as under the single-positive protocol."""
        return not (self.labels == 0).any()

    @property
    def is_picked(self) -> np.ndarray:
        """A (c,) mask of the classes whose answers were picked as likely yeses, and do not say how common they are."""
        return np.zeros(self.labels.shape[1], bool) if self.stand_ins is None else self.stand_ins.sum(axis=0) > 0

    @property
    def scaled(self) -> tuple[scaling.Statistics, Any]:
        """The scaling's statistics, and the (n, d) training rows scaled by them. The inputs must be fixed vectors."""
        kind, matrix = self.network.scaling, self.source.vectors()

        def compute() -> tuple[scaling.Statistics, Any]:
            statistics = scaling.fit(kind, matrix)
            return statistics, scaling.apply_to_all(kind, statistics, matrix)

        return self.once(f"scaled by {kind}", compute)

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """How much of the pool each known entry stands for, (n, c): 1 unless the labelled rows look chosen."""
        if self.source.is_fixed:
            return importance.entry_weights(self.source.vectors(), self.labels)
        return np.broadcast_to(np.float32(1), self.labels.shape)

    def groups_of(self, rows: np.ndarray) -> np.ndarray:
        """The group of each of these training rows. Where the task has none, each row is its own."""
        return rows if self.groups is None else self.groups[rows]

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        """Caches `compute()` under `name` for later fits to these inputs. It must read no label and no class."""
        if name not in self.label_free:
            self.label_free[name] = compute()
        return self.label_free[name]

    def key(self, purpose: int) -> Array:
        """A JAX key from the run's seed. Each `purpose` gives a stream of its own."""
        return jax.random.fold_in(jax.random.key(self.config.seed), purpose)

    def rng(self, purpose: int) -> np.random.Generator:
        """A NumPy generator from the run's seed. Each `purpose` gives a stream of its own."""
        return np.random.default_rng([self.config.seed, purpose])

    def score(self, network: Network, variables: Variables, rows: np.ndarray, output: str = "logits") -> np.ndarray:
        """One of the network's outputs for these training rows: (len(rows), c) for the logits."""
        return self.runner.score(network, variables, self.source, rows, output)

    def score_val(self, network: Network, variables: Variables) -> np.ndarray:
        """The network's logits for the validation rows, of which there may be none."""
        if self.val is None:
            return np.zeros((0, self.labels.shape[1]), np.float32)
        return self.runner.score(network, variables, self.val[0], np.arange(len(self.val[1])))

    def optimizer(self, **changes: Any) -> Optimizer:
        """The optimiser that `config.train` describes, with `changes` to its fields."""
        train, trunk = self.config.train, self.network.trunk
        optimizer = Optimizer(
            learning_rate=train.head_rate,
            trunk_learning_rate=train.rate,
            weight_decay=train.weight_decay,
            ema=train.ema,
            accumulate=train.accumulate,
            frozen=trunk.frozen_modules if trunk else (),
            ema_ramp=train.ema_ramp,
            cycle_beta1=train.cycle_beta1,
        )
        return dataclasses.replace(optimizer, **changes)

    def batches(
        self, network: Network, *streams: tuple[np.ndarray, int], weak: bool = False, cutout: bool = True
    ) -> Batches:
        """Returns batches in which each stream of training rows has its share.

        Args:
          network: decides which kinds of feature a batch holds.
          streams: each is row indices, and how many of them go into one update. Empty ones are left out.
          weak: whether to add the weak view to the strong one.
          cutout: whether the strong view has a cutout.
        """
        train = self.config.train
        sized = [(rows, math.ceil(count / train.accumulate)) for rows, count in streams if len(rows)]
        # The last stream grows until the devices can share a batch evenly.
        spare = -sum(count for _, count in sized) % self.runner.devices
        rows, count = sized[-1]
        sized[-1] = rows, count + spare
        return Batches(
            source=self.source,
            labels=self.labels,
            streams=tuple(sized),
            seed=self.config.seed,
            weak=weak,
            cutout=train.cutout if cutout else 0.0,
            parts=network.parts,
            weak_labeled=train.labeled_view == "weak",
            added=spare,
        )

    def joint_batches(self, network: Network, weak: bool = False) -> Batches:
        """Returns batches of labelled and unlabelled rows together, in the numbers that `config.train` gives."""
        train = self.config.train
        streams = (self.labeled, train.labeled_batch), (self.unlabeled_rows, train.unlabeled_batch)
        return self.batches(network, *streams, weak=weak)


@dataclasses.dataclass(frozen=True)
class FitResult:
    """A fitted network, and what else the method knows that calibration and the report can use.

    Attributes:
      network: the predictor.
      variables: the predictor's variables.
      link: what its scores mean: a key of `calibration.LINKS`, or "raw" for scores that only rank.
      held_out: for each labelled row, the scores of a fit that did not see its labels.
      cleaned: (n, c), the probability that each training label is true, for methods that doubt them.
      targets: (n, c), what calibration should take for the labels, if not the task's own or `cleaned`.
      details: for the report: "adjacency", "prior_samples" (logits) and "samples" (pictures).
      chosen: settings that the method chose for itself, for results.json.
      scores: (n, c), the network's scores of the training rows, if they are at hand. That saves a pass over the rows.
      calibration: the method's own calibration, which is then used as it is.
      baseline: a fit to the labelled rows alone, for the report to compare with.
      recalibrate: gives the method's own calibration for labels that leave tags out, from held-out scores, the
        probabilities of those rows' true labels, and the labels among them that somebody stated. Each is (m, c).
      stages: the network and its variables at the "start" and after each stage, by name, for results.json to score.
      prior: the parameters of PCLP's prior F, if it was trained.
    """

    network: Network
    variables: Variables
    link: str
    held_out: np.ndarray | None = None
    cleaned: np.ndarray | None = None
    targets: np.ndarray | None = None
    details: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    chosen: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    scores: np.ndarray | None = None
    calibration: Calibration | None = None
    baseline: "FitResult | None" = None
    recalibrate: Callable[[np.ndarray, np.ndarray, np.ndarray], Calibration] | None = None
    stages: Mapping[str, tuple[Network, Variables]] = dataclasses.field(default_factory=dict)
    prior: scm.Params | None = None


@dataclasses.dataclass(frozen=True)
class Method:
    """A method is a frozen dataclass with a `fit`. Its fields, which all need defaults, are its config section.

    Their types may carry pydantic's constraints, and a docstring below each gives its meaning.
    """

    needs_vectors: ClassVar[bool] = False  # Whether it cannot train a backbone.
    needs_labels: ClassVar[bool] = True  # Whether it cannot start from the class names alone.
    reads_candidates: ClassVar[bool] = False  # Whether it takes positive labels as candidates.
    reads_positives: ClassVar[bool] = False  # Whether it takes labels of only yeses as they are, and not completed.
    reads_second: ClassVar[bool] = False  # Whether it uses `backbone.second`, if that is set.
    solves: ClassVar[bool] = False  # Whether it gives held-out scores and no checkpoint, so can be fitted twice.

    def fit(self, task: Task) -> FitResult:
        """Learns from the task's rows."""
        raise NotImplementedError

    def check_backbone(self, encoder: Encoder) -> None:
        """Raises a `UserError` if the method cannot use this backbone. It runs before any feature is computed."""

    def check_names(self, classes: Sequence[str], descriptions: Sequence[str], inputs: Inputs) -> None:
        """Raises a `UserError` if the method cannot start from these names. A run with no labels asks this first."""

    def quick(self) -> "Method":
        """Returns the method with the settings to use while a person waits for the result."""
        return self

    def faults(self) -> list[str]:
        """Lists what is wrong with the settings beyond their types. Each sentence starts with a field's name."""
        return []
