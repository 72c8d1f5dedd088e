"""The command `pclp predict`, which tags pictures, texts or rows with a saved model."""

import collections
import contextlib
import dataclasses
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from pclp_jax import _files, _parallel, model
from pclp_jax._progress import ProgressMeter
from pclp_jax._sharding import WHOLE, Shard
from pclp_jax.data.dataset import Split
from pclp_jax.data.locations import Location
from pclp_jax.data.pictures import Pictures
from pclp_jax.encoders import data_parallel
from pclp_jax.errors import UserError
from pclp_jax.ops.devices import is_main_process
from pclp_jax.outputs import predictions, progress, xmp
from pclp_jax.outputs.destination import Destination
from pclp_jax.outputs.predictions import Tagged
from pclp_jax.readers import Options, bulk, label_files
from pclp_jax.store import model_files

log = logging.getLogger("pclp_jax")


def reading_options(fitted: model.Model, reading: Mapping[str, Any]) -> Options:
    """Returns how input for this model is read. `reading` has the fields of `ReadingSettings` that the user set."""
    inputs = fitted.inputs
    keys = {"index_base": inputs.index_base, **reading}
    return Options(
        classes=fitted.classes, columns=inputs.columns, width=inputs.width, takes=fitted.encoder.takes, **keys
    )


def predict(
    model_path: str,
    input_path: str,
    output: str | None,
    *,
    joint: bool = False,
    precision: float | None = None,
    sidecars: bool = False,
    rewrite: bool = False,
    shard: Shard = WHOLE,
    keep_features: bool = False,
    allow: Sequence[str] = (),
    **reading: Any,
) -> dict[str, Any]:
    """Tags pictures, texts or rows, a block at a time. A picture that cannot be read is named, and gets no row.

    What a call that was stopped had scored is not scored again. In a `jax.distributed` job, each process scores its
    share of the pictures and the first one writes.

    Args:
      model_path: a model's folder, or its workdir.
      input_path: anything that `bulk.open_input` reads.
      output: the path or address of the table to write, in the format that its ending names.
      joint: whether to give each example its likeliest whole set of tags.
      precision: the share of each class's tags that must be right. See `Model.at_precision`.
      sidecars: whether to add the tags to an XMP file beside each picture.
      rewrite: whether those tags replace every model's earlier guesses, and return where they were removed.
      shard: the part of the examples to tag.
      keep_features: whether to put the pictures' features in the cache, for other models with this backbone.
      allow: the user's own code that the model may import, as module:name.
      **reading: keys of the config section `data`. `labels` names labels that are known, and are kept.
    """
    if joint and precision is not None:
        raise UserError("--precision sets each class's threshold, and --joint uses no thresholds. Give one of them.")
    model_hash, fitted = model_files.digest(model_path), model.load(model_path, allow)
    if sidecars and fitted.encoder.takes is not Pictures:
        raise UserError(
            f"--xmp writes beside each picture, and the input of a model of {fitted.encoder.takes.kind} has no "
            "picture files. Use --output."
        )
    if precision is not None:
        fitted = fitted.at_precision(precision)
    options = reading_options(fitted, reading)
    stream = bulk.open_input(input_path, options)
    count = stream.count(shard)
    destination = Destination.parse(output, shard) if output else None
    if destination:
        inputs = [Path(input_path).expanduser(), *label_files(options.labels)]
        destination.check(count or 0, len(predictions.header(fitted)), inputs)

    writer = xmp.SidecarWriter(fitted, rewrite) if sidecars and is_main_process() else None
    with (
        _progress(destination, input_path, shard, model_hash, len(fitted.classes)) as saved,
        ProgressMeter(desc="predicting", total=count, disable=not is_main_process()) as bar,
    ):
        job = _Job(fitted, saved, bar, joint, keep_features, has_known=bool(options.labels))

        def examples() -> Iterator[Tagged]:
            for block in stream.blocks(shard):
                if sidecars and not block.inputs.paths:
                    raise UserError(
                        f"--xmp writes beside each picture, and {input_path} has no picture files on this machine."
                    )
                for row, example in job.tag(block):
                    yield writer.add(Path(block.inputs.paths[row]), example) if writer else example
            # A shard may well have no examples, and a process but the first has none that were resumed.
            if not job.rows and (job.skipped or shard == WHOLE) and is_main_process():
                raise UserError(f"No example of {input_path} could be read.")

        if destination and is_main_process():
            predictions.write(table := saved.scratch / destination.place.name, fitted, examples())
            destination.store(table)
        else:
            collections.deque(examples(), maxlen=0)

    summary: dict[str, Any] = {"output": str(destination.path or destination.place) if destination else None}
    summary |= {"rows": job.rows, "skipped": [*job.skipped, *filter(shard.holds, stream.left_out)]}
    if job.resumed:
        summary["resumed"] = job.resumed
    if fitted.withheld or precision is not None:
        summary["withheld"] = list(fitted.withheld)
    if writer:
        summary |= writer.summary()
    if options.labels:
        summary["rule_breaches"] = job.breaches
        if job.breaches:
            log.warning("The known labels break a rule %d time(s). The output obeys the rule.", len(job.breaches))
    return summary


@contextlib.contextmanager
def _progress(
    destination: Destination | None, input_path: str, shard: Shard, model_hash: str, classes: int
) -> Iterator[progress.Progress]:
    """Yields the job's progress. It lies beside a local output, which outlasts a container, and else in the cache."""
    if destination and destination.path:
        folder, job = destination.path.parent, destination.path.name
    else:
        folder = _files.cache_root() / "progress"
        job = (
            str(destination.place)
            if destination
            else f"the sidecars of {Location.parse(input_path).path}, shard {shard}"
        )
    with contextlib.ExitStack() as stack:
        try:
            _files.check_writable(folder, "Set PCLP_CACHE to another folder.")
            is_kept = is_main_process()
        except UserError as error:
            log.warning("If this prediction is stopped, it will start again: %s", error)
            is_kept = False
        folder = folder if is_kept else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        yield stack.enter_context(progress.kept_in(folder, job, model_hash, classes))


@dataclasses.dataclass
class _Job:
    """Tags blocks of examples, and counts what became of them.

    Attributes:
      saved: the probabilities of an earlier attempt, which gains the new ones.
      has_known: whether the blocks come with known labels.
      rows: the examples that were tagged.
      resumed: those among them that an earlier attempt had scored.
      skipped: the names of those that could not be read.
      breaches: the known labels that break the model's rules.
    """

    fitted: model.Model
    saved: progress.Progress
    bar: ProgressMeter
    joint: bool
    keep_features: bool
    has_known: bool
    rows: int = 0
    resumed: int = 0
    skipped: list[str] = dataclasses.field(default_factory=list)
    breaches: list[dict[str, str]] = dataclasses.field(default_factory=list)

    def tag(self, block: Split) -> Iterator[tuple[int, Tagged]]:
        """Yields each readable example of the block, with its position there."""
        if self.has_known:
            broken = self.fitted.prior.rules.breaches(block.labels, self.fitted.classes)
            self.breaches += [{"row": block.names[row], "rule": rule} for row, rule in broken]
        for part in _parallel.blocks(len(block), predictions.block_rows(self.fitted)):
            scored = self._probabilities(block.take(np.arange(part.start, part.stop)))
            if not scored:
                continue
            rows = [part.start + row for row in sorted(scored)]
            probabilities = np.array([scored[row] for row in sorted(scored)])
            names, known = [block.names[row] for row in rows], block.labels[rows] if self.has_known else None
            self.rows += len(rows)
            yield from zip(rows, predictions.tag(self.fitted, names, probabilities, known, self.joint), strict=True)

    def _probabilities(self, block: Split) -> dict[int, np.ndarray]:
        """Returns the probabilities of the block's readable examples, by position."""
        versions, distributed = block.inputs.versions(), jax.process_count() > 1
        scored = self.saved.find(versions)
        is_new = np.array([row not in scored for row in range(len(block))])
        if distributed:  # Only the first process has the earlier attempt, and all must score the same examples.
            data_parallel.require_same_count(len(block))
            is_new = multihost_utils.broadcast_one_to_all(is_new)
        self.resumed += len(scored)
        self.bar.update(len(scored))
        if not len(new := np.flatnonzero(is_new)):
            return scored
        inputs = block.inputs.take(new)
        if self.keep_features:
            self.fitted.encoder.keep_features(inputs, distributed)
        for row, result in zip(new.tolist(), self.fitted.stream(inputs, distributed), strict=True):
            if isinstance(result, str):
                log.warning("%s is skipped: %s.", block.names[row], result)
                self.skipped.append(block.names[row])
            else:
                scored[row] = result
                self.saved.add(versions[row], result)
            self.bar.update()
        self.saved.save()
        return scored
