"""A run's curves: metrics.jsonl, and the same as TensorBoard events."""

import contextlib
import json
from pathlib import Path
from typing import Any

from pclp_jax import files


class Curves:
    """With no folder, they are kept in memory alone."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self.points: list[dict[str, Any]] = []
        if folder and (folder / "metrics.jsonl").exists():
            for line in (folder / "metrics.jsonl").read_text(errors="replace").splitlines():
                with contextlib.suppress(ValueError):  # A kill can cut the last line short.
                    self.points.append(json.loads(line))
        self._rewrite()

    def rewind(self, stage: str, step: int) -> None:
        """Forgets what a stage logged after the step from which it resumes."""
        self.points = [point for point in self.points if point["stage"] != stage or point["step"] <= step]
        self._rewrite()

    def add(self, stage: str, step: int, values: dict[str, float]) -> None:
        self.points.append({"stage": stage, "step": step, **values})
        if self._folder:
            with (self._folder / "metrics.jsonl").open("a") as stream:
                stream.write(json.dumps(self.points[-1]) + "\n")

    def values(self, name: str) -> list[float]:
        return [point[name] for point in self.points if name in point]

    def export(self) -> None:
        """Writes the events file anew, so that it never shows steps that a resumed run made again."""
        if not self._folder:
            return
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter
        from tensorboardX.summary import scalar

        with files.atomic(self._folder / "events.out.tfevents.0.pclp") as scratch:
            writer = RecordWriter(str(scratch))
            for point in self.points:
                for name in point.keys() - {"stage", "step"}:
                    summary = scalar(f"{point['stage']}/{name}", point[name])
                    writer.write(Event(step=point["step"], summary=summary).SerializeToString())
            writer.close()

    def _rewrite(self) -> None:
        if self._folder:
            files.write_text(self._folder / "metrics.jsonl", "".join(json.dumps(p) + "\n" for p in self.points))
