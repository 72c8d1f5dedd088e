"""The page's exports: the table of all tags, and XMP sidecars. A person's answers override the model's."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.errors import UserError
from pclp_jax.labelling.collection import PictureCollection
from pclp_jax.labelling.trainer import FitSnapshot
from pclp_jax.outputs import predictions, tables, xmp
from pclp_jax.outputs.predictions import Tagged

_PROBLEMS_SHOWN = 5


def write_table(path: Path, collection: PictureCollection, fit: FitSnapshot) -> None:
    """Writes a row for each picture, laid out as a run's all_labels.csv. An entry that nobody knows is blank."""
    header = predictions.header_of_all(fit.snapshot.names, ["file"])
    tables.check(path, len(collection), len(header))
    tables.write(path, header, _rows(collection, fit))


def _rows(collection: PictureCollection, fit: FitSnapshot) -> Iterator[Sequence[Any]]:
    for labels, each in zip(fit.stated, _tagged(collection, fit), strict=True):
        unknown, blank = np.isnan(labels), np.isnan(each.probabilities)
        cells = [None if np.isnan(value) else value for value in each.probabilities.tolist()]
        if blank.all():
            yield [each.name, None, None, None, *cells, None]
        else:
            as_given = np.array_equal(labels, each.probabilities, equal_nan=True)  # A rule may have overruled one.
            source = "given" if as_given else "predicted" if unknown.all() else "completed"
            tags = each.tags + [f"{fit.snapshot.names[j]}?" for j in np.flatnonzero(blank)]
            yield [each.name, source, tags or tables.NO_TAGS, None, *cells, each.as_written]


def write_sidecars(collection: PictureCollection, fit: FitSnapshot, predicted: bool) -> dict[str, Any]:
    """Adds each picture's given tags to its sidecar, and with `predicted` the model's. One failure stops no other."""
    written, problems = 0, []
    constraints = fit.trained.model.prior.rules if fit.trained else None
    for path, each in zip(collection.paths, _tagged(collection, fit), strict=True):
        tags = each.tags if predicted else each.given
        try:
            if tags and path.exists():
                guessed = set(tags) - set(each.given)
                if xmp.add_keywords(path, tags, guessed, constraints, fit.snapshot.names, each.unanswered):
                    written += 1
        except (UserError, OSError) as error:
            problems.append(str(error))
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [f"{len(problems) - _PROBLEMS_SHOWN} more could not be written."]
    return {"written": written, "problems": problems}


def _tagged(collection: PictureCollection, fit: FitSnapshot) -> Iterator[Tagged]:
    """Yields every picture in order. One that the model has not scored has its labels for probabilities."""
    labels, is_scored = fit.stated, ~np.isnan(fit.probabilities).any(axis=1)
    rows = np.flatnonzero(is_scored)
    guessed = fit.trained and predictions.tag_rows(fit.trained.model, collection.names, fit.probabilities, rows, labels)
    for name, given, scored in zip(collection.names, labels, is_scored, strict=True):
        if guessed and scored:
            yield next(guessed)
        else:
            yield predictions.example(fit.snapshot.names, name, given, given == 1, given)
