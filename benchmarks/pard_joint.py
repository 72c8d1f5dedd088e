"""A trial of the joint label prior as PARD's p(y | x): the method `benchmarks.pard_joint:JointPard`."""

import dataclasses

import numpy as np
from scipy.special import expit

from pclp_jax.joint import LabelPrior
from pclp_jax.methods import label_noise, start
from pclp_jax.methods.base import Task
from pclp_jax.methods.pard.method import Pard
from pclp_jax.methods.pard.training import PardVariables


def posterior(probabilities: np.ndarray, candidates: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Returns the (n, c) posterior under a constant rho (c,), from p(y_j = 1) and the candidates, both (n, c)."""
    if_candidate = probabilities / (probabilities + (1 - probabilities) * rate)
    return np.where(np.isnan(candidates), probabilities, candidates * if_candidate)


@dataclasses.dataclass(frozen=True)
class JointPard(Pard):
    """PARD whose cleaned labels come from the joint prior, given that a row's non-candidates are absent.

    The prior is fitted to held-out probabilities and the labels that they clean. It reaches the prediction through
    the refit and the calibration; the linear predictor trains as in `Pard`.
    """

    def clean(self, task: Task, trained: PardVariables) -> np.ndarray:
        ridge, candidates = start.closed_form(task), task.labels[task.labeled]
        assert ridge is not None
        found = label_noise.estimate(ridge["held_out"], candidates)
        held_out = expit(found.slope * ridge["held_out"] + found.shift)
        prior = LabelPrior.fit(held_out, posterior(held_out, candidates, found.rate), seed=task.config.seed)

        alone = expit(task.score(task.network, trained.predictor, np.arange(len(task.labels))))
        given_the_absent = prior.condition(alone, np.where(task.labels == 0, 0, np.nan))
        return posterior(given_the_absent, task.labels, found.rate).astype(np.float32)
