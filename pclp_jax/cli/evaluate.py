"""`pclp evaluate`, which scores a saved model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pclp_jax import model, pipeline
from pclp_jax.cli.predict import readable, reading_options
from pclp_jax.data.readers import for_model
from pclp_jax.errors import UserError


def evaluate(model_path: str, input_path: str, *, allow: Sequence[str] = (), **reading: Any) -> dict[str, Any]:
    """Scores a model on the test rows of `input_path`, or else on all its labelled rows. See `predict`."""
    fitted = model.load(model_path, allow)
    dataset = for_model.labeled(input_path, reading_options(fitted, reading))
    rows = dataset.test or dataset.train or dataset.val
    if not rows:
        raise UserError(f"{reading.get('labels') or input_path} has no labelled rows to score.")
    probabilities = [row for _, row in readable(fitted, rows, [])]
    if len(probabilities) < len(rows):
        raise UserError(f"Some pictures of {input_path} cannot be read, so there is no score.")
    return pipeline.summarize(fitted, rows.labels, np.array(probabilities))
