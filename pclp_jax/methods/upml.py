"""UPML-HL and UPML-RL (Xie and Huang, 2022): losses on candidates whose expectation is the loss on the truth."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax import linear
from pclp_jax.methods import noise, start
from pclp_jax.methods.base import Fit, Task
from pclp_jax.methods.rule import Loss, Memory, Rule, Seen, train

# With the hinge, the risk on a sample can fall without bound.
MARGINS: dict[str, Callable[[Array], Array]] = {
    "square": lambda margin: (1 - margin) ** 2,
    "hinge": lambda margin: jax.nn.relu(1 - margin),
    "sigmoid": lambda margin: jax.nn.sigmoid(-margin),
}


def hamming_risk(scores: Array, present: Array, absent: Array, phi: Callable[[Array], Array]) -> Array:
    """For each row. `present` is u and `absent` is 1 - u; both are 0 for an unknown entry."""
    return (present * phi(scores) + absent * phi(-scores)).sum(axis=1)


def ranking_risk(scores: Array, present: Array, absent: Array, phi: Callable[[Array], Array]) -> Array:
    pairs = present[:, :, None] * absent[:, None, :] * (1 - jnp.eye(scores.shape[1]))
    return (pairs * phi(scores[:, :, None] - scores[:, None, :])).sum(axis=(1, 2))


@dataclasses.dataclass(frozen=True)
class UpmlHamming(Rule):
    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    margin: str = "square"
    epochs: int = 5
    batch: int = 128
    rate: float = 3e-4

    def faults(self) -> list[str]:
        return [f"margin must be one of {', '.join(MARGINS)}"] * (self.margin not in MARGINS) + [
            "batch must be at least 1"
        ] * (self.batch < 1)

    def risk(self, scores: Array, present: Array, absent: Array) -> Array:
        return hamming_risk(scores, present, absent, MARGINS[self.margin])

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        u = noise.unbiased_labels(seen.labels, memory["rate"])  # type: ignore[arg-type]
        return Loss(self.risk(seen.logits, jnp.nan_to_num(u), jnp.nan_to_num(1 - u)).mean(), memory, {})

    def fit(self, task: Task) -> Fit:
        statistics, x = task.scaled
        candidates = task.labels[task.labeled]
        ridge = linear.ridge(x[task.labeled], candidates, linear.column_means(x))
        rate = noise.estimate(linear.as_logits(ridge, candidates).held_out, candidates).rate.astype(np.float32)
        # The minimum of the penalised square Hamming risk, which estimates 2u - 1.
        variables = start.linear_variables(
            statistics, 2 * ridge.kernel / (1 - rate), 2 * noise.unbiased_labels(ridge.bias, rate) - 1
        )
        batches, recipe = task.batches(task.network, (task.labeled, self.batch)), task.recipe(rate=self.rate)
        variables = train(task, "train", self, task.network, variables, batches, self.epochs, {"rate": rate}, recipe)
        return Fit(task.network, variables, "raw", targets=noise.unbiased_labels(task.labels, rate))


@dataclasses.dataclass(frozen=True)
class UpmlRanking(UpmlHamming):
    def risk(self, scores: Array, present: Array, absent: Array) -> Array:
        return ranking_risk(scores, present, absent, MARGINS[self.margin])
