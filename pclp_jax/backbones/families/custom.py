"""A Flax module of the user's as a backbone: `backbone.name=package.module:function`.

The function takes no arguments, and returns a linen module, or a module and its pretrained variables.
The module takes float32 pixels (n, H, W, 3) in 0..1, and `train` if it has an argument of that name.
It returns a map (n, h, w, C), vectors (n, D) or `Features`.
"""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax import _imports
from pclp_jax.backbones.architecture import STAGES, Architecture, ModuleOptions
from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.backbones.features import pool
from pclp_jax.backbones.pixels import Preprocessing
from pclp_jax.backbones.weights import Variables
from pclp_jax.errors import UserError
from pclp_jax.features import Features

SCOPE = "own"  # The user's variables lie under this key in each collection.


@dataclasses.dataclass(frozen=True)
class CustomArchitecture(Architecture):
    """The architecture that a user's `function` builds. A saved model knows it by its `name`."""

    family = "own"

    name: str
    function: Callable[[], Any]
    _built: tuple[nn.Module, Mapping[str, Any] | None] = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Not on first use: that may be inside `Adapter`, which Flax would make the parent of the function's layers.
        object.__setattr__(self, "_built", self._build())

    def _build(self) -> tuple[nn.Module, Mapping[str, Any] | None]:
        try:
            built = self.function()
        except Exception as error:  # It is the user's own program.
            raise UserError(f"backbone.name={self.name} failed ({type(error).__name__}: {error}).") from error
        match built:
            case nn.Module():
                return built, None
            case (nn.Module() as module, Mapping() as variables):
                return module, variables
        raise UserError(
            f"backbone.name={self.name} must return a flax.linen.Module, or one and its variables, "
            f"and it returned a {type(built).__name__}."
        )

    def has_weights(self, source: str) -> bool:
        return self._built[1] is not None

    def load(self, checkpoint: Checkpoint, wanted: Variables, name: str) -> Variables:
        """Returns the function's variables, in the tree of `wanted` and checked against its shapes."""
        given = flax.traverse_util.flatten_dict(flax.core.unfreeze(dict(self._built[1] or {})))
        variables = {}
        for (collection, _, *rest), leaf in flax.traverse_util.flatten_dict(wanted).items():
            value = given.get((collection, *rest))
            if value is None or np.shape(value) != leaf.shape:
                raise UserError(
                    f"The variables from {self.name} do not fit its module at this image size: "
                    f"{'/'.join([collection, *rest])} must have the shape {leaf.shape}, and "
                    + ("is missing." if value is None else f"has {np.shape(value)}.")
                )
            dtype = np.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf.dtype
            variables[(collection, SCOPE, *rest)] = np.asarray(value, dtype)
        return flax.traverse_util.unflatten_dict(variables)

    def module(self, preprocessing: Preprocessing, options: ModuleOptions) -> nn.Module:
        if 0 < options.frozen_stages < STAGES:
            raise UserError(f"{self.name} has no stages that we know of. Set backbone.frozen_stages to 0 or {STAGES}.")
        return Adapter(self, preprocessing, options)

    def frozen_modules(self, frozen_stages: int) -> tuple[str, ...]:
        return (SCOPE,) if frozen_stages else ()

    def record(self) -> dict[str, Any]:
        return {"name": self.name}

    @classmethod
    def restore(cls, record: Any, allow: _imports.Allowed) -> Self:
        return cls(record["name"], _imports.permitted(record["name"], allow, "backbone"))

    def fingerprint(self, size: int) -> str:
        """Hashes the module's program, so that the cache does not go stale when the user's code changes."""
        return hashlib.sha256(self._lower(size).as_text().encode()).hexdigest()


class Adapter(nn.Module):
    """Gives the user's module the inputs and the outputs of any other backbone."""

    architecture: CustomArchitecture
    preprocessing: Preprocessing
    options: ModuleOptions

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Features:
        module = self.architecture._built[0].clone(parent=self, name=SCOPE)
        trains = train and not self.options.frozen_stages
        mode = {"train": trains} if "train" in inspect.signature(module.__call__).parameters else {}
        try:
            output = module(self.preprocessing.normalize(pixels, jnp.float32), **mode)
        except Exception as error:  # It is the user's own program.
            raise UserError(
                f"The module of {self.architecture.name} cannot run on pictures of "
                f"{pixels.shape[1]} x {pixels.shape[2]} ({type(error).__name__}: {error})."
            ) from error
        features = self._as_features(output)
        return jax.lax.stop_gradient(features) if self.options.frozen_stages else features

    @nn.nowrap
    def _as_features(self, output: Any) -> Features:
        if getattr(output, "ndim", None) == 4:
            return pool(output)
        vector, quadrants, patches, *_ = output if isinstance(output, Features) else Features(output)
        if getattr(vector, "ndim", None) != 2:
            raise UserError(
                f"The module of {self.architecture.name} must return a map (n, h, w, C), vectors (n, D) or Features, "
                f"and it returned {getattr(vector, 'shape', type(vector).__name__)}."
            )
        # What it does not give is the whole picture again.
        whole = pool(vector[:, None, None])
        return Features(
            whole.vector,
            whole.quadrants if quadrants is None else quadrants.astype(jnp.float32),
            whole.patches if patches is None else patches.astype(jnp.float32),
        )
