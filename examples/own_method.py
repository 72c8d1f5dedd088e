"""A method of your own, with its own settings and its own head.

On the command line and in the benchmarks it is named as it would be imported:

    pclp --config=fast --method=examples.own_method:Confident --config.custom.threshold=0.8 ...
    pclp predict --model=DIR --allow=examples.own_method:Curved --input=... --output=...
"""

import dataclasses
import tempfile
from typing import Annotated, ClassVar

import flax.linen as nn
import jax
import numpy as np
from pydantic import Field, PositiveInt

import pclp_jax
from pclp_jax.backbones.features import Features
from pclp_jax.methods.base import Task
from pclp_jax.methods.rule import BatchOutputs, Loss, Memory, Rule
from pclp_jax.nets.heads import GAIN, Head, Outputs, zero_dense
from pclp_jax.nets.network import Network


class Curved(Head):
    """The linear read-out that every method starts from, plus a hidden layer whose output starts at zero."""

    width: int

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        hidden = nn.relu(nn.Dense(self.width)(GAIN * x.vector))
        return {"logits": self.linear(x.vector) + zero_dense(self.classes, "curve")(hidden)}


@dataclasses.dataclass(frozen=True)
class Confident(Rule):
    """The student learns the entries that the teacher is sure of."""

    link: ClassVar[str] = "bce"
    reader: ClassVar[str] = "teacher"  # Who scores the weak view.

    threshold: Annotated[float, Field(ge=0.5, le=1)] = 0.9
    """How sure the teacher must be."""
    width: PositiveInt = 64
    """The width of the head's hidden layer."""

    def network(self, task: Task) -> Network:
        return task.network.clone(head=Curved(task.network.classes, self.width))

    def loss(self, batch: BatchOutputs, memory: Memory) -> Loss:
        logits = batch.weak["logits"]
        sure = jax.nn.sigmoid(abs(logits)) > self.threshold
        return self.pseudo_labeled(batch, memory, targets=logits > 0, weights=sure)


if __name__ == "__main__":
    # Each label says whether two features have the same sign, which no linear head can learn.
    x = np.random.default_rng(0).standard_normal((1200, 3))
    truth = x * np.roll(x, 1, axis=1) > 0
    labels = np.where(np.arange(1000)[:, None] < 200, truth[:1000], np.nan)

    settings = {"train.head_rate": 5e-3, "train.dropout": 0, "train.warmup_epochs": 20}
    classifier = pclp_jax.MultiLabelClassifier(Confident(threshold=0.8), settings=settings).fit(x[:1000], labels)
    with tempfile.TemporaryDirectory() as folder:
        classifier.save(folder)
        model = pclp_jax.load(folder, allow=[Curved])  # Loading runs no code that the caller has not passed.
    score = pclp_jax.metrics.mean_average_precision(truth[1000:], model.predict_proba(x[1000:]))
    print(f"mAP on new rows: {score:.1f}")
    assert score > 90, "chance is 50"
