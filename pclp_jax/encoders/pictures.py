"""The base of the two encoders of pictures: a backbone with its variables, at one picture size."""

import abc
import dataclasses
import logging
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from pclp_jax import _imports
from pclp_jax.backbones import catalog
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.pictures import Pictures
from pclp_jax.encoders.base import Encoder, InputSpec
from pclp_jax.encoders.extractor import Extractor
from pclp_jax.features import Features
from pclp_jax.nets import evidence
from pclp_jax.nets.network import Network, Variables
from pclp_jax.ops.devices import Replicas

log = logging.getLogger("pclp_jax")


@dataclasses.dataclass(frozen=True)
class PictureEncoder(Encoder):
    """Reads pictures through the backbone of `extractor`, whose variables are empty if it has no pretrained ones."""

    takes: ClassVar[type[Inputs]] = Pictures  # type: ignore[type-abstract]
    explains: ClassVar[bool] = True

    extractor: Extractor
    _resident: list[tuple[Variables, Replicas]] = dataclasses.field(
        default_factory=list, init=False, repr=False, compare=False
    )

    @classmethod
    def open(cls, dataset: Dataset, settings: BackboneSettings) -> Self:
        return cls.from_settings(settings)

    @classmethod
    @abc.abstractmethod
    def from_settings(cls, settings: BackboneSettings) -> Self:
        """Opens the encoder of the config section `backbone`, with its pretrained weights loaded."""

    @property
    def backbone(self) -> Backbone:
        """The network that reads the pictures."""
        return self.extractor.backbone

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.backbone.name, self.extractor.size)

    @property
    def width(self) -> int:
        return self.backbone.shapes(self.extractor.size).vector[0]

    @property
    def scaling(self) -> str:  # type: ignore[override]
        return "root" if self.backbone.architecture.nonnegative else "unit"

    @property
    def pretrained(self) -> Variables | None:
        return self.extractor.variables or None

    @property
    def weights_hash(self) -> str | None:
        return self.extractor.weights_hash if self.pretrained else None

    @abc.abstractmethod
    def features(self, variables: Variables, pictures: Pictures) -> Iterator[Features]:
        """Yields the `Features` of each picture alone, as a network with these `variables` has them. None is stored."""

    def explain(
        self, network: Network, variables: Variables, inputs: Pictures, calibrate: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Returns (n, c, side, side) maps, whose cells divide each picture evenly. `nets.evidence` defines them."""
        backbones, size = self.backbones, self.extractor.size
        side, of_picture = evidence.grid_side(backbones, size), evidence.compiled(network, backbones, size)
        maps = np.empty((len(inputs), network.classes, side, side), np.float32)
        for row, features in enumerate(self.features(variables, inputs)):
            maps[row] = of_picture(variables, features)
        return np.moveaxis(calibrate(np.moveaxis(maps, 1, -1)), -1, 1).astype(np.float32)

    def _on_devices(self, variables: Variables, needed: Callable[[], Any]) -> Replicas:
        """Returns the arrays `needed` to score with a network's `variables`, which stay on the devices between calls.

        Copying them takes as long as scoring a picture. Only those of the latest network are kept.
        """
        for earlier, replicas in self._resident:
            if earlier is variables:
                return replicas
        self._resident[:] = [(variables, replicas := Replicas(needed()))]
        return replicas

    @property
    def backbones(self) -> tuple[Backbone, ...]:
        return (self.backbone,)

    def record(self) -> dict[str, Any]:
        return self.backbone.record() | {"image_size": self.extractor.size, "frozen": not self.is_trainable}


def load_extractor(backbone: Backbone, size: int) -> Extractor:
    """Reads the backbone's pretrained weights, if it has any, for pictures of side `size`."""
    published = backbone.preprocessing.size
    if published != size and backbone.architecture.published_as and backbone.name not in catalog.presets():
        log.info("%s was published for %d px, and backbone.image_size is %d.", backbone.name, published, size)
    return Extractor(backbone, backbone.pretrained_variables(size) if backbone.pretrained else {}, size)


def restore_extractor(spec: InputSpec, record: Any, variables: Variables, allow: _imports.Allowed) -> Extractor:
    """Builds the extractor of a saved model, from `PictureEncoder.record`."""
    if not (spec.backbone and spec.image_size) or spec.width:
        raise ValueError("inputs must have either a backbone and an image size, or a width")
    if (record["name"], record["image_size"]) != (spec.backbone, spec.image_size):
        raise ValueError("its inputs and its encoder name different backbones or sizes")
    return Extractor(Backbone.restore(record, allow), variables, spec.image_size)
