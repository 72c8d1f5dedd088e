"""The one loop that runs every stage of every method."""

import contextlib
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
from ml_collections import ConfigDict

from pclp_jax import files
from pclp_jax.data import stream
from pclp_jax.data.sources import Pixels, Source
from pclp_jax.errors import UserError
from pclp_jax.methods.base import Stage, State
from pclp_jax.nets.network import Network, Variables
from pclp_jax.training import allocator, announce, dispatch, scoring
from pclp_jax.training.checkpoints import Checkpoints
from pclp_jax.training.curves import Curves
from pclp_jax.training.devices import Devices, leads

LOG_EVERY = 10  # Dispatches. Reading the metrics makes the host wait for the device.
_MOST_STEPS = 10**7  # Of a stage. Its plan is held in memory.

# Scores a network's variables on rows that the method does not train on.
Judge = Callable[[Network, Variables], float]

log = logging.getLogger("pclp_jax")


class Diverged(UserError):
    """The loss or the weights are no longer finite."""


class Loop:
    """A `Runner`. With no folder, nothing is saved.

    Attributes:
      judge: if set, each stage ends with the teacher of the epoch that it scores highest.
      watch: if set, its score of the student and the teacher is logged after each epoch, and changes nothing.
      kept: with a judge, for each stage the "step" whose weights were kept, and their "score".
      waited: the seconds spent waiting for batches.
      trained: the seconds spent in stages.
    """

    def __init__(self, config: ConfigDict, folder: Path | None = None, devices: Devices | None = None) -> None:
        self.config, self.folder = config, folder
        self.mesh = devices or Devices()
        self.curves = Curves(folder if leads() else None)
        self.judge: Judge | None = None
        self.watch: Judge | None = None
        self.kept: dict[str, dict[str, Any]] = {}
        self.waited = self.trained = 0.0
        self._remembered: dict[str, dict[str, np.ndarray]] = {}

    @property
    def devices(self) -> int:
        return self.mesh.count

    def score(
        self, network: Network, variables: Variables, source: Source, rows: np.ndarray, output: str = "logits"
    ) -> np.ndarray:
        return scoring.score(network, variables, source, rows, self.mesh, output)

    def remember(self, name: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        if name in self._remembered:
            return self._remembered[name]
        path, arrays = self.folder and self.folder / "checkpoints" / f"{name}.npz", None
        if path and path.exists():
            try:
                with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as stored:
                    arrays = dict(stored)
            except (zipfile.BadZipFile, ValueError, EOFError):
                log.warning("%s is damaged, so it is computed again.", path)
        if self.mesh.any(arrays is None)[0] or arrays is None:
            arrays = compute()
            if path and leads():
                with files.atomic(path) as scratch:
                    np.savez(scratch, allow_pickle=False, **arrays)
        return self._remembered.setdefault(name, arrays)

    def run(self, stage: Stage) -> State:
        if (steps := stage.batches.steps(stage.epochs)) > _MOST_STEPS:
            raise UserError(
                f"The stage {stage.name!r} would take {steps:,} steps, and {_MOST_STEPS:,} are the most. Lower its "
                f"{stage.epochs:g} epochs, or raise its batch."
            )
        began = time.monotonic()
        with contextlib.ExitStack() as stack:
            store = None
            if self.folder:
                store = stack.enter_context(
                    contextlib.closing(Checkpoints(self.folder / "checkpoints" / stage.name, self.mesh))
                )
            state = _Progress(self, stage, store).finish()
        self.trained += time.monotonic() - began
        return state


class _Progress:
    """One stage under way."""

    def __init__(self, loop: Loop, stage: Stage, store: Checkpoints | None) -> None:
        self.loop, self.stage, self.store, self.mesh = loop, stage, store, loop.mesh
        self.judge = loop.judge
        best = {"score": np.float32(-np.inf), "average": stage.state.learner.average} if self.judge else {}
        restored = store and store.restore({"state": stage.state, "best": best})
        self.step, carried = restored or (0, self.mesh.replicate({"state": stage.state, "best": best}))
        self.state, self.best = carried["state"], carried["best"]
        self.saved_step, self.saved_at = self.step, time.monotonic()
        self.unread: list[tuple[int, Any]] = []
        loop.curves.rewind(stage.name, self.step)

    def finish(self) -> State:
        todo = [steps for steps in dispatch.plan(self.stage.batches, self.stage.epochs) if steps.stop > self.step]
        if todo:
            if self.step:
                log.info("Resuming %s at step %d.", self.stage.name, self.step)
            if self.store:
                self.store.check_room((self.state, self.best))
            if self.store and leads():
                announce.stage(self.stage, self.mesh)
            todo[0] = range(self.step, todo[0].stop)
            with _deferred_signals(self.store is not None) as signals:
                self._train(todo, signals)
        if self.judge:
            self.loop.kept[self.stage.name] = self._kept()
            return self.state._replace(learner=self.state.learner._replace(average=self.best["average"]))
        return self.state

    def _kept(self) -> dict[str, Any]:
        """Step 0, the starting weights, has no point on the curves."""
        score = np.asarray(self.best["score"])
        points = [point for point in self.loop.curves.points if point["stage"] == self.stage.name]
        steps = [point["step"] for point in points if np.float32(point.get("validation", np.nan)) == score]
        return {"step": max(steps, default=0), "score": float(score) if np.isfinite(score) else None}

    def _train(self, todo: list[range], signals: list[int]) -> None:
        stage, config, mesh = self.stage, self.loop.config, self.mesh
        length, total = stage.batches.steps_per_epoch, todo[-1].stop
        program = None
        seed = np.uint32(zlib.crc32(f"{config.seed} {stage.name}".encode()))
        pixels = isinstance(stage.batches.source, Pixels)
        loader = dispatch.Loader(stage.batches, mesh.share(stage.batches.size))
        # Vectors need no thread: their next batch is made while the device works on this one.
        batches = stream.ahead(loader, todo, threads=stream.THREADS * pixels, processes=config.data.workers * pixels)
        bar = announce.Bar(stage.name, self.step, total, shown=leads(), at_once=pixels)
        with bar, contextlib.closing(batches):
            if self.step == 0:
                self._select()
            for number, steps in enumerate(todo, 1):
                if stage.refresh and self.step % length == 0:
                    self.state = self.state._replace(
                        memory=mesh.replicate(stage.refresh(self.state, self.step // length))
                    )
                asked = time.monotonic()
                batch = mesh.divide(next(batches), axis=1)
                self.loop.waited += time.monotonic() - asked
                if program is None:
                    options = config.train.deterministic, total <= config.train.quick_compile
                    program = dispatch.compiled(stage.step, mesh.everywhere, self.state, batch, *options)
                    bar.compiled()
                self.state, metrics = program(self.state, batch, seed, np.int32(self.step), np.int32(len(steps)))
                self.step = steps.stop
                if self.unread:
                    # One dispatch stays in flight, so the device never idles and batches do not pile up.
                    jax.block_until_ready(self.unread[-1][1])
                self.unread.append((len(steps), metrics))
                bar.update(len(steps))

                ended = self.step % length == 0 or self.step == total
                pause = ended or number % LOG_EVERY == 0
                if pause or mesh.processes == 1:
                    due = time.monotonic() - self.saved_at >= config.train.checkpoint_seconds
                    stop, save = mesh.any(bool(signals), self.store is not None and (due or self.step == total))
                    if pause or stop or save:
                        bar.set_postfix(loss=f"{self._log(ended):.4g}", refresh=False)
                    if stop or save:
                        self._save()
                    if stop:
                        raise KeyboardInterrupt(*signals[:1])

    def _log(self, epoch_ended: bool) -> float:
        counts, sums = zip(*jax.device_get(self.unread), strict=True)
        values = {name: float(sum(part[name] for part in sums)) / sum(counts) for name in sums[0]}
        self.unread = []
        if not all(map(math.isfinite, values.values())):
            raise self._diverged()
        if epoch_ended:
            values |= self._select()
            if watch := self.loop.watch:
                learner = self.state.learner
                values["test_mAP"] = max(
                    watch(self.stage.network, each) for each in (learner.variables, learner.average)
                )
        self.loop.curves.add(self.stage.name, self.step, values)
        return values["loss"]

    def _select(self) -> dict[str, float]:
        if not self.judge:
            return {}
        score = self.judge(self.stage.network, self.state.learner.average)
        if np.float32(score) >= np.asarray(self.best["score"]):
            self.best = self.mesh.replicate({"score": np.float32(score), "average": self.state.learner.average})
        return {"validation": score}

    def _save(self) -> None:
        assert self.store is not None
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(self.state))):
            raise self._diverged()
        self.store.save(self.step, {"state": self.state, "best": self.best})
        self.loop.curves.export()
        allocator.release()  # Saving leaves gaps in the heap that are too small for a step's scratch space.
        self.saved_step, self.saved_at = self.step, time.monotonic()

    def _diverged(self) -> Diverged:
        kept = f" The checkpoint of step {self.saved_step} is kept." if self.saved_step else ""
        return Diverged(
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
