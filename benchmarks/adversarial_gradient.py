"""Where does PCLP's adversary push the classifier S: towards the true labels, or nowhere in particular?

After the adversarial stage, this takes the gradient of Eq. 12 at S's logits for the test rows, and the gradient that
their true labels would give. It also compares how the labels go together under the prior F, under S, and in truth.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.special import expit

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common
from pclp_jax import config, config_files, pipeline, scm
from pclp_jax.config.settings import Settings
from pclp_jax.data import splits
from pclp_jax.errors import UserError
from pclp_jax.training.loop import Loop
from pclp_jax.training.stage import Stage, State

_DRAWS = 4000
COLUMNS = ("Cosine with the true labels' gradient", "F's correlations against S's", "Against the true labels'")


class Recorder(Loop):
    """A loop that keeps the last stage that it ran, with the state in which that ended."""

    def run(self, stage: Stage) -> State:
        self.last = stage, super().run(stage)
        return self.last[1]


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's r between two samples' correlations, over the pairs of labels."""
    pairs = np.triu_indices(first.shape[1], 1)
    return float(np.corrcoef(np.corrcoef(first.T)[pairs], np.corrcoef(second.T)[pairs])[0, 1])


def measure(settings: Settings) -> list[float]:
    """Returns the `COLUMNS` of one seed."""
    dataset = splits.divide(pipeline.read(settings.data), settings.data, settings.seed)
    sources, loop = pipeline.open_sources(settings, dataset), Recorder(settings.train, settings.seed)
    if not (dataset.test and sources.test):
        raise UserError("The data has no test rows. Add data.test_fraction=0.3 to --set.")
    settings.pclp.fit(pipeline.make_task(settings, dataset, sources, loop))
    stage, state = loop.last
    step: Any = stage.step

    @jax.jit
    def logits_and_gradient(state: State, inputs: Any) -> tuple[jax.Array, jax.Array]:
        outputs = step.encoder.evaluate(state.learner.variables, inputs)
        x, critic = step._observe(inputs, outputs), state.memory["critic"].variables
        gradient = jax.grad(lambda codes: step.discriminator.apply(critic, x, codes).sum())(outputs["mean"])
        return outputs["logits"], gradient[:, : len(dataset.classes)]

    truth = dataset.test.targets
    logits, adversarial = jax.device_get(logits_and_gradient(state, sources.test.plain(np.arange(len(truth)))))
    supervised = expit(logits) - truth
    cosine = np.vdot(adversarial, supervised) / np.linalg.norm(adversarial) / np.linalg.norm(supervised)
    draws = np.asarray(scm.sample(state.memory["generator"].variables["params"]["prior"], jax.random.key(0), _DRAWS))
    return [float(cosine), _likeness(draws, logits), _likeness(draws, truth)]


def main(flags: argparse.Namespace) -> None:
    fixed = {"method": "pclp", "prior": "scm", "pclp.loss": "bce", "pclp.codes": "logits", "train.epochs": 0}
    base = config.updated(config_files.load(flags.config), {"data.path": flags.data, **flags.set, **fixed})
    found = [measure(config.resolve(config.updated(base, {"seed": seed}))) for seed in flags.seeds]
    print(common.table(COLUMNS, [[common.mean_and_deviation(column, 2) for column in zip(*found, strict=True)]]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the data set, as a value of data.path")
    parser.add_argument("--config", default="fast")
    parser.add_argument("--set", type=common.assignments, default={}, help="config keys, as KEY=VALUE,...")
    parser.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    common.run(parser, main)
