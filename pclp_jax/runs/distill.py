"""The command `pclp distill`, which teaches a small model a saved model's tags."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pclp_jax import _files, model
from pclp_jax._progress import ProgressMeter
from pclp_jax._sharding import WHOLE, Shard
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data.dataset import Split
from pclp_jax.encoders.frozen import FrozenEncoder
from pclp_jax.errors import UserError, format_list
from pclp_jax.methods.closed_form.selection import MOST_PICTURES
from pclp_jax.pipeline import distilling
from pclp_jax.readers import bulk
from pclp_jax.runs.predict import reading_options
from pclp_jax.store import model_files

STUDENT_SIZE = 196
"""The default of `backbone.image_size` for a student."""
_REPORT = "agreement.json"

log = logging.getLogger("pclp_jax")


def distill(
    model_path: str,
    input_path: str,
    output: Path,
    backbone: BackboneSettings,
    seed: int,
    *,
    allow: Sequence[str] = (),
    **reading: Any,
) -> dict[str, Any]:
    """Saves in `output` a model on `backbone` that gives the tags of the one at `model_path`, and returns a report.

    `input_path`, `allow` and `reading` are as for `predict`. Of very many pictures, a sample is used.
    """
    teacher = model.load(model_path, allow)
    if teacher.encoder.takes is not FrozenEncoder.takes:
        raise UserError(f"Only a model of pictures can be distilled, and this is one of {teacher.encoder.takes.kind}.")
    _check_output(output, model_files.find(model_path))
    stream = bulk.open_input(input_path, reading_options(teacher, reading))
    encoder = FrozenEncoder.from_settings(backbone)
    count = stream.count(WHOLE) or len(stream.names())
    sample = Shard(0, max(1, math.ceil(count / MOST_PICTURES)))
    if sample != WHOLE:
        log.info("One in %d of the %d pictures is used.", sample.total, count)

    def blocks() -> Iterator[Split]:
        with ProgressMeter(desc="teaching", total=stream.count(sample) or count // sample.total) as bar:
            for block in stream.blocks(sample):
                yield block
                bar.update(len(block))

    student, report = distilling.distill(teacher, encoder, blocks(), seed)
    student.save(output)
    _files.write_json(output / _REPORT, report)
    agreement = report["agreement"]
    log.info(
        "On %d held-out pictures, %s%% have the same tags from both models. That is agreement, not accuracy.",
        *(report["held_out"], agreement["same_tags"]),
    )
    if agreement["weak_classes"]:
        log.warning(
            "The two often differ on: %s. Do not rely on the small model for those. It needs many pictures that have "
            "each, among a few thousand in all.",
            format_list(agreement["weak_classes"], 20),
        )
    del agreement["tags"]  # With many classes their counts would bury the rest. The file has them.
    return {"output": str(output)} | report


def _check_output(output: Path, teacher: Path) -> None:
    """Refuses, before the work, to replace anything but an earlier student. A model may hold hours of labelling."""
    is_empty = not output.exists() or (output.is_dir() and not any(output.iterdir()))
    if not is_empty and (output.samefile(teacher) or not (output / _REPORT).is_file()):
        raise UserError(f"--output={output} exists, and is not an earlier student of this command. Name a new folder.")
    _files.check_writable(output.parent, "Name another --output.")
