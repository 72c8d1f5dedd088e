"""The interface of an encoder. The pipeline and a saved model ask it, and know no kind of input themselves."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic

from pclp_jax import _imports, _parallel
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.backbones.text.backbone import TextBackbone
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.sources import Source
from pclp_jax.data.table import Matrix
from pclp_jax.encoders.gradual import GradualFeatures
from pclp_jax.encoders.text_tower import TextTower
from pclp_jax.errors import UserError
from pclp_jax.nets import inference
from pclp_jax.nets.network import Network, Trunk, Variables
from pclp_jax.ops.devices import Devices

_SCORED_TOGETHER = 2**14  # The examples whose vectors are in memory at once.

Scored = np.ndarray | str
"""The (m, c) logits of the next m examples, or why the next one cannot be read."""


@dataclasses.dataclass(frozen=True)
class InputSpec:
    """The inputs that a model takes, as `inputs` in model.json has it.

    Attributes:
      backbone: the name of the network that reads the inputs, if one does.
      image_size: the side to which pictures are resized.
      width: the number of a table's features.
      columns: their names, or those of the columns that held texts, if they have any.
      index_base: how the features of a libsvm file are numbered. The default is the order of format 1.
    """

    backbone: str | None = None
    image_size: Annotated[int, pydantic.Field(ge=16, le=2048)] | None = None
    width: pydantic.PositiveInt | None = None
    columns: tuple[str, ...] | None = None
    index_base: Annotated[str, pydantic.Field(pattern="^(auto|0|1|zero_last)$")] = "zero_last"


class Encoder(abc.ABC):
    """Brings one kind of `Inputs` to a network, in training and in a saved model. `encoders.ENCODERS` lists them.

    The abstract methods are all that a new one needs.

    Attributes:
      stored_as: its name in model.json.
      takes: the kind of input.
      is_trainable: whether it has a backbone that trains as part of the network.
      explains: whether it has `explain`.
      scaling: the kind of `numerics.scaling` that suits its vectors.
    """

    stored_as: ClassVar[str]
    takes: ClassVar[type[Inputs]]
    is_trainable: ClassVar[bool] = False
    explains: ClassVar[bool] = False
    scaling: str

    @classmethod
    @abc.abstractmethod
    def open(cls, dataset: Dataset, settings: BackboneSettings) -> Self:
        """Opens the encoder for a run on `dataset`, with any pretrained weights loaded."""

    @classmethod
    @abc.abstractmethod
    def restore(cls, spec: InputSpec, record: Any, arrays: Variables, allow: _imports.Allowed) -> Self:
        """Builds the encoder of a saved model, from its `spec`, `record()` and `arrays()`.

        It asks no hub, and imports no code that `allow` does not hold. A damaged record raises a `KeyError`, a
        `TypeError` or a `ValueError`.
        """

    @property
    @abc.abstractmethod
    def spec(self) -> InputSpec:
        """The inputs that a model with this encoder takes."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The length of the vector that the encoder gives for an example."""

    @abc.abstractmethod
    def source(self, inputs: Any) -> Source:
        """Returns what a network reads for these inputs. All processes of a `jax.distributed` job must call it."""

    @staticmethod  # noqa: B027, since most kinds of input have no such faults.
    def check_trainable(dataset: Dataset) -> None:
        """Refuses inputs that nothing can be learned from, and warns of those that would spoil the result."""

    def numbers_held(self, dataset: Dataset) -> int:
        """Counts the float32 numbers that a fit holds: all vectors, and a scaled copy of the training rows' vectors."""
        if self.is_trainable:
            return 0
        splits = (dataset.train, dataset.train, dataset.val, dataset.test)
        return self.width * sum(len(split) for split in splits if split)

    def coerce(self, x: Any) -> Inputs:
        """Converts the `X` of a Python caller to inputs that this encoder can read."""
        return self.takes.coerce(x)

    def score(self, network: Network, variables: Variables, inputs: Any, distributed: bool = False) -> Iterator[Scored]:
        """Yields the logits of `network` for new inputs, in their order.

        If `distributed`, all processes of a `jax.distributed` job make this call and may share the work. Each gets all
        the results.
        """
        for block in _parallel.blocks(len(inputs), _SCORED_TOGETHER):
            source = self.source(inputs.take(np.arange(block.start, block.stop)))
            yield inference.score(network, variables, source, np.arange(len(source)), Devices.first_local())

    def keep_features(self, inputs: Any, distributed: bool = False) -> None:  # noqa: B027, since most have no cache.
        """Puts the inputs' features in the cache, if it has one, so that `score` is quick for any later network."""

    def gradually(self, inputs: Any) -> GradualFeatures:
        """Returns the inputs' features, to be computed a few at a time and used meanwhile. They must be fixed ones."""
        return GradualFeatures(inputs, self.keep_features, self.source)

    def explain(
        self, network: Network, variables: Variables, inputs: Any, calibrate: Callable[[np.ndarray], np.ndarray]
    ) -> Any:
        """Returns each class's evidence over the parts of each input. `calibrate` makes logits of (..., c) scores.

        Raises `UserError` unless it `explains`, and for an input that cannot be read.
        """
        raise UserError(
            f"Evidence is a map over a picture or a weight for each word, and this is a model of {self.takes.kind}."
        )

    def comparable_vectors(self, source: Source) -> Matrix | None:
        """Returns (n, d) vectors by which examples can be compared, or None if they change in training."""
        return source.vectors() if source.is_fixed else None

    def trunk(self, precision: str = "float32") -> Trunk | None:
        """Returns the backbone as part of a network, if it trains. `precision` is a value of `train.precision`."""
        return None

    @property
    def pretrained(self) -> Variables | None:
        """The pretrained variables of its backbone, if it has any."""
        return None

    @property
    def weights_hash(self) -> str | None:
        """A hash that tells its pretrained variables from any others."""
        return None

    @property
    def second(self) -> "Encoder | None":
        """The encoder of `backbone.second`, if that is set."""
        return None

    def text_tower(self) -> TextTower | None:
        """Returns the tower that maps texts into the space of the features, if the backbone has one."""
        return None

    @property
    def text_backbone(self) -> TextBackbone | None:
        """The network that reads its texts, if it takes texts."""
        return None

    def for_network(self, network: Network) -> "Encoder":
        """Returns the encoder without the parts that `network` does not read, which a saved model need not carry."""
        return self

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        """The networks that read its pictures."""
        return ()

    def in_float32(self) -> "Encoder":
        """Returns the encoder with all its products in float32."""
        return self

    def encode(self, batch: Any) -> Any:
        """Returns what a network reads for a batch of pixels, rows or tokens, in operations that can be exported."""
        raise NotImplementedError

    def record(self) -> dict[str, Any] | None:
        """Returns the JSON values that `restore` needs besides the `spec`."""
        return None

    def arrays(self) -> Variables:
        """Returns the tree of arrays that `restore` needs. A backbone that trained is in the network's variables."""
        return {}
