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
from pclp_jax.outputs.onnx import checking, description, inputs, translation

_PRODUCER = "pclp-jax"
_OUTPUTS = ("probabilities", "logits")


def export(model: Model, path: Path) -> dict[str, Any]:
    """Writes `model` to `path`, and returns what a user must know of the file. It appears only once it is checked."""
    tokenizer = inputs.of(model).tokenizer_json()
    _check_replaceable(path)
    _files.check_writable(path.parent, "Name another --output.")
    _files.remove_leftovers(path)
    model = dataclasses.replace(model, encoder=model.encoder.for_network(model.network))
    carried = dataclasses.replace(model, encoder=model.encoder.in_float32(), prior=LabelPrior())
    tokenizer_path = _place_for_tokenizer(path, tokenizer.encode()) if tokenizer else None
    metadata = description.metadata(model) | ({"tokenizer": tokenizer_path.name} if tokenizer_path else {})
    with _files.atomic(path) as scratch:
        scratch.write_bytes(_to_onnx(carried, metadata).SerializeToString())
        difference = checking.check(scratch, carried)
        _check_replaceable(path)
        if tokenizer and tokenizer_path:
            with _files.atomic(tokenizer_path) as beside:
                beside.write_bytes(tokenizer.encode())
    return {
        "output": str(path),
        **({"tokenizer": str(tokenizer_path)} if tokenizer_path else {}),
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

    graph_inputs = inputs.of(model)

    def score(batch: Any) -> jax.Array:
        variables = jax.tree.map(jax.numpy.asarray, model.variables)
        return network.evaluate(variables, model.encoder.encode(batch))["logits"]

    def predict(*arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = graph_inputs.scores(score, *arrays) * np.float32(calibration.scale) + np.float32(calibration.shift)
        return jax.nn.sigmoid(logits), logits

    proto = translation.translate(predict, graph_inputs.arrays(), _OUTPUTS, graph_inputs.formulas())
    proto.producer_name, proto.producer_version = _PRODUCER, __version__
    values = metadata | {"version": __version__}
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in values.items()})
    return proto


def _place_for_tokenizer(graph: Path, content: bytes) -> Path:
    """Returns tokenizer.json beside the graph, or a name of the graph's own if another tokenizer has that one."""
    for path in (graph.with_name("tokenizer.json"), graph.with_suffix(".tokenizer.json")):
        if path != graph and (not path.exists() or (path.is_file() and path.read_bytes() == content)):
            return path
    raise UserError(f"{path} is another tokenizer's file, so it is not replaced. Move it, or name another --output.")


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
