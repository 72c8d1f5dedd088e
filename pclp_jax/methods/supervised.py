"""The labelled-only baselines."""

import dataclasses
from typing import ClassVar

from pclp_jax import linear
from pclp_jax.methods import start
from pclp_jax.methods.base import Fit, Method, Task
from pclp_jax.methods.rule import Rule, warm_up


@dataclasses.dataclass(frozen=True)
class Asl(Rule):
    def fit(self, task: Task) -> Fit:
        return Fit(task.network, warm_up(task, self, task.network), self.link)


@dataclasses.dataclass(frozen=True)
class Bce(Asl):
    link: ClassVar[str] = "bce"


@dataclasses.dataclass(frozen=True)
class Ridge(Method):
    """Ridge regression, with the penalty chosen by leave-one-out."""

    needs_vectors: ClassVar[bool] = True

    def fit(self, task: Task) -> Fit:
        statistics, x = task.scaled
        labels = task.labels[task.labeled]
        fit = linear.as_logits(linear.ridge(x[task.labeled], labels, linear.column_means(x)), labels)
        variables = start.linear_variables(statistics, fit.kernel, fit.bias)
        return Fit(task.network, variables, "bce", held_out=fit.held_out, chosen={"penalty": fit.penalty})
