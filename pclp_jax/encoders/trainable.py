"""The encoder of pictures whose backbone trains as part of the network."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar

import jax

from pclp_jax import _imports
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.sources import Pixels, Source
from pclp_jax.encoders import data_parallel
from pclp_jax.encoders.base import InputSpec, Scored
from pclp_jax.encoders.pictures import PictureEncoder, load_extractor, restore_extractor
from pclp_jax.features import Features
from pclp_jax.nets import inference
from pclp_jax.nets.network import Network, Trunk, Variables
from pclp_jax.ops import backend


@dataclasses.dataclass(frozen=True)
class TrainableEncoder(PictureEncoder):
    """Hands the network pixels, and a trunk that reads them. `settings` say how that trunk trains."""

    stored_as: ClassVar[str] = "trainable"
    is_trainable: ClassVar[bool] = True

    settings: BackboneSettings = dataclasses.field(default_factory=BackboneSettings)

    @classmethod
    def from_settings(cls, settings: BackboneSettings) -> "TrainableEncoder":
        return cls(load_extractor(settings.backbone(), settings.image_size), settings)

    @classmethod
    def restore(cls, spec: InputSpec, record: Any, arrays: Variables, allow: _imports.Allowed) -> "TrainableEncoder":
        return cls(restore_extractor(spec, record, {}, allow))

    @property
    def scaling(self) -> str:  # type: ignore[override]
        return super().scaling if self.pretrained else "none"

    def trunk(self, precision: str = "float32") -> Trunk:
        if precision == "auto":
            precision = "float32" if backend.on_cpu() else "bfloat16"
        stages, train_norm, remat = self.settings.frozen_stages, self.settings.train_norm, self.settings.remat
        return Trunk(self.backbone, dtype=precision, frozen_stages=stages, train_norm=train_norm, remat=remat)

    def source(self, inputs: Pictures) -> Source:
        return Pixels(inputs, self.extractor.size, self.backbone.preprocessing.resample)

    def score(
        self, network: Network, variables: Variables, inputs: Pictures, distributed: bool = False
    ) -> Iterator[Scored]:
        logits, on_devices = inference.compiled(network, "logits"), self._on_devices(variables, lambda: variables)
        return data_parallel.map_logits(inputs, self.extractor.pixels, logits, on_devices, distributed)

    def encode(self, batch: jax.Array) -> jax.Array:
        return batch

    def features(self, variables: Variables, pictures: Pictures) -> Iterator[Features]:
        of_trunk = {name: collection["trunk"] for name, collection in variables.items() if "trunk" in collection}
        trained = dataclasses.replace(self.extractor, variables=of_trunk)
        return data_parallel.map_features(pictures, range(len(pictures)), trained, exact=True)
