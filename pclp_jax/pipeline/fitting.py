"""Runs one fit: makes the method's task, and turns its result into a calibrated model."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax import _parallel, metrics
from pclp_jax.config.settings import Settings
from pclp_jax.data import copies
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.sources import Source
from pclp_jax.errors import UserError
from pclp_jax.joint import Constraints
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.model import Model
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics.omission import Omission
from pclp_jax.pipeline import guide, incomplete
from pclp_jax.pipeline.evidence import Evidence
from pclp_jax.pipeline.inputs import Sources, network_for, open_sources
from pclp_jax.readers.rules import read_rules
from pclp_jax.store.migrations.workdirs import upgrade_checkpoint
from pclp_jax.training.loop import Evaluator, Loop

_BLOCK_CELLS = 2**20  # Probabilities are worked out in float64, this many at a time.


def _evaluator(loop: Loop, source: Source, targets: np.ndarray, metric: str) -> Evaluator:
    def evaluate(network: Network, variables: Variables) -> float:
        scores = loop.score(network, variables, source, np.arange(len(source)))
        if metric == "mAP":
            return metrics.supported_map(targets, scores) or 0.0
        return float(metrics.example_based(targets, scores)[metric] or 0)

    return evaluate


def _fit_guide(settings: Settings, dataset: Dataset) -> np.ndarray:
    return train(settings, dataset, open_sources(settings, dataset)).probabilities


def make_task(settings: Settings, dataset: Dataset, sources: Sources, loop: Loop) -> Task:
    """Makes the task, which holds all that a method may see of `dataset`.

    If `train.select` asks for it, `loop` is given `validate`.
    """
    network = network_for(settings.train, len(dataset.classes), sources.encoder)
    val = (sources.val, dataset.val.labels) if dataset.val and sources.val else None
    if settings.train.select != "final":
        if val is None:
            raise UserError("train.select needs validation rows. Mark some in the table, or set data.val_fraction.")
        loop.validate = _evaluator(loop, *val, settings.train.select)
    visible = dataclasses.replace(dataset, train=dataclasses.replace(dataset.train, truth=None), val=None, test=None)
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
        guide=functools.partial(guide.probabilities, settings, visible, _fit_guide),
        clean_val=settings.data.clean_val,
        groups=copies.groups_of_labeled(dataset.train),
    )


@dataclasses.dataclass(frozen=True)
class Trained:
    """A model, and what its fit left behind.

    Attributes:
      model: what is saved.
      fit: what the method handed back.
      scores: the network's (n, c) raw scores for the training rows.
      loop: the training loop, with its logged metrics and its times.
      guidance: what the run's guide gave, if that is another run's model.
      omission: the tags that the training labels leave out, if the fit allowed for any.
      suspected: what their lists may leave out, if that was too unclear to allow for.
    """

    model: Model
    fit: FitResult
    scores: np.ndarray
    loop: Loop
    guidance: guide.Guidance | None = None
    omission: Omission | None = None
    suspected: Omission | None = None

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

    def predict(self, source: Source) -> np.ndarray:
        """The probabilities of every row of `source`."""
        scores = self.loop.score(self.fit.network, self.fit.variables, source, np.arange(len(source)))
        return self.model.probabilities(scores)


def train(
    settings: Settings,
    dataset: Dataset,
    sources: Sources,
    folder: Path | None = None,
    label_free: dict[str, Any] | None = None,
    rules: Constraints | None = None,
    guidance: guide.Guidance | None = None,
) -> Trained:
    """Fits the run's method to the training rows, and calibrates it.

    Args:
      settings: the run's settings.
      dataset: the rows, already divided into splits.
      sources: what `open_sources` gave for them.
      folder: where stages are checkpointed, and resume from.
      label_free: a cache of the work that reads no label. Pass the same dict to each fit to these sources.
      rules: constraints to use in place of `settings.rules`.
      guidance: an earlier fit's guidance for these rows, to use in place of the model that `pclp.guide` names.
    """
    loop = Loop(settings.train, settings.seed, folder, settings.data.workers, upgrade_checkpoint)
    rules = read_rules(settings.rules, dataset.classes, encoding=settings.data.encoding) if rules is None else rules
    task = make_task(settings, dataset, sources, loop)
    if label_free is not None:
        task = dataclasses.replace(task, label_free=label_free)
    seen = copies.learned_from(dataset)
    if guidance := guidance or guide.of_saved_model(settings, dataset, loop):
        soft_labels = guidance.probabilities
        task = dataclasses.replace(task, guide=lambda _: soft_labels)
        if guidance.seen:
            seen += guidance.seen
    if settings.train.best_on_test and dataset.test and sources.test:
        is_new = ~seen.contain(dataset.test)
        loop.monitor = _evaluator(loop, sources.test, np.where(is_new[:, None], dataset.test.targets, np.nan), "mAP")
    fitted = incomplete.fit(settings, task, dataset)
    task, fit = fitted.task, fitted.fit

    scores = task.score(fit.network, fit.variables, np.arange(len(task.labels))) if fit.scores is None else fit.scores
    evidence = Evidence(fitted, scores, trusts_val=settings.data.clean_val or not settings.method.reads_candidates)
    curve = evidence.calibration()
    prior = evidence.prior(curve, rules)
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
    return Trained(model, fit, scores, loop, guidance, fitted.omission, fitted.suspected)
