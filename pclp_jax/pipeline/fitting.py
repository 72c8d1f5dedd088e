"""One fit: the method's task, its result, and the calibrated model."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from pclp_jax import config as settings
from pclp_jax import guide, metrics
from pclp_jax.data import copies, splits, stream
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.sources import Source, Vectors
from pclp_jax.errors import UserError
from pclp_jax.joint import Rules
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.model import Inputs, Model
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics.omission import Omission
from pclp_jax.pipeline import incomplete
from pclp_jax.pipeline.evidence import Evidence
from pclp_jax.pipeline.inputs import Sources, network_for, open_sources
from pclp_jax.training.loop import Judge, Loop

_BLOCK_CELLS = 2**20  # Probabilities are worked out in float64, this many at a time.


def _judge(loop: Loop, source: Source, targets: np.ndarray, metric: str) -> Judge:
    def judge(network: Network, variables: Variables) -> float:
        scores = loop.score(network, variables, source, np.arange(len(source)))
        if metric == "mAP":
            return metrics.supported_map(targets, scores) or 0.0
        return float(metrics.example_based(targets, scores)[metric] or 0)

    return judge


def _fit_guide(config: ConfigDict, dataset: Dataset) -> np.ndarray:
    return train(config, dataset, open_sources(config, dataset)).probabilities


def check_trainable(config: ConfigDict, dataset: Dataset) -> None:
    """Refuses divided data that the config's method cannot learn from, before any feature is computed."""
    method = settings.method(config)
    splits.check_trainable(dataset, method.needs_labels)
    if not dataset.train.labeled.any():
        method.check_names(dataset.classes, dataset.descriptions)


def make_task(config: ConfigDict, dataset: Dataset, sources: Sources, loop: Loop) -> Task:
    """What a method may see of `dataset`. If `train.select` asks for it, `loop` gets its judge."""
    network = network_for(config, len(dataset.classes), sources.train, sources.encoder)
    weights = sources.encoder.weights if sources.encoder and network.trunk else None
    val = (sources.val, dataset.val.labels) if dataset.val and sources.val else None
    if config.train.select != "final":
        if val is None:
            raise UserError("train.select needs validation rows. Mark some in the table, or set data.val_fraction.")
        loop.judge = _judge(loop, *val, config.train.select)
    visible = dataclasses.replace(dataset, train=dataclasses.replace(dataset.train, truth=None), val=None, test=None)
    return Task(
        config=config,
        source=sources.train,
        labels=dataset.train.labels,
        network=network,
        runner=loop,
        pretrained=weights.variables if weights else None,
        val=val,
        classes=dataset.classes,
        descriptions=dataset.descriptions,
        encoder=sources.encoder,
        guide=functools.partial(guide.probabilities, config, visible, _fit_guide),
        groups=copies.groups_of_labeled(dataset.train),
    )


@dataclasses.dataclass(frozen=True)
class Trained:
    """A model, and what its fit left behind.

    Attributes:
      model: what is saved.
      fit: what the method handed back.
      scores: (n, c), the network's on the training rows.
      loop: with the curves and the times of the stages.
      guidance: what the run's guide gave, if that is another run's model.
      omission: of the training rows, if their labels leave tags out.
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
        """(n, c) float32, the model's on the training rows."""
        probabilities = np.empty(self.scores.shape, np.float32)
        for block in stream.blocks(len(self.scores), max(1, _BLOCK_CELLS // self.scores.shape[1])):
            probabilities[block] = self.model.probabilities(self.scores[block])
        return probabilities

    @property
    def held_out(self) -> np.ndarray | None:
        """For each labelled row, the probabilities of a fit that did not see its labels; if the method has them."""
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
    config: ConfigDict,
    dataset: Dataset,
    sources: Sources,
    folder: Path | None = None,
    label_free: dict[str, Any] | None = None,
    rules: Rules | None = None,
    guidance: guide.Guidance | None = None,
) -> Trained:
    """Fits the config's method to the training rows, and calibrates it.

    Args:
      config: a valid one.
      dataset: already divided.
      sources: from `open_sources`.
      folder: where stages are checkpointed, and resume from.
      label_free: see `Task`. Pass the same dict to each fit to these sources.
      rules: in place of `config.rules`.
      guidance: that of an earlier fit to these rows, in place of the model that `pclp.guide` names.
    """
    loop, method = Loop(config, folder), settings.method(config)
    rules = Rules.read(config.rules, dataset.classes, encoding=config.data.encoding) if rules is None else rules
    task = make_task(config, dataset, sources, loop)
    if label_free is not None:
        task = dataclasses.replace(task, label_free=label_free)
    seen = copies.learned_from(dataset)
    if guidance := guidance or guide.of_saved_model(config, dataset, loop):
        soft_labels = guidance.probabilities
        task = dataclasses.replace(task, guide=lambda _: soft_labels)
        if guidance.seen:
            seen += guidance.seen
    if config.train.best_on_test and dataset.test and sources.test:
        is_new = seen.find(Fingerprints.of(dataset.test)) < 0
        loop.watch = _judge(loop, sources.test, np.where(is_new[:, None], dataset.test.targets, np.nan), "mAP")
    fitted = incomplete.fit(method, task, dataset)
    task, fit = fitted.task, fitted.fit

    scores = task.score(fit.network, fit.variables, np.arange(len(task.labels))) if fit.scores is None else fit.scores
    evidence = Evidence(fitted, method, scores)
    curve = evidence.calibration()
    prior = evidence.prior(curve, rules)
    if fit.held_out is not None:  # Unlabelled rows may have stood in for noes.
        fit = dataclasses.replace(fit, held_out=fit.held_out[dataset.train.labeled[task.labeled]])
    if fit.cleaned is not None:
        fit = dataclasses.replace(fit, cleaned=prior.condition(fit.cleaned))
    encoder = sources.encoder and sources.encoder.for_network(fit.network)
    if encoder:
        inputs = Inputs(encoder.backbone.name, encoder.size)
    else:
        assert isinstance(sources.train, Vectors)
        inputs = Inputs(width=sources.train.matrix.shape[1], columns=dataset.columns, index_base=dataset.index_base)
    model = Model(str(config.method), dataset.classes, inputs, fit.network, fit.variables, curve, encoder, prior, seen)
    model = dataclasses.replace(model, precision_curves=evidence.precision_curves(curve))
    return Trained(model, fit, scores, loop, guidance, fitted.omission, fitted.suspected)
