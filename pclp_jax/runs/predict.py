"""The command `pclp predict`, which tags pictures or rows with a saved model."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from pclp_jax import model
from pclp_jax.data import discovery
from pclp_jax.data.dataset import Split
from pclp_jax.errors import UserError
from pclp_jax.ops.devices import is_main_process
from pclp_jax.outputs import overwrite, predictions, tables, xmp
from pclp_jax.outputs.predictions import Tagged
from pclp_jax.readers import Options, for_model, label_files

log = logging.getLogger("pclp_jax")


def reading_options(fitted: model.Model, reading: Mapping[str, Any]) -> Options:
    """Returns how input for this model is read. `reading` has the fields of `ReadingSettings` that the user set."""
    inputs = fitted.inputs
    keys = {"index_base": inputs.index_base, **reading}
    return Options(classes=fitted.classes, columns=inputs.columns, width=inputs.width, **keys)


def _readable(fitted: model.Model, rows: Split, skipped: list[str]) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each row's number and probabilities. A picture that cannot be read joins `skipped` instead."""
    results = fitted.stream(rows.inputs, distributed=jax.process_count() > 1)
    results = tqdm(results, "predicting", len(rows), delay=2, mininterval=1, disable=not is_main_process())
    for row, result in enumerate(results):
        if isinstance(result, str):
            log.warning("%s is skipped: %s.", rows.names[row], result)
            skipped.append(rows.names[row])
        else:
            yield row, result


def predict(
    model_path: str,
    input_path: str,
    output: Path | None,
    *,
    joint: bool = False,
    precision: float | None = None,
    sidecars: bool = False,
    allow: Sequence[str] = (),
    **reading: Any,
) -> dict[str, Any]:
    """Tags pictures or rows. A picture that cannot be read is named, and gets no row.

    In a job of several processes, each scores its share of the pictures and the first one writes.

    Args:
      model_path: a model's folder, or its workdir.
      input_path: a picture, a folder or a table.
      output: the table to write, in the format that its ending names.
      joint: whether to give each example its likeliest whole set of tags.
      precision: the share of each class's tags that must be right. See `Model.at_precision`.
      sidecars: whether to add the tags to an XMP file beside each picture.
      allow: the user's own code that the model may import, as module:name.
      **reading: keys of the config section `data`. `labels` names labels that are known, and are kept.
    """
    if joint and precision is not None:
        raise UserError("--precision sets each class's threshold, and --joint uses no thresholds. Give one of them.")
    fitted = model.load(model_path, allow)
    if precision is not None:
        fitted = fitted.at_precision(precision)
    options = reading_options(fitted, reading)
    rows = for_model.with_known(input_path, options) if options.labels else for_model.inputs(input_path, options)
    pictures = list(map(Path, rows.inputs.paths))
    if sidecars and not pictures:
        raise UserError(f"--xmp writes a file beside each picture, and {input_path} holds no picture files.")
    if output:
        tables.check(output, len(rows), len(predictions.header(fitted)))
        overwrite.check(output, [Path(input_path).expanduser(), *label_files(options.labels), *pictures])

    skipped: list[str] = []
    examples = _tagged(fitted, rows, bool(options.labels), joint, skipped)
    writer = _SidecarWriter(fitted, dict(zip(rows.names, pictures, strict=False)))
    if sidecars and is_main_process():
        examples = map(writer.add, examples)
    if output and is_main_process():
        with overwrite.keeping_edits(output) as scratch:
            predictions.write(scratch, fitted, examples)
    else:
        for _ in examples:
            pass
    place = Path(input_path).expanduser()
    unread = discovery.scan(place, options.exclude).unread if pictures and place.is_dir() else {}
    summary: dict[str, Any] = {"output": str(output) if output else None}
    summary |= {"rows": len(rows) - len(skipped), "skipped": [*skipped, *unread]}
    if fitted.withheld or precision is not None:
        summary["withheld"] = list(fitted.withheld)
    if sidecars:
        summary |= {"sidecars": writer.written, "sidecars_skipped": writer.skipped}
    if options.labels:
        summary["rule_breaches"] = _breaches(fitted, rows)
    return summary


def _breaches(fitted: model.Model, rows: Split) -> list[dict[str, str]]:
    """Returns the known labels that break the model's rules."""
    broken = fitted.prior.rules.breaches(rows.labels, fitted.classes)
    if broken:
        log.warning("The known labels break a rule %d time(s). The output obeys the rule.", len(broken))
    return [{"row": rows.names[row], "rule": rule} for row, rule in broken]


def _tagged(fitted: model.Model, rows: Split, has_known: bool, joint: bool, skipped: list[str]) -> Iterator[Tagged]:
    results = _readable(fitted, rows, skipped)
    while block := list(itertools.islice(results, predictions.block_rows(fitted))):
        numbers, probabilities = map(np.array, zip(*block, strict=True))
        known = rows.labels[numbers] if has_known else None
        yield from predictions.tag(fitted, [rows.names[row] for row in numbers], probabilities, known, joint)
    if len(skipped) == len(rows):
        raise UserError("No picture of the input could be read.")


@dataclasses.dataclass
class _SidecarWriter:
    """Writes keywords beside `pictures`, given by name. One sidecar that cannot be written does not stop the rest."""

    fitted: model.Model
    pictures: Mapping[str, Path]
    written: int = 0
    skipped: list[str] = dataclasses.field(default_factory=list)

    def add(self, example: Tagged) -> Tagged:
        picture, guessed = self.pictures[example.name], set(example.tags) - set(example.given)
        try:
            rules, classes = self.fitted.prior.rules, self.fitted.classes
            sidecar = xmp.add_keywords(picture, example.tags, guessed, rules, classes, example.unanswered)
            if sidecar is not None:
                self.written += 1
        except (UserError, OSError) as error:
            log.warning("%s gets no keywords: %s", example.name, error)
            self.skipped.append(example.name)
        return example
