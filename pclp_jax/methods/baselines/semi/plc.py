"""PLC (Xie et al., NeurIPS 2022): the strong view must agree with what the weak view is sure of."""

import dataclasses
from typing import ClassVar

from pydantic import NonNegativeFloat

from pclp_jax import losses
from pclp_jax._ranges import Probability
from pclp_jax.axis import masked_mean
from pclp_jax.methods.rule import BatchOutputs, Loss, Memory, Rule


@dataclasses.dataclass(frozen=True)
class Plc(Rule):
    """Pseudo-label consistency: the source's first stage, with ASL."""

    reader: ClassVar[str] = "student"

    threshold: Probability = 0.6
    """The confidence, either way, from which the weak view is sure of an entry."""
    weight: NonNegativeFloat = 1.0
    """The weight of the consistency loss between the weak and the strong view."""

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        probability = losses.asymmetric_probability(batch.weak["logits"])
        positive, negative = probability >= self.threshold, probability < 1 - self.threshold
        sure = batch.unknown & (positive | negative)
        supervised = masked_mean(losses.asymmetric(batch.logits, batch.labels), ~batch.unknown)
        consistency = masked_mean(losses.asymmetric(batch.logits, positive), sure)
        return Loss(supervised + self.weight * consistency, memory, {"used": masked_mean(sure, batch.unknown)})
