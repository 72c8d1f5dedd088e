"""The config section `pard`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pclp_jax._ranges import Epochs, Width


@dataclasses.dataclass(frozen=True)
class PardSettings:
    """The settings of PARD's training, and of the refit to its cleaned labels."""

    epochs: Epochs = 15
    """Passes over the labelled rows."""
    batch: PositiveInt = 128
    """The rows of one update."""
    alpha: NonNegativeFloat = 1.0
    """The weight of the KL term."""
    temperature: NonNegativeFloat = 2 / 3
    """Of the binary Concrete samples."""
    samples: Annotated[int, Field(ge=1, le=1000)] = 1
    """L, the number of those samples."""
    width: Width = 32
    """Of the hidden layers of the inference and the generative model."""
    rate: NonNegativeFloat = 1e-4
    """Their learning rate. Much higher, and rho grows until it explains the true labels too."""
    penalty: NonNegativeFloat = 1.0
    """On the predictor's weights, as a multiple of what leave-one-out chooses from the candidates."""
    refit: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of the prediction that comes from a kernel regression to the cleaned labels."""
    refit_sharpness: Annotated[float, Field(gt=0, le=100)] = 2.5
    """Two typical rows have a nearness of exp(-sharpness)."""
    refit_penalty: PositiveFloat = 1.0
    """That regression's. It is divided by the square of the share of the candidates that seem true."""
    tune: Literal["none", "refit", "all"] = "none"
    """What validation rows with true labels choose: `refit` and `refit_penalty`, or `penalty` and `alpha` too."""
