"""Settings of the whole process. Only programs make them; importing the library changes nothing."""

import ctypes
import platform

import jax

from pclp_jax import files
from pclp_jax.errors import UserError

# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def _reuse_memory() -> None:
    """glibc hands each large block back to the system when it is freed. XLA asks for its scratch space anew at every
    step, and on a CPU a third of the step then goes on page faults. This must run before JAX starts its threads."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0, _ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(option, value)


def prepare() -> None:
    """Keeps freed memory for reuse, and compiled programs on disk, so that a second start is quick."""
    _reuse_memory()
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def join(coordinator: str, processes: int | None, rank: int | None) -> None:
    """Joins a run on several machines. Nothing is detected or contacted beyond what is named."""
    if coordinator == "slurm":
        jax.distributed.initialize(cluster_detection_method="slurm")
        return
    if processes is None or rank is None or not 0 <= rank < processes or ":" not in coordinator:
        raise UserError("--coordinator=HOST:PORT needs --processes=N, and --rank from 0 to N - 1.")
    jax.distributed.initialize(
        coordinator, processes, rank, coordinator_bind_address=coordinator, cluster_detection_method="deactivate"
    )
