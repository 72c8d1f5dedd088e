"""Readouts that are solved for: their algebra, and those that need only labelled rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pclp_jax.data.table import dense
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.numerics import kernel, linear

# The kernel term's landmarks, and the labelled rows' features through them, have at most this many cells.
_FEWEST_LANDMARKS, _MOST_LANDMARKS, _LANDMARK_CELLS = 16, 1024, 2**24
_CONSTANT = 1e-7  # A score that varies by less than this is rounding error, and is silenced rather than blown up.


@dataclasses.dataclass(frozen=True)
class Readout:
    """Scores of every fit, with the parameters by which a head gives them. Each array's first axis is the fit.

    Attributes:
      scores: (fits, s, c), the scores of the sample of `Folds`.
      output: the output layer's parameters, in which the scores are linear. The last axis is the class. One is "bias".
        A name that ends in "mix" may have one number for each class, which stands for a diagonal matrix.
      hidden: the other parameters. Readouts that are added may share such a name only if they share its value.
    """

    scores: np.ndarray
    output: dict[str, np.ndarray]
    hidden: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def params(self, fit: int) -> dict[str, np.ndarray]:
        """Returns the head's parameters for one fit."""
        return {name: np.array(value[fit], np.float32) for name, value in (self.output | self.hidden).items()}

    def sharing(self, **params: Any) -> "Readout":
        """Adds hidden parameters that are the same in every fit."""
        shared = {name: for_every_fit(value, len(self.scores)) for name, value in params.items()}
        return Readout(self.scores, self.output, self.hidden | shared)

    def scaled(self, factors: np.ndarray | float) -> "Readout":
        """Multiplies the scores by one factor, one for each class, or one for each fit and class."""
        factors = np.broadcast_to(np.asarray(factors, np.float32), self.output["bias"].shape)
        output = {name: each * (factors[:, None] if each.ndim == 3 else factors) for name, each in self.output.items()}
        return Readout(self.scores * factors[:, None], output, self.hidden)

    def mixed(self, matrices: np.ndarray) -> "Readout":
        """Multiplies each fit's scores by its own one of the (fits, c, c) `matrices`."""

        def mix(name: str, value: np.ndarray) -> np.ndarray:
            if name == "bias":
                return (value[:, None] @ matrices)[:, 0]
            return value @ matrices if value.ndim == 3 else value[..., None] * matrices

        output = {name: mix(name, value) for name, value in self.output.items()}
        return Readout(self.scores @ matrices, output, self.hidden)

    def standardized(self) -> "Readout":
        """Gives the scores mean 0 and standard deviation 1 over the sample, for each fit and class."""
        mean = self.scores.mean(axis=1, dtype=np.float64).astype(np.float32)
        centred = Readout(self.scores - mean[:, None], self.output | {"bias": self.output["bias"] - mean}, self.hidden)
        deviation = np.sqrt(np.einsum("fsc,fsc->fc", centred.scores, centred.scores) / self.scores.shape[1])
        return centred.scaled((deviation > _CONSTANT) / np.maximum(deviation, _CONSTANT))

    def __add__(self, other: "Readout") -> "Readout":
        both = {name: self.output[name] + other.output[name] for name in self.output if name in other.output}
        return Readout(self.scores + other.scores, self.output | other.output | both, self.hidden | other.hidden)


def blend(readouts: Sequence[Readout], weights: Sequence[Any] | np.ndarray) -> Readout:
    """Returns the standardised weighted sum of `readouts`. Terms with no weight are left out of the parameters."""
    terms = (readout.scaled(weight) for readout, weight in zip(readouts, weights, strict=True) if np.any(weight))
    return sum(terms, next(terms)).standardized()


def for_every_fit(value: Any, fits: int) -> np.ndarray:
    """Broadcasts `value` to a parameter that all fits share. It takes no more memory."""
    return np.broadcast_to(np.asarray(value, np.float32), (fits, *np.shape(value)))


def linear_readout(rows: Any, kernels: np.ndarray, name: str = "linear") -> Readout:
    """Returns the standardised readout `rows @ kernel`, for the sample's rows (s, d) and kernels (fits, d, c)."""
    bias = np.zeros((len(kernels), kernels.shape[-1]), np.float32)
    return Readout(np.stack([rows @ each for each in kernels]), {name: kernels, "bias": bias}).standardized()


def ridge_per_fit(labeled: Any, mean: np.ndarray, folds: Folds) -> tuple[np.ndarray, linear.RidgeFit]:
    """Fits ridge regression to the `labeled` rows, (len(folds.rows), d). Returns all kernels, and the last fit."""
    kernels = np.zeros((folds.fits, labeled.shape[1], folds.labels.shape[1]), np.float32)
    for fit in range(folds.fits):
        seen = np.flatnonzero(folds.fold != fit)
        if len(seen):
            last = linear.ridge_on_known(labeled[seen], folds.labels[folds.rows[seen]], mean, folds.groups[seen])
            kernels[fit] = last.kernel
    return kernels, last


def ridge_readout(x: Any, folds: Folds) -> tuple[Readout, linear.RidgeFit]:
    """Returns plain ridge regression on the labelled rows of `x`, as a readout and as its fit to all labels."""
    kernels, last = ridge_per_fit(x[folds.rows], linear.column_means(x), folds)
    return linear_readout(x[folds.sample], kernels), last


def kernel_readout(x: Any, folds: Folds, sharpness: float, rng: np.random.Generator) -> Readout:
    """Returns RBF kernel ridge regression on the training rows `x`, with some labelled ones as Nyström landmarks."""
    count = np.clip(_LANDMARK_CELLS // max(len(folds.rows), x.shape[1]), _FEWEST_LANDMARKS, _MOST_LANDMARKS)
    space = kernel.nystrom(dense(x[rng.permutation(folds.rows)[:count]]), sharpness)
    sampled = space.features(x[folds.sample])
    weights, _ = ridge_per_fit(space.features(x[folds.rows]), linear.column_means(sampled), folds)
    fitted = linear_readout(sampled, weights, "landmark_mix")
    mix = np.stack([space.mix(each) for each in fitted.output["landmark_mix"]])
    output = fitted.output | {"landmark_mix": mix}
    return Readout(fitted.scores, output).sharing(landmarks=space.landmarks, gamma=space.gamma)
