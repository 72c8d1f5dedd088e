"""Does PCLP's adversarial prior help once it has seen true label vectors?

In the paper the prior F only follows the classifier S. Here F is fitted to the labelled rows' own labels and held
there. S is then pulled towards it by the estimate of the discriminator D, or by the exact density. The scores are of
development rows, cut from the training rows.
"""

import argparse
import dataclasses
import functools
import sys
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, prior
from pclp_jax import config, pipeline, scm
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset
from pclp_jax.methods.adversarial.method import Pclp
from pclp_jax.methods.adversarial.step import AdversarialStep
from pclp_jax.methods.base import State, Task
from pclp_jax.nets.network import Network, Variables
from pclp_jax.training.stage import Metrics

LABELED, DEVELOPMENT = 100, 0.3
_COPIES = 8  # Noisy copies of each label vector, from which F's quantiles are taken.


class Density(nn.Module):
    """A stand-in for the discriminator: minus the log-density of d, the part of log p_SE / p_GF that F decides."""

    classes: int

    @nn.compact
    def __call__(self, x: Array, codes: Array) -> Array:
        self.param("unused", nn.initializers.zeros, ())  # The step updates a discriminator.
        fixed: scm.Params = self.variable("fixed", "prior", dict).value
        return -scm.log_prob(fixed, codes[:, : self.classes]) if fixed else codes[:, 0]


@dataclasses.dataclass(frozen=True)
class AnchoredStep(AdversarialStep):
    """PCLP's adversarial step, with the prior held where it started."""

    def start(self, encoder: Variables, prior: scm.Params | None, steps: int, rng: np.random.Generator) -> State:
        state = super().start(encoder, prior, steps, rng)
        if isinstance(self.discriminator, Density):
            state.memory["critic"].variables["fixed"] = {"prior": jax.device_get(prior)}
        return state

    def __call__(self, state: State, batch: Any, key: Array) -> tuple[State, Metrics]:
        after, metrics = super().__call__(state, batch, key)
        after.memory["generator"].variables["params"]["prior"] = state.memory["generator"].variables["params"]["prior"]
        return after, metrics


@dataclasses.dataclass(frozen=True)
class Anchored(Pclp):
    """PCLP with its prior fitted to the true label vectors."""

    exact: bool = False
    """Whether the prior's density takes the place of the discriminator."""

    def step(self, task: Task) -> AdversarialStep:
        fields = dict(vars(super().step(task)))
        if self.exact:
            fields["discriminator"] = Density(task.network.classes)
        return AnchoredStep(**fields)

    def _starting_prior(self, task: Task, network: Network, encoder: Variables) -> scm.Params:
        """Fits the prior to the labels, each put at the mean of S's logits for its value and blurred as widely."""
        labels, logits = task.labels[task.labeled], task.score(network, encoder, task.labeled)
        centres = np.where(labels == 1, logits[labels == 1].mean(), logits[labels == 0].mean())
        noise = (logits - centres).std() * task.rng(5).standard_normal((_COPIES * len(labels), network.classes))
        return scm.fit(np.tile(centres, (_COPIES, 1)) + noise, pieces=1)


ROWS: dict[str, dict[str, Any]] = {
    "no prior": {"prior": "none"},
    "the paper's F": {},
    "anchored F": {"method": Anchored()},
    "anchored F, exact density": {"method": Anchored(exact=True)},
    "the same, ten times the bound": {"method": Anchored(exact=True, bound=1.0)},
}


def measure(dataset: Dataset, changes: dict[str, Any], seed: int) -> dict[str, Any]:
    share = LABELED / (len(dataset.train) * (1 - DEVELOPMENT))
    split = {"seed": seed, "data.test_fraction": DEVELOPMENT, "data.labeled_fraction": share}
    settings = config.resolve(config.updated(config.base(), changes | split))
    dataset = splits.divide(dataclasses.replace(dataset, test=None), settings.data, seed)
    sources = pipeline.open_sources(settings, dataset)
    return {"mAP": common.test_scores(pipeline.train(settings, dataset, sources), sources, dataset)["mAP"]}


def main(flags: argparse.Namespace) -> None:
    store = common.Store(flags.output, {"labeled": LABELED})
    datasets = {"generated": prior.generate(correlation=0.9, evidence=2.0, seed=0)}
    datasets |= {Path(path).stem: common.read(path) for path in flags.data}

    def cell(name: str, row: str) -> str:
        runs = (functools.partial(measure, datasets[name], ROWS[row], seed) for seed in flags.seeds)
        found = [store.get(f"{name} | {row} | {seed}", run) for seed, run in zip(flags.seeds, runs, strict=True)]
        return common.mean_and_deviation([run["mAP"] for run in found])

    print(common.table(["mAP", *datasets], ([row, *(cell(name, row) for name in datasets)] for row in ROWS)))


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", nargs="*", default=[], help="tables, or folders of pictures that hold their labels")
    flags.add_argument("--output", type=Path, required=True, help="the folder for the results")
    flags.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
