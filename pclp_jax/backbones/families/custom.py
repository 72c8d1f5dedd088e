"""A Flax module of the user's as a backbone: `backbone.name=package.module:function`.

The function takes no arguments, and returns a linen module, or a module and its pretrained variables.
The module takes float32 pixels (n, H, W, 3) in 0..1, and `train` if it has an argument of that name.
It returns a map (n, h, w, C), vectors (n, D) or `Features`.
"""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.backbones.architecture import STAGES, Architecture, ModuleOptions
from pclp_jax.backbones.features import pool
from pclp_jax.backbones.pixels import Preprocessing
from pclp_jax.backbones.weights import Variables
from pclp_jax.errors import UserError
from pclp_jax.features import Features

SCOPE = "own"  # The user's variables lie under this key in each collection.
PREPROCESSING = Preprocessing().unnormalized()


@dataclasses.dataclass(frozen=True)
class CustomArchitecture(Architecture):
    """The user's `function`, and the `name` by which a saved model knows it."""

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

    @property
    def pretrained(self) -> bool:
        """Whether the function gives variables."""
        return self._built[1] is not None

    def variables(self, wanted: Variables) -> Variables:
        """The function's variables, in the tree of `wanted` and checked against its shapes."""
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

    def module(self, preprocessing: Preprocessing, training: ModuleOptions) -> nn.Module:
        if 0 < training.frozen_stages < STAGES:
            raise UserError(f"{self.name} has no stages that we know of. Set backbone.frozen_stages to 0 or {STAGES}.")
        return Adapter(self, preprocessing, training)

    @property
    def narrow(self) -> bool:
        return True  # Its layers are not known to us.

    def frozen_modules(self, frozen_stages: int) -> tuple[str, ...]:
        return (SCOPE,) if frozen_stages else ()

    def gflop(self, size: int) -> float:
        return float((self._lowered(size).cost_analysis() or {}).get("flops", 0)) / 1e9

    def program_hash(self, size: int) -> str:
        """Changes when the module's code computes something else, so that the cache does not go stale."""
        return hashlib.sha256(self._lowered(size).as_text().encode()).hexdigest()

    def _lowered(self, size: int) -> Any:
        module, pixels = Adapter(self, PREPROCESSING, ModuleOptions()), np.zeros((1, size, size, 3), np.uint8)
        variables = jax.eval_shape(lambda: module.init(jax.random.key(0), pixels, False))
        return jax.jit(lambda variables, pixels: module.apply(variables, pixels, False)).lower(variables, pixels)


class Adapter(nn.Module):
    """Gives the user's module the inputs and the outputs of any other backbone."""

    layout: CustomArchitecture
    preprocessing: Preprocessing
    training: ModuleOptions

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Features:
        module = self.layout._built[0].clone(parent=self, name=SCOPE)
        trains = train and not self.training.frozen_stages
        mode = {"train": trains} if "train" in inspect.signature(module.__call__).parameters else {}
        try:
            output = module(self.preprocessing.normalize(pixels, jnp.float32), **mode)
        except Exception as error:  # It is the user's own program.
            raise UserError(
                f"The module of {self.layout.name} cannot run on pictures of {pixels.shape[1]} x {pixels.shape[2]} "
                f"({type(error).__name__}: {error})."
            ) from error
        features = self._as_features(output)
        return jax.lax.stop_gradient(features) if self.training.frozen_stages else features

    @nn.nowrap
    def _as_features(self, output: Any) -> Features:
        if getattr(output, "ndim", None) == 4:
            return pool(output)
        vector, quadrants, patches, _ = output if isinstance(output, Features) else Features(output)
        if getattr(vector, "ndim", None) != 2:
            raise UserError(
                f"The module of {self.layout.name} must return a map (n, h, w, C), vectors (n, D) or Features, "
                f"and it returned {getattr(vector, 'shape', type(vector).__name__)}."
            )
        # What it does not give is the whole picture again.
        whole = pool(vector[:, None, None])
        return Features(
            whole.vector,
            whole.quadrants if quadrants is None else quadrants.astype(jnp.float32),
            whole.patches if patches is None else patches.astype(jnp.float32),
        )
