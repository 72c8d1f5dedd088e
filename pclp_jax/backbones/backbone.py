"""A backbone: one object for a network from pictures to features, and all that goes with it."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from pydantic import TypeAdapter

from pclp_jax import _imports
from pclp_jax.backbones import tensor_names, weights
from pclp_jax.backbones.architecture import STAGES, ModuleOptions
from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.backbones.families import custom, resnet, siglip, vit
from pclp_jax.backbones.pixels import Preprocessing
from pclp_jax.backbones.weights import Variables
from pclp_jax.errors import UserError
from pclp_jax.features import PARTS, Features
from pclp_jax.ops import init

Layout = resnet.ResNetConfig | vit.ViTConfig | custom.CustomArchitecture

PRECISIONS = ("float32", "bfloat16")
_FAMILIES: dict[str, type[Layout]] = {
    kind.family: kind for kind in (resnet.ResNetConfig, vit.ViTConfig, siglip.SiglipConfig)
}


@dataclasses.dataclass(frozen=True)
class Backbone:
    """It holds no arrays. Two backbones are equal if they compute the same from the same variables.

    Attributes:
      name: what the user called it.
      layout: its architecture.
      preprocessing: from a picture to its input.
      source: where its pretrained weights lie: a hub name, a folder or a file; "" if it has none, or
        they come from the user's function; "random" if they are not wanted.
      precision: of the products in a frozen transformer's blocks: "float32", or the quicker "bfloat16".
    """

    name: str = dataclasses.field(compare=False)
    architecture: Layout
    preprocessing: Preprocessing = dataclasses.field(default_factory=Preprocessing)
    source: str = dataclasses.field(default="", compare=False)
    precision: str = "float32"

    def at_precision(self, precision: str) -> "Backbone":
        """The same with this `precision`, if it can have it."""
        if precision not in PRECISIONS:
            raise UserError(f"A backbone's precision is {' or '.join(PRECISIONS)}, not {precision!r}.")
        if precision != "float32" and not isinstance(self.architecture, vit.ViTConfig):
            raise UserError(f"backbone.precision={precision} is for transformers, and {self.name} is not one.")
        return dataclasses.replace(self, precision=precision)

    def module(self, training: ModuleOptions | None = None) -> nn.Module:
        """A module from (pixels, train) to float32 `Features`. Pixels are (n, H, W, 3) in 0..255."""
        training = training or ModuleOptions(self.precision)
        if not 0 <= training.frozen_stages <= STAGES:
            raise UserError(f"A backbone has {STAGES} stages, so {training.frozen_stages} cannot be frozen.")
        return self.architecture.module(self.preprocessing, training)

    def shapes(self, size: int) -> Features:
        """The shape of each kind of feature, for one picture of `size` x `size`."""
        features, _ = _traced(self, size)
        return Features(*(getattr(features, part).shape[1:] for part in PARTS))

    def gflop(self, size: int) -> float:
        """Roughly the arithmetic of a forward pass on one picture of `size` x `size`, in 1e9 operations."""
        return self.architecture.gflop(size)

    @property
    def rectified(self) -> bool:
        """Whether its features are never negative."""
        return self.architecture.rectified

    @property
    def pretrained(self) -> bool:
        """Whether it has weights to load."""
        if self.source == "random":
            return False
        return (
            self.architecture.pretrained
            if isinstance(self.architecture, custom.CustomArchitecture)
            else bool(self.source)
        )

    def pretrained_variables(self, size: int | None = None) -> Variables:
        """Reads its weights as float32 NumPy arrays. Only a user's module can depend on the picture's `size`."""
        if not self.pretrained:
            raise UserError(f"The backbone {self.name} has no pretrained weights. Train it, or choose another.")
        _, wanted = _traced(self, size or self.preprocessing.size)
        if isinstance(self.architecture, custom.CustomArchitecture):
            return self.architecture.variables(wanted)
        tensors = Checkpoint(self.source).tensors()
        origin = functools.partial(tensor_names.origin, layout=self.architecture, stored=tensors.shapes)
        return weights.read(tensors, wanted, origin, self.name, whole=True)

    def random_variables(self, rng: np.random.Generator, size: int) -> Variables:
        """Starting weights for training from scratch on pictures of `size` x `size`."""
        pixels = np.zeros((1, size, size, 3), np.uint8)
        if not isinstance(self.architecture, custom.CustomArchitecture):
            return init.variables(self.module(), rng, pixels, False)
        key = jax.random.key(rng.integers(2**31))  # Only the user's module knows how it should start.
        return dict(jax.device_get(jax.jit(lambda key: self.module().init(key, pixels, False))(key)))

    def record(self) -> dict[str, Any]:
        """JSON values from which `restore` builds it again, with no hub."""
        layout = (
            {"name": self.architecture.name}
            if isinstance(self.architecture, custom.CustomArchitecture)
            else dataclasses.asdict(self.architecture)
        )
        # The cache hashes this record, and exact features keep the name that they have without the key.
        rounded = {} if self.precision == "float32" else {"precision": self.precision}
        return {
            "name": self.name,
            "family": self.architecture.family,
            "layout": layout,
            "preprocessing": dataclasses.asdict(self.preprocessing),
            **rounded,
        }

    @staticmethod
    def restore(record: dict[str, Any], allow: _imports.Allowed = ()) -> "Backbone":
        """The backbone of a `record`. A user's function is run only if `allow` holds it or its name.

        A damaged record raises KeyError, TypeError or pydantic's ValidationError.
        """
        layout: Layout
        if record["family"] == custom.CustomArchitecture.family:
            name = record["layout"]["name"]
            layout = custom.CustomArchitecture(name, _imports.permitted(name, allow, "backbone"))
        else:
            layout = TypeAdapter(_FAMILIES[record["family"]]).validate_python(record["layout"])
        preprocessing = TypeAdapter(Preprocessing).validate_python(record["preprocessing"])
        return Backbone(record["name"], layout, preprocessing).at_precision(record.get("precision", "float32"))


@functools.cache
def _traced(backbone: Backbone, size: int) -> tuple[Features, Variables]:
    """The shapes of its features and of its variables. Nothing is computed."""
    layout = backbone.architecture
    if isinstance(layout, vit.ViTConfig) and layout.depth > 1:  # Tracing every block would take over a second.
        features, variables = _traced(
            dataclasses.replace(backbone, architecture=dataclasses.replace(layout, depth=1)), size
        )
        return features, {"params": vit.repeat_block(variables["params"], layout)}
    pixels = jax.ShapeDtypeStruct((1, size, size, 3), np.uint8)
    return jax.eval_shape(lambda x: backbone.module().init_with_output(jax.random.key(0), x, False), pixels)
