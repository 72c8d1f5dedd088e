"""The structural causal prior over labels, as pure functions. Importing it loads nothing heavier than JAX.

Over label logits, as PCLP trains it (Eq. 7; `logits.py`):
  `init`, `fit`, `transform`, `sample`, `log_prob`, `propagate`, `adjacency`, `precision`.

Over whole sets of labels, given a predictor's logits (Eq. 9; `given_x.py` and `fitting.py`):
  `Chain`, `independent`, `fit_given_x`, `log_prob_given_x`, `sample_given_x`, `condition`, `given_others`,
  `likeliest`, `search`.
"""

from pclp_jax.scm.fitting import fit_given_x
from pclp_jax.scm.given_x import (
    Chain,
    Completions,
    condition,
    given_others,
    independent,
    likeliest,
    log_prob_given_x,
    sample_given_x,
    search,
)
from pclp_jax.scm.logits import Params, adjacency, fit, init, log_prob, precision, propagate, sample, transform

__all__ = [
    "Chain",
    "Completions",
    "Params",
    "adjacency",
    "condition",
    "fit",
    "fit_given_x",
    "given_others",
    "independent",
    "init",
    "likeliest",
    "log_prob",
    "log_prob_given_x",
    "precision",
    "propagate",
    "sample",
    "sample_given_x",
    "search",
    "transform",
]
