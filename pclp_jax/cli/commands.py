"""The commands as functions. Each returns the object that the command line prints."""

from pclp_jax.cli.evaluate import evaluate
from pclp_jax.cli.predict import predict
from pclp_jax.cli.train import check, train

__all__ = ["check", "evaluate", "predict", "train"]
