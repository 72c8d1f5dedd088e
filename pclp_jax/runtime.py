"""Settings of the whole process. Only programs apply them; importing the library changes nothing."""

import gc
import ipaddress
import logging
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Mapping

import jax

from pclp_jax import _files
from pclp_jax._cache import eviction, programs
from pclp_jax.errors import UserError
from pclp_jax.training import allocator

# Python looks for cycles after every 700 new objects. Importing and tracing make millions, and few are garbage.
_GC_THRESHOLD = 50_000
_COMPILATION_CACHE_BYTES = 2**24  # In bytes. A compiled program that a full disk cut short is never written again.
_SECONDS_TO_LEAVE = 3.0

log = logging.getLogger("pclp_jax")


def prepare() -> None:
    """Keeps freed memory for reuse, and compiled programs on disk, so that a second start is quick."""
    allocator.keep_freed_blocks()
    gc.set_threshold(_GC_THRESHOLD)
    eviction.bound()  # A mistaken bound is refused before any work.
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    folder = _files.cache_root() / "compiled"
    try:
        _files.check_writable(folder, "Free some room, or set PCLP_CACHE to another folder.", _COMPILATION_CACHE_BYTES)
    except UserError as error:
        log.warning("Compiled programs are not kept, so each start is slow: %s", error)
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    programs.track(folder)


def leave_on_signals() -> None:
    """Makes Ctrl-C and SIGTERM end a process that is waiting for the others of its job.

    Python's handlers do not run during such a wait, and a process that exits waits for the others once more. While
    the training loop has its own handler, the first signal is left to it, so that the job saves a checkpoint.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def watch() -> None:
        with reader, writer:
            is_first = True
            while True:
                if (number := reader.recv(1)[0]) not in usual:
                    continue
                if not is_first or signal.getsignal(number) is usual[signal.Signals(number)]:
                    time.sleep(_SECONDS_TO_LEAVE)
                    os._exit(128 + number)
                is_first = False

    threading.Thread(target=watch, daemon=True).start()


def join(coordinator: str, processes: int | None, rank: int | None) -> None:
    """Joins a run on several machines. Nothing is detected or contacted beyond what is named."""
    # That service would take SIGTERM for itself, and the process would run on.
    jax.config.update("jax_enable_preemption_service", False)
    # A program records the stack that compiled it, which differs where only the first process shows a progress bar.
    # In JAX 0.12, processes whose programs differ even in that wait for each other for ever.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    # Only the first process writes the compilation cache. Where each host has its own, that one can skip compiling
    # while the others wait for its share of the tuning. So each tunes for itself.
    if "xla_gpu_shard_autotuning" not in (flags := os.environ.get("XLA_FLAGS", "")):
        os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_shard_autotuning=false"
    if coordinator == "slurm":
        jax.distributed.initialize(cluster_detection_method="slurm", local_device_ids=slurm_devices(os.environ))
        return
    if processes is None or rank is None or not 0 <= rank < processes or ":" not in coordinator:
        raise UserError("--coordinator=HOST:PORT needs --processes=N, and --rank from 0 to N - 1.")
    jax.distributed.initialize(
        coordinator,
        processes,
        rank,
        coordinator_bind_address=bind_address(coordinator) if rank == 0 else None,
        cluster_detection_method="deactivate",
    )


def slurm_devices(environment: Mapping[str, str]) -> list[int] | None:
    """Returns this task's share of its node's GPUs, or None if it sees none. JAX by itself gives each task just one."""
    visible = len([name for name in environment.get("CUDA_VISIBLE_DEVICES", "").split(",") if name])
    if not visible or not {"SLURM_NTASKS", "SLURM_STEP_NUM_NODES", "SLURM_LOCALID"} <= environment.keys():
        return None
    tasks = math.ceil(int(environment["SLURM_NTASKS"]) / int(environment["SLURM_STEP_NUM_NODES"]))
    if "SLURM_GPUS_PER_TASK" in environment or visible < tasks:  # Slurm has already dealt them out.
        return list(range(visible))
    if visible % tasks:
        raise UserError(f"A node's {visible} GPUs cannot be shared by its {tasks} tasks. Set --ntasks-per-node=1.")
    per_task, local_rank = visible // tasks, int(environment["SLURM_LOCALID"])
    return list(range(local_rank * per_task, (local_rank + 1) * per_task))


def bind_address(coordinator: str) -> str:
    """Returns where the first process listens: the address that the user named, as the other hosts understand it.

    Debian gives a host's own name the address 127.0.1.1, which no other host can reach. A name like that stands
    for all of the host's interfaces. Naming the loopback itself keeps the run to this machine.
    """
    host, _, port = coordinator.rpartition(":")
    if host == "localhost" or host.startswith("["):
        return coordinator
    try:
        address = socket.gethostbyname(host)
    except OSError as error:
        raise UserError(f"--coordinator={coordinator}: the host {host} is not known ({error}).") from error
    return f"[::]:{port}" if address != host and ipaddress.ip_address(address).is_loopback else coordinator
