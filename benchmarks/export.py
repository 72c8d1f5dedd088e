"""How far an exported model is from the model on real inputs, and its speed in ONNX Runtime as a ratio to the model's.

Both get the same rows, or the same pictures at the model's size. "From files" is the whole way: the model reads each
picture's file itself, and ONNX Runtime gets what `examples/standalone/tag_with_onnx.py` makes of it.
"""

import argparse
import dataclasses
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

sys.path.insert(0, str(Path(__file__).parents[1]))

import pclp_jax
from benchmarks import common
from examples.standalone.tag_with_onnx import prepare
from pclp_jax.data import table
from pclp_jax.joint import LabelPrior
from pclp_jax.outputs import onnx

HEADER = ("Model", "Inputs", "Largest difference", "From files", "Tags changed from files", "Speed over the model's")
_PICTURES_AT_ONCE, _ROWS_AT_ONCE = 4, 512  # As the model takes them on a CPU.


def timed(predict: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the probabilities, and the seconds that they take after a first batch has warmed `predict` up."""
    predict(inputs[:_PICTURES_AT_ONCE])
    start = time.perf_counter()
    return predict(inputs), time.perf_counter() - start


def measure(folder: str, data: str, count: int) -> list[str]:
    """Returns the row of the model in `folder`, without its rules, on the first `count` training examples of `data`."""
    model = dataclasses.replace(pclp_jax.load(folder), prior=LabelPrior())
    with tempfile.TemporaryDirectory() as scratch:
        onnx.export(model, Path(scratch) / "model.onnx")
        session = onnxruntime.InferenceSession(Path(scratch) / "model.onnx")
    examples = common.read(data).train.inputs
    examples = examples.take(np.arange(min(count, len(examples))))
    if model.inputs.image_size:
        resize = json.loads(session.get_modelmeta().custom_metadata_map["resize"])
        inputs, batch = np.stack([prepare(path, resize) for path in examples.paths]), _PICTURES_AT_ONCE
    else:
        inputs, batch = table.dense(table.matrix_of(examples)), _ROWS_AT_ONCE

    def run(inputs: np.ndarray) -> np.ndarray:
        name, starts = session.get_inputs()[0].name, range(0, len(inputs), batch)
        return np.concatenate([session.run(None, {name: inputs[start : start + batch]})[0] for start in starts])

    (wanted, model_seconds), (got, seconds) = timed(model.predict_proba, inputs), timed(run, inputs)
    from_files = model.predict_proba(examples)
    tags = from_files > model.thresholds
    return [
        f"{folder} ({model.method})",
        str(len(inputs)),
        f"{np.abs(got - wanted).max():.1e}",
        f"{np.abs(got - from_files).max():.1e}",
        f"{((got > model.thresholds) != tags).sum()} of {tags.sum()}",
        f"{model_seconds / seconds:.2f}x",
    ]


def main(flags: argparse.Namespace) -> None:
    print(common.table(HEADER, [measure(folder, data, int(count)) for folder, data, count in flags.case]))


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument(
        "--case",
        action="append",
        nargs=3,
        required=True,
        metavar=("MODEL", "DATA", "COUNT"),
        help="a model's folder, a data.path of such inputs, and how many of them to use; give it once for each model",
    )
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
