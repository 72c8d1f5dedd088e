"""What leaves the page: the table of all tags, XMP sidecars and the model. All three come from one `Export`."""

import collections
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.errors import UserError
from pclp_jax.labelling.collection import Collection
from pclp_jax.labelling.trainer import FitSnapshot
from pclp_jax.model import Model
from pclp_jax.outputs import predictions, tables, xmp
from pclp_jax.outputs.predictions import Tagged
from pclp_jax.readers import provenance

_PROBLEMS_SHOWN = 5


class Export:
    """The tags of every example: a person's answers, and the model's guesses for what nobody was asked.

    Args:
      precision: the share of each tag's guesses that must be right, or 0 for the model's own thresholds.
      only_checked: whether to withhold the guesses for tags that lack a yes or a no.
    """

    def __init__(self, collection: Collection, fit: FitSnapshot, precision: float, only_checked: bool) -> None:
        self._collection, self._fit, self._snapshot = collection, fit, fit.snapshot
        self._precision, self._only_checked = precision, only_checked

    @functools.cached_property
    def model(self) -> Model | None:
        """The model with the thresholds that were asked for, or None if there is none yet."""
        trained = self._fit.trained
        return trained.limited(self._snapshot.labels, self._precision, self._only_checked).model if trained else None

    def summary(self) -> dict[str, Any]:
        """Returns how many tags would be written, and for each tag why its guesses are withheld, if they are."""
        given, guessed = collections.Counter[str](), collections.Counter[str]()
        for each in self._tagged():
            given.update(name for name in each.tags if name in each.given)
            guessed.update(name for name in each.tags if name not in each.given)
        tags = [
            {"id": tag.id, "given": given[tag.name], "guessed": guessed[tag.name], "withheld": self._why_withheld(j)}
            for j, tag in enumerate(self._snapshot.tags)
        ]
        totals = {"given": given.total(), "guessed": guessed.total(), "unsure": int(self._snapshot.unsure.sum())}
        return {**totals, "tags": tags}

    def _why_withheld(self, column: int) -> str | None:
        if self.model and self.model.thresholds[column] < 1:
            return None
        if not self._snapshot.is_checked[column]:
            return "unchecked"
        return "precision" if self._fit.trained and self._fit.trained.is_learned[column] else "unlearned"

    def write_table(self, path: Path) -> None:
        """Writes a row for each example, laid out as a run's all_labels.csv. An entry that nobody knows is blank."""
        inputs = self._collection.inputs
        titles = predictions.header_of_all(self._snapshot.names, [inputs.name_column])
        header, rows = tables.with_texts(titles, self._rows(), inputs.all_texts() or None)
        tables.check(path, len(self._collection), len(header))
        tables.write(path, header, rows)

    def _rows(self) -> Iterator[Sequence[Any]]:
        names, unchecked = self._snapshot.names, np.flatnonzero(~self._snapshot.is_checked).tolist()
        withheld = [j for j in unchecked if self._why_withheld(j)]
        for labels, unsure, each in zip(self._fit.stated, self._snapshot.unsure, self._tagged(), strict=True):
            values, cells = each.probabilities.copy(), list[Any](each.cells())
            if np.isnan(values).all() and not unsure.any():
                yield [each.name, None, None, None, *cells, None]
                continue
            for j in withheld:
                if 0 < values[j] < 1 and names[j] not in each.tags:
                    cells[j], values[j] = provenance.NOT_CHECKED, np.nan
            if np.isnan(labels).all():
                source = "predicted"
            else:  # A rule may have overruled a label.
                source = "given" if np.array_equal(labels, values, equal_nan=True) else "completed"
            on_trust = [names[j] for j in unchecked if names[j] in each.tags and 0 < values[j] < 1]
            as_written = provenance.with_unchecked(each.as_written, on_trust)
            yield [each.name, source, each.listed(names), None, *cells, as_written]

    def write_sidecars(self, predicted: bool) -> dict[str, Any]:
        """Updates each sidecar with the answers, and with `predicted` the guesses. One failure stops no other."""
        if self._collection.inputs.has_texts:
            raise UserError("XMP sidecars are for pictures. Download the table of all tags instead.")
        written, problems = 0, []
        for row, each in enumerate(self._tagged()):
            try:
                if self._write_sidecar(row, each, predicted):
                    written += 1
            except UserError as error:
                problems.append(f"{each.name}: {error}")
        return {"written": written, "failed": len(problems), "problems": problems[:_PROBLEMS_SHOWN]}

    def _write_sidecar(self, row: int, each: Tagged, predicted: bool) -> bool:
        """Returns whether the sidecar changed."""
        snapshot, path, tags = self._snapshot, self._collection.paths[row], each.tags if predicted else each.given
        if not os.path.isfile(path):  # noqa: PTH113, which raises no error.
            if tags:
                raise UserError("the picture is missing.")
            return False
        unsure = list(itertools.compress(snapshot.names, snapshot.unsure[row]))
        denied = [name for name in itertools.compress(snapshot.names, self._fit.stated[row] == 0) if name not in tags]
        is_scored = not np.isnan(self._fit.probabilities[row]).any()
        update = xmp.Update(
            given=[tag for tag in tags if tag in each.given],
            guessed=[tag for tag in tags if tag not in each.given],
            judged=snapshot.names if predicted and is_scored else (),
            retracted=[*snapshot.former_names, *denied, *unsure],
            unanswered=each.unanswered,
            unsure=unsure,
            rules=self.model.prior.rules if self.model else None,
            classes=snapshot.names,
        )
        return xmp.write(path, update) is not None

    def save_model(self, folder: Path) -> None:
        """Saves the model, with the thresholds that were asked for."""
        if self.model is None:
            raise UserError("There is no model yet. It needs the first features, and a tag with both a yes and a no.")
        self.model.save(folder)

    def _tagged(self) -> Iterator[Tagged]:
        """Yields every picture in order. One that the model has not scored has its labels for probabilities."""
        fit, names, unsure = self._fit, self._collection.names, self._snapshot.unsure
        labels, is_scored = fit.stated, ~np.isnan(fit.probabilities).any(axis=1)
        rows = np.flatnonzero(is_scored)
        guessed = self.model and predictions.tag_rows(self.model, names, fit.probabilities, rows, labels, unsure)
        for name, given, scored in zip(names, labels, is_scored, strict=True):
            if guessed and scored:
                yield next(guessed)
            else:
                yield predictions.example(self._snapshot.names, name, given, given == 1, given)
