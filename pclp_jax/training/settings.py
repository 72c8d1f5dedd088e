"""The config section `train`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from pclp_jax._ranges import Epochs, Rounds


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """What all methods that take gradient steps share."""

    warmup_epochs: Epochs = 5
    """Passes over the labelled rows, before any unlabelled row is used."""
    warmup_batch: Annotated[int, Field(ge=1, le=10**6)] = 32
    """The labelled rows of one update in the warm-up."""
    epochs: Epochs = 6
    """Passes over the unlabelled rows."""
    labeled_batch: Annotated[int, Field(ge=1, le=10**6)] = 16
    """Batches are for one update, over all devices."""
    unlabeled_batch: Annotated[int, Field(ge=1, le=10**6)] = 48
    """The unlabelled rows of one update."""
    accumulate: Annotated[int, Field(ge=1, le=10**6)] = 1
    """Divide each batch into this many steps, to save memory."""
    rate: NonNegativeFloat = 1e-4
    """The peak learning rate of the backbone."""
    head_rate: NonNegativeFloat = 5e-4
    """The peak learning rate of the layers above the backbone."""
    weight_decay: NonNegativeFloat = 1e-4
    """The weight decay of AdamW."""
    ema: Annotated[float, Field(gt=0, le=1)] = 0.9997
    """The teacher's largest decay. It is lower early on, so short runs work too."""
    ema_ramp: bool = True
    """If False, the teacher's decay is `ema` from the first step, as in the authors' code."""
    cycle_beta1: bool = False
    """Move Adam's first beta from 0.95 to 0.85 and back, against the rate, as in the authors' code."""
    labeled_view: Literal["strong", "weak"] = "strong"
    """The view of labelled rows that the supervised loss sees."""
    dropout: Annotated[float, Field(ge=0, le=0.95)] = 0.5
    """Of fixed features, in the strong view."""
    cutout: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The side of the strong view's cutout, as a share of the picture's."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of a backbone that trains, G and D: float32, bfloat16, or auto (by device)."""
    deterministic: bool = False
    """On a GPU, use only operations that give the same bits every time. It is slower; a CPU always does."""
    quick_compile: Annotated[int, Field(ge=0, le=2**63)] = 0
    """On a CPU, a stage of at most this many steps is barely optimised. It starts sooner, and its steps are slower."""
    select: Literal["final", "mAP", "average_precision"] = "final"
    """Keep each stage's final weights; or its best epoch's, on val by this metric."""
    best_on_test: bool = False
    """Also report the papers' figure: the best epoch on the test set."""
    folds: Rounds = 3
    """With no test set: whole refits for the cross-validated scores, where they are cheap. 0 skips them."""
    checkpoint_seconds: Annotated[float, Field(ge=0, le=1e30)] = 300.0
    """The time between checkpoints."""
