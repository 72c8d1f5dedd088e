"""A run's curves: metrics.jsonl, and the same as TensorBoard events."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any

from pclp_jax import _files

_EVENTS = "events.out.tfevents.{}.pclp"


class MetricsLog:
    """The metrics that a run logs. With no folder, they are kept in memory alone."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._exported = 0
        self.points: list[dict[str, Any]] = []
        if folder and (folder / "metrics.jsonl").exists():
            for line in (folder / "metrics.jsonl").read_text(errors="replace").splitlines():
                with contextlib.suppress(ValueError, RecursionError):  # A kill can cut the last line short.
                    self.points.append(json.loads(line))
        self._rewrite()

    def rewind(self, stage: str, step: int) -> None:
        """Forgets what a stage logged after the step from which it resumes."""
        kept = [point for point in self.points if point["stage"] != stage or point["step"] <= step]
        if len(kept) < len(self.points):
            self.points, self._exported = kept, 0
            self._rewrite()

    def add(self, stage: str, step: int, values: dict[str, float]) -> None:
        self.points.append({"stage": stage, "step": step, **values})
        if self._folder:
            with (self._folder / "metrics.jsonl").open("a") as stream:
                stream.write(json.dumps(self.points[-1]) + "\n")

    def values(self, name: str) -> list[float]:
        """The values of one metric, through all stages."""
        return [point[name] for point in self.points if name in point]

    def export(self) -> None:
        """Writes the points that TensorBoard does not have yet, as one more events file.

        A running TensorBoard follows new files in the order of their names, and never rereads one that was
        replaced. A resumed run starts the series of files anew, so no step that was made again shows twice.
        """
        if not self._folder or self._exported == len(self.points):
            return
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter
        from tensorboardX.summary import scalar

        outdated = [] if self._exported else list(self._folder.glob(_EVENTS.format("*")))
        # TensorBoard would read a scratch file too, if its name held "tfevents".
        scratch = self._folder / ".events.partial"
        writer = RecordWriter(str(scratch))
        for point in self.points[self._exported :]:
            for name in point.keys() - {"stage", "step"}:
                summary = scalar(f"{point['stage']}/{name}", point[name])
                writer.write(Event(wall_time=time.time(), step=point["step"], summary=summary).SerializeToString())
        writer.close()
        scratch.replace(self._folder / _EVENTS.format(time.time_ns()))
        self._exported = len(self.points)
        for path in outdated:
            path.unlink()

    def _rewrite(self) -> None:
        if self._folder:
            _files.write_text(self._folder / "metrics.jsonl", "".join(json.dumps(p) + "\n" for p in self.points))
