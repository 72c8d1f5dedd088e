"""The tagger's fit: names and labels make the generator, and `pclp_direct`'s rounds on its soft labels follow."""

import dataclasses
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from pclp_jax import schema
from pclp_jax.backbones.encoder import Encoder
from pclp_jax.errors import UserError
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.methods.pclp import readouts
from pclp_jax.methods.pclp.folds import Folds
from pclp_jax.methods.pclp.patches import PatchLearner
from pclp_jax.methods.pclp.readouts import Readout, blend
from pclp_jax.methods.pclp.search import MOST_PICTURES, Search
from pclp_jax.methods.pclp.spaces import Regression
from pclp_jax.methods.tagger import curves, trust, views
from pclp_jax.numerics import linear
from pclp_jax.numerics.calibration import Calibration

_HALF_RELIABLE = 2.0  # A read-out that has seen this many positives, or negatives, has half of its weight.
_LEAST_SHARE = 1e-3  # A fit that has seen no example of a class ranks by the name, however little that is trusted.
# The weights in each round's blend: the generator, the refit on vectors, and those on the two kinds of patch.
_ROUND = {"generator": 2.0, "vectors": 0.5, "window": 1.0, "region": 1.5}
_FEW_PICTURES = 100  # A refit on this many learns too little to match the names, and has half of its weight.


class _Generator(NamedTuple):
    """The pseudo-label generator, and what its fit found out.

    Attributes:
      readout: the names and the labelled rows' ridge regression, blended.
      shares: (c,), how far each name is trusted. A class with no example rests on its name whatever this says.
      frequencies: (fits, c), how common the classes are taken to be.
      ridge: plain ridge regression, with the names only where it has seen no example. None with no labels.
      baseline: the same with no names, for the report.
    """

    readout: Readout
    shares: np.ndarray
    frequencies: np.ndarray
    ridge: Readout | None = None
    baseline: FitResult | None = None


@dataclasses.dataclass(frozen=True)
class Tagger(Method):
    """Learns from class names, and from any number of labels. It needs a frozen SigLIP."""

    needs_vectors: ClassVar[bool] = True
    solves: ClassVar[bool] = True
    needs_labels: ClassVar[bool] = False
    reads_second: ClassVar[bool] = True

    folds: schema.Folds = 4
    """Of the labelled rows. They weigh each name against the labels, and give the held-out scores."""
    rounds: schema.Rounds = 2
    """Of labelling all pictures and refitting. With 0, only the names and the labelled rows count."""
    weight: NonNegativeFloat = 0.3
    """Of a soft label against a given one. It is multiplied by `alpha`."""
    sharpness: NonNegativeFloat = 2.0
    """The logit of a soft label, for each standard deviation of the score."""
    penalty: PositiveFloat = 0.5
    """Of the refits."""

    def check_backbone(self, encoder: Encoder) -> None:
        """The first backbone must read text."""
        if not encoder.backbone.reads_text:
            raise UserError(
                f"The tagger needs a backbone with a text tower, and {encoder.backbone.name} has none. Set "
                "backbone.name=siglip2_base, as the config tagger does."
            )

    def quick(self) -> "Tagger":
        """At most one round."""
        return dataclasses.replace(self, rounds=min(self.rounds, 1))

    def fit(self, task: Task) -> FitResult:
        """Learns from the task's class names, and its labelled and unlabelled pictures."""
        views.check(task)
        search = Search(task, Folds(task.labels, self.folds, MOST_PICTURES, task.rng(1), task.groups))
        view, folds = views.Views(search), search.folds
        generator = _generator(search, view)
        best = self._self_train(search, view, generator) if self.rounds else generator.readout
        if generator.ridge is not None:
            options = {"refit": (1, 0, 0), "generator": (0, 1, 0), "ridge": (0, 0, 1)}
            # The refit's head start, in mean AP, is about what one labelled row can sway.
            best = search.vote("predictor", [best, generator.readout, generator.ridge], options, 1 / len(folds.rows))

        unchecked = ~(task.labels == 1).any(axis=0)
        name_weights = np.where(unchecked, 1, generator.shares).astype(float).round(2)
        search.chosen["name_weight"] = dict(zip(task.classes, name_weights.tolist(), strict=True))
        search.chosen["unchecked"] = [task.classes[j] for j in np.flatnonzero(unchecked)]
        shared = {name: readouts.for_every_fit(value, folds.fits) for name, value in view.vectors[1].items()}
        result = search.result(Readout(best.scores, best.outer, best.inner | shared), view.head)
        scores, expected, shares = best.scores[-1].copy(), view.names.frequencies, generator.shares
        curve = _calibrate(task, result, scores, expected, shares)

        def recalibrate(held_out: np.ndarray, truth: np.ndarray, stated: np.ndarray) -> Calibration:
            return curves.calibrate(scores, expected, shares, held_out, truth, None, stated)

        return dataclasses.replace(result, calibration=curve, baseline=generator.baseline, recalibrate=recalibrate)

    def _self_train(self, search: Search, view: views.Views, generator: _Generator) -> Readout:
        """The rounds. The generator stays in each one's blend, so that they cannot drift far from it."""
        heavy, light = search.folds.seen, self.weight * search.task.config.alpha
        regression = Regression(view.space, heavy, light, self.penalty)
        learners = {
            name: PatchLearner(kept, Regression(kept.means, heavy, light, self.penalty), top=1, name=name)
            for name, kept in view.patches.items()
        }
        pictures = len(search.folds.sample)
        weights = _ROUND | {"generator": _ROUND["generator"] * (1 + _FEW_PICTURES / pictures)}
        best = generator.readout
        for _ in range(self.rounds):
            targets = search.soft_labels(self.sharpness * best.scores, generator.frequencies)
            parts = {"generator": generator.readout, "vectors": view.space.readout(regression.weights(targets))}
            parts |= {name: learner.learn(targets) for name, learner in learners.items()}
            best = blend(list(parts.values()), [weights[name] for name in parts])
        return best


def _generator(search: Search, view: views.Views) -> _Generator:
    folds, x, expected = search.folds, view.vectors[0], view.names.frequencies
    by_name = view.names.readout(x[folds.sample], folds.fits)
    if not len(folds.rows):
        return _Generator(by_name, np.ones(len(expected)), expected[None])

    plain, last = search.ridge(x)
    reliability = _reliability(folds)
    by_labels = blend([plain, search.ridge_in(view.space, x)], (1, 1)).times(reliability)
    shares = trust.name_shares(folds.held_out(by_name.scores), folds.held_out(by_labels.scores), folds.held_labels)
    says = np.stack([curves.say_of_labels(folds.given[rows], expected, shares) for rows in folds.seen])
    return _Generator(
        readout=blend([by_name, by_labels], (np.maximum(shares, _LEAST_SHARE), 1 - shares)),
        shares=shares,
        frequencies=expected + says * (search.frequencies - expected),
        ridge=blend([by_name, plain], (_LEAST_SHARE, reliability)),
        baseline=_baseline(search.task, view, last),
    )


def _reliability(folds: Folds) -> np.ndarray:
    """(fits, c) from 0 to 1, by the rarer of the two answers among the labels that each fit sees."""
    seen = folds.seen.astype(np.float32)
    examples = np.minimum(seen @ (folds.given == 1), seen @ (folds.given == 0))
    return examples / (examples + _HALF_RELIABLE)


def _baseline(task: Task, view: views.Views, fit: linear.Ridge) -> FitResult:
    """Ridge regression on the labelled rows' vectors of both backbones."""
    fit = linear.as_logits(fit, task.labels[task.labeled])
    network = task.network.clone(head=view.head.clone(reads_patches=False))
    params = {"linear": fit.kernel, "bias": fit.bias, **view.vectors[1]}
    return FitResult(network, {"params": {"head": params}, "scaling": task.scaled[0]}, "bce", fit.held_out)


def _calibrate(task: Task, fit: FitResult, scores: np.ndarray, expected: np.ndarray, shares: np.ndarray) -> Calibration:
    """`curves.calibrate`, on the held-out scores and any validation rows."""
    labels, weights = task.labels[task.labeled], task.weights[task.labeled]
    held_out = scores[:0] if fit.held_out is None else fit.held_out
    if task.val is not None:
        answers, held_out = task.val[1], np.vstack([held_out, task.score_val(fit.network, fit.variables)])
        labels, weights = np.vstack([labels, answers]), np.vstack([weights, np.ones_like(answers)])
    return curves.calibrate(scores, expected, shares, held_out, labels, weights, labels)
