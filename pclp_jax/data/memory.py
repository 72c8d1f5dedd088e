"""Refusing a job that will not fit in memory, before it starts.

The estimates count only the arrays that a job must hold at once, so a job that is refused could not have finished.
"""

import contextlib
from pathlib import Path

import psutil

from pclp_jax.errors import UserError

_ALWAYS_FITS = 2**26  # Below this many bytes, asking the system costs more than it can save.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available() -> int:
    """Returns the bytes that this process can still take: the least that the machine, a cgroup and ulimit leave."""
    process = psutil.Process()
    used = process.memory_info()
    left = [psutil.virtual_memory().available + psutil.swap_memory().free]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # Not in a container, or "max".
            left.append(int(Path(path).read_text()) - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        left.append(limit - used.vms)
    return max(min(left), 0)


def require(needed: float, job: str, remedy: str) -> None:
    """Refuses `job` if it needs more bytes than are available."""
    if needed > _ALWAYS_FITS and needed > (left := available()):
        raise UserError(
            f"{job} needs at least {needed / 1e9:.1f} GB of memory, and {left / 1e9:.1f} GB are available. {remedy}"
        )
