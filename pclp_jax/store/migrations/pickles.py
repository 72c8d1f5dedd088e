"""Rewriting the pickles of earlier releases, which name the inner classes of their time by path.

Those classes are read as stand-ins that only keep their fields. A model's stand-ins are turned into the model format,
and everything around the model, such as an estimator or a pipeline, is loaded and written again as it is.
"""

import contextlib
import dataclasses
import io
import os
import pickle
from pathlib import Path
from typing import Any, NoReturn

import joblib
import numpy as np
from joblib.compressor import _COMPRESSORS
from joblib.numpy_pickle import NumpyUnpickler

from pclp_jax import _files, _imports
from pclp_jax.errors import UserError
from pclp_jax.methods import HEADS, METHODS

# The classes that the old pickles name, by their module below `pclp_jax`. Heads and methods are given their keys in
# `HEADS` and `METHODS`, and keep their fields, since model.json and config.json store both.
_DATACLASSES = {
    "model": ("Inputs",),
    "model_files": ("Inputs",),
    "nets.network": ("Network", "Trunk"),
    "joint.prior": ("LabelPrior",),
    "joint.rules": ("Rules",),
    "backbones.architecture": ("Training",),
    "backbones.backbone": ("Backbone",),
    "backbones.encoder": ("Encoder",),
    "backbones.frozen": ("Extractor",),
    "backbones.pixels": ("Preprocessing",),
    **{f"backbones.{family}": ("Layout",) for family in ("resnet", "vit", "siglip", "own")},
}
_NAMED_TUPLES = {
    "calibration": ("Calibration",),
    "numerics.calibration": ("Calibration",),
    "backbones.weights": ("Weights",),
    "joint.groups": ("Group",),
}
_HEADS = {
    "nets.heads": {"Linear": "linear"},
    "methods.pclp.direct": {"Readouts": "readouts"},
    "methods.pclp.heads": {
        "Encoder": "encoder",
        "AuthorsEncoder": "authors_encoder",
        "PaperEncoder": "paper_encoder",
        "RandomLinear": "random_linear",
    },
    "methods.tagger.head": {"Tags": "tags"},
    "methods.semi.d2l": {"Regions": "regions"},
    "methods.semi.dicap": {"Embeddings": "embeddings"},
    "methods.semi.drml": {"Relation": "relation"},
    "methods.partial.particle": {"Votes": "votes"},
    "methods.partial.refit": {"Blend": "blend"},
}
_METHODS = {
    "methods.pclp.method": {"Pclp": "pclp"},
    "methods.pclp.direct": {"PclpDirect": "pclp_direct"},
    "methods.tagger.method": {"Tagger": "tagger"},
    "methods.supervised": {"Ridge": "ridge", "Bce": "bce", "Asl": "asl"},
    "methods.semi.instance": {"Top1": "top1", "TopK": "topk", "Iat": "iat"},
    "methods.semi.large_loss": {"Reject": "ll_r", "CorrectForNow": "ll_ct", "CorrectForGood": "ll_cp"},
    "methods.semi.freematch": {"FreeMatch": "freematch"},
    **{f"methods.semi.{key}": {key.capitalize(): key} for key in ("adsh", "cap", "d2l", "dicap", "drml", "plc")},
    "methods.partial.particle": {"ParticleVls": "particle_vls"},
    "methods.partial.upml": {"UpmlHamming": "upml_hl", "UpmlRanking": "upml_rl"},
    **{
        f"methods.partial.{key}": {key.title().replace("_", ""): key}
        for key in ("pard", "fpml", "pml_ni", "pml_md", "pml_gan", "mili_pml")
    },
}


class _StandIn:
    """An object of an old class, as its fields alone. Each old class gets a subclass with its name and its module."""

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise pickle.PicklingError(f"it holds a {_imports.name_of(self)} outside a model, and that is an inner class")


class _TupleStandIn(_StandIn, tuple[Any, ...]):
    def __new__(cls, *fields: Any) -> "_TupleStandIn":
        return super().__new__(cls, fields)


class _ModelStandIn:
    """An old model, which turns into an instance of `model_class` as soon as its fields have been read."""

    model_class: type

    def __new__(cls, *_: Any) -> "_ModelStandIn":  # Today's pickles pass an argument, and go through unchanged.
        return super().__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = self.model_class
        self.__setstate__(state if "record" in state else _upgrade_state(state))


class _Unpickler(NumpyUnpickler):
    """Reads the next object of a stream that pickle or joblib wrote. `is_joblib` then says which of them did."""

    def __init__(self, stream: Any, model_class: type) -> None:
        super().__init__("", stream, ensure_native_byte_order=True)
        self.model_class, self.is_joblib = model_class, False

    def find_class(self, module: str, name: str) -> Any:
        package, _, inner = module.partition(".")
        if module == "joblib.numpy_pickle":
            self.is_joblib = True
        if package == "pclp_jax" and (replacement := self._replacement(inner, name)):
            return replacement
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError) as error:
            if module == "__main__":
                raise UserError(
                    f"The pickle needs {name}, from the script or the notebook that wrote it. Define it there, and "
                    'then call pclp_jax.main.main(["migrate", "--input=OLD", "--output=NEW"]).'
                ) from error
            return _imports.resolve(f"{module}:{name}", "The pickle's class")  # It looks in the working directory.

    def _replacement(self, module: str, name: str) -> type | None:
        if (module, name) == ("model", "Model"):
            return type(name, (_ModelStandIn,), {"model_class": self.model_class})
        for paths, stand_in in ((_DATACLASSES, _StandIn), (_NAMED_TUPLES, _TupleStandIn)):
            if name in paths.get(module, ()):
                return type(name, (stand_in,), {"__module__": f"pclp_jax.{module}"})
        if name in _HEADS.get(module, ()):
            return HEADS[_HEADS[module][name]]
        return METHODS[_METHODS[module][name]] if name in _METHODS.get(module, ()) else None


def migrate(source: Path, target: Path, model_class: type) -> None:
    """Writes the objects of the pickle `source` to the new file `target`, in the same format and compression.

    It runs the code that the pickle names. `model_class` is `Model`, which imports this package and so is passed in.
    """
    if os.path.lexists(target):
        raise UserError(f"{target} exists, and is not replaced. Give --output the name of a new file.")
    if not source.is_file():
        raise UserError(f"{source} is not a file. Only pickles need migrating: model folders open as they are.")
    with source.open("rb") as old, _files.atomic(target) as scratch, scratch.open("wb") as new:
        compressor = next((each for each in _COMPRESSORS.values() if old.peek().startswith(each.prefix)), None)
        try:
            reader = io.BufferedReader(compressor.decompressor_file(old)) if compressor else old
            with compressor.compressor_file(new) if compressor else contextlib.nullcontext(new) as writer:
                _rewrite(reader, writer, model_class)
        except Exception as error:  # The pickle is a program.
            if isinstance(error, UserError | MemoryError) or getattr(error, "errno", None):
                raise
            raise UserError(f"{source} cannot be migrated ({type(error).__name__}: {error}).") from error


def _rewrite(reader: Any, writer: Any, model_class: type) -> None:
    """Rewrites each object of a file, which has several if `pickle.dump` was called on it several times."""
    while True:
        unpickler = _Unpickler(reader, model_class)
        loaded = unpickler.load()
        (joblib.dump if unpickler.is_joblib else pickle.dump)(loaded, writer)
        if not reader.peek(1):
            return


def _upgrade_state(old: dict[str, Any]) -> dict[str, Any]:
    """Turns the fields of an old model into what `store.models.from_state` takes."""
    network, own_code = old["network"], dict[str, Any]()
    record = {"method": old["method"], "classes": old["classes"], "inputs": vars(old["inputs"])}
    calibration = dict(zip(("scale", "shift", "thresholds"), old["calibration"], strict=True))
    arrays = {"network": old["variables"], "calibration": calibration}
    if "prior" not in old:  # The first release wrote it.
        record |= {"format": 1, "network": vars(network)}
        arrays |= {} if old["frozen"] is None else {"frozen": old["frozen"]}
        return {"record": record, "arrays": arrays, "own_code": own_code}

    head, name = network.head, _imports.name_of(network.head)
    names = {field.name for field in dataclasses.fields(head) if field.init} - {"classes", "parent"}
    fields = {field: getattr(head, field) for field in names}
    record |= {"format": 2, "network": {"scaling": network.scaling, "head": name, "fields": fields}}
    arrays["prior"], own_code[name] = _prior_arrays(old["prior"]), type(head)
    if encoder := old["encoder"]:
        first, second = encoder.first, encoder.second
        record["encoder"] = _backbone_record(first.backbone, own_code)
        record["encoder"] |= {"image_size": first.size, "frozen": encoder.training is None}
        arrays["frozen"] = dict(first.variables)
        if second:
            record["encoder"]["second"] = _backbone_record(second.backbone, own_code)
            arrays["frozen"]["second"] = second.variables
    own_network = None if isinstance(network, _StandIn) else network
    return {"record": record, "arrays": arrays, "own_code": own_code, "own_network": own_network}


def _backbone_record(backbone: Any, own_code: dict[str, Any]) -> dict[str, Any]:
    """Returns an old backbone as model.json has it. The function of a user's own backbone is added to `own_code`."""
    layout, family = backbone.layout, type(backbone.layout).__module__.rpartition(".")[2]
    if family == "own":
        own_code[layout.name] = layout.function
    return vars(backbone) | {"family": family, "layout": vars(layout), "preprocessing": vars(backbone.preprocessing)}


def _prior_arrays(prior: Any) -> dict[str, np.ndarray]:
    arrays = {name: np.array(getattr(prior.rules, name), np.int32).reshape(-1, 2) for name in ("implies", "excludes")}
    arrays |= {name: np.array(getattr(prior, name)) for name in ("never_empty", "held_out_rows", "stand_in")}
    arrays |= {f"gains.{name}": np.array(pair) for name, pair in prior.gains.items()}
    for number, (columns, chain) in enumerate(prior.groups):
        parts = zip(("columns", "adjacency", "slope", "shift"), (columns, *chain), strict=True)
        arrays |= {f"{number}.{name}": np.array(value) for name, value in parts}
    return arrays | {"shrinkage": np.array(prior.shrinkage or 0.0)}
