"""From a data set to a calibrated model. The command line, the estimator and the benchmarks all come here."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from ml_collections import ConfigDict

from pclp_jax import calibration, frozen, metrics
from pclp_jax import config as settings
from pclp_jax.data.cache import Cache
from pclp_jax.data.dataset import Dataset, Pictures, Split
from pclp_jax.data.sources import Pixels, Source, Vectors
from pclp_jax.errors import UserError
from pclp_jax.methods.base import Fit, Task
from pclp_jax.model import Inputs, Model
from pclp_jax.nets import backbones, conv, weights
from pclp_jax.nets.network import Network, Trunk, Variables
from pclp_jax.training.loop import Judge, Loop

log = logging.getLogger("pclp_jax")


class Sources(NamedTuple):
    """What a network reads for each split, and the pretrained weights behind it."""

    train: Source
    val: Source | None
    test: Source | None
    weights: weights.Weights | None


def trains_backbone(config: ConfigDict, dataset: Dataset) -> bool:
    return dataset.has_pictures and not config.backbone.frozen and not settings.method(config).needs_vectors


def pretrained(config: ConfigDict, dataset: Dataset) -> weights.Weights | None:
    if not dataset.has_pictures:
        return None
    name, source = config.backbone.name, config.backbone.weights
    if source != "random" and (source or backbones.describe(name).hub):
        return weights.load(name, source)
    if not trains_backbone(config, dataset):
        raise UserError(
            f"{config.method} on frozen features needs pretrained weights. Set backbone.name to resnet18, resnet50 "
            "or dinov2_small, and leave backbone.weights empty."
        )
    return None


def open_sources(config: ConfigDict, dataset: Dataset, loaded: weights.Weights | None = None) -> Sources:
    """With a frozen backbone, this computes whatever features the cache lacks."""
    loaded, size = loaded or pretrained(config, dataset), config.backbone.image_size

    def source(split: Split) -> Source:
        if not isinstance(split.inputs, Pictures):
            return Vectors(split.inputs)
        if trains_backbone(config, dataset):
            return Pixels(split.inputs, size)
        assert loaded is not None
        cache = Cache(split.inputs, frozen.extractor(config.backbone.name, loaded, size))
        return Vectors(cache.read(range(len(split)), "vector"), cache)

    val, test = (source(split) if split else None for split in (dataset.val, dataset.test))
    return Sources(source(dataset.train), val, test, loaded)


def network_for(config: ConfigDict, classes: int, source: Source, is_pretrained: bool) -> Network:
    backbone = config.backbone
    pooled = "root" if backbones.describe(backbone.name).rectified else "unit"
    if isinstance(source, Pixels):
        precision = config.train.precision
        dtype = precision if precision != "auto" else "float32" if conv.on_cpu() else "bfloat16"
        trunk = Trunk(backbone.name, dtype, backbone.frozen_stages, backbone.train_norm, backbone.remat)
        return Network(classes, pooled if is_pretrained else "none", trunk)
    table = "rows" if scipy.sparse.issparse(source.matrix) else "columns"
    return Network(classes, table if source.cache is None else pooled, dropout=config.train.dropout)


def _judge(loop: Loop, source: Source, targets: np.ndarray, metric: str) -> Judge:
    def judge(network: Network, variables: Variables) -> float:
        scores = loop.score(network, variables, source, np.arange(len(source)))
        if metric == "mAP":
            return 100 * float(np.nanmean(metrics.average_precision(targets, scores))) if (targets == 1).any() else 0.0
        return float(metrics.example_based(targets, scores)[metric] or 0)

    return judge


def make_task(config: ConfigDict, dataset: Dataset, sources: Sources, loop: Loop) -> Task:
    network = network_for(config, len(dataset.classes), sources.train, sources.weights is not None)
    trunk = sources.weights.variables if sources.weights and network.trunk else None
    val = (sources.val, dataset.val.labels) if dataset.val and sources.val else None
    if config.train.select != "final":
        if val is None:
            raise UserError("train.select needs validation rows. Mark some in the table, or set data.val_fraction.")
        loop.judge = _judge(loop, *val, config.train.select)
    return Task(config, sources.train, dataset.train.labels, network, loop, trunk, val)


@dataclasses.dataclass(frozen=True)
class Trained:
    """`probabilities` are the model's on the training rows."""

    model: Model
    fit: Fit
    probabilities: np.ndarray
    loop: Loop

    def predict(self, source: Source) -> np.ndarray:
        scores = self.loop.score(self.fit.network, self.fit.variables, source, np.arange(len(source)))
        return self.model.calibration.probabilities(scores)

    def evaluate(self, source: Source, targets: np.ndarray) -> dict[str, Any]:
        return summarize(self.model, targets, self.predict(source))


def summarize(model: Model, targets: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    scores = metrics.summary(targets, probabilities, model.thresholds, model.classes)
    if unscored := [name for name, value in scores["AP"].items() if value is None]:
        log.warning("These classes have no positive to score, and are left out of the mAP: %s.", ", ".join(unscored))
    return scores


def train(config: ConfigDict, dataset: Dataset, sources: Sources, folder: Path | None = None) -> Trained:
    """With a `folder`, stages are checkpointed there and resume from there."""
    loop, method = Loop(config, folder), settings.method(config)
    task = make_task(config, dataset, sources, loop)
    if config.train.best_on_test and dataset.test and sources.test:
        loop.watch = _judge(loop, sources.test, dataset.test.targets, "mAP")
    fit = method.fit(task)

    scores = task.score(fit.network, fit.variables, np.arange(len(task.labels)))
    labels = next(each for each in (fit.targets, fit.cleaned, task.labels) if each is not None)
    labels = np.where(np.isnan(task.labels), np.nan, labels)
    held = [] if fit.held_out is None else [(fit.held_out, labels[task.labeled])]
    # Candidates overstate every class, so they calibrate nothing.
    if task.val and (config.data.clean_val or not method.reads_candidates):
        held.append((loop.score(fit.network, fit.variables, task.val[0], np.arange(len(task.val[1]))), task.val[1]))
    unseen = scores[task.pool] if len(task.pool) >= len(task.labeled) else scores
    pooled = (np.vstack([pair[0] for pair in held]), np.vstack([pair[1] for pair in held])) if held else None
    curve = calibration.calibrate(unseen, labels, fit.link, pooled)

    if dataset.has_pictures:
        inputs = Inputs(config.backbone.name, config.backbone.image_size)
    else:
        assert isinstance(sources.train, Vectors)
        inputs = Inputs(width=sources.train.matrix.shape[1], columns=dataset.columns)
    trunk = sources.weights.variables if sources.weights and fit.network.trunk is None else None
    model = Model(config.method, dataset.classes, inputs, fit.network, fit.variables, curve, trunk)
    return Trained(model, fit, curve.probabilities(scores), loop)


def cross_validate(config: ConfigDict, dataset: Dataset, sources: Sources) -> np.ndarray:
    """For each labelled row, the probabilities of a model that was fitted without its labels."""
    rows = np.flatnonzero(dataset.train.labeled)
    folds = np.random.default_rng(config.seed).permutation(len(rows)) % config.train.folds
    probabilities = np.empty((len(rows), len(dataset.classes)))
    for fold in range(config.train.folds):
        labels = dataset.train.labels.copy()
        labels[rows[folds == fold]] = np.nan
        rest = dataclasses.replace(dataset, train=dataclasses.replace(dataset.train, labels=labels))
        probabilities[folds == fold] = train(config, rest, sources).probabilities[rows[folds == fold]]
    return probabilities
