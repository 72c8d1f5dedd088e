"""Encoders, by which each kind of input enters a model: as a table, or through a backbone.

A new kind of input is one file, with a subclass of `Inputs` and one of `Encoder`, and a line in `ENCODERS`.
"""

from typing import Any

from pclp_jax.backbones import catalog
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.inputs import Inputs
from pclp_jax.encoders.base import Encoder
from pclp_jax.encoders.frozen import FrozenEncoder
from pclp_jax.encoders.table import TableEncoder
from pclp_jax.encoders.texts.encoder import TextEncoder
from pclp_jax.encoders.trainable import TrainableEncoder

# The encoders are asked about a Python caller's `X` in this order. A table takes whatever is left, so it is last.
ENCODERS: list[type[Encoder]] = [
    FrozenEncoder,
    TrainableEncoder,
    TextEncoder,
    TableEncoder,
]


def takes_texts(backbone: BackboneSettings) -> bool:
    """Whether the backbone reads texts. That alone decides that strings and files are texts."""
    return catalog.reads_texts(backbone.name)


def input_kind(x: Any, backbone: BackboneSettings | None = None) -> type[Inputs]:
    """Returns the kind of input that the `X` of a Python caller is, for a fit with this `backbone`."""
    if backbone is not None and takes_texts(backbone):
        return TextEncoder.takes
    return next(encoder.takes for encoder in ENCODERS if encoder.takes.recognizes(x))


def encoder_for(inputs: Inputs, trainable: bool) -> type[Encoder]:
    """Returns the encoder of these inputs: one that is `trainable` or not as asked, if there is a choice."""
    fitting = [encoder for encoder in ENCODERS if isinstance(inputs, encoder.takes)]
    if not fitting:
        raise TypeError(f"No encoder in ENCODERS takes inputs of the type {type(inputs).__name__}.")
    return next((encoder for encoder in fitting if encoder.is_trainable == trainable), fitting[0])
