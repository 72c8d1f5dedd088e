"""PLC (Xie et al., NeurIPS 2022): the strong view must agree with what the weak view is sure of."""

import dataclasses
from typing import ClassVar

from pclp_jax import losses
from pclp_jax.methods.rule import Loss, Memory, Rule, Seen, masked_mean


@dataclasses.dataclass(frozen=True)
class Plc(Rule):
    reader: ClassVar[str] = "student"

    threshold: float = 0.6
    weight: float = 1.0

    def loss(self, seen: Seen, memory: Memory) -> Loss:
        probability = losses.asymmetric_probability(seen.weak["logits"])
        targets = probability >= self.threshold
        sure = seen.unknown & (targets | (probability < 1 - self.threshold))
        supervised = masked_mean(losses.asymmetric(seen.logits, seen.labels), ~seen.unknown)
        consistency = masked_mean(losses.asymmetric(seen.logits, targets), sure)
        return Loss(supervised + self.weight * consistency, memory, {"used": masked_mean(sure, seen.unknown)})
