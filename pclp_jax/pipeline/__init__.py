"""Fits a calibrated model to a data set, and scores it. The command line and the estimator both come here.

`open_sources` gives what a network reads, `train` fits one model to it, and a `Session` fits many as labels come in.
"""

# ruff: noqa: F401
from pclp_jax.pipeline.datasets import check_trainable, input_kind, read
from pclp_jax.pipeline.fitting import Trained, make_task, train
from pclp_jax.pipeline.inputs import Sources, check_backbone, encoder_class, network_for, open_encoder, open_sources
from pclp_jax.pipeline.scoring import cross_validate, score_new_rows, score_stages, score_test, summarize
from pclp_jax.pipeline.session import Session
