"""The method `pard`: its settings, and the order of its steps. The mathematics is in `pclp_jax.pard`."""

import dataclasses
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from pclp_jax import schema
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.methods.partial import pard_training, tuning
from pclp_jax.methods.partial.refit import Blend, Refit


@dataclasses.dataclass(frozen=True)
class Pard(Method):
    """PARD (Hang and Zhang, NeurIPS 2023): the true labels are latent, and the candidates are what is seen."""

    reads_candidates: ClassVar[bool] = True

    epochs: schema.Epochs = 15
    """Passes over the labelled rows."""
    batch: PositiveInt = 128
    """The rows of one update."""
    alpha: NonNegativeFloat = 1.0
    """The weight of the KL term."""
    temperature: NonNegativeFloat = 2 / 3
    """Of the binary Concrete samples."""
    samples: Annotated[int, Field(ge=1, le=1000)] = 1
    """L, the number of those samples."""
    width: schema.Width = 32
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

    def fit(self, task: Task) -> FitResult:
        judge = None if self.tune == "none" else tuning.Judge(task)
        begin = pard_training.find_start(task)
        settings, networks = self, pard_training.train(task, self, begin, "pard")
        if judge and self.tune == "all":
            settings, networks = tuning.tune_training(judge, self, begin, networks)
        cleaned = self.clean(task, networks)

        network, variables = task.network, networks.predictor
        if network.trunk is None and self.refit:
            refit = Refit(task, cleaned, self.refit_sharpness)
            if judge:
                settings, mix = tuning.tune_refit(judge, settings, refit, variables)
            else:
                mix = refit.mix(self.refit_penalty)
            if settings.refit:
                head = refit.blend(variables["params"]["head"]["linear"], mix, settings.refit)
                network, variables = network.clone(head=Blend(network.classes)), {**variables, "params": {"head": head}}

        chosen = {"penalty": settings.penalty * begin.precision, "noise_rate": float(begin.rate.mean())}
        if judge:
            chosen |= {f"pard.{name}": getattr(settings, name) for name in tuning.TUNED}
        return FitResult(network, variables, "bce", cleaned=cleaned, chosen=chosen)

    def clean(self, task: Task, networks: pard_training.Networks) -> np.ndarray:
        """(n, c), the probability that each training label is true. The refit learns from these."""
        return pard_training.clean(task, networks, self.width)
