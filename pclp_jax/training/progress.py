"""What a stage tells the user: where and how it runs, and how far it has come."""

import logging

import jax

from pclp_jax._progress import ProgressMeter
from pclp_jax.ops.devices import Devices
from pclp_jax.training.stage import Stage

_QUIET_SECONDS = 2  # A stage that is over by then shows no bar.

log = logging.getLogger("pclp_jax")


def log_stage(stage: Stage, devices: Devices) -> None:
    """Logs the devices, the precision and the batch as they really are."""
    batches, trunk = stage.batches, stage.network.trunk
    log.info(
        "%s: %d steps of %s rows, in %s, on %d x %s%s.",
        stage.name,
        batches.steps(stage.epochs),
        " + ".join(str(count) for _, count in batches.streams),
        trunk.dtype if trunk else "float32",
        devices.count,
        jax.local_devices()[0].device_kind,
        f" in {devices.processes} processes" if devices.processes > 1 else "",
    )
    if batches.added:
        last = batches.streams[-1][1]
        log.warning(
            "%s: %d rows were asked for where there are now %d, so that %d devices can share a batch. An epoch has "
            "fewer steps for it. To keep the proportions, choose batch sizes whose sum is a multiple of %d.",
            *(stage.name, last - batches.added, last, devices.count, devices.count),
        )


class ProgressBar(ProgressMeter):
    """A progress bar that says "compiling" at first, and leaves that time out of its estimate.

    It appears `at_once` where compiling is sure to take a while.
    """

    def __init__(self, name: str, first: int, total: int, shown: bool, at_once: bool) -> None:
        delay = 0 if at_once else _QUIET_SECONDS
        super().__init__(
            desc=name,
            total=total,
            initial=first,
            delay=delay,
            disable=not shown,
            bar_format="{desc}: compiling",
        )

    def compiled(self) -> None:
        """Ends the "compiling" phase, and starts the clock anew."""
        self.bar_format = None
        self.start_t = self.last_print_t = self._time() if not self.disable else 0
