"""The config section `train`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from pclp_jax._ranges import Epochs, Rounds


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """The settings shared by all methods that take gradient steps."""

    warmup_epochs: Epochs = 5
    """Epochs of the warm-up, which trains on the labelled examples before any unlabelled one is used."""
    warmup_batch: Annotated[int, Field(ge=1, le=10**6)] = 32
    """Labelled examples in each batch of the warm-up."""
    epochs: Epochs = 6
    """Epochs of the stage after the warm-up. Each is one pass over the unlabelled examples."""
    labeled_batch: Annotated[int, Field(ge=1, le=10**6)] = 16
    """Labelled examples in each batch after the warm-up. A batch is one update's, over all devices."""
    unlabeled_batch: Annotated[int, Field(ge=1, le=10**6)] = 48
    """Unlabelled examples in each batch after the warm-up."""
    accumulate: Annotated[int, Field(ge=1, le=10**6)] = 1
    """Steps of gradient accumulation: each batch is divided into this many, to save memory."""
    rate: NonNegativeFloat = 1e-4
    """The peak learning rate of the backbone."""
    head_rate: NonNegativeFloat = 5e-4
    """The peak learning rate of the layers above the backbone."""
    weight_decay: NonNegativeFloat = 1e-4
    """The weight decay of AdamW."""
    ema: Annotated[float, Field(gt=0, le=1)] = 0.9997
    """The largest decay of the teacher, which is an exponential moving average (EMA) of the weights."""
    ema_ramp: bool = True
    """Whether the teacher's decay starts low, so that short runs work too. In the authors' code it does not."""
    cycle_beta1: bool = False
    """Whether Adam's beta1 goes from 0.95 to 0.85 and back, against the learning rate, as in the authors' code."""
    labeled_view: Literal["strong", "weak"] = "strong"
    """The augmented view of labelled examples that the supervised loss sees."""
    dropout: Annotated[float, Field(ge=0, le=0.95)] = 0.5
    """The dropout rate in the strong view of a table's or a frozen backbone's features."""
    cutout: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The side of the strong view's cutout, as a share of the picture's side."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The number type of a backbone that trains, and of PCLP's generator and discriminator. "auto" goes by device."""
    deterministic: bool = False
    """Whether a GPU uses only operations that give the same bits every time. It is slower; a CPU always does."""
    quick_compile: Annotated[int, Field(ge=0, le=2**63)] = 0
    """The most steps of a stage that a CPU compiles with little optimisation, to start sooner with slower steps.
    PCLP compiles such a stage while the earlier ones run."""
    select: Literal["final", "mAP", "average_precision"] = "final"
    """The weights that each stage keeps: the final ones, or those of the best epoch on val by this metric."""
    best_on_test: bool = False
    """Whether to report the papers' figure too: the best epoch on the test set."""
    folds: Rounds = 3
    """Folds of the cross-validated scores of a run with no test set, where whole refits are cheap. 0 skips them."""
    checkpoint_seconds: Annotated[float, Field(ge=0, le=1e30)] = 300.0
    """The seconds between checkpoints."""
