"""A backbone is an architecture with its name, its preprocessing and the source of its weights."""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from pydantic import TypeAdapter

from pclp_jax import _imports
from pclp_jax.backbones.architecture import STAGES, Architecture, ModuleOptions
from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.backbones.families import FAMILIES, open_checkpoint
from pclp_jax.backbones.pixels import IMAGENET, Preprocessing
from pclp_jax.backbones.weights import Variables
from pclp_jax.errors import UserError
from pclp_jax.features import PARTS, Features
from pclp_jax.ops import init

PRECISIONS = ("float32", "bfloat16")


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A network from pictures to features, with no arrays. Equal backbones compute the same from the same variables.

    Attributes:
      name: what the user called it.
      architecture: its family and its sizes.
      preprocessing: how a picture becomes its input.
      source: where its pretrained weights lie: a hub name, a folder or a file; "" if it has none, or
        they come from the user's function; "random" if they are not wanted.
      precision: the type of the products in a frozen transformer's blocks: "float32", or the quicker "bfloat16".
    """

    name: str = dataclasses.field(compare=False)
    architecture: Architecture
    preprocessing: Preprocessing = IMAGENET
    source: str = dataclasses.field(default="", compare=False)
    precision: str = "float32"

    def at_precision(self, precision: str) -> "Backbone":
        """Returns a copy with this `precision`, which its family must support."""
        if precision not in PRECISIONS:
            raise UserError(f"A backbone's precision is {' or '.join(PRECISIONS)}, not {precision!r}.")
        if precision != "float32" and not self.architecture.supports_bfloat16:
            raise UserError(f"backbone.precision={precision} is for transformers, and {self.name} is not one.")
        return dataclasses.replace(self, precision=precision)

    def module(self, options: ModuleOptions | None = None) -> nn.Module:
        """Returns a module that maps (pixels, train) to float32 `Features`. Pixels are (n, H, W, 3) in 0..255."""
        options = options or ModuleOptions(dtype=self.precision)
        if not 0 <= options.frozen_stages <= STAGES:
            raise UserError(f"A backbone has {STAGES} stages, so {options.frozen_stages} cannot be frozen.")
        return self.architecture.module(self.preprocessing, options)

    def shapes(self, size: int) -> Features:
        """Returns the shape of each kind of feature, for one picture of side `size`."""
        features, _ = _trace(self.architecture, size)
        return Features(*(getattr(features, part).shape[1:] for part in PARTS))

    def patch_centres(self, size: int) -> np.ndarray:
        """Returns the centres of its patches along a side of the picture, from 0 to 1.

        Patches that form no square have no known places, and count as one that is the whole picture.
        """
        count = self.shapes(size).patches[0]
        side = math.isqrt(count)
        return self.architecture.patch_centres(size, side if side * side == count else 1)

    @property
    def pretrained(self) -> bool:
        """Whether the backbone has weights to load."""
        return self.source != "random" and self.architecture.has_weights(self.source)

    @property
    def checkpoint(self) -> Checkpoint:
        """The files of its pretrained weights."""
        return open_checkpoint(self.source)

    def pretrained_variables(self, size: int | None = None) -> Variables:
        """Reads the pretrained weights as float32 NumPy arrays. Their shapes may depend on the picture's `size`."""
        if not self.pretrained:
            raise UserError(f"The backbone {self.name} has no pretrained weights. Train it, or choose another.")
        _, wanted = _trace(self.architecture, size or self.preprocessing.size)
        return self.architecture.load(self.checkpoint, wanted, self.name)

    def random_variables(self, rng: np.random.Generator, size: int) -> Variables:
        """Draws the initial weights for training from scratch on pictures of side `size`."""
        pixels = np.zeros((1, size, size, 3), np.uint8)
        if self.architecture.numpy_init:
            return init.variables(self.module(), rng, pixels, False)
        key = jax.random.key(rng.integers(2**31))
        return dict(jax.device_get(jax.jit(lambda key: self.module().init(key, pixels, False))(key)))

    def record(self) -> dict[str, Any]:
        """Returns the JSON values from which `restore` builds the backbone again, with no hub."""
        # The cache hashes this record, and exact features keep the name that they have without the key.
        rounded = {} if self.precision == "float32" else {"precision": self.precision}
        return {
            "name": self.name,
            "family": self.architecture.family,
            "layout": self.architecture.record(),
            "preprocessing": dataclasses.asdict(self.preprocessing),
            **rounded,
        }

    @staticmethod
    def restore(record: dict[str, Any], allow: _imports.Allowed = ()) -> "Backbone":
        """Builds the backbone of a `record`. A user's function is run only if `allow` holds it or its name.

        A damaged record raises KeyError, TypeError or pydantic's ValidationError.
        """
        families = {family.family: family for family in FAMILIES}
        architecture = families[record["family"]].restore(record["layout"], allow)
        preprocessing = TypeAdapter(Preprocessing).validate_python(record["preprocessing"])
        return Backbone(record["name"], architecture, preprocessing).at_precision(record.get("precision", "float32"))


@functools.cache
def _trace(architecture: Architecture, size: int) -> tuple[Features, Variables]:
    return architecture.trace(size)
