"""The config section `pclp`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from pclp_jax._ranges import Width

FITTED_GUIDES = ("pclp_direct", "tagger")
"""The values of `pclp.guide` that a run fits for itself. Any other names a stored model."""


@dataclasses.dataclass(frozen=True)
class PclpSettings:
    """The settings of PCLP. docs/equations.md gives the values of the paper and of its authors' code."""

    epochs: Annotated[float, Field(ge=0, le=10**5)] = 4.0
    """Epochs of the adversarial stage. The predictor's stage takes `train.epochs`."""
    labeled_batch: PositiveInt = 16
    """Labelled examples in each batch of the adversarial stage, over all devices."""
    unlabeled_batch: PositiveInt = 48
    """Unlabelled examples in each batch of the adversarial stage."""
    loss: Literal["bce", "asl"] = "bce"
    """The supervised loss: "bce" as in the paper, or "asl" as in its code."""
    consistency: NonNegativeFloat = 0.1
    """The weight of the consistency loss between the strong and the weak view, in both stages. 0 leaves one view."""
    weight: NonNegativeFloat = 1.0
    """The weight of the adversarial term on the classifier S and the encoder E."""
    bound: NonNegativeFloat = 0.1
    """The largest norm of the adversarial gradient, as a share of the supervised gradient's. 0 is no bound."""
    hold: NonNegativeFloat = 0.3
    """The share of the adversarial stage before its term reaches the classifier S. The weight then ramps up."""
    order: Literal["simultaneous", "alternating"] = "simultaneous"
    """The order of updates. "alternating", as in Algorithm 1, updates the discriminator D before the others face it."""
    codes: Literal["logits", "probabilities"] = "logits"
    """The form in which the generator G and the discriminator D see the labels d."""
    rate: NonNegativeFloat = 1e-3
    """The peak learning rate of the generator G, the prior F and the discriminator D."""
    latent: Width = 12
    """The length k of the latent vector z, which the encoder E gives beside the labels."""
    pieces: Annotated[int, Field(ge=1, le=1000)] = 8
    """The linear pieces of the prior's maps g (to logits) and h (of its noise). 1 makes them affine."""
    head_width: Width = 128
    """The units of each hidden layer in the head of the classifier S and the encoder E."""
    width: Annotated[int, Field(ge=1, le=1024)] = 32
    """The base width w of the generator G and the discriminator D. Their channels are multiples of it."""
    resolution: Literal[0, 32, 64, 128, 256] = 0
    """The picture size of the generator G and the discriminator D. 0 takes the largest that fits the image size."""
    predictor: Literal["trunk", "fresh", "same"] = "trunk"
    """How the predictor f starts: from the "trunk" of the classifier S, its "fresh" first weights, or as the "same"
    whole network."""
    sharpness: NonNegativeFloat = 2.0
    """The factor by which the logits of the classifier S are sharpened for "matched" soft labels."""
    targets: Literal["matched", "plain"] = "matched"
    """The predictor's soft labels: sharpened and "matched" to each class's frequency, or the "plain" probabilities."""
    quarters: bool = False
    """Whether the classifier S makes its soft labels from a picture's four quarters too, each enlarged to the image
    size. That finds small objects, at five times the cost. It applies where a backbone trains."""
    mosaics: Annotated[float, Field(ge=0, le=4)] = 0.0
    """The mosaics that join the predictor's batch, for each picture in it. A mosaic has four of those pictures at half
    their size, and all their labels. It applies where a backbone trains."""
    predictor_rate: NonNegativeFloat = 0.0
    """The peak learning rate of the backbone in the predictor's stage. 0 takes `train.rate`."""
    guide: str = ""
    """Another source of soft labels: "pclp_direct" on the frozen backbone, "tagger" from the class names, or the
    workdir or model of another run. The classifier S starts as a fit to them, and they join its own soft labels."""
    guided_start: Literal["ridge", "pclp_direct"] = "ridge"
    """The fit to the guide as which a pretrained backbone's head starts. "pclp_direct" reads each class's best patches
    too, and takes the place of the warm-up. Where that is the guide, the start is an exact copy."""
    guide_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The guide's share in the predictor's soft labels, as logits. The rest comes from the classifier S."""
    guide_size: Annotated[int, Field(ge=0, le=2048)] = 0
    """The image size of the guide "pclp_direct", if it is to be larger than `backbone.image_size`."""
    head: Literal["ridge", "authors", "paper"] = "ridge"
    """The head of the classifier S and the encoder E: one that starts as "ridge" regression, or a random one as in the
    authors' code or the paper."""
    reduction: Literal["sum", "mean"] = "sum"
    """How the supervised loss is reduced over the classes. `pclp.weight` is relative to the result."""
    rows: Literal["all", "unlabeled"] = "all"
    """The examples on which the adversarial term trains the classifier S and the encoder E."""
    clip: bool = True
    """Whether the discriminator's density ratio, s = exp D in Eq. 14 and 15, is kept between 0.5 and 2."""
    prior_start: Literal["fitted", "random"] = "fitted"
    """How the prior F starts: "fitted" to the classifier's outputs, or nearly independent and standard normal."""
    learn_h: bool = True
    """Whether h, the prior's map of its noise, is trained. Untrained from a random start, it is the identity."""
    beta1: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Adam's beta1 for the generator G, the prior F and the discriminator D, unless `train.cycle_beta1` is set."""
    passes: Literal["joint", "authors"] = "joint"
    """Which views share a pass through batch norm. "authors" has the weak and the strong view apart in the adversarial
    stage, and together in the predictor's. It needs `train.labeled_view=weak`."""
