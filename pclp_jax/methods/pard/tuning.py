"""The slides' protocol, `pard.tune`: validation rows with true labels choose PARD's settings."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from pclp_jax import _parallel, metrics
from pclp_jax.errors import UserError
from pclp_jax.methods.base import Task
from pclp_jax.methods.pard import training
from pclp_jax.methods.pard.refit import Refit
from pclp_jax.methods.pard.settings import PardSettings
from pclp_jax.methods.pard.training import PardVariables, RidgeStart
from pclp_jax.nets.network import Variables

# What each setting is multiplied by. A factor of the first kind costs a stage of training, so there are few.
_TRAINING_FACTORS = {"penalty": (0.5, 2.0), "alpha": (2.0,)}
_REFIT_PENALTY_FACTORS = (1.0, 1 / 3, 3.0)
_REFIT_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_BLOCK = 1024  # The validation rows whose dense features and kernel are in memory at once.

TUNED = (*_TRAINING_FACTORS, "refit", "refit_penalty")


class Validator:
    """Compares options on the validation rows: by mAP if `train.select` is that, or else by each row's AP."""

    def __init__(self, task: Task) -> None:
        if task.val is None or not (task.val[1] == 1).any():
            raise UserError(
                "pard.tune needs validation rows whose labels are true, with at least one positive. Mark some "
                "checked rows as val, or set data.val_fraction and data.clean_val."
            )
        self.task, (self._source, self.labels) = task, task.val

    def outputs(self, variables: Variables, name: str = "logits", rows: slice = slice(None)) -> np.ndarray:
        """One of the predictor's outputs on these validation rows."""
        numbers = np.arange(len(self.labels))[rows]
        return self.task.runner.score(self.task.network, variables, self._source, numbers, name)

    def choose(self, options: Sequence[np.ndarray]) -> int:
        """The index of the scores, each (validation rows, c), that gain most on the first by over a standard error.

        A few hundred rows cannot tell close settings apart, and the plain best of them is often worse than the first.
        """
        by_class = self.task.config.train.select == "mAP"
        orient = np.asarray if by_class else np.transpose
        precisions = np.array([metrics.average_precision(orient(self.labels), orient(scores)) for scores in options])
        gains = (precisions - precisions[0])[:, ~np.isnan(precisions[0])]
        standard_errors = gains.std(axis=1) / np.sqrt(gains.shape[1])
        return int(np.argmax(gains.mean(axis=1) - standard_errors))


def tune_training(
    validator: Validator, settings: PardSettings, initial: RidgeStart, trained: PardVariables
) -> tuple[PardSettings, PardVariables]:
    """Tries one setting after another, each from the best so far. `trained` is the result of `settings`."""
    for name, factors in _TRAINING_FACTORS.items():
        trials = [(settings, trained)]
        for number, factor in enumerate(factors, 1):
            changed = dataclasses.replace(settings, **{name: factor * getattr(settings, name)})
            trials.append((changed, training.train(validator.task, changed, initial, f"pard_{name}{number}")))
        settings, trained = trials[validator.choose([validator.outputs(trial.predictor) for _, trial in trials])]
    return settings, trained


def tune_refit(validator: Validator, settings: PardSettings, refit: Refit, predictor: Variables) -> PardSettings:
    """Returns the settings with the best penalty and share for the refit."""
    penalties = [factor * settings.refit_penalty for factor in _REFIT_PENALTY_FACTORS]
    mixes = np.stack([refit.mix(penalty) for penalty in penalties])
    blocks = _parallel.blocks(len(validator.labels), _BLOCK)
    departures = [refit.landmark_kernel(validator.outputs(predictor, "scaled", rows)) @ mixes for rows in blocks]
    regressions, linear = refit.base + np.concatenate(departures, axis=1), expit(validator.outputs(predictor))

    options = list(itertools.product(range(len(penalties)), (settings.refit, *_REFIT_SHARES)))
    index, share = options[validator.choose([(1 - share) * linear + share * regressions[i] for i, share in options])]
    return dataclasses.replace(settings, refit=share, refit_penalty=penalties[index])
