"""Settings of glibc's allocator. With any other C library these do nothing."""

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

# The parameters of `mallopt`, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8

_FILLER_BYTES = (2**16, 2**14)  # Gaps that are smaller than the last slow no step.
_LARGEST_GAP = 2**20  # Free blocks that are larger are few, and are left for the step.
_HEADER_BYTES = 16  # What glibc puts between two blocks.

_keeps_freed_blocks = threading.Event()
_fillers: list[int] = []  # The addresses of the blocks that lie in the heap's gaps.
_fillers_lock = threading.Lock()


@functools.cache
def _glibc() -> Any:
    if sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "gnu_get_libc_version"):
        return None
    library = ctypes.CDLL("libc.so.6")  # By name, so that `malloc` is glibc's even if another one is preloaded.
    library.malloc.restype, library.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    return library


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
        _keeps_freed_blocks.set()


def release() -> None:
    """Hands the memory that is free now back to the system."""
    if libc := _glibc():
        libc.malloc_trim(0)


@contextlib.contextmanager
def compiling(fill_gaps: bool) -> Iterator[None]:
    """Gives the compiler all of the heap, and afterwards releases the gigabytes that it leaves behind.

    The compiler also leaves some 100,000 gaps. A step's kernels allocate all the time, and with one arena each waits
    while another searches those gaps, which makes a step a quarter slower. So `fill_gaps` takes them out of use until
    the next compilation. The blocks that fill them are never written to, and take only a page each.
    """
    with _fillers_lock:
        while _fillers:
            _glibc().free(_fillers.pop())
    yield
    release()
    if fill_gaps and _keeps_freed_blocks.is_set():
        with _fillers_lock:
            for size in _FILLER_BYTES:
                _fillers.extend(_allocate_in_gaps(size))


def _allocate_in_gaps(size: int) -> Iterator[int]:
    """Yields new blocks of this size until they come from a large free one. glibc uses the smallest that fits first."""
    adjacent_bytes, expected = 0, None
    while adjacent_bytes < _LARGEST_GAP and (address := _glibc().malloc(size)):
        yield address
        adjacent_bytes = adjacent_bytes + size if address == expected else 0
        expected = address + size + _HEADER_BYTES
