"""The labelled-only baselines."""

import dataclasses
from typing import ClassVar

from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.methods.rule import Rule, warm_up
from pclp_jax.numerics import linear


@dataclasses.dataclass(frozen=True)
class Asl(Rule):
    """Gradient steps on the labelled rows, with the asymmetric loss (Ridnik et al., 2021)."""

    def fit(self, task: Task) -> FitResult:
        """Runs the warm-up that the semi-supervised methods share, and nothing after it."""
        return FitResult(task.network, warm_up(task, self, task.network), self.link)


@dataclasses.dataclass(frozen=True)
class Bce(Asl):
    """Gradient steps on the labelled rows, with binary cross-entropy."""

    link: ClassVar[str] = "bce"


@dataclasses.dataclass(frozen=True)
class RidgeRegression(Method):
    """Ridge regression, with the penalty chosen by leave-one-out."""

    needs_vectors: ClassVar[bool] = True
    solves: ClassVar[bool] = True

    def fit(self, task: Task) -> FitResult:
        """Learns from the labelled rows. The others only give the mean."""
        x, rows = task.scaled[1], task.labeled
        fit = linear.ridge_on_known(x[rows], task.labels[rows], linear.column_means(x), task.groups_of(rows))
        return ridge_result(task, fit)


def ridge_result(task: Task, fit: linear.RidgeFit) -> FitResult:
    """Turns a regression on the task's scaled and labelled rows into a network that gives logits."""
    fit = linear.as_logits(fit, task.labels[task.labeled])
    variables = start.linear_variables(task, fit.kernel, fit.bias)
    return FitResult(task.network, variables, "bce", held_out=fit.held_out, chosen={"penalty": fit.penalty})
