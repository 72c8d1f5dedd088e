"""The method `pard`: the order of its steps. The mathematics is in `pclp_jax.pard`."""

import dataclasses
from typing import ClassVar

import jax
import numpy as np

from pclp_jax import pard
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.methods.pard import training, tuning
from pclp_jax.methods.pard.refit import Blend, Refit
from pclp_jax.methods.pard.settings import PardSettings

_cleaned_labels = jax.jit(pard.cleaned_labels, static_argnums=0)


@dataclasses.dataclass(frozen=True)
class Pard(PardSettings, Method):
    """PARD (Hang and Zhang, NeurIPS 2023): the true labels are latent, and the candidates are what is seen."""

    reads_candidates: ClassVar[bool] = True

    def fit(self, task: Task) -> FitResult:
        validator = None if self.tune == "none" else tuning.Validator(task)
        initial = training.ridge_start(task)
        settings: PardSettings = self
        trained = training.train(task, self, initial, "pard")
        if validator and self.tune == "all":
            settings, trained = tuning.tune_training(validator, self, initial, trained)
        cleaned = self.clean(task, trained)

        network, variables = task.network, trained.predictor
        if network.trunk is None and self.refit:
            refit = Refit(task, cleaned, self.refit_sharpness)
            if validator:
                settings = tuning.tune_refit(validator, settings, refit, variables)
            if settings.refit:
                head = refit.blend(variables["params"]["head"]["linear"], settings.refit_penalty, settings.refit)
                network, variables = network.clone(head=Blend(network.classes)), {**variables, "params": {"head": head}}

        chosen = {"penalty": settings.penalty * initial.precision, "noise_rate": float(initial.rate.mean())}
        if validator:
            chosen |= {f"pard.{name}": getattr(settings, name) for name in tuning.TUNED}
        return FitResult(network, variables, "bce", cleaned=cleaned, chosen=chosen)

    def clean(self, task: Task, trained: training.PardVariables) -> np.ndarray:
        """Returns the (n, c) probabilities that the training labels are true. The refit learns from these."""
        logits = task.score(task.network, trained.predictor, np.arange(len(task.labels)))
        module = pard.Disambiguator(task.network.classes, self.width)
        return np.asarray(_cleaned_labels(module, trained.disambiguator, logits, task.labels))
