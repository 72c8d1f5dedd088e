"""The self-training loop of `pclp_direct` and `tagger`, and the features and the ridge generator that they give it.

A method's generator scores every row. Each round turns the latest scores into soft pseudo-labels, refits readouts to
those, and blends the refits with the generator. s is the size of the folds' sample.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from scipy.special import expit, logit

from pclp_jax._ranges import FoldCount, Rounds
from pclp_jax.data.sources import Source
from pclp_jax.methods.base import Method
from pclp_jax.methods.closed_form import readouts
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.methods.closed_form.patches import Patches, PatchLearner, reader
from pclp_jax.methods.closed_form.readouts import Readout, blend
from pclp_jax.methods.closed_form.selection import ModelSelection
from pclp_jax.methods.closed_form.spaces import PcaSpace, WeightedRidge
from pclp_jax.numerics import calibration, linear

WHITENED_AXES = 20  # The principal axes of the vectors that are whitened by default. Patches get twice as many.


@dataclasses.dataclass(frozen=True)
class SelfTraining(Method):
    """The settings and the loop of a method that self-trains in closed form."""

    needs_vectors: ClassVar[bool] = True
    solves: ClassVar[bool] = True

    folds: FoldCount = 4
    """The cross-validation folds of the labelled rows. They weigh the candidate models, and give held-out scores."""
    rounds: Rounds = 3
    """The rounds of pseudo-labelling and refitting on pictures. A table gets at most one."""
    weight: NonNegativeFloat = 0.3
    """The sample weight of a pseudo-label, where a given label weighs 1. It is multiplied by `alpha`."""
    sharpness: NonNegativeFloat = 2.5
    """The logit of a soft pseudo-label, for each standard deviation of the score."""
    penalty: PositiveFloat = 1.0
    """The ridge penalty of the refits on pictures."""

    def self_train(
        self,
        selection: ModelSelection,
        generator: Readout,
        frequencies: np.ndarray,
        space: PcaSpace,
        patches: Mapping[str, Patches],
        blend_weights: Sequence[Any],
        top: int = 1,
    ) -> list[Readout]:
        """Runs one or more rounds, and returns the last one's terms: the generator, the refit in `space`, and one for
        each of `patches`.

        Args:
          selection: the task and its folds.
          generator: gives the first pseudo-labels. It stays in each blend, so that the rounds cannot drift far from it.
          frequencies: (fits, c), the class frequencies that the pseudo-labels are held to.
          space: the sample's vectors.
          patches: the sample's patches, under the names of the head's patch terms.
          blend_weights: each term's weight in the blend that labels the next round.
          top: how many patches count in a picture.
        """
        folds, config = selection.folds, selection.task.config

        def ridge_in(features: PcaSpace) -> WeightedRidge:
            return WeightedRidge(features, folds.train_mask, self.weight * config.alpha, self.penalty)

        on_vectors = ridge_in(space)
        on_patches = [PatchLearner(each, ridge_in(each.means), top, name) for name, each in patches.items()]
        terms: list[Readout] = []
        for _ in range(self.rounds):
            scores = (blend(terms, blend_weights) if terms else generator).scores
            targets = _pseudo_labels(folds, self.sharpness * scores, frequencies, config.prior)
            terms = [generator, space.readout(on_vectors.solve(targets)), *(each.refit(targets) for each in on_patches)]
        return terms


def _pseudo_labels(folds: Folds, logits: np.ndarray, frequencies: np.ndarray, prior: str) -> np.ndarray:
    """Returns (fits, s, c) targets: the labels that a fit may see, and elsewhere the probabilities of `logits`.

    Either prior, `scm` or `factorized`, holds each class's mean probability to its frequency.
    """
    targets = np.empty_like(logits)
    for fit, (scores, frequency) in enumerate(zip(logits, frequencies, strict=True)):
        shift = logit(frequency) if prior == "none" else calibration.match_frequency(scores, frequency)
        targets[fit] = expit(scores + shift.astype(np.float32))
        known = folds.train_mask[fit, :, None] & ~np.isnan(folds.sample_labels)
        np.copyto(targets[fit], folds.sample_labels, where=known)
    return targets


def whitened_space(selection: ModelSelection, name: str, x: Any, axes: int = WHITENED_AXES) -> PcaSpace:
    """Returns the space of the sample's rows of `x`, with its first `axes` whitened. It is cached under `name`."""
    return selection.cached(f"{name} {axes}", lambda: PcaSpace.of(x[selection.folds.sample], axes, damping=2))


def read_patches(
    selection: ModelSelection,
    name: str,
    source: Source,
    prepare: Callable[[jax.Array], jax.Array],
    axes: int = WHITENED_AXES,
) -> Patches:
    """Returns the sample's patches from `source`, after the head's own `prepare`. They are cached under `name`."""
    sample = selection.folds.sample
    return selection.cached(f"{name} {axes}", lambda: Patches.of(reader(source, prepare), sample, 2 * axes))


def ridge_generator(folds: Folds, x: Any, space: PcaSpace) -> tuple[Readout, Readout, linear.RidgeFit]:
    """Blends ridge regression on the labelled rows of `x` with the same in `space`, which all rows have shaped.

    Returns:
      The blend, and then what `readouts.ridge_readout` gives for plain ridge regression.
    """
    plain, full_fit = readouts.ridge_readout(x, folds)
    weights, _ = readouts.ridge_per_fit(space.basis.project(x[folds.rows]), np.zeros_like(space.z[0]), folds)
    return blend([plain, space.readout(weights)], (1, 1)), plain, full_fit
