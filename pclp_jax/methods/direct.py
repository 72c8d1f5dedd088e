"""PCLP's three parts in closed form: a pseudo-label generator, the SCM prior and a predictor. No adversary.

Every step offers a default and some alternatives, and cross-validation on the labelled rows picks one.
"""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import numpy as np
from scipy.special import expit, logit

from pclp_jax import calibration, scm
from pclp_jax.data.dataset import at_means
from pclp_jax.data.sources import Vectors
from pclp_jax.methods import readouts
from pclp_jax.methods.base import Fit, Method, Task
from pclp_jax.methods.readouts import Folds, Patches, Readout, Space

_STRENGTHS = (0.25, 1.0, 4.0, 16.0)
_MOST_CLASSES = 2000  # For the prior, whose work grows with their cube.


@jax.jit
def _fit_prior(labels: jax.Array) -> tuple[scm.Params, jax.Array]:
    """The prior over standardised labels, and its precision."""
    params = scm.fit(labels, pieces=1, shrinkage=0.1)
    params["g"] = jax.tree.map(jax.numpy.zeros_like, params["g"])
    return params, scm.precision(params)


_sample = jax.jit(scm.sample, static_argnums=2)


def posterior_mode(precision: np.ndarray, strength: float) -> np.ndarray:
    """M such that d = s @ M maximises log p(d) - |d - s|² / (2 strength), for a normal prior about 0."""
    return np.linalg.inv(np.eye(precision.shape[-1], dtype=np.float32) + np.float32(strength) * precision)


@dataclasses.dataclass
class _Search:
    """One fit under way. `chosen` records what the folds picked."""

    settings: "PclpDirect"
    task: Task
    folds: Folds
    errors: float
    chosen: dict[str, Any] = dataclasses.field(default_factory=dict)

    def pick(self, name: str, options: dict[Any, Readout]) -> Readout:
        self.chosen[name] = self.folds.choose(options, self.errors)
        return options[self.chosen[name]]

    @functools.cached_property
    def priors(self) -> list[tuple[scm.Params, np.ndarray]]:
        """One for each fit. A held-out row stands at the class frequencies, where it adds no correlation."""
        labels, folds = self.task.labels[self.folds.rows], self.folds
        if self.task.config.prior != "scm" or labels.shape[1] > _MOST_CLASSES:
            return []
        seen = (np.where((folds.fold == fold)[:, None], np.nan, labels) for fold in range(folds.count + 1))
        return [jax.device_get(_fit_prior(at_means(each))) for each in seen]

    def with_prior(self, name: str, readout: Readout) -> Readout:
        if not self.priors:
            return readout
        precisions = np.stack([precision for _, precision in self.priors])
        return self.pick(
            name, {0.0: readout} | {s: readout.mixed(posterior_mode(precisions, s)).standardized() for s in _STRENGTHS}
        )

    def soft_labels(self, readout: Readout) -> list[np.ndarray]:
        """Either prior, `scm` or `factorized`, holds each class to its labelled frequency."""
        labels, found = self.task.labels, []
        for scores, rows in zip(readout.scores, self.folds.seen(), strict=True):
            logits, frequency = self.settings.sharpness * scores, calibration.frequency(labels[rows])
            shift = (
                logit(frequency) if self.task.config.prior == "none" else calibration.match_frequency(logits, frequency)
            )
            soft = expit(logits + shift).astype(np.float32)
            soft[rows] = np.where(np.isnan(labels[rows]), soft[rows], labels[rows])
            found.append(soft)
        return found

    def regress(self, space: Space, targets: list[np.ndarray], penalty: float) -> list[np.ndarray]:
        return list(space.regress(targets, self.folds, self.settings.weight * self.task.config.alpha, penalty))

    def on_table(self, x: Any) -> Readout:
        ridges = readouts.ridges(x, self.folds)
        best = plain = readouts.linear_readout(x, ridges)
        options = {"linear": plain}
        for sharpness in (1.5, 4.0):
            curved = readouts.kernel_readout(x, self.folds, sharpness, self.task.rng(2))
            options |= {f"linear and kernel {sharpness}": plain.plus(curved), f"kernel {sharpness}": curved}
        best = self.with_prior("prior_strength", self.pick("generator", options))
        if len(self.task.pool) and self.settings.rounds:
            space = Space.of(x)
            refit = space.readout(self.regress(space, self.soft_labels(best), ridges[-1].penalty))
            best = self.pick("predictor", {"generator": best, "both": best.plus(refit), "refit": refit})
        return best

    def on_pictures(self, x: np.ndarray, patches: Patches) -> Readout:
        space, penalty = Space.of(x, self.settings.level, damping=2), self.settings.penalty
        first = best = space.readout([fit.kernel for fit in readouts.ridges(space.z, self.folds)])
        for turn in range(self.settings.rounds if len(self.task.pool) else min(self.settings.rounds, 1)):
            targets = self.soft_labels(self.with_prior(f"prior_strength_{turn + 1}", best))
            whole = space.readout(self.regress(space, targets, penalty))
            parts = patches.readout(self.regress(patches.space, targets, penalty))
            # A ViT's many small patches say more than a ResNet's few large ones.
            weights = (1, 2) if patches.root else (2, 1)
            options = {f"patches x{weight}": whole.plus(parts, weight) for weight in weights}
            options |= {"whole": whole, "first": first, "last": best}
            best = self.pick(f"predictor_{turn + 1}", options)
        return self.with_prior("prior_strength", best)


@dataclasses.dataclass(frozen=True)
class PclpDirect(Method):
    needs_vectors: ClassVar[bool] = True

    folds: int = 4
    rounds: int = 3  # Of labelling and refitting, on pictures. A table gets one.
    weight: float = 0.3  # Of a soft label against a given one. It is multiplied by `alpha`.
    sharpness: float = 2.5  # The logit of a soft label, for each standard deviation of the score.
    penalty: float = 1.0  # Of the refits on pictures.
    level: int = 20  # The principal axes up to this one are evened out, and the rest damped.
    top: int = 2  # The patches that count in a picture.

    def faults(self) -> list[str]:
        return ["folds must be at least 2"] * (self.folds < 2) + [
            f"{name} must be above 0" for name in ("penalty", "top") if getattr(self, name) <= 0
        ]

    def fit(self, task: Task) -> Fit:
        assert isinstance(task.source, Vectors)
        statistics, x = task.scaled
        # Backbone features are alike enough that their defaults deserve more trust than a table's.
        errors = 1 if task.source.cache is None else 2.5
        search, top = _Search(self, task, Folds(task.labels, self.folds, task.rng(1)), errors), 0
        if (cache := task.source.cache) is None:
            best = search.on_table(x)
        else:
            top = min(self.top, cache.shapes.patches[0])
            best = search.on_pictures(x, Patches(cache, task.network.scaling == "root", top, 2 * self.level))

        details = {}
        if search.priors:
            prior = search.priors[-1][0]
            details = {"adjacency": prior["adjacency"], "prior_samples": np.asarray(_sample(prior, task.key(2), 4000))}
        network = task.network.clone(head="readouts", size=top if "patch_kernel" in best.params else 0)
        head = {name: np.asarray(value, np.float32) for name, value in best.params.items()}
        variables = {"params": {"head": head}, "scaling": statistics}
        return Fit(network, variables, "raw", search.folds.held_out(best), details=details, chosen=search.chosen)
