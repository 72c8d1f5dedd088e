"""The closed-form read-outs of `pclp_direct`.

Each is fitted once for every fold, without that fold's labels, and lastly with all of them.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from pclp_jax import calibration, linear, metrics
from pclp_jax.data import stream
from pclp_jax.data.cache import Cache
from pclp_jax.data.dataset import dense, is_labeled
from pclp_jax.kernel import gamma_for, nearness

_MIXED = ("linear", "bias", "patch_mix", "landmark_mix")  # The parameters whose last axis is the class.
_CLEAR_GAIN = 0.05  # In mean AP. With few classes the standard error can be so wide that it excuses anything.


@dataclasses.dataclass(frozen=True)
class Readout:
    """`scores` is (folds + 1, rows, classes). `params` make the head `Readouts` give the last of them."""

    scores: np.ndarray
    params: dict[str, np.ndarray]

    def mixed(self, matrices: np.ndarray) -> "Readout":
        """Multiplies each fit's scores by its own (classes, classes) matrix."""
        return Readout(
            self.scores @ matrices, {k: v @ matrices[-1] if k in _MIXED else v for k, v in self.params.items()}
        )

    def standardized(self) -> "Readout":
        mean = self.scores.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
        centred = self.scores - mean
        spread = np.sqrt(np.square(centred).mean(axis=1, keepdims=True))
        scale = (spread > 1e-7) / np.maximum(spread, 1e-7)
        params = {**self.params, "bias": self.params["bias"] - mean[-1, 0]}
        return Readout(centred * scale, {k: v * scale[-1, 0] if k in _MIXED else v for k, v in params.items()})

    def plus(self, other: "Readout", weight: float = 1.0) -> "Readout":
        """At most one of the two may have a patch term, and at most one a kernel term."""
        params = dict(self.params)
        for name, value in other.params.items():
            params[name] = params.get(name, 0) + weight * value if name in _MIXED else value
        return Readout(self.scores + np.float32(weight) * other.scores, params).standardized()


class Folds:
    """The labelled rows, dealt into folds."""

    def __init__(self, labels: np.ndarray, count: int, rng: np.random.Generator) -> None:
        self.labels, self.rows = labels, np.flatnonzero(is_labeled(labels))
        self.count = min(count, len(self.rows))
        # Dealt in the order of each row's rarest label, so that every fold has some of each class.
        given = labels[self.rows] == 1
        rarest = np.where(given, given.sum(axis=0) + rng.random(labels.shape[1]), np.inf).min(axis=1)
        self.fold = np.argsort(np.lexsort((rng.random(len(rarest)), rarest))) % self.count

    def seen(self) -> list[np.ndarray]:
        """For each fit, the rows whose labels it may use."""
        return [self.rows[self.fold != fold] for fold in range(self.count + 1)]

    def held_out(self, readout: Readout) -> np.ndarray:
        return readout.scores[self.fold, self.rows]

    def choose(self, options: dict[Any, Readout], errors: float) -> Any:
        """The first option, unless another's held-out AP is higher by that many standard errors, or clearly."""
        labels = calibration.thinned(self.labels[self.rows])
        scored = np.array(
            [metrics.average_precision(labels, calibration.thinned(self.held_out(o))) for o in options.values()]
        )
        gains = (scored - scored[0])[:, (labels == 1).sum(axis=0) >= 2]
        if not gains.size:
            return next(iter(options))
        doubt = np.minimum(errors * gains.std(axis=1) / np.sqrt(gains.shape[1]), _CLEAR_GAIN)
        return list(options)[np.argmax(gains.mean(axis=1) - doubt)]


@dataclasses.dataclass(frozen=True)
class Space:
    """All training rows, labelled or not, in the coordinates `z` of their principal axes."""

    basis: linear.Basis
    z: np.ndarray

    @classmethod
    def of(cls, x: Any, level: int | None = None, damping: int = 0, most: int = 768) -> "Space":
        """Axes stronger than number `level` are evened out, so that none dominates. Weaker ones, which are
        mostly noise, are damped to the power `damping`. Rows then have a mean square length of 1."""
        basis = mean, axes, energy = linear.principal_axes(x, linear.column_means(x), most)
        if level is not None:
            softened = energy + energy[min(level, len(energy) - 1)]
            scale = (energy / softened) ** damping / softened
            scale *= x.shape[0] / (scale @ energy)
            basis = linear.Basis(mean, axes * np.sqrt(scale), energy * scale)
        return cls(basis, basis.project(x))

    def regress(
        self, targets: Sequence[np.ndarray], folds: Folds, light: float, penalty: float
    ) -> Iterator[np.ndarray]:
        """Ridge regression to soft labels, for each fit. Its labelled rows weigh 1, and the others `light`."""
        for rows, wanted in zip(folds.seen(), targets, strict=True):
            heavy, centred = self.z[rows], wanted - wanted.mean(axis=0)
            gram = np.diag(light * self.basis.energy + penalty) + (1 - light) * (heavy.T @ heavy)
            moments = light * (self.z.T @ centred) + (1 - light) * (heavy.T @ centred[rows])
            yield scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram), moments).astype(np.float32)

    def readout(self, weights: Sequence[np.ndarray]) -> Readout:
        kernel, bias = self.basis.lift(weights[-1], np.zeros(1))
        return Readout(np.stack([self.z @ each for each in weights]), {"linear": kernel, "bias": bias}).standardized()


def ridges(x: Any, folds: Folds) -> list[linear.Ridge]:
    mean = linear.column_means(x)
    return [linear.ridge(x[rows], folds.labels[rows], mean) for rows in folds.seen()]


def linear_readout(x: Any, fits: Sequence[linear.Ridge]) -> Readout:
    params = {"linear": fits[-1].kernel, "bias": np.zeros_like(fits[-1].bias)}
    return Readout(np.stack([x @ fit.kernel for fit in fits]), params).standardized()


def kernel_readout(x: Any, folds: Folds, sharpness: float, rng: np.random.Generator) -> Readout:
    """Gaussian kernel ridge regression, through a bounded number of labelled rows (Nyström's method)."""
    rows, width = x.shape
    landmarks = dense(x[rng.permutation(folds.rows)[: max(16, min(1024, 2**26 // rows, 2**24 // width))]])
    gamma = gamma_for(landmarks, sharpness)
    energy, axes = scipy.linalg.eigh(nearness(landmarks.astype(float), landmarks.astype(float), gamma))
    whiten = (axes[:, energy > 1e-3] / np.sqrt(energy[energy > 1e-3])).astype(np.float32)
    features = np.concatenate([nearness(x[block], landmarks, gamma) @ whiten for block in stream.blocks(rows, 8192)])
    fitted = linear_readout(features, ridges(features, folds))
    params = {"landmarks": landmarks, "gamma": np.asarray(gamma), "landmark_mix": whiten @ fitted.params["linear"]}
    return Readout(
        fitted.scores,
        {**params, "linear": np.zeros((width, fitted.scores.shape[2]), np.float32), "bias": fitted.params["bias"]},
    )


@dataclasses.dataclass(frozen=True)
class Patches:
    """A read-out is fitted to each picture's mean patch, and applied to every patch. The `top` highest count,
    so a small object is not drowned by its background."""

    cache: Cache
    root: bool
    top: int
    level: int

    def _blocks(self) -> Iterator[np.ndarray]:
        def read(block: slice) -> np.ndarray:
            patches = self.cache.read(range(block.start, block.stop), "patches").astype(np.float32)
            return np.sqrt(patches, out=patches) if self.root else patches

        return stream.ahead(read, stream.blocks(len(self.cache), 16))

    @functools.cached_property
    def space(self) -> Space:
        return Space.of(np.concatenate([patches.mean(axis=1) for patches in self._blocks()]), self.level, damping=1)

    def readout(self, weights: Sequence[np.ndarray]) -> Readout:
        kernels = [self.space.basis.axes @ each for each in weights]
        stacked, classes = np.ascontiguousarray(np.hstack(kernels).T), kernels[0].shape[1]

        def best(patches: np.ndarray) -> np.ndarray:
            scores = (stacked @ patches.reshape(-1, patches.shape[-1]).T).reshape(len(stacked), len(patches), -1)
            scores.sort()
            return scores[..., -self.top :].mean(axis=-1)

        scores = np.hstack([best(patches) for patches in self._blocks()]).reshape(len(kernels), classes, -1)
        params = {"patch_kernel": kernels[-1], "patch_root": np.asarray(self.root, np.float32)}
        params |= {"patch_mix": np.eye(classes, dtype=np.float32), "bias": np.zeros(classes, np.float32)}
        return Readout(scores.swapaxes(1, 2), params).standardized()
