"""Settings of glibc's allocator. With any other C library these do nothing."""

import ctypes
import sys
from typing import Any

# The parameters of `mallopt`, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8


def _glibc() -> Any:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "gnu_get_libc_version") else None


def keep_freed_blocks() -> None:
    """Stops glibc from handing freed memory back to the system. Call this before JAX starts its threads.

    XLA asks for its scratch space anew at every step, so a third of a step on a CPU would go on page faults.
    """
    if libc := _glibc():
        libc.mallopt(_TRIM_THRESHOLD, -1)
        libc.mallopt(_ARENA_MAX, 1)  # Only the first arena can hold large blocks.
        # Blocks over 2 GB still go back, so a gap in the heap cannot cost more. Before 2.35 that cannot be asked for.
        if not libc.mallopt(_MMAP_THRESHOLD, 2**31 - 1):
            libc.mallopt(_MMAP_MAX, 0)


def release() -> None:
    """Hands the memory that is free now back to the system."""
    if libc := _glibc():
        libc.malloc_trim(0)
