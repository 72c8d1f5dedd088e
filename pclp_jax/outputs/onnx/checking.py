"""Checks an ONNX file against its model, in ONNX Runtime, on generated pictures or rows."""

from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from pclp_jax.errors import UserError
from pclp_jax.model import Model

BATCH_SIZES = (1, 3, 4)
TOLERANCE = 1e-3
"""The most by which a probability may differ from the model's."""

# Generated inputs show no class, so all their probabilities may be near 0, in a wrong graph too. Their logits are
# therefore compared as well. At a probability of one half, the absolute bound is worth `TOLERANCE`.
_LOGIT_TOLERANCE = {"atol": 4 * TOLERANCE, "rtol": 2 * TOLERANCE}
_MISSING_SHARE = 0.1
_OUTLIER = 1000  # In its column's usual deviations.


def draw_pictures(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draws (count, size, size, 3) uint8 pictures which, like photographs, have edges and detail at every scale."""

    def layer(cells: int, resample: Image.Resampling) -> np.ndarray:
        colours = Image.fromarray(rng.integers(256, size=(cells, cells, 3), dtype=np.uint8))
        return (np.asarray(colours.resize((size, size), resample)) - 127.5) * rng.random() / cells**0.5

    def picture() -> np.ndarray:
        smooth = sum(layer(2**level, Image.Resampling.BICUBIC) for level in range(size.bit_length()))
        return 127.5 + smooth + 2 * layer(int(rng.integers(3, 9)), Image.Resampling.NEAREST)

    return np.clip([picture() for _ in range(count)], 0, 255).astype(np.uint8)


def draw_rows(count: int, shift: np.ndarray, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws float32 rows in the range of a table that has this scaling, some with zeros, gaps or an outlier."""
    deviations = rng.standard_normal((count, len(shift))) / len(shift) ** 0.5
    deviations[::2] *= rng.random(deviations[::2].shape) < 0.2
    deviations[-1, rng.integers(len(shift))] = _OUTLIER / len(shift) ** 0.5
    rows = shift + deviations / np.where(scale > 0, scale, 1)
    rows[1::3][rng.random(rows[1::3].shape) < _MISSING_SHARE] = np.nan
    return rows.astype(np.float32)


def check(path: Path, model: Model) -> float:
    """Returns the largest difference in probability between the file and a `model` that has no rules.

    Raises `UserError` if the file does not run at each of `BATCH_SIZES`, or computes something else.
    """
    count, rng = sum(BATCH_SIZES), np.random.default_rng(0)
    if size := model.inputs.image_size:
        inputs = draw_pictures(count, size, rng)
    else:
        statistics = model.variables["scaling"]
        inputs = draw_rows(count, np.asarray(statistics["shift"]), np.asarray(statistics["scale"]), rng)
    probabilities, logits = _run(path, np.split(inputs, np.cumsum(BATCH_SIZES)[:-1]))

    scores = model.scores(inputs)
    wanted_logits = model.calibration.logits(scores)
    difference = float(np.abs(probabilities - model.probabilities(scores)).max())
    if not (difference <= TOLERANCE and np.allclose(logits, wanted_logits, **_LOGIT_TOLERANCE)):  # type: ignore[arg-type]
        raise UserError(
            f"The exported graph differs from the model, by up to {difference:.2g} in probability and "
            f"{np.abs(logits - wanted_logits).max():.2g} in logit, so no file is written. "
            "`pclp serve` and `pclp predict` run the model itself."
        )
    return difference


def _run(path: Path, batches: list[np.ndarray]) -> list[np.ndarray]:
    """Returns each output of the file, over all `batches`."""
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        results = [session.run(None, {session.get_inputs()[0].name: batch}) for batch in batches]
    except Exception as error:  # Its errors share no other base.
        raise UserError(f"ONNX Runtime cannot run the exported graph, so no file is written. {error}") from error
    return [np.concatenate(output) for output in zip(*results, strict=True)]
