"""Settings of the whole process. Only programs make them; importing the library changes nothing."""

import jax

from pclp_jax import allocator, files
from pclp_jax.errors import UserError


def prepare() -> None:
    """Keeps freed memory for reuse, and compiled programs on disk, so that a second start is quick."""
    allocator.keep_freed_blocks()
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_root() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def join(coordinator: str, processes: int | None, rank: int | None) -> None:
    """Joins a run on several machines. Nothing is detected or contacted beyond what is named."""
    # A program records the stack that compiled it, which differs where only the first process shows a progress bar.
    # In JAX 0.12, processes whose programs differ even in that wait for each other for ever.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    if coordinator == "slurm":
        jax.distributed.initialize(cluster_detection_method="slurm")
        return
    if processes is None or rank is None or not 0 <= rank < processes or ":" not in coordinator:
        raise UserError("--coordinator=HOST:PORT needs --processes=N, and --rank from 0 to N - 1.")
    jax.distributed.initialize(
        coordinator, processes, rank, coordinator_bind_address=coordinator, cluster_detection_method="deactivate"
    )
