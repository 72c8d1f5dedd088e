"""Exports a model as one ONNX file, which runs without this library. It needs the extra `onnx`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx

from pclp_jax import __version__, _files
from pclp_jax.errors import UserError
from pclp_jax.joint import LabelPrior
from pclp_jax.model import Model
from pclp_jax.outputs.onnx import checking, description, translation

_PRODUCER = "pclp-jax"
_OUTPUTS = ("probabilities", "logits")


def export(model: Model, path: Path) -> dict[str, Any]:
    """Writes `model` to `path`, and returns what a user must know of the file. It appears only once it is checked."""
    if not (model.inputs.image_size or model.inputs.width):
        raise UserError(
            f"Models of pictures and of tables can be exported, and this is one of {model.encoder.takes.kind}."
        )
    _check_replaceable(path)
    _files.check_writable(path.parent, "Name another --output.")
    _files.remove_leftovers(path)
    model = dataclasses.replace(model, encoder=model.encoder.for_network(model.network))
    carried = dataclasses.replace(model, encoder=model.encoder.in_float32(), prior=LabelPrior())
    metadata = description.metadata(model)
    with _files.atomic(path) as scratch:
        scratch.write_bytes(_to_onnx(carried, metadata).SerializeToString())
        difference = checking.check(scratch, carried)
        _check_replaceable(path)
    return {
        "output": str(path),
        "megabytes": round(path.stat().st_size / 1e6, 1),
        "input": metadata["input"],
        "tags": "The first output is the probabilities, (n, classes). A tag is given above its class's threshold.",
        "classes": len(model.classes),
        "withheld": model.withheld,
        "not_carried": metadata["not_carried"],
        "checked": {"batch_sizes": checking.BATCH_SIZES, "largest_difference": difference},
    }


def _to_onnx(model: Model, metadata: dict[str, Any]) -> onnx.ModelProto:
    trunk, calibration = model.network.trunk, model.calibration
    network = model.network.clone(trunk=trunk and dataclasses.replace(trunk.exact(), form="plain"))

    def predict(batch: jax.Array) -> tuple[jax.Array, jax.Array]:
        variables = jax.tree.map(jax.numpy.asarray, model.variables)
        scores = network.evaluate(variables, model.encoder.encode(batch))["logits"]
        logits = scores * np.float32(calibration.scale) + np.float32(calibration.shift)
        return jax.nn.sigmoid(logits), logits

    if size := model.inputs.image_size:
        source, example = "pictures", jax.ShapeDtypeStruct((size, size, 3), np.uint8)
    else:
        source, example = "rows", jax.ShapeDtypeStruct((model.encoder.width,), np.float32)
    proto = translation.translate(predict, source, example, _OUTPUTS)
    proto.producer_name, proto.producer_version = _PRODUCER, __version__
    values = metadata | {"version": __version__}
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in values.items()})
    return proto


def _check_replaceable(path: Path) -> None:
    """Refuses to replace anything but an empty file or an earlier export."""
    if not path.exists():
        return
    if path.is_file():
        mark = onnx.ModelProto(producer_name=_PRODUCER).SerializeToString()
        with path.open("rb") as file:
            start = file.read(2 + len(mark))  # The producer follows two bytes that give the format's version.
        if not start or start[2:] == mark:
            return
    raise UserError(f"--output={path} is not an earlier export, so it is not replaced. Name another file.")
