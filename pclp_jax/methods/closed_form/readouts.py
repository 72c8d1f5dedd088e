"""Read-outs that are solved for: their algebra, and those that need only labelled rows."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from pclp_jax.data.table import dense
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.numerics import kernel, linear

# Of the kernel term. Its features on the labelled rows, and the landmarks themselves, have at most this many cells.
_FEWEST_LANDMARKS, _MOST_LANDMARKS, _LANDMARK_CELLS = 16, 1024, 2**24
_CONSTANT = 1e-7  # A score that varies by less than this is rounding error, and is silenced rather than blown up.


@dataclasses.dataclass(frozen=True)
class Readout:
    """Scores of every fit, with the parameters by which a head gives them. Each array's first axis is the fit.

    Attributes:
      scores: (fits, s, c), on the sample of `Folds`.
      outer: the parameters in which the scores are linear; their last axis is the class. "bias" is always one.
        A name that ends in "mix" may have one number for each class, which stands for a diagonal matrix.
      inner: the others. Read-outs that are added may share such a name only if they share its value.
    """

    scores: np.ndarray
    outer: dict[str, np.ndarray]
    inner: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def params(self, fit: int = -1) -> dict[str, np.ndarray]:
        """The head's parameters for one fit."""
        return {name: np.array(value[fit], np.float32) for name, value in (self.outer | self.inner).items()}

    def times(self, factors: np.ndarray | float) -> "Readout":
        """Scaled by one factor, one for each class, or one for each fit and class."""
        factors = np.broadcast_to(np.asarray(factors, np.float32), self.outer["bias"].shape)
        outer = {name: value * (factors[:, None] if value.ndim == 3 else factors) for name, value in self.outer.items()}
        return Readout(self.scores * factors[:, None], outer, self.inner)

    def mixed(self, matrices: np.ndarray) -> "Readout":
        """Each fit's scores times its own matrix, of (fits, c, c)."""

        def mix(name: str, value: np.ndarray) -> np.ndarray:
            if name == "bias":
                return (value[:, None] @ matrices)[:, 0]
            return value @ matrices if value.ndim == 3 else value[..., None] * matrices

        outer = {name: mix(name, value) for name, value in self.outer.items()}
        return Readout(self.scores @ matrices, outer, self.inner)

    def standardized(self) -> "Readout":
        """With mean 0 and deviation 1 over the sample, for each fit and class."""
        mean = self.scores.mean(axis=1, dtype=np.float64).astype(np.float32)
        centred = Readout(self.scores - mean[:, None], self.outer | {"bias": self.outer["bias"] - mean}, self.inner)
        deviation = np.sqrt(np.einsum("fsc,fsc->fc", centred.scores, centred.scores) / self.scores.shape[1])
        return centred.times((deviation > _CONSTANT) / np.maximum(deviation, _CONSTANT))

    def __add__(self, other: "Readout") -> "Readout":
        both = {name: self.outer[name] + other.outer[name] for name in self.outer if name in other.outer}
        return Readout(self.scores + other.scores, self.outer | other.outer | both, self.inner | other.inner)


def blend(readouts: Sequence[Readout], weights: Sequence[Any] | np.ndarray) -> Readout:
    """The standardised sum of `readout.times(weight)`. Terms with no weight are left out of the parameters."""
    terms = (readout.times(weight) for readout, weight in zip(readouts, weights, strict=True) if np.any(weight))
    return sum(terms, next(terms)).standardized()


def for_every_fit(value: Any, fits: int) -> np.ndarray:
    """`value` as a parameter that all fits share. It takes no more memory."""
    return np.broadcast_to(np.asarray(value, np.float32), (fits, *np.shape(value)))


def of_kernels(rows: Any, kernels: np.ndarray, name: str = "linear") -> Readout:
    """The standardised scores `rows @ kernel`, for the sample's rows (s, d) and kernels (fits, d, c)."""
    bias = np.zeros((len(kernels), kernels.shape[-1]), np.float32)
    return Readout(np.stack([rows @ each for each in kernels]), {name: kernels, "bias": bias}).standardized()


def ridges(labeled: Any, mean: np.ndarray, folds: Folds) -> tuple[np.ndarray, linear.RidgeFit]:
    """Ridge regression on the labelled rows, (len(folds.rows), d): all kernels (fits, d, c), and the last fit."""
    kernels = np.empty((folds.fits, labeled.shape[1], folds.labels.shape[1]), np.float32)
    for fit in range(folds.fits):
        seen = np.flatnonzero(folds.fold != fit)
        if len(seen):
            last = linear.ridge_on_known(labeled[seen], folds.labels[folds.rows[seen]], mean, folds.groups[seen])
        kernels[fit] = last.kernel if len(seen) else 0
    return kernels, last


def kernel_readout(x: Any, folds: Folds, sharpness: float, rng: np.random.Generator) -> Readout:
    """Gaussian kernel ridge regression on the training rows `x`, through some labelled ones (Nyström's method)."""
    count = np.clip(_LANDMARK_CELLS // max(len(folds.rows), x.shape[1]), _FEWEST_LANDMARKS, _MOST_LANDMARKS)
    space = kernel.nystrom(dense(x[rng.permutation(folds.rows)[:count]]), sharpness)
    sampled = space.features(x[folds.sample])
    weights, _ = ridges(space.features(x[folds.rows]), linear.column_means(sampled), folds)
    fitted = of_kernels(sampled, weights, "landmark_mix")
    mix = np.stack([space.mix(each) for each in fitted.outer["landmark_mix"]])
    shared = {"landmarks": for_every_fit(space.landmarks, folds.fits), "gamma": for_every_fit(space.gamma, folds.fits)}
    return Readout(fitted.scores, fitted.outer | {"landmark_mix": mix}, shared)
