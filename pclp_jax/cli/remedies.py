"""The messages that the command line prints in place of a traceback."""

import errno
from pathlib import Path

from pclp_jax.errors import UserError

# The remedies for a job that is too large, by where memory ran out.
_HOST_MEMORY = (
    "Close other programs, or make the job smaller: fewer rows or classes, or a lower backbone.image_size, "
    "train.unlabeled_batch or data.workers."
)
_DEVICE_MEMORY = (
    "Set --config.backbone.remat=True, which gives the same result. Or divide each batch with "
    "--config.train.accumulate=2, or lower backbone.image_size, in a new workdir if this one has checkpoints. "
    "See also whether another program is using the device."
)


def _about_cache(error: OSError) -> str:
    from pclp_jax import _files

    is_in_cache = error.filename and Path(str(error.filename)).is_relative_to(_files.cache_root())
    return " That is the cache: set PCLP_CACHE to use another folder." if is_in_cache else ""


def explain(error: Exception) -> str | None:
    """Returns the message for a fault that the user can mend, or None for one of ours, which needs its traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return f"This machine ran out of memory ({error!r}). What was saved is intact. {_HOST_MEMORY}"
    if isinstance(error, OSError):
        return f"{error}. What was saved before is intact; mend this and run the command again.{_about_cache(error)}"
    # XLA has one exception for all its faults, which JAX sometimes turns into a ValueError.
    if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
        cause = str(error).strip().splitlines()[0]
        return f"The device ran out of memory ({cause}). What was saved is intact. {_DEVICE_MEMORY}"
    return None
