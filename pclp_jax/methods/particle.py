"""PARTICLE-VLS (Fang and Zhang, AAAI 2019): credible labels by propagation, then pairwise ranking."""

import dataclasses
import itertools
import warnings
from typing import Any, ClassVar

import numpy as np
import scipy.optimize
import scipy.sparse

from pclp_jax.data.dataset import dense
from pclp_jax.errors import UserError
from pclp_jax.methods.base import Fit, Method, Task

MOST_WEIGHTS = 2 * 10**8


def _rows_sum_to_one(values: np.ndarray) -> np.ndarray:
    return np.asarray(values / np.maximum(values.sum(axis=1, keepdims=True), 1e-12))


def _rows_span_one(values: np.ndarray) -> np.ndarray:
    return np.asarray(
        (values - values.min(axis=1, keepdims=True)) / np.maximum(np.ptp(values, axis=1, keepdims=True), 1e-12)
    )


@dataclasses.dataclass(frozen=True)
class ParticleVls(Method):
    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    neighbors: int = 10
    propagation: float = 0.95
    threshold: float = 0.9
    cost: float = 1.0  # The SVMs' C.

    def faults(self) -> list[str]:
        return [f"{name} must be above 0" for name in ("neighbors", "cost") if getattr(self, name) <= 0]

    def credible(self, x: Any, s: np.ndarray) -> np.ndarray:
        """Stage 1. A row is never its own neighbour, and only training rows take part."""
        from sklearn.neighbors import NearestNeighbors

        distances, near = NearestNeighbors(n_neighbors=min(self.neighbors, len(s) - 1)).fit(x).kneighbors()

        def graph(weights: np.ndarray) -> Any:
            ends = np.arange(0, near.size + 1, near.shape[1])
            return scipy.sparse.csr_array((weights.ravel(), near.ravel(), ends), (len(s), len(s)))

        local = (dense(x[[row, *others]]) for row, others in enumerate(near))
        mix = graph(
            _rows_sum_to_one(np.array([scipy.optimize.nnls(rows[1:].T, rows[0], maxiter=500)[0] for rows in local]))
        )
        f = s
        for _ in range(1000):
            before, f = f, _rows_sum_to_one(s * (self.propagation * (mix @ f) + (1 - self.propagation) * s))
            if np.abs(f - before).max() < 1e-5:
                break
        f = _rows_span_one(f * s.sum(axis=0) / np.maximum(f.sum(axis=0), 1e-12))
        high = _rows_span_one(graph(1 - _rows_sum_to_one(distances)) @ f) >= self.threshold
        among_candidates = high & (s == 1)
        return np.where(among_candidates.any(axis=1, keepdims=True), among_candidates, high)

    def fit(self, task: Task) -> Fit:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        statistics, x = task.scaled
        x, labels = x[task.labeled], task.labels[task.labeled]
        classes = labels.shape[1]
        if (count := classes * (classes + 1) // 2) * x.shape[1] > MOST_WEIGHTS:
            raise UserError(f"particle_vls would need {count:,} SVMs for {classes} classes. Choose another method.")
        if scipy.sparse.issparse(x):
            x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)  # As liblinear wants.
        # The virtual label, in the last column, is credible everywhere and a candidate nowhere.
        always = np.ones((len(labels), 1), bool)
        credible = np.hstack([self.credible(x, (labels == 1).astype(float)), always])
        absent = np.hstack([labels == 0, always])

        sides = np.array(list(itertools.combinations(range(classes + 1), 2)), np.int32)
        kernel, bias, weights = np.zeros((x.shape[1], count), np.float32), *np.zeros((2, count), np.float32)
        for pair, (j, k) in enumerate(sides):
            first, second = credible[:, j] & absent[:, k], credible[:, k] & absent[:, j]
            rows = np.flatnonzero(first ^ second)
            if first[rows].any() and second[rows].any():
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    svm = LinearSVC(C=self.cost, random_state=0).fit(x[rows], first[rows])
                kernel[:, pair], bias[pair], weights[pair] = (
                    svm.coef_[0],
                    svm.intercept_[0],
                    svm.score(x[rows], first[rows]),
                )
        head = {"pairs": {"kernel": kernel, "bias": bias}, "sides": sides.T, "weights": weights}
        return Fit(
            task.network.clone(head="votes", width=count), {"params": {"head": head}, "scaling": statistics}, "raw"
        )
