"""The config section `pard`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pclp_jax._ranges import Epochs, Width


@dataclasses.dataclass(frozen=True)
class PardSettings:
    """The settings of PARD's training, and of the refit to its cleaned labels."""

    epochs: Epochs = 15
    """Epochs of PARD's training. Each is one pass over the labelled examples."""
    batch: PositiveInt = 128
    """Examples in each batch of PARD's training."""
    alpha: NonNegativeFloat = 1.0
    """The weight of the KL term in PARD's variational bound."""
    temperature: NonNegativeFloat = 2 / 3
    """The temperature of the binary Concrete samples of the true labels."""
    samples: Annotated[int, Field(ge=1, le=1000)] = 1
    """The number L of samples of the true labels that each step draws for an example."""
    width: Width = 32
    """The units in the hidden layers of the inference model and the generative model."""
    rate: NonNegativeFloat = 1e-4
    """The peak learning rate of the inference and generative models. If much higher, true labels pass for noise."""
    penalty: NonNegativeFloat = 1.0
    """The L2 penalty on the predictor's weights, as a multiple of what leave-one-out chooses from the candidates."""
    refit: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The share of the prediction that comes from a kernel regression to the cleaned labels."""
    refit_sharpness: Annotated[float, Field(gt=0, le=100)] = 2.5
    """The sharpness of the refit's RBF kernel: two typical examples have a kernel value of exp(-sharpness)."""
    refit_penalty: PositiveFloat = 1.0
    """The ridge penalty of the refit. It is divided by the square of the share of the candidates that seem true."""
    tune: Literal["none", "refit", "all"] = "none"
    """The settings that clean validation examples choose: `refit` and `refit_penalty`, or `penalty` and `alpha` too."""
