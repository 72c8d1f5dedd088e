"""The command `pclp export`."""

import argparse
import importlib.util
from pathlib import Path
from typing import Any

from pclp_jax.errors import UserError
from pclp_jax.model import load


def run(flags: argparse.Namespace) -> dict[str, Any]:
    """Writes the model that the flags name as an ONNX file, and returns what its user must know."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise UserError(
            "Exporting needs the extra onnx. In a clone, run `python3 start.py setup onnx`; "
            "elsewhere, `pip install onnx onnxruntime`."
        )
    from pclp_jax.outputs import onnx

    model = load(flags.model, flags.allow)
    if flags.precision is not None:
        model = model.at_precision(flags.precision)
    return onnx.export(model, Path(flags.output).expanduser())
