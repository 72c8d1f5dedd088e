"""Compiling a later stage's step in a thread, while an earlier stage compiles and trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from pclp_jax.ops.devices import Devices
from pclp_jax.training import dispatch
from pclp_jax.training.settings import TrainSettings
from pclp_jax.training.stage import Stage


class CompilerAhead:
    """Compiles short stages before their turn, from stand-ins whose states have the right shapes.

    JAX keeps the program, and finds it again when the real stage is compiled. So a wrong stand-in costs only time.
    A stage is short if `train.quick_compile` covers it. Beside a longer one no core is idle, and memory is scarcer.
    """

    def __init__(self, settings: TrainSettings, mesh: Devices) -> None:
        self._settings, self._mesh = settings, mesh
        self._thread = ThreadPoolExecutor(1)
        self._started: dict[str, Future[None]] = {}

    def start(self, name: str, stand_in: Callable[[], Stage]) -> None:
        """Queues the stage of this name. The processes of a job must compile in one order, so they never do."""
        if self._settings.quick_compile and self._mesh.processes == 1:
            self._started[name] = self._thread.submit(lambda: self._compile(stand_in()))

    def wait(self, name: str) -> None:
        """Returns when the stage of this name is compiled, if it was queued, and raises what its stand-in raised."""
        if started := self._started.pop(name, None):
            started.result()

    def cancel(self) -> None:
        """Drops the stages whose compiling has not begun, since Python would finish them before it exits."""
        while self._started:
            self._started.popitem()[1].cancel()

    def _compile(self, stage: Stage) -> None:
        settings, mesh = self._settings, self._mesh
        if stage.batches.steps(stage.epochs) <= settings.quick_compile:
            batch = mesh.shard(dispatch.load(stage.batches, mesh.share(stage.batches.size), range(1)), axis=1)
            state = mesh.replicate(stage.state)
            dispatch.compiled(stage.step, mesh.replicated, state, batch, settings.deterministic, quick=True)
