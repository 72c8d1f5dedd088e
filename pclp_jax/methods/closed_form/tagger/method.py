"""The tagger's fit: zero-shot scores and ridge regression make the generator, and self-training follows."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from pclp_jax._ranges import Rounds
from pclp_jax.data.inputs import Inputs
from pclp_jax.encoders.base import Encoder
from pclp_jax.errors import UserError, format_list
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.methods.closed_form.readouts import Readout, blend
from pclp_jax.methods.closed_form.selection import MOST_PICTURES, ModelSelection
from pclp_jax.methods.closed_form.self_training import SelfTraining, ridge_generator
from pclp_jax.methods.closed_form.tagger import calibration, language, name_weights
from pclp_jax.methods.closed_form.tagger.features import TaggerFeatures, check_task
from pclp_jax.methods.closed_form.tagger.tokens import fitting as text_fitting
from pclp_jax.numerics import linear

_HALF_RELIABLE = 2.0  # A readout that has seen this many positives, or negatives, has half of its weight.
_LEAST_NAME_WEIGHT = 1e-3  # A fit that has seen no example of a class ranks by the name, however little it is trusted.
# The weights in each round's blend: the generator, the refit on vectors, and those on the two kinds of patch.
_GENERATOR_WEIGHT, _VECTOR_WEIGHT, _PATCH_WEIGHTS = 2.0, 0.5, {"window": 1.0, "region": 1.5}
_FEW_PICTURES = 100  # A refit on this many learns too little to match the names, and has half of its weight.
# With no example to go by, a refit drifts towards the errors of a name that fits the subject. So that counts for more.
_SUBJECT_ANCHOR = 10.0


class _Generator(NamedTuple):
    """The pseudo-label generator, and what its fit found out.

    Attributes:
      readout: the blend of the zero-shot scores with ridge regression on the labelled rows.
      name_weight: (c,), each name's share of that blend. A class with no example rests on its name whatever this says.
      frequencies: (fits, c), how common the classes are taken to be.
      ridge: plain ridge regression, with the names only where it has seen no example. None with no labels.
      baseline: plain ridge regression with no names, for the report.
    """

    readout: Readout
    name_weight: np.ndarray
    frequencies: np.ndarray
    ridge: Readout | None = None
    baseline: FitResult | None = None


@dataclasses.dataclass(frozen=True)
class Tagger(SelfTraining):
    """Learns from class names, and from any number of labels. It needs a frozen SigLIP, or a text backbone."""

    needs_labels: ClassVar[bool] = False
    reads_second: ClassVar[bool] = True

    rounds: Rounds = 2
    """The rounds of pseudo-labelling all pictures and refitting. Texts get at most one. With 0, only the names and
    the labelled rows count."""
    sharpness: NonNegativeFloat = 2.0
    """The logit of a soft pseudo-label, for each standard deviation of the score."""
    penalty: PositiveFloat = 0.5
    """The ridge penalty of the refits."""

    def check_backbone(self, encoder: Encoder) -> None:
        if encoder.text_backbone is None and encoder.text_tower() is None:
            raise UserError(
                f"The tagger needs a backbone with a text tower, and {encoder.spec.backbone} has none. Set "
                "backbone.name=siglip2_base, as the config tagger does; or for texts, minilm."
            )

    def check_names(self, classes: Sequence[str], descriptions: Sequence[str], inputs: Inputs) -> None:
        """Refuses a class of pictures whose name and descriptions are all negated. A text can say "not working"."""
        if inputs.has_texts:
            return
        described = itertools.zip_longest(classes, descriptions, fillvalue="")
        if negated := [name for name, description in described if not language.readable(name, description)]:
            raise UserError(
                f'These class names are negated, and SigLIP reads "no people" as "people": {format_list(negated)}. '
                "Name the thing itself, and take the pictures without that tag. Or say what is to be seen, in a file "
                'for data.classes, as in "no people: an empty landscape". Or label some pictures.'
            )

    def quick(self) -> "Tagger":
        return dataclasses.replace(self, rounds=min(self.rounds, 1))

    def fit(self, task: Task) -> FitResult:
        check_task(task)
        return self._on_pictures(task) if task.source.tokens is None else text_fitting.fit(self, task)

    def _on_pictures(self, task: Task) -> FitResult:
        selection = ModelSelection(task, self.folds, MOST_PICTURES)
        features = TaggerFeatures(selection)
        generator = _fit_generator(selection, features)
        best = self._refit(selection, features, generator) if self.rounds else generator.readout
        if generator.ridge is not None:
            candidates = {"refit": (1, 0, 0), "generator": (0, 1, 0), "ridge": (0, 0, 1)}
            margin = 1 / len(task.labeled)  # The refit's head start is about the mean AP that one row can sway.
            best = selection.vote("predictor", [best, generator.readout, generator.ridge], candidates, margin)
        result = selection.result(best.sharing(**features.head_params), features.head)

        scores = best.scores[-1].copy()
        recalibrate = functools.partial(
            calibration.calibrate, scores, features.zero_shot, generator.name_weight, task.is_picked
        )
        held_out, labels, weights = calibration.held_out_rows(task, result)
        curve = recalibrate(held_out, labels, labels, weights)
        unchecked = ~(task.labels == 1).any(axis=0)
        name_weight = np.where(unchecked, 1, generator.name_weight).astype(float).round(2)
        selection.chosen["name_weight"] = dict(zip(task.classes, name_weight.tolist(), strict=True))
        selection.chosen["unchecked"] = list(itertools.compress(task.classes, unchecked))
        selection.chosen["withheld"] = list(itertools.compress(task.classes, curve.thresholds >= 1))
        return dataclasses.replace(result, calibration=curve, baseline=generator.baseline, recalibrate=recalibrate)

    def _refit(self, selection: ModelSelection, features: TaggerFeatures, generator: _Generator) -> Readout:
        folds, space, patches = selection.folds, features.space(), features.patches()
        unchecked = folds.train_mask @ (folds.sample_labels == 1) == 0
        fits_subject = features.zero_shot.presence.fits_subject
        anchor = 1 + _FEW_PICTURES / len(folds.sample) + _SUBJECT_ANCHOR * fits_subject * unchecked
        weights = [_GENERATOR_WEIGHT * anchor, _VECTOR_WEIGHT, *(_PATCH_WEIGHTS[name] for name in patches)]
        terms = self.self_train(selection, generator.readout, generator.frequencies, space, patches, weights)
        return blend(terms, weights)


def _fit_generator(selection: ModelSelection, features: TaggerFeatures) -> _Generator:
    folds, expected = selection.folds, features.zero_shot.presence.frequencies
    by_name = features.zero_shot.readout(features.vectors[folds.sample], folds.fits)
    if not len(folds.rows):
        return _Generator(by_name, np.ones(len(expected)), expected[None])

    # Each fit's reliability for a class, from 0 to 1, grows with the rarer of the two answers that it has seen.
    seen = folds.train_mask.astype(np.float32)
    examples = np.minimum(seen @ (folds.sample_labels == 1), seen @ (folds.sample_labels == 0))
    reliability = examples / (examples + _HALF_RELIABLE)
    by_labels, plain, ridge = ridge_generator(folds, features.vectors, features.space())
    by_labels = by_labels.scaled(reliability)
    weight = name_weights.fit(folds.held_out(by_name.scores), folds.held_out(by_labels.scores), folds.held_out_labels)
    weight = np.where(features.zero_shot.lacks_text, 0, weight)
    label_weight = [calibration.label_weight(folds.sample_labels[rows], expected, weight) for rows in folds.train_mask]
    by_counting = np.where(selection.task.is_picked, 0, np.stack(label_weight))
    return _Generator(
        readout=blend([by_name, by_labels], (np.maximum(weight, _LEAST_NAME_WEIGHT), 1 - weight)),
        name_weight=weight,
        frequencies=expected + by_counting * (selection.frequencies - expected),
        ridge=blend([by_name, plain], (_LEAST_NAME_WEIGHT, reliability)),
        baseline=_baseline(selection.task, features, ridge),
    )


def _baseline(task: Task, features: TaggerFeatures, fit: linear.RidgeFit) -> FitResult:
    """Serves ridge regression on the labelled rows' vectors of both backbones."""
    fit = linear.as_logits(fit, task.labels[task.labeled])
    network = task.network.clone(head=features.head.clone(reads_patches=False))
    params = {"linear": fit.kernel, "bias": fit.bias, **features.head_params}
    return FitResult(network, {"params": {"head": params}, "scaling": task.scaled[0]}, "bce", fit.held_out)
