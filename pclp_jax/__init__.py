"""Multi-label learning from scarce or unreliable labels."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pclp_jax.estimator import MultiLabelClassifier
    from pclp_jax.model import load

__version__ = "0.1.0"
__all__ = ["MultiLabelClassifier", "load"]

# Imported on first use, so that `pclp_jax.losses` and `pclp_jax.scm` load nothing heavier than JAX.
_HOMES = {"MultiLabelClassifier": "pclp_jax.estimator", "load": "pclp_jax.model"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in ("losses", "metrics", "scm"):
        return importlib.import_module(f"pclp_jax.{name}")
    raise AttributeError(f"module 'pclp_jax' has no attribute {name!r}")
