"""The first release's import paths and names, and what they are now.

An import hook serves them, so that programs and pickles of that time work and today's modules hold no trace of them.
It answers for this package's modules alone.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import operator
import sys
import types
from collections.abc import Sequence
from typing import Any

_SEMI = ("adsh", "cap", "d2l", "dicap", "drml", "freematch", "instance", "large_loss", "plc")
_PARTIAL = ("pard", "fpml", "particle", "pml_md", "pml_ni", "upml", "noise")

# Paths are below `pclp_jax`.
MODULES = {
    **{name: f"numerics.{name}" for name in ("calibration", "linear", "kernel")},
    **{name: f"cli.{name}" for name in ("commands", "workdir", "cost")},
    **{f"methods.{name}": f"methods.pclp.{name}" for name in ("adversarial", "direct", "readouts")},
    **{f"methods.{name}": f"methods.semi.{name}" for name in _SEMI},
    **{f"methods.{name}": f"methods.partial.{name}" for name in _PARTIAL},
    **{f"nets.{name}": f"backbones.{name}" for name in ("resnet", "vit", "weights", "pixels")},
    **{f"nets.{name}": f"nets.ops.{name}" for name in ("conv", "cpu_conv", "winograd", "attention")},
    "nets.scaling": "numerics.scaling",
    "nets.backbones": "backbones.catalog",
    "data.cache": "backbones.cache",
    "maps": "backbones.features",
    "frozen": "backbones.frozen",
    "splits": "data.splits",
    "learner": "training.state",
    "allocator": "training.allocator",
}

# For a module by its present path: each name that it had, and where that is now. A dot is a member of a class.
NAMES = {
    "backbones.backbone": {"Backbone.hub": "backbones.backbone:Backbone.source"},
    "backbones.catalog": {"STAGES": "backbones.architecture:STAGES"},
    "backbones.weights": {"load": "backbones.catalog:load"},
    "backbones.features": {"Maps": "backbones.features:Features"},
    "methods.base": {
        "Fit": "methods.base:FitResult",
        "Task.pool": "methods.base:Task.unlabeled_rows",
        "Task.recipe": "methods.base:Task.optimizer",
    },
    "methods.pclp": {name: f"methods.pclp.method:{name}" for name in ("Pclp", "Predictor", "soft_labels")},
    "methods.partial.pard": {
        "Disambiguator": "pard:Disambiguator",
        "PardStep": "methods.partial.pard_training:PardStep",
        "weight_prior": "methods.partial.pard_training:weight_prior",
    },
    "methods.rule": {"Seen": "methods.rule:BatchOutputs"},
    "nets.heads": {
        "Blend": "methods.partial.pard:Blend",
        "Embeddings": "methods.semi.dicap:Embeddings",
        "Encoder": "methods.pclp.heads:Encoder",
        "Readouts": "methods.pclp.direct:Readouts",
        "Regions": "methods.semi.d2l:Regions",
        "Relation": "methods.semi.drml:Relation",
        "Votes": "methods.partial.particle:Votes",
    },
    "training.state": {"Learner": "training.state:TrainState", "Recipe": "training.optimizer:Optimizer"},
}

_PREFIX = "pclp_jax."


def _add_old_names(module: types.ModuleType) -> None:
    path = module.__name__.removeprefix(_PREFIX)
    names = NAMES.get(path, {})
    for old, new in names.items():
        if "." in old:
            kind, _, member = old.partition(".")
            getter = operator.attrgetter(new.rpartition(".")[2])
            setattr(getattr(module, kind), member, property(getter))
    own = vars(module).get("__getattr__")

    def find(name: str) -> Any:
        if name in names:
            home, _, attribute = names[name].partition(":")
            return getattr(importlib.import_module(_PREFIX + home), attribute)
        if own is not None:
            return own(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = find


class _WithOldNames(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


class _Moved(importlib.abc.Loader):
    def exec_module(self, module: types.ModuleType) -> None:
        # An import gives what `sys.modules` holds afterwards, so both paths lead to one module.
        sys.modules[module.__name__] = importlib.import_module(_PREFIX + MODULES[module.__name__.removeprefix(_PREFIX)])


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        below = name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None
        if below in MODULES:
            return importlib.machinery.ModuleSpec(name, _Moved())
        spec = importlib.machinery.PathFinder.find_spec(name, path) if below in NAMES else None
        if spec and spec.origin and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _WithOldNames(name, spec.origin)
        return spec


@functools.cache
def install() -> None:
    """Makes the old paths and names importable."""
    sys.meta_path.insert(0, _Finder())
