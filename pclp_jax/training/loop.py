"""The one loop that runs every stage of every method."""

import contextlib
import functools
import io
import logging
import math
import signal
import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pclp_jax import _files, _parallel
from pclp_jax.data.sources import Source
from pclp_jax.errors import UserError
from pclp_jax.nets import inference
from pclp_jax.nets.network import Network, Variables
from pclp_jax.ops.devices import Devices, is_main_process
from pclp_jax.training import allocator, dispatch, progress
from pclp_jax.training.ahead import CompilerAhead
from pclp_jax.training.checkpoints import Checkpoints, Upgrade
from pclp_jax.training.metrics_log import MetricsLog
from pclp_jax.training.settings import TrainSettings
from pclp_jax.training.stage import Stage, State

LOG_EVERY = 10  # The dispatches between two readings of the metrics. A reading makes the host wait for the device.
_MOST_STEPS = 10**7  # The longest stage. Its plan is held in memory.

# Scores a network's variables on rows that the method does not train on.
Evaluator = Callable[[Network, Variables], float]

log = logging.getLogger("pclp_jax")


class Loop:
    """Runs a method's stages: the `Runner` of its `Task`.

    Args:
      settings: the config's section `train`.
      seed: the run's seed, from which each step's key comes.
      folder: where stages are checkpointed. With none, nothing is saved.
      workers: the processes that decode and augment pictures. 0 uses threads.
      upgrade: renames the arrays in a checkpoint of an earlier format.

    Attributes:
      validate: if set, each stage ends with the teacher of the epoch that it scores highest.
      monitor: if set, its score of the student and the teacher is logged after each epoch, and changes nothing.
      kept: with `validate`, for each stage the "step" whose weights were kept, and their "score".
      input_seconds: the seconds spent waiting for batches.
      stage_seconds: the seconds spent in stages.
    """

    def __init__(
        self,
        settings: TrainSettings,
        seed: int,
        folder: Path | None = None,
        workers: int = 0,
        upgrade: Upgrade | None = None,
    ) -> None:
        self.settings, self.seed, self.folder, self.workers, self.upgrade = settings, seed, folder, workers, upgrade
        self.mesh = Devices()
        self.metrics_log = MetricsLog(folder if is_main_process() else None)
        self.validate: Evaluator | None = None
        self.monitor: Evaluator | None = None
        self.kept: dict[str, dict[str, Any]] = {}
        self.input_seconds = self.stage_seconds = 0.0
        self._arrays: dict[str, dict[str, np.ndarray]] = {}
        self.ahead = CompilerAhead(settings, self.mesh)

    @property
    def devices(self) -> int:
        return self.mesh.count

    def score(
        self, network: Network, variables: Variables, source: Source, rows: np.ndarray, output: str = "logits"
    ) -> np.ndarray:
        return inference.score(network, variables, source, rows, self.mesh, output)

    def remember(self, name: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        if name in self._arrays:
            return self._arrays[name]
        path, arrays = self.folder and self.folder / "checkpoints" / f"{name}.npz", None
        if path and path.exists():
            try:
                with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as stored:
                    arrays = dict(stored)
            except (zipfile.BadZipFile, ValueError, EOFError):
                log.warning("%s is damaged, so it is computed again.", path)
        if self.mesh.any(arrays is None)[0] or arrays is None:
            arrays = compute()
            if path and is_main_process():
                with _files.atomic(path) as scratch:
                    np.savez(scratch, allow_pickle=False, **arrays)
        return self._arrays.setdefault(name, arrays)

    def compile_ahead(self, name: str, stand_in: Callable[[], Stage]) -> None:
        has_begun = self.folder is not None and (self.folder / "checkpoints" / name).exists()
        if not has_begun:
            self.ahead.start(name, stand_in)

    def run(self, stage: Stage) -> State:
        if (steps := stage.batches.steps(stage.epochs)) > _MOST_STEPS:
            raise UserError(
                f"The stage {stage.name!r} would take {steps:,} steps, and {_MOST_STEPS:,} are the most. Lower its "
                f"{stage.epochs:g} epochs, or raise its batch."
            )
        began = time.monotonic()
        folder = self.folder and self.folder / "checkpoints" / stage.name
        checkpoints = Checkpoints(folder, self.mesh, self.upgrade) if folder else None
        with contextlib.closing(checkpoints) if checkpoints else contextlib.nullcontext():
            try:
                state = _StageRun(self, stage, checkpoints).finish()
            except BaseException:
                self.ahead.cancel()
                raise
        self.stage_seconds += time.monotonic() - began
        return state


class _StageRun:
    """One stage under way: its step number, its state, and the best weights so far."""

    def __init__(self, loop: Loop, stage: Stage, checkpoints: Checkpoints | None) -> None:
        self.loop, self.stage, self.checkpoints, self.mesh = loop, stage, checkpoints, loop.mesh
        self.validate = loop.validate
        best = {"score": np.float32(-np.inf), "average": stage.state.learner.average} if self.validate else {}
        restored = checkpoints and checkpoints.restore({"state": stage.state, "best": best})
        self.step, tree = restored or (0, self.mesh.replicate({"state": stage.state, "best": best}))
        self.state, self.best = tree["state"], tree["best"]
        self.saved_step, self.saved_at = self.step, time.monotonic()
        self.pending_metrics: list[tuple[int, Any]] = []
        loop.metrics_log.rewind(stage.name, self.step)

    def finish(self) -> State:
        todo = [steps for steps in dispatch.plan(self.stage.batches, self.stage.epochs) if steps.stop > self.step]
        if todo:
            if self.step:
                log.info("Resuming %s at step %d.", self.stage.name, self.step)
            if self.checkpoints:
                self.checkpoints.check_room((self.state, self.best))
                if is_main_process():
                    progress.log_stage(self.stage, self.mesh)
            todo[0] = range(self.step, todo[0].stop)
            with _deferred_signals(self.checkpoints is not None) as signals:
                self._train(todo, signals)
        if self.validate:
            self.loop.kept[self.stage.name] = self._kept()
            return self.state._replace(learner=self.state.learner._replace(average=self.best["average"]))
        return self.state

    def _kept(self) -> dict[str, Any]:
        """The step and the score of the best weights. Step 0, the starting weights, has no point in the log."""
        score = np.asarray(self.best["score"])
        points = [point for point in self.loop.metrics_log.points if point["stage"] == self.stage.name]
        steps = [point["step"] for point in points if np.float32(point.get("validation", np.nan)) == score]
        return {"step": max(steps, default=0), "score": float(score) if np.isfinite(score) else None}

    def _train(self, todo: list[range], signals: list[int]) -> None:
        stage, settings, mesh = self.stage, self.loop.settings, self.mesh
        length, total = stage.batches.steps_per_epoch, todo[-1].stop
        program = None
        seed = np.uint32(zlib.crc32(f"{self.loop.seed} {stage.name}".encode()))
        is_fixed = stage.batches.source.is_fixed
        loader = functools.partial(dispatch.load, stage.batches, mesh.share(stage.batches.size))
        # Vectors need no thread: their next batch is made while the device works on this one.
        threads, processes = (0, 0) if is_fixed else (_parallel.THREADS, self.loop.workers)
        batches = _parallel.prefetch(loader, todo, threads=threads, processes=processes)
        bar = progress.ProgressBar(stage.name, self.step, total, shown=is_main_process(), at_once=not is_fixed)
        with bar, contextlib.closing(batches):
            if self.step == 0:
                self._select()
            for number, steps in enumerate(todo, 1):
                if stage.refresh and self.step % length == 0:
                    memory = stage.refresh(self.state, self.step // length)
                    self.state = self.state._replace(memory=mesh.replicate(memory))
                asked = time.monotonic()
                batch = mesh.shard(next(batches), axis=1)
                self.loop.input_seconds += time.monotonic() - asked
                if program is None:
                    self.loop.ahead.wait(stage.name)
                    options = settings.deterministic, total <= settings.quick_compile
                    program = dispatch.compiled(stage.step, mesh.replicated, self.state, batch, *options)
                    bar.compiled()
                self.state, metrics = program(self.state, batch, seed, np.int32(self.step), np.int32(len(steps)))
                self.step = steps.stop
                if self.pending_metrics:
                    # One dispatch stays in flight, so the device never idles and batches do not pile up.
                    jax.block_until_ready(self.pending_metrics[-1][1])
                self.pending_metrics.append((len(steps), metrics))
                bar.update(len(steps))

                ended = self.step % length == 0 or self.step == total
                pause = ended or number % LOG_EVERY == 0
                if pause or mesh.processes == 1:
                    due = time.monotonic() - self.saved_at >= settings.checkpoint_seconds
                    stop, save = mesh.any(bool(signals), self.checkpoints is not None and (due or self.step == total))
                    if pause or stop or save:
                        bar.set_postfix(loss=f"{self._log(ended):.4g}", refresh=False)
                    if stop or save:
                        self._save()
                    if stop:
                        raise KeyboardInterrupt(*signals[:1])

    def _log(self, epoch_ended: bool) -> float:
        counts, sums = zip(*jax.device_get(self.pending_metrics), strict=True)
        values = {name: float(sum(part[name] for part in sums)) / sum(counts) for name in sums[0]}
        self.pending_metrics = []
        if not all(map(math.isfinite, values.values())):
            raise self._diverged()
        if epoch_ended:
            values |= self._select()
            if monitor := self.loop.monitor:
                student_and_teacher = self.state.learner.variables, self.state.learner.average
                values["test_mAP"] = max(monitor(self.stage.network, each) for each in student_and_teacher)
        self.loop.metrics_log.add(self.stage.name, self.step, values)
        return values["loss"]

    def _select(self) -> dict[str, float]:
        if not self.validate:
            return {}
        score = self.validate(self.stage.network, self.state.learner.average)
        if np.float32(score) >= np.asarray(self.best["score"]):
            self.best = self.mesh.replicate({"score": np.float32(score), "average": self.state.learner.average})
        return {"validation": score}

    def _save(self) -> None:
        assert self.checkpoints is not None
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(self.state))):
            raise self._diverged()
        self.checkpoints.save(self.step, {"state": self.state, "best": self.best})
        self.loop.metrics_log.export()
        allocator.release()  # Saving leaves gaps in the heap that are too small for a step's scratch space.
        self.saved_step, self.saved_at = self.step, time.monotonic()

    def _diverged(self) -> UserError:
        kept = f" The checkpoint of step {self.saved_step} is kept." if self.saved_step else ""
        return UserError(
            f"The loss is not finite by step {self.step} of the stage {self.stage.name!r}.{kept} "
            "Lower train.rate and train.head_rate, in a new workdir."
        )


@contextlib.contextmanager
def _deferred_signals(wanted: bool) -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the loop can save first. A second one is not deferred."""
    received: list[int] = []
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, _: Any) -> None:
        if received:
            raise KeyboardInterrupt(number)
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt(received[0])
