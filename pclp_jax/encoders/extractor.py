"""Running a frozen backbone. The cache and a saved model both come here, so prediction sees what training saw."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pclp_jax.backbones import catalog, weights
from pclp_jax.backbones.architecture import ModuleOptions
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.weights import Variables
from pclp_jax.data import decoding
from pclp_jax.features import PARTS, Features
from pclp_jax.ops import backend

DTYPES: dict[str, np.dtype] = {"vector": np.dtype("<f4"), "quadrants": np.dtype("<f2"), "patches": np.dtype("<f2")}
"""The precision in which each kind of feature is kept."""


@functools.cache
def compiled(backbone: Backbone) -> Callable[[Variables, np.ndarray], Features]:
    """Compiles the map from the variables and pixels (n, H, W, 3) in 0..255 to float32 `Features`."""
    module = backbone.module()

    def run(variables: Variables, pixels: np.ndarray) -> Any:
        return module.apply(variables, pixels, False)

    return backend.jit_exact(run)


@dataclasses.dataclass(frozen=True, eq=False)
class Extractor:
    """A backbone with its variables, at one picture size: all that decides a picture's features."""

    backbone: Backbone
    variables: Variables = dataclasses.field(repr=False)
    size: int

    def pixels(self, data: bytes) -> np.ndarray:
        """Decodes a picture's file to (size, size, 3) in 0..255."""
        return decoding.decode_square(data, self.size, self.backbone.preprocessing.resample)

    def features(self, variables: Variables, pixels: np.ndarray) -> Features:
        """Computes the features of `pixels` (n, H, W, 3), as NumPy arrays of the `DTYPES`, on the variables' device."""
        exact = compiled(self.backbone)(variables, pixels)
        return Features(*(np.asarray(getattr(exact, part)).astype(DTYPES[part]) for part in PARTS))

    def plain_features(self, pixels: jax.Array) -> Features:
        """Computes float32 features in plain operations, which can be exported. They are rounded to the `DTYPES`."""
        module = self.backbone.module(ModuleOptions(dtype=self.backbone.precision, form="plain"))
        exact = module.apply(jax.tree.map(jax.numpy.asarray, self.variables), pixels, False)
        return Features(*(getattr(exact, part).astype(DTYPES[part]).astype(np.float32) for part in PARTS))

    @property
    def rounded_variables(self) -> Variables:
        """The variables for `features`. Kernels that the blocks would round for each batch are rounded once."""
        if self.backbone.precision == "float32":
            return self.variables
        return self.backbone.architecture.cast_variables(self.variables, self.backbone.precision)

    @functools.cached_property
    def weights_hash(self) -> str:
        """The hash of the variables' values."""
        return weights.digest(self.variables)

    @functools.cached_property
    def identity(self) -> str:
        """The name of its folder in the cache. It does not depend on where the weights were read from."""
        return f"{self._backbone_key()}-{self.weights_hash[:24]}-squash{self.size}"

    def _backbone_key(self) -> str:
        for name, preset in catalog.presets().items():
            if self.backbone == preset:
                return name
        record = self.backbone.record() | {"name": None, "layout": self.backbone.architecture.fingerprint(self.size)}
        return f"{record['family']}_{hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:12]}"
