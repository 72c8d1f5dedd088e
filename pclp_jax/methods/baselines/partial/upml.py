"""UPML-HL and UPML-RL (Xie and Huang, 2022): losses on candidates whose expectation is the loss on the truth."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import NonNegativeFloat, PositiveInt

from pclp_jax._ranges import Epochs
from pclp_jax.methods import label_noise, start
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.methods.rule import BatchOutputs, Loss, Memory, Rule, train
from pclp_jax.numerics import linear

# The margin losses phi. With the hinge, the risk on a sample can fall without bound.
MARGINS: dict[str, Callable[[Array], Array]] = {
    "square": lambda margin: (1 - margin) ** 2,
    "hinge": lambda margin: jax.nn.relu(1 - margin),
    "sigmoid": lambda margin: jax.nn.sigmoid(-margin),
}


def hamming_risk(scores: Array, present: Array, absent: Array, phi: Callable[[Array], Array]) -> Array:
    """UPML-HL's loss, the sum of u_j phi(f_j) + (1 - u_j) phi(-f_j), for each row.

    Args:
      scores: (n, c), the predictor's scores f.
      present: (n, c), u, from `label_noise.unbiased_labels`; 0 for an unknown entry.
      absent: (n, c), 1 - u; again 0 for an unknown entry.
      phi: one of `MARGINS`.
    """
    return (present * phi(scores) + absent * phi(-scores)).sum(axis=1)


def ranking_risk(scores: Array, present: Array, absent: Array, phi: Callable[[Array], Array]) -> Array:
    """UPML-RL's loss, the sum over j != k of u_j (1 - u_k) phi(f_j - f_k), with the arguments of `hamming_risk`."""
    pairs = present[:, :, None] * absent[:, None, :] * (1 - jnp.eye(scores.shape[1]))
    return (pairs * phi(scores[:, :, None] - scores[:, None, :])).sum(axis=(1, 2))


@dataclasses.dataclass(frozen=True)
class UpmlHamming(Rule):
    """An unbiased estimate of the Hamming risk, with the noise rate estimated from the candidates."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True
    risk = staticmethod(hamming_risk)

    margin: Literal["square", "hinge", "sigmoid"] = "square"
    """The surrogate loss on each margin of the risk."""
    epochs: Epochs = 5
    """Epochs of training. Each is one pass over the labelled examples."""
    batch: PositiveInt = 128
    """Examples in each training batch."""
    rate: NonNegativeFloat = 3e-4
    """The peak learning rate of the linear predictor."""

    def loss(self, seen: BatchOutputs, memory: Memory) -> Loss:
        u = label_noise.unbiased_labels(seen.labels, memory["rate"])  # type: ignore[arg-type]
        risks = self.risk(seen.logits, jnp.nan_to_num(u), jnp.nan_to_num(1 - u), MARGINS[self.margin])
        return Loss(risks.mean(), memory, {})

    def fit(self, task: Task) -> FitResult:
        x, candidates = task.scaled[1], task.labels[task.labeled]
        ridge = linear.ridge(x[task.labeled], candidates, linear.column_means(x), groups=task.groups_of(task.labeled))
        rate = label_noise.estimate(linear.as_logits(ridge, candidates).held_out, candidates).rate.astype(np.float32)
        # The minimum of the penalised square Hamming risk, which estimates 2u - 1.
        kernel, bias = 2 * ridge.kernel / (1 - rate), 2 * label_noise.unbiased_labels(ridge.bias, rate) - 1
        variables = start.linear_variables(task, kernel, bias)
        batches = task.batches(task.network, (task.labeled, self.batch))
        optimizer = task.optimizer(learning_rate=self.rate)
        variables = train(task, "train", self, task.network, variables, batches, self.epochs, {"rate": rate}, optimizer)
        return FitResult(task.network, variables, "raw", targets=label_noise.unbiased_labels(task.labels, rate))


@dataclasses.dataclass(frozen=True)
class UpmlRanking(UpmlHamming):
    """An unbiased estimate of the ranking risk, with the noise rate estimated from the candidates."""

    risk = staticmethod(ranking_risk)
