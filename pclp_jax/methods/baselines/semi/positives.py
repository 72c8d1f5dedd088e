"""The base of the rules that were made for labels of only positives, such as a single one for each row."""

import dataclasses
from typing import ClassVar

import numpy as np

from pclp_jax.data.dataset import is_labeled
from pclp_jax.methods import rule, start
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.numerics.calibration import Calibration

_THRESHOLD = 0.5


@dataclasses.dataclass(frozen=True)
class PositivesRule(rule.Rule):
    """A rule that needs no negative label. Where there are some, it runs like any other."""

    link: ClassVar[str] = "bce"
    reads_positives: ClassVar[bool] = True

    def fit(self, task: Task) -> FitResult:
        """With only positives there is no warm-up, which would learn to say yes to everything.

        The closed-form start takes a labelled row's other entries for negatives, and batches draw from all rows alike.
        """
        if not task.has_only_positives:
            return super().fit(task)
        train, network = task.config.train, self.network(task)
        as_absent = np.where(is_labeled(task.labels)[:, None], np.nan_to_num(task.labels), task.labels)
        variables = start.initial(dataclasses.replace(task, labels=as_absent), network, self.link)
        batches = task.batches(network, (np.arange(len(task.labels)), train.labeled_batch + train.unlabeled_batch))
        variables = rule.train(task, "train", self, network, variables, batches, train.epochs)
        # Positives say nothing of frequencies. Unless the run can estimate those, the network's probabilities stand.
        ones = np.ones(network.classes)
        as_it_is = Calibration(ones, 0 * ones, np.where((task.labels == 1).any(axis=0), _THRESHOLD, 1))
        return FitResult(network, variables, self.link, calibration=as_it_is)
