"""The command `pclp evaluate`, which scores a saved model on rows that it has not learned from."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from pclp_jax import model, pipeline
from pclp_jax._progress import ProgressMeter
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import Options, for_model
from pclp_jax.runs import identity
from pclp_jax.runs.predict import reading_options
from pclp_jax.store import model_files
from pclp_jax.store.migrations.models import infer_seen

_BLOCK = 1024  # The rows between two steps of the progress bar.

log = logging.getLogger("pclp_jax")


def evaluate(model_path: str, input_path: str, *, allow: Sequence[str] = (), **reading: Any) -> dict[str, Any]:
    """Scores a model on the test rows of `input_path`, or else on its other labelled rows.

    Rows whose labels the model learned from are left out, with their copies and their groups. `allow` and
    `reading` are as for `predict`.
    """
    fitted = model.load(model_path, allow)
    dataset = _read(fitted, input_path, reading_options(fitted, reading))
    parts = [dataset.test] if dataset.test else [part for part in (dataset.train, dataset.val) if part]
    if not parts:
        raise UserError(f"{reading.get('labels') or input_path} has no labelled rows to score.")
    if fitted.seen is None:
        run = identity.record_if_ours(model_files.find(model_path).resolve().parent)
        fitted = dataclasses.replace(fitted, seen=infer_seen(run, input_path, dataset))
    new, left_out = list[Split](), list[str]()
    for part in parts:
        seen = fitted.has_seen(part)
        new += [part.take(rows) for rows in np.split(np.flatnonzero(~seen), range(_BLOCK, (~seen).sum(), _BLOCK))]
        left_out += part.take(np.flatnonzero(seen)).names
    targets = np.concatenate([block.labels for block in new])
    if not len(targets):
        raise UserError(
            f"The model learned from all {len(left_out)} labelled rows of {input_path}, or from copies of them or "
            "their groups, so they give no score. Give rows that it has not seen, or train with data.test_fraction. "
            "The run's own results.json has its cross-validated scores."
        )
    log.info("%d %s rows are scored.", len(targets), "test" if dataset.test else "labelled")
    if left_out:
        log.info(
            "%d are left out, since the model learned from them, from copies of them or from their groups: %s.",
            *(len(left_out), format_list(left_out, 4)),
        )
    scores = []
    for block in ProgressMeter([block for block in new if block], "scoring"):
        fitted.encoder.keep_features(block.inputs)  # Other models are likely to be scored on the same rows.
        scores.append(fitted.scores(block.inputs))
    return pipeline.summarize(fitted, targets, np.concatenate(scores), left_out)


def _read(fitted: model.Model, path: str, options: Options) -> Dataset:
    """Reads the labelled rows, grouped by the column that grouped the model's own, unless the user names another."""
    dataset = for_model.labeled(path, options)
    column = fitted.seen.group_column if fitted.seen else ""
    titles = [each.name for schema in dataset.schemas for each in schema.columns]
    if column and column in titles and not options.group_column:
        return for_model.labeled(path, dataclasses.replace(options, group_column=column))
    return dataset
