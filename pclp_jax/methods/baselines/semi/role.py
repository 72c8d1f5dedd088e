"""ROLE (Cole et al., CVPR 2021): a network and a table of estimated labels are each other's targets."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from pydantic import NonNegativeFloat
from scipy.special import logit

from pclp_jax import losses
from pclp_jax.errors import UserError
from pclp_jax.methods.base import Task
from pclp_jax.methods.baselines.semi.positives import PositivesRule
from pclp_jax.methods.rule import BatchOutputs, Loss, Memory, Teacher
from pclp_jax.numerics import calibration

_KNOWN = 0.995  # The table starts at this probability of a known label.


def one_sided_loss(logits: Array, other: Array, labels: Array, positives: Array) -> Array:
    """The loss of one of the two, with the `other`'s logits held still. All but `positives` are (n, c).

    It adds the loss on the known labels, the cross-entropy against the other, and the square of how far the expected
    number of positives in a row is from `positives`, as a share of the classes.
    """
    agreement = losses.binary_cross_entropy(logits, jax.nn.sigmoid(jax.lax.stop_gradient(other)))
    excess = (jax.nn.sigmoid(logits).sum(axis=1).mean() - positives) / logits.shape[1]
    return (losses.binary_cross_entropy(logits, labels) + agreement).mean() + excess**2


@dataclasses.dataclass(frozen=True)
class Role(PositivesRule):
    """Regularised online label estimation. The memory's "estimates", (n, c), are the logits of the table."""

    positives: NonNegativeFloat = 0.0
    """The mean number of true labels of an example, which the source is told. 0 estimates it from the given labels."""
    rate: NonNegativeFloat = 0.01
    """Adam's learning rate for the table of estimated labels."""

    def memory(self, task: Task) -> Memory:
        positives = self.positives or task.tags_per_row
        if not positives and task.has_only_positives:
            raise UserError("Set role.positives. With only positives, estimating it needs a pretrained backbone.")
        estimates = np.zeros(task.labels.shape, np.float32)
        return {
            "positives": np.float32(positives or calibration.frequency(task.labels).sum()),
            "estimates": estimates,
            "opt_state": optax.adam(self.rate).init(estimates),
        }

    def refresh(self, task: Task, teacher: Teacher, memory: Memory, epoch: int) -> Memory:
        """Starts the table at the network's own logits, shifted to the expected number of positives."""
        if epoch:
            return memory
        logits = teacher(np.arange(len(task.labels)))
        logits = logits + calibration.match_frequency(logits.reshape(-1, 1), memory["positives"] / logits.shape[1])
        known = logit(np.clip(task.labels, 1 - _KNOWN, _KNOWN))
        return {**memory, "estimates": np.where(np.isnan(task.labels), logits, known).astype(np.float32)}

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        def of_table(estimates: Array) -> Array:
            return one_sided_loss(estimates[batch.rows], batch.logits, batch.labels, memory["positives"])

        estimates = jnp.asarray(memory["estimates"])
        table_loss, gradient = jax.value_and_grad(of_table)(estimates)
        update, opt_state = optax.adam(self.rate).update(gradient, memory["opt_state"])
        network_loss = one_sided_loss(batch.logits, estimates[batch.rows], batch.labels, memory["positives"])
        return Loss(
            (network_loss + table_loss) / 2, {**memory, "estimates": estimates + update, "opt_state": opt_state}, {}
        )
