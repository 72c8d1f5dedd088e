"""The config section `pclp`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from pclp_jax._ranges import Width


@dataclasses.dataclass(frozen=True)
class PclpSettings:
    """docs/equations.md gives the values of the paper and of its authors' code."""

    epochs: Annotated[float, Field(ge=0, le=10**5)] = 4.0
    """Of the adversarial stage. The predictor's are `train.epochs`."""
    labeled_batch: PositiveInt = 16
    """The labelled rows of one update in the adversarial stage, over all devices."""
    unlabeled_batch: PositiveInt = 48
    """The unlabelled rows of one."""
    loss: Literal["bce", "asl"] = "bce"
    """The supervised loss: "bce" as in the paper, or "asl" as in its code."""
    consistency: NonNegativeFloat = 0.1
    """The weight of the term between the strong and the weak view, in both stages. At 0 there is one view."""
    weight: NonNegativeFloat = 1.0
    """Of the adversarial term on S and E."""
    bound: NonNegativeFloat = 0.1
    """The longest that its gradient may be, as a share of the supervised one. 0 is no bound."""
    hold: NonNegativeFloat = 0.3
    """The share of the stage in which only G, F and D play. The weight then ramps up."""
    order: Literal["simultaneous", "alternating"] = "simultaneous"
    """With "alternating", as in Algorithm 1, the others face D after its update."""
    codes: Literal["logits", "probabilities"] = "logits"
    """How G and D see d."""
    rate: NonNegativeFloat = 1e-3
    """The peak learning rate of G, F and D."""
    latent: Width = 12
    """k, the length of z."""
    pieces: Annotated[int, Field(ge=1, le=1000)] = 8
    """Of g and h; 1 makes them affine."""
    head_width: Width = 128
    """The units of a layer in the head of S and E."""
    width: Annotated[int, Field(ge=1, le=1024)] = 32
    """w, the unit of the channels of G and D."""
    resolution: Literal[0, 32, 64, 128, 256] = 0
    """Of G and D. 0 takes the largest that fits the image size."""
    predictor: Literal["trunk", "fresh", "same"] = "trunk"
    """What f starts from: S's "trunk", the "fresh" weights that S started from, or the "same" whole network."""
    sharpness: NonNegativeFloat = 2.0
    """Multiplies S's logits on the way to "matched" soft labels."""
    targets: Literal["matched", "plain"] = "matched"
    """Soft labels: sharpened and "matched" to each class's labelled frequency, or the "plain" sigmoid of S."""
    guide: str = ""
    """Soft labels from elsewhere: "pclp_direct" on the frozen backbone, or the workdir or model of another run.
    S starts as a fit to them, and they join S's own in the predictor's stage."""
    guide_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The guide's share in the predictor's soft labels, as logits. The rest is S's."""
    guide_size: Annotated[int, Field(ge=0, le=2048)] = 0
    """The image size of the guide "pclp_direct", if it is to be larger than `backbone.image_size`."""
    head: Literal["ridge", "authors", "paper"] = "ridge"
    """Of S and E: ours, which starts as "ridge" regression, or a random one as in the authors' code or the paper."""
    reduction: Literal["sum", "mean"] = "sum"
    """The supervised loss over the classes, against which `weight` stands."""
    rows: Literal["all", "unlabeled"] = "all"
    """Those on which the adversarial term moves S and E."""
    clip: bool = True
    """Keep s = exp D of Eq. 14 and 15 between 0.5 and 2."""
    prior_start: Literal["fitted", "random"] = "fitted"
    """F starts as a fit to S's outputs, or nearly independent and standard normal."""
    learn_h: bool = True
    """If False, F's h stays as it starts, which from a random start is no h at all."""
    beta1: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Adam's first beta for G, F and D, unless `train.cycle_beta1` is set."""
    passes: Literal["joint", "authors"] = "joint"
    """What batch norm sees. "authors": the weak and the strong view apart in the adversarial stage, and together
    in the predictor's. It needs `train.labeled_view=weak`."""
