"""Saying that a job will not fit in memory before it starts.

The estimates count only the arrays that a job must hold at once, so a job that is refused could not have finished.
"""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil

from pclp_jax.errors import UserError

if TYPE_CHECKING:
    from pclp_jax.data.dataset import Dataset, Split

_ALWAYS_FITS = 2**26  # Below this, asking the system costs more than it can save.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_FLOAT = 4
# Of the shape (rows, classes): the labels as a method takes them, its scores, and their probabilities in float64.
_LABEL_SIZED_ARRAYS = 4


def available() -> int:
    """The bytes that this process can still take: the least that the machine, a container and ulimit leave."""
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


def job_bytes(dataset: "Dataset", width: int = 0) -> int:
    """The least memory that training needs besides the data set, which has been read already.

    Args:
      dataset: the rows, after they were divided.
      width: the length of a frozen backbone's vectors; 0 for a table, or for a backbone that trains.
    """
    splits = [split for split in (dataset.train, dataset.val, dataset.test) if split]
    rows, classes = sum(map(len, splits)), len(dataset.classes)
    features = width or getattr(dataset.train.inputs, "shape", (0, 0))[1]
    vectors, weights = rows * width, features * classes
    return _FLOAT * (_LABEL_SIZED_ARRAYS * rows * classes + vectors + weights) + _scaled_bytes(dataset.train, width)


def _scaled_bytes(split: "Split", width: int) -> int:
    """Of the standardised copy of the training features."""
    if isinstance(split.inputs, np.ndarray):
        return split.inputs.nbytes
    return _FLOAT * getattr(split.inputs, "nnz", len(split) * width)


def check_job(dataset: "Dataset", width: int = 0) -> None:
    """Refuses to train on `dataset` if `job_bytes` are not available."""
    require(
        job_bytes(dataset, width),
        f"Training on {len(dataset.train):,} rows with {len(dataset.classes):,} classes",
        "Use fewer rows, classes or features, or a larger machine.",
    )
