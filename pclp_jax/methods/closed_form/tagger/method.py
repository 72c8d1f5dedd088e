"""The tagger's fit: names and labels make the generator, and `pclp_direct`'s rounds on its soft labels follow."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from pclp_jax._ranges import FoldCount, Rounds
from pclp_jax.encoders.base import Encoder
from pclp_jax.errors import UserError, format_list
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.methods.closed_form import readouts
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.methods.closed_form.patches import PatchLearner
from pclp_jax.methods.closed_form.readouts import Readout, blend
from pclp_jax.methods.closed_form.selection import MOST_PICTURES, ModelSelection
from pclp_jax.methods.closed_form.spaces import Regression
from pclp_jax.methods.closed_form.tagger import calibration, features, language, name_weights
from pclp_jax.methods.closed_form.tagger.zero_shot import Names
from pclp_jax.numerics import linear
from pclp_jax.numerics.calibration import Calibration

_HALF_RELIABLE = 2.0  # A read-out that has seen this many positives, or negatives, has half of its weight.
_LEAST_SHARE = 1e-3  # A fit that has seen no example of a class ranks by the name, however little that is trusted.
# The weights in each round's blend: the generator, the refit on vectors, and those on the two kinds of patch.
_ROUND = {"generator": 2.0, "vectors": 0.5, "window": 1.0, "region": 1.5}
_FEW_PICTURES = 100  # A refit on this many learns too little to match the names, and has half of its weight.
# With no example to go by, a refit drifts towards the errors of a name that fits the subject. So that counts for more.
_SUBJECT_ANCHOR = 10.0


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

    folds: FoldCount = 4
    """Of the labelled rows. They weigh each name against the labels, and give the held-out scores."""
    rounds: Rounds = 2
    """Of labelling all pictures and refitting. With 0, only the names and the labelled rows count."""
    weight: NonNegativeFloat = 0.3
    """Of a soft label against a given one. It is multiplied by `alpha`."""
    sharpness: NonNegativeFloat = 2.0
    """The logit of a soft label, for each standard deviation of the score."""
    penalty: PositiveFloat = 0.5
    """Of the refits."""

    def check_backbone(self, encoder: Encoder) -> None:
        """The first backbone must read text."""
        if encoder.text_tower() is None:
            raise UserError(
                f"The tagger needs a backbone with a text tower, and {encoder.spec.backbone} has none. Set "
                "backbone.name=siglip2_base, as the config tagger does."
            )

    def check_names(self, classes: Sequence[str], descriptions: Sequence[str]) -> None:
        """None may be negated."""
        described = itertools.zip_longest(classes, descriptions, fillvalue="")
        if negated := [name for name, description in described if not language.readable(name, description)]:
            raise UserError(
                f'These class names are negated, and SigLIP reads "no people" as "people": {format_list(negated)}. '
                "Name the thing itself, and take the pictures without that tag. Or say what is to be seen, in a file "
                'for data.classes, as in "no people: an empty landscape". Or label some pictures.'
            )

    def quick(self) -> "Tagger":
        """At most one round."""
        return dataclasses.replace(self, rounds=min(self.rounds, 1))

    def fit(self, task: Task) -> FitResult:
        """Learns from the task's class names, and its labelled and unlabelled pictures."""
        features.check(task)
        search = ModelSelection(task, Folds(task.labels, self.folds, MOST_PICTURES, task.rng(1), task.groups))
        view, folds = features.TaggerFeatures(search), search.folds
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
        calibrate = functools.partial(_calibrate, best.scores[-1].copy(), view.names, generator.shares)
        curve = calibrate(*_answers(task, result))
        search.chosen["withheld"] = [task.classes[j] for j in np.flatnonzero(curve.thresholds >= 1)]
        return dataclasses.replace(result, calibration=curve, baseline=generator.baseline, recalibrate=calibrate)

    def _self_train(self, search: ModelSelection, view: features.TaggerFeatures, generator: _Generator) -> Readout:
        """The rounds. The generator stays in each one's blend, so that they cannot drift far from it."""
        heavy, light = search.folds.seen, self.weight * search.task.config.alpha
        regression = Regression(view.space, heavy, light, self.penalty)
        learners = {
            name: PatchLearner(kept, Regression(kept.means, heavy, light, self.penalty), top=1, name=name)
            for name, kept in view.patches.items()
        }
        pictures = len(search.folds.sample)
        unchecked = heavy @ (search.folds.given == 1) == 0
        anchor = 1 + _FEW_PICTURES / pictures + _SUBJECT_ANCHOR * view.names.presence.fits_subject * unchecked
        weights = _ROUND | {"generator": _ROUND["generator"] * anchor}
        best = generator.readout
        for _ in range(self.rounds):
            targets = search.soft_labels(self.sharpness * best.scores, generator.frequencies)
            parts = {"generator": generator.readout, "vectors": view.space.readout(regression.weights(targets))}
            parts |= {name: learner.learn(targets) for name, learner in learners.items()}
            best = blend(list(parts.values()), [weights[name] for name in parts])
        return best


def _generator(search: ModelSelection, view: features.TaggerFeatures) -> _Generator:
    folds, x, expected = search.folds, view.vectors[0], view.names.presence.frequencies
    by_name = view.names.readout(x[folds.sample], folds.fits)
    if not len(folds.rows):
        return _Generator(by_name, np.ones(len(expected)), expected[None])

    plain, last = search.ridge(x)
    reliability = _reliability(folds)
    by_labels = blend([plain, search.ridge_in(view.space, x)], (1, 1)).times(reliability)
    shares = name_weights.name_shares(
        folds.held_out(by_name.scores), folds.held_out(by_labels.scores), folds.held_labels
    )
    shares = np.where(view.names.is_silent, 0, shares)
    says = np.stack([calibration.say_of_labels(folds.given[rows], expected, shares) for rows in folds.seen])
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


def _baseline(task: Task, view: features.TaggerFeatures, fit: linear.RidgeFit) -> FitResult:
    """Ridge regression on the labelled rows' vectors of both backbones."""
    fit = linear.as_logits(fit, task.labels[task.labeled])
    network = task.network.clone(head=view.head.clone(reads_patches=False))
    params = {"linear": fit.kernel, "bias": fit.bias, **view.vectors[1]}
    return FitResult(network, {"params": {"head": params}, "scaling": task.scaled[0]}, "bce", fit.held_out)


def _answers(task: Task, fit: FitResult) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The last arguments of `_calibrate`, for the labelled rows and any validation rows."""
    held_out = task.score_val(fit.network, fit.variables)
    labels = task.val[1] if task.val else held_out
    weights = np.vstack([task.weights[task.labeled], np.ones_like(labels)])
    if fit.held_out is not None:
        held_out, labels = np.vstack([fit.held_out, held_out]), np.vstack([task.labels[task.labeled], labels])
    return held_out, labels, labels, weights


def _calibrate(
    scores: np.ndarray,
    names: Names,
    shares: np.ndarray,
    held_out: np.ndarray,
    labels: np.ndarray,
    stated: np.ndarray,
    weights: np.ndarray | None = None,
) -> Calibration:
    """`curves.calibrate`. A class whose name cannot tell is withheld until somebody has given an example of it."""
    curve = calibration.calibrate(scores, names.presence, shares, held_out, labels, weights, stated)
    is_withheld = (names.presence.in_doubt | names.is_silent) & ~(stated == 1).any(axis=0)
    return curve._replace(thresholds=np.where(is_withheld, 1, curve.thresholds))
