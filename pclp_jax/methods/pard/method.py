"""The method `pard`: the order of its steps. The mathematics is in `pclp_jax.pard`."""

import dataclasses
from typing import ClassVar

import numpy as np

from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.methods.pard import training, tuning
from pclp_jax.methods.pard.refit import Blend, Refit
from pclp_jax.methods.pard.settings import PardSettings


@dataclasses.dataclass(frozen=True)
class Pard(PardSettings, Method):
    """PARD (Hang and Zhang, NeurIPS 2023): the true labels are latent, and the candidates are what is seen."""

    reads_candidates: ClassVar[bool] = True

    def fit(self, task: Task) -> FitResult:
        judge = None if self.tune == "none" else tuning.Judge(task)
        begin = training.find_start(task)
        settings: PardSettings = self
        networks = training.train(task, self, begin, "pard")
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

    def clean(self, task: Task, networks: training.Networks) -> np.ndarray:
        """(n, c), the probability that each training label is true. The refit learns from these."""
        return training.clean(task, networks, self.width)
