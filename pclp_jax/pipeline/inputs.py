"""What a network reads for each split of a data set, and the network that every method starts from."""

from typing import NamedTuple

import scipy.sparse
from ml_collections import ConfigDict

from pclp_jax import config as settings
from pclp_jax.backbones.encoder import Encoder
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data import memory
from pclp_jax.data.dataset import Dataset, Pictures, Split
from pclp_jax.data.sources import Source, Vectors
from pclp_jax.nets.heads import Linear
from pclp_jax.nets.network import Network


class Sources(NamedTuple):
    """What a network reads for each split, and for pictures the backbone behind it."""

    train: Source
    val: Source | None
    test: Source | None
    encoder: Encoder | None


def trains_backbone(config: ConfigDict, dataset: Dataset) -> bool:
    """Whether the run reads pixels, rather than a table or cached features."""
    return dataset.has_pictures and not config.backbone.frozen and not settings.method(config).needs_vectors


def pretrained(config: ConfigDict, dataset: Dataset) -> Encoder | None:
    """The config's backbone with its pretrained weights loaded; None for a table."""
    if not dataset.has_pictures:
        return None
    method = settings.method(config)
    unread = {} if method.reads_second else {"second": ""}
    encoder = Encoder.open(BackboneSettings(**{**config.backbone, **unread}), trains_backbone(config, dataset))
    method.check_backbone(encoder)
    return encoder


def open_sources(config: ConfigDict, dataset: Dataset, encoder: Encoder | None = None) -> Sources:
    """With a frozen backbone, this computes whatever features the cache lacks. `encoder` is from `pretrained`.

    A job that will not fit in memory is refused first.
    """
    encoder = encoder or pretrained(config, dataset)
    width = encoder.backbone.shapes(encoder.size).vector[0] if encoder and not encoder.training else 0
    memory.check_job(dataset, width)

    def source(split: Split) -> Source:
        if not isinstance(split.inputs, Pictures):
            return Vectors(split.inputs)
        assert encoder is not None
        return encoder.source(split.inputs)

    val, test = (source(split) if split else None for split in (dataset.val, dataset.test))
    return Sources(source(dataset.train), val, test, encoder)


def network_for(config: ConfigDict, classes: int, source: Source, encoder: Encoder | None) -> Network:
    """A linear head, over the scaling that suits `source`, and over the backbone if that trains."""
    if encoder is None:
        assert isinstance(source, Vectors)
        scaling = "rows" if scipy.sparse.issparse(source.matrix) else "tamed"
        return Network(Linear(classes), scaling, dropout=config.train.dropout)
    trunk = encoder.trunk(config.train.precision)
    return Network(Linear(classes), encoder.scaling, trunk, dropout=0.0 if trunk else config.train.dropout)
