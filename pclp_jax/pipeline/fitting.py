"""Runs one fit: makes the method's task, and turns its result into a calibrated model."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax import _parallel, metrics
from pclp_jax.config.settings import Settings
from pclp_jax.data import copies
from pclp_jax.data.dataset import Dataset, is_checked
from pclp_jax.data.sources import Source
from pclp_jax.errors import UserError, format_list
from pclp_jax.joint import Constraints, LabelPrior
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.model import Model
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics.calibration import Calibration
from pclp_jax.numerics.omission import Omission
from pclp_jax.pipeline import guide, incomplete
from pclp_jax.pipeline.evidence import Evidence
from pclp_jax.pipeline.inputs import Sources, network_for, open_sources
from pclp_jax.readers.rules import rules_for
from pclp_jax.store.migrations.workdirs import upgrade_checkpoint
from pclp_jax.training.loop import Evaluator, Loop

_BLOCK_CELLS = 2**20  # Probabilities are worked out in float64, this many at a time.

log = logging.getLogger("pclp_jax")


def _evaluator(loop: Loop, source: Source, targets: np.ndarray, metric: str) -> Evaluator:
    def evaluate(network: Network, variables: Variables) -> float:
        scores = source.without_unread(loop.score(network, variables, source, np.arange(len(source))))
        if metric == "mAP":
            return metrics.supported_map(targets, scores) or 0.0
        return float(metrics.example_based(targets, scores)[metric] or 0)

    return evaluate


def _guides(settings: Settings, dataset: Dataset) -> guide.Guides:
    def fit(settings: Settings, dataset: Dataset) -> tuple[Model, np.ndarray]:
        trained = train(settings, dataset, open_sources(settings, dataset))
        return trained.model, trained.probabilities

    visible = dataclasses.replace(dataset, train=dataclasses.replace(dataset.train, truth=None), val=None, test=None)
    return guide.Guides(settings, visible, fit)


def make_task(
    settings: Settings, dataset: Dataset, sources: Sources, loop: Loop, guides: guide.Guides | None = None
) -> Task:
    """Makes the task: all that a method may see of `dataset`. With `train.select`, `loop` is given `validate`."""
    network = network_for(settings.train, len(dataset.classes), sources.encoder)
    val = (sources.val, dataset.val.labels) if dataset.val and sources.val else None
    if settings.train.select != "final":
        if val is None:
            raise UserError("train.select needs validation rows. Mark some in the table, or set data.val_fraction.")
        loop.validate = _evaluator(loop, *val, settings.train.select)
    guides = guides or _guides(settings, dataset)
    return Task(
        config=settings.for_methods,
        source=sources.train,
        labels=dataset.train.labels,
        network=network,
        runner=loop,
        pretrained=sources.encoder.pretrained if network.trunk else None,
        val=val,
        classes=dataset.classes,
        descriptions=dataset.descriptions,
        encoder=sources.encoder,
        guide=guides.probabilities,
        fit_direct=guides.fit_direct,
        clean_val=settings.data.clean_val,
        groups=copies.groups_of_labeled(dataset.train),
    )


@dataclasses.dataclass(frozen=True)
class Trained:
    """A model, and what its fit left behind.

    Attributes:
      scores: the network's (n, c) raw scores for the training rows.
      loop: the training loop, with its logged metrics and its times.
      guides: the means to ask the run's guide.
      guidance: what the run's guide gave, if that is another run's model.
      estimated_omission: what the training rows' lists may leave out, clearly or not.
      omission: that estimate, if it was clear, so that the fit allowed for it.
      is_picked: (c,), the classes whose answers were picked as likely yeses, and still lack a fair sample.
      is_learned: (c,), the classes that the model predicts unless it is `limited`.
    """

    model: Model
    fit: FitResult
    scores: np.ndarray
    loop: Loop
    guides: guide.Guides
    guidance: guide.Guidance | None
    estimated_omission: Omission | None
    omission: Omission | None
    is_picked: np.ndarray
    is_learned: np.ndarray

    def limited(self, labels: np.ndarray, precision: float, only_checked: bool) -> "Trained":
        """Returns a copy whose model gives fewer tags, as the keys `precision` and `unchecked` say."""
        model = self.model.at_precision(precision) if precision else self.model
        if only_checked:
            model = model.with_thresholds(np.where(is_checked(labels), model.thresholds, 1))
        return dataclasses.replace(self, model=model)

    @property
    def thresholds(self) -> np.ndarray:
        """The model's (c,) thresholds, but just below 1 for a class that `limited` withholds, as its ranking stands."""
        return np.where(self.is_learned, np.minimum(self.model.thresholds, np.nextafter(1, 0)), 1)

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """The model's (n, c) float32 probabilities for the training rows."""
        probabilities = np.empty(self.scores.shape, np.float32)
        for block in _parallel.blocks(len(self.scores), max(1, _BLOCK_CELLS // self.scores.shape[1])):
            probabilities[block] = self.model.probabilities(self.scores[block])
        return probabilities

    @property
    def held_out(self) -> np.ndarray | None:
        """Each labelled row's probabilities by a fit that did not see its labels, if the method has such fits."""
        return None if self.fit.held_out is None else self.model.probabilities(self.fit.held_out)

    @property
    def unverified(self) -> list[int]:
        """The columns of the classes that the method withholds until labels show what they look like."""
        return [self.model.classes.index(name) for name in self.fit.chosen.get("withheld", ())]

    def best_on_test(self, final: float) -> float:
        """The papers' figure: the best test mAP of any epoch that `train.best_on_test` logged, or the `final` one."""
        return max([*self.loop.metrics_log.values("test_mAP"), final])

    def predict(self, source: Source) -> np.ndarray:
        """The probabilities of every row of `source`."""
        scores = self.loop.score(self.fit.network, self.fit.variables, source, np.arange(len(source)))
        return self.model.probabilities(source.without_unread(scores))


def train(
    settings: Settings,
    dataset: Dataset,
    sources: Sources,
    folder: Path | None = None,
    label_free: dict[str, Any] | None = None,
    rules: Constraints | None = None,
    guidance: guide.Guidance | None = None,
) -> Trained:
    """Fits the run's method to the training rows of a divided data set, and calibrates it.

    Args:
      folder: where stages are checkpointed, and resume from.
      label_free: a cache of the work that reads no label. Pass the same dict to each fit to these sources.
      rules: constraints to use in place of `settings.rules`.
      guidance: an earlier fit's guidance for these rows, to use in place of the model that `pclp.guide` names.
    """
    loop = Loop(settings.train, settings.seed, folder, settings.data.workers, upgrade_checkpoint)
    rules = rules_for(settings.rules, dataset, settings.data.encoding) if rules is None else rules
    guides = _guides(settings, dataset)
    task = make_task(settings, dataset, sources, loop, guides)
    if label_free is not None:
        task = dataclasses.replace(task, label_free=label_free)
    seen = copies.learned_from(dataset)
    if guidance := guidance or guides.of_saved_model(loop):
        soft_labels = guidance.probabilities
        task = dataclasses.replace(task, guide=lambda _: soft_labels)
        if guidance.seen:
            seen += guidance.seen
    if settings.train.best_on_test and dataset.test and sources.test:
        is_new = ~seen.contain(dataset.test)
        loop.monitor = _evaluator(loop, sources.test, np.where(is_new[:, None], dataset.test.targets, np.nan), "mAP")
    task, fit, estimated, val_omission = incomplete.fit(settings, task, dataset)
    omission = estimated if estimated and estimated.is_clear else None

    scores = task.score(fit.network, fit.variables, np.arange(len(task.labels))) if fit.scores is None else fit.scores
    trusts_val = settings.data.clean_val or not settings.method.reads_candidates
    evidence = Evidence(task, fit, scores, omission, val_omission, trusts_val)
    curve = evidence.calibration()
    if guides.name and not len(task.labeled):
        curve = _withholding(curve, guidance.withheld if guidance else guides.withheld(), dataset)
    prior = evidence.prior(curve, rules) if settings.links else LabelPrior.independent(len(dataset.classes), rules)
    if fit.held_out is not None:  # Unlabelled rows may have stood in for noes.
        fit = dataclasses.replace(fit, held_out=fit.held_out[dataset.train.labeled[task.labeled]])
    if fit.cleaned is not None:
        fit = dataclasses.replace(fit, cleaned=prior.condition(fit.cleaned))
    model = Model(
        method=settings.method_name,
        classes=dataset.classes,
        encoder=sources.encoder.for_network(fit.network),
        network=fit.network,
        variables=fit.variables,
        calibration=curve,
        prior=prior,
        seen=seen,
        precision_curves=evidence.precision_curves(curve),
    )
    if task.stand_ins is not None:
        estimated, omission = (each and each.without_noes(task.stand_ins) for each in (estimated, omission))
    scores = sources.train.without_unread(scores)
    trained = Trained(
        model, fit, scores, loop, guides, guidance, estimated, omission, task.is_picked, curve.thresholds < 1
    )
    return trained.limited(dataset.train.labels, settings.precision, settings.unchecked == "withhold")


def _withholding(curve: Calibration, withheld: np.ndarray, dataset: Dataset) -> Calibration:
    """Withholds the classes that the guide does. A student with no labels knows them no better."""
    if withheld.any():
        names = format_list(np.array(dataset.classes)[withheld].tolist(), 50)
        log.warning("The guide gives no tags for these classes, so neither does this model: %s.", names)
    return curve._replace(thresholds=np.where(withheld, 1, curve.thresholds))
