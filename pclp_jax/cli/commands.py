"""The commands as functions. Each returns the object that the command line prints."""

from pclp_jax.cli.predict import evaluate, predict
from pclp_jax.cli.train import check, train

__all__ = ["check", "evaluate", "predict", "train"]
