"""The interface of a backbone family. The rest of the package asks it, and knows no family itself."""

import abc
import dataclasses
from collections.abc import Container
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import flax.linen as nn
import jax
import numpy as np
from pydantic import TypeAdapter

from pclp_jax import _imports
from pclp_jax.backbones import weights
from pclp_jax.backbones.checkpoint import Checkpoint, Shapes
from pclp_jax.backbones.pixels import IMAGENET, Preprocessing
from pclp_jax.backbones.weights import TensorSource, VariablePath, Variables
from pclp_jax.errors import UserError
from pclp_jax.features import Features
from pclp_jax.ops import backend

STAGES = 4
"""The number of stages that follow a backbone's stem. They can be frozen from the first on."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModuleOptions:
    """The options with which a backbone's module runs. The defaults also serve inference.

    Attributes:
      dtype: the type of the products. Parameters and statistics stay float32.
      frozen_stages: above 0, the stem and this many stages use running statistics and pass no
        gradient, to their parameters or to the pixels.
      train_norm: if False, batch norm uses its running statistics in training too.
      remat: recompute each block in the backward pass, to save memory.
      form: how its operations are written. The default is the fastest on this machine; "plain" lowers for any.
    """

    dtype: str = "float32"
    frozen_stages: int = 0
    train_norm: bool = True
    remat: bool = False
    form: backend.Form = dataclasses.field(default_factory=backend.best_form)


class Preset(NamedTuple):
    """A backbone with a short name. Its weights are pinned at `revision`, so that no update can change a result."""

    architecture: "Architecture"
    source: str = ""
    revision: str | None = None
    preprocessing: Preprocessing = IMAGENET


class TextModel(Protocol):
    """A network that maps (n, length) token numbers to (n, width) vectors in the space of a backbone's features."""

    length: int
    width: int

    def __call__(self, tokens: np.ndarray) -> np.ndarray: ...

    def logit_scale_and_bias(self) -> tuple[float, float]:
        """Returns the factor and the offset that turn a cosine into the logit that a text fits a picture."""


class Architecture(abc.ABC):
    """A network without its weights. A family is a frozen dataclass that derives from this, with JSON values as fields.

    A family needs only `family` and `module`. Each default is the safe choice, which may not be the fastest.

    Attributes:
      family: its name in a saved model and in the cache.
      published_as: the names by which messages list the published models that it reads.
      model_types: the values of transformers' `model_type` that `from_transformers` reads.
      timm_pattern: a regular expression for the values of timm's `architecture` that `from_timm` reads.
      timm_arguments: its own arguments of `timm.create_model` that `from_timm` accounts for. Others are refused.
      body_prefixes: the beginnings of the names of its tensors, but not of a classifier's. A checkpoint with such a
        tensor that no variable takes is refused, since a deeper network has every tensor of a shallower one.
      nonnegative: whether its features are never negative.
      supports_bfloat16: whether `backbone.precision=bfloat16` is allowed.
      numpy_init: whether `ops.init` knows the names of its variables, and may draw them in place of `Module.init`.
    """

    family: ClassVar[str]
    published_as: ClassVar[tuple[str, ...]] = ()
    model_types: ClassVar[tuple[str, ...]] = ()
    timm_pattern: ClassVar[str | None] = None
    timm_arguments: ClassVar[tuple[str, ...]] = ()
    body_prefixes: ClassVar[tuple[str, ...]] = ()
    nonnegative: ClassVar[bool] = False
    supports_bfloat16: ClassVar[bool] = False
    numpy_init: ClassVar[bool] = False

    @abc.abstractmethod
    def module(self, preprocessing: Preprocessing, options: ModuleOptions) -> nn.Module:
        """Returns a module that maps (pixels, train) to float32 `Features`. Pixels are (n, H, W, 3) in 0..255."""

    @classmethod
    def presets(cls) -> dict[str, Preset]:
        """Returns the family's backbones that `backbone.name` knows by a short name."""
        return {}

    @classmethod
    def from_transformers(cls, config: dict[str, Any]) -> tuple[Self, Preprocessing]:
        """Reads a config of transformers, and gives the usual preprocessing. Unsupported values raise ValueError."""
        raise NotImplementedError

    @classmethod
    def from_timm(cls, name: str, arguments: dict[str, Any], shapes: Shapes) -> Self:
        """Reads a model of timm from its architecture's name, its arguments and the shapes of its tensors."""
        raise NotImplementedError

    def locate(self, path: VariablePath, stored: Container[str]) -> TensorSource:
        """Finds a variable among the `stored` tensors of a checkpoint. The default is its path, as in conv.kernel."""
        return TensorSource(".".join(path))

    def has_weights(self, source: str) -> bool:
        """Whether there are pretrained weights to load, given `Backbone.source`."""
        return bool(source)

    def load(self, checkpoint: Checkpoint, wanted: Variables, name: str) -> Variables:
        """Reads pretrained weights into the tree of shapes `wanted`. Messages call the backbone `name`."""
        tensors = checkpoint.tensors(self.model_types)
        return weights.read(tensors, wanted, lambda path: self.locate(path, tensors.shapes), name, self.body_prefixes)

    def text_model(self, checkpoint: Checkpoint) -> TextModel | None:
        """Returns the text tower in a checkpoint, if the family has such towers and the checkpoint holds one."""
        return None

    def frozen_modules(self, frozen_stages: int) -> tuple[str, ...]:
        """Returns the top-level keys of `params` that get no gradient. Keep weight decay off them too."""
        if frozen_stages:
            raise UserError(f"A {self.family} backbone has no stages to freeze. Set backbone.frozen_stages to 0.")
        return ()

    def mixes_rows(self, options: ModuleOptions) -> bool:
        """Whether a training batch must go through whole, as with batch norm or dropout."""
        return True

    def patch_centres(self, size: int, side: int) -> np.ndarray:
        """Returns where the `side` patches of a row or a column have their centres, from 0 to 1 of `size` pixels."""
        return (np.arange(side) + 0.5) / side

    def vector_of_patch(self, vector: jax.Array, patch: jax.Array) -> jax.Array:
        """Returns what a picture's (D,) `vector` would be if its whole map were this (C,) `patch`.

        By default the vector ends in the pooled patches, and what is before them, such as a class token, is kept.
        """
        return vector.at[-len(patch) :].set(patch) if len(patch) <= len(vector) else vector

    def cast_variables(self, variables: Variables, dtype: str) -> Variables:
        """Casts, once and for all, the variables that the module would cast to `dtype` for each batch."""
        return variables

    def record(self) -> dict[str, Any]:
        """Returns the JSON values from which `restore` builds the architecture again."""
        return dataclasses.asdict(self)  # type: ignore[call-overload]

    @classmethod
    def restore(cls, record: Any, allow: _imports.Allowed) -> Self:
        """Builds the architecture of a `record`, and imports no code that `allow` does not hold."""
        return TypeAdapter(cls).validate_python(record)

    def fingerprint(self, size: int) -> Any:
        """Returns JSON values that change whenever the module computes something else. The cache hashes them."""
        return self.record()

    def trace(self, size: int) -> tuple[Features, Variables]:
        """Returns the shapes of the features and of the variables for one picture of side `size`. Nothing is run."""
        module, pixels = self._plain_module(), jax.ShapeDtypeStruct((1, size, size, 3), np.uint8)
        return jax.eval_shape(lambda x: module.init_with_output(jax.random.key(0), x, False), pixels)

    def gflop(self, size: int) -> float:
        """Estimates the operations of a forward pass on one picture of side `size`, in units of 1e9."""
        return float((self._lower(size).cost_analysis() or {}).get("flops", 0)) / 1e9

    def _plain_module(self) -> nn.Module:
        return self.module(IMAGENET.unnormalized(), ModuleOptions(form="plain"))

    def _lower(self, size: int) -> Any:
        module, pixels = self._plain_module(), np.zeros((1, size, size, 3), np.uint8)
        forward = jax.jit(lambda variables, pixels: module.apply(variables, pixels, False))
        return forward.lower(self.trace(size)[1], pixels)


def stage_names(count: int) -> tuple[str, ...]:
    """Returns the names of the modules that freeze with `count` stages: the stem and those stages, or none."""
    return ("stem", *(f"stage{stage + 1}" for stage in range(count))) if count else ()


def stage_and_block(path: VariablePath) -> tuple[int, int]:
    """Returns the stage and the block, both counted from 0, of a path that begins like stage1/block0."""
    return int(path[0].removeprefix("stage")) - 1, int(path[1].removeprefix("block"))
