"""Checks an ONNX file against its model, in ONNX Runtime, on generated examples."""

import itertools
from pathlib import Path

import numpy as np
import onnxruntime

from pclp_jax.errors import UserError
from pclp_jax.model import Model
from pclp_jax.outputs.onnx import inputs

BATCH_SIZES = (1, 3, 4)
TOLERANCE = 1e-3
"""The most by which a probability may differ from the model's."""

# Generated inputs show no class, so all their probabilities may be near 0, in a wrong graph too. Their logits are
# therefore compared as well. At a probability of one half, the absolute bound is worth `TOLERANCE`.
_LOGIT_TOLERANCE = {"atol": 4 * TOLERANCE, "rtol": 2 * TOLERANCE}


def check(path: Path, model: Model) -> float:
    """Returns the largest difference in probability between the file and a `model` that has no rules.

    Raises `UserError` if the file does not run at each of `BATCH_SIZES`, or computes something else.
    """
    graph_inputs, ends = inputs.of(model), np.cumsum(BATCH_SIZES).tolist()
    examples = graph_inputs.draw(ends[-1], np.random.default_rng(0))
    batches = [graph_inputs.feed(examples[start:end]) for start, end in itertools.pairwise([0, *ends])]
    probabilities, logits = _run(path, batches)

    scores = model.scores(examples)
    wanted_logits = model.calibration.logits(scores)
    difference = float(np.abs(probabilities - model.probabilities(scores)).max())
    if not (difference <= TOLERANCE and np.allclose(logits, wanted_logits, **_LOGIT_TOLERANCE)):  # type: ignore[arg-type]
        raise UserError(
            f"The exported graph differs from the model, by up to {difference:.2g} in probability and "
            f"{np.abs(logits - wanted_logits).max():.2g} in logit, so no file is written. "
            "`pclp serve` and `pclp predict` run the model itself."
        )
    return difference


def _run(path: Path, batches: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
    """Returns each output of the file, over all `batches`."""
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        results = [session.run(None, batch) for batch in batches]
    except Exception as error:  # Its errors share no other base.
        raise UserError(f"ONNX Runtime cannot run the exported graph, so no file is written. {error}") from error
    return [np.concatenate(output) for output in zip(*results, strict=True)]
