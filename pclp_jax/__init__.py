"""Multi-label learning from scarce or unreliable labels."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pclp_jax.cross_validation import LabeledKFold
    from pclp_jax.encoders.embedding import embed
    from pclp_jax.estimator import MultiLabelClassifier
    from pclp_jax.model import load
    from pclp_jax.numerics.coverage import suggest
    from pclp_jax.outputs.saved_prior import load_prior

__version__ = "0.2.0"
__all__ = ["LabeledKFold", "MultiLabelClassifier", "embed", "load", "load_prior", "suggest"]

# Imported on first use, so that `pclp_jax.losses` and `pclp_jax.scm` load nothing heavier than JAX.
_EXPORTS = {
    "LabeledKFold": "cross_validation",
    "MultiLabelClassifier": "estimator",
    "embed": "encoders.embedding",
    "load": "model",
    "load_prior": "outputs.saved_prior",
    "suggest": "numerics.coverage",
}
_MODULES = ("axis", "config", "errors", "losses", "metrics", "pard", "pclp", "runtime", "scm")


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return getattr(importlib.import_module(f"pclp_jax.{_EXPORTS[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"pclp_jax.{name}")
    raise AttributeError(f"module 'pclp_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS, *_MODULES})
