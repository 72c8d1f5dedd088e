"""What a network reads for each split of a data set, and the network that every method starts from."""

import dataclasses
from typing import NamedTuple

from pclp_jax import encoders
from pclp_jax.config.settings import Settings
from pclp_jax.data import memory
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.sources import Source
from pclp_jax.encoders.base import Encoder
from pclp_jax.nets.heads import Linear
from pclp_jax.nets.network import Network
from pclp_jax.training.settings import TrainSettings

_FLOAT_BYTES = 4
# Of the shape (rows, classes): the labels as a method takes them, its scores, and their probabilities in float64.
_LABEL_SIZED_ARRAYS = 4


class Sources(NamedTuple):
    """What a network reads for each split, and the encoder that made it."""

    train: Source
    val: Source | None
    test: Source | None
    encoder: Encoder


def encoder_class(settings: Settings, dataset: Dataset) -> type[Encoder]:
    """The kind of encoder that a run uses. A backbone trains only if the config asks for that and the method can."""
    trainable = not settings.backbone.frozen and not settings.method.needs_vectors
    return encoders.encoder_for(dataset.train.inputs, trainable)


def open_encoder(settings: Settings, dataset: Dataset) -> Encoder:
    """The run's encoder, with its pretrained weights loaded."""
    backbone = settings.backbone if settings.method.reads_second else dataclasses.replace(settings.backbone, second="")
    encoder = encoder_class(settings, dataset).open(dataset, backbone)
    check_backbone(settings, encoder)
    return encoder


def check_backbone(settings: Settings, encoder: Encoder) -> None:
    """Refuses an encoder whose backbone the run's method cannot use."""
    if encoder.spec.backbone:
        settings.method.check_backbone(encoder)


def open_sources(settings: Settings, dataset: Dataset, encoder: Encoder | None = None) -> Sources:
    """Computes whatever features the cache lacks, once it is clear that the job fits in memory.

    `encoder` is from `open_encoder`, if that was called already.
    """
    encoder = encoder or open_encoder(settings, dataset)
    memory.require(
        _job_bytes(dataset, encoder),
        f"Training on {len(dataset.train):,} rows with {len(dataset.classes):,} classes",
        "Use fewer rows, classes or features, or a larger machine.",
    )
    val, test = (encoder.source(split.inputs) if split else None for split in (dataset.val, dataset.test))
    return Sources(encoder.source(dataset.train.inputs), val, test, encoder)


def _job_bytes(dataset: Dataset, encoder: Encoder) -> int:
    """The least memory that training needs besides the divided data set, which has been read already."""
    rows = sum(len(split) for split in (dataset.train, dataset.val, dataset.test) if split)
    per_class = _LABEL_SIZED_ARRAYS * rows + encoder.width
    return _FLOAT_BYTES * (per_class * len(dataset.classes) + encoder.numbers_held(dataset))


def network_for(settings: TrainSettings, classes: int, encoder: Encoder) -> Network:
    """A linear head, over the scaling that suits the encoder's vectors, and over its backbone if that trains."""
    trunk = encoder.trunk(settings.precision)
    return Network(Linear(classes), encoder.scaling, trunk, dropout=0.0 if trunk else settings.dropout)
