"""PARTICLE-VLS (Fang and Zhang, AAAI 2019): credible labels by propagation, then pairwise ranking."""

import dataclasses
import itertools
import warnings
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.sparse
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from pclp_jax._ranges import Probability
from pclp_jax.data.table import dense
from pclp_jax.errors import UserError
from pclp_jax.features import Features
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.nets.heads import Head, Outputs
from pclp_jax.nets.network import Variables

MOST_WEIGHTS = 2 * 10**8  # The weights of all the SVMs together: 800 MB.
# Propagation stops as in the authors' code.
_MOST_ROUNDS = 1000
_TOLERANCE = 1e-5
_TINY = 1e-12  # A divisor, where a row or a column is all 0.


class Votes(Head):
    """PARTICLE's head: each of `width` linear classifiers votes for one of two labels, or for the virtual one."""

    stored_as: ClassVar[str] = "votes"

    width: int

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Outputs:
        first_wins = nn.Dense(self.width, name="pairs")(x.vector) > 0
        sides: Any = self.param("sides", nn.initializers.zeros, (2, self.width), jnp.int32)
        weights = self.param("weights", nn.initializers.zeros, (self.width,))
        winners = jnp.where(first_wins, sides[0], sides[1])
        votes = jax.vmap(lambda row: jnp.bincount(row, weights, length=self.classes + 1))(winners)
        return {"logits": votes[:, :-1] - votes[:, -1:]}


def _rows_sum_to_one(values: np.ndarray) -> np.ndarray:
    return np.asarray(values / np.maximum(values.sum(axis=1, keepdims=True), _TINY))


def _rows_span_one(values: np.ndarray) -> np.ndarray:
    lowest, span = values.min(axis=1, keepdims=True), np.ptp(values, axis=1, keepdims=True)
    return np.asarray((values - lowest) / np.maximum(span, _TINY))


def _graph(neighbors: np.ndarray, weights: np.ndarray) -> scipy.sparse.csr_array:
    """Builds the (n, n) graph from each row's k neighbours and their weights, both (n, k)."""
    rows, count = neighbors.shape
    return scipy.sparse.csr_array((weights.ravel(), neighbors.ravel(), count * np.arange(rows + 1)), (rows, rows))


def _reconstruction_weights(x: Any, neighbors: np.ndarray) -> np.ndarray:
    """Returns the (n, k) weights that give each row as a non-negative least-squares mix of its neighbours."""
    weights = []
    for row, others in enumerate(neighbors):
        local = dense(x[[row, *others]])
        weights.append(scipy.optimize.nnls(local[1:].T, local[0], maxiter=500)[0])
    return _rows_sum_to_one(np.array(weights))


@dataclasses.dataclass(frozen=True)
class ParticleVls(Method):
    """Finds each row's credible labels among its neighbours', and fits an SVM to each pair of labels."""

    needs_vectors: ClassVar[bool] = True
    reads_candidates: ClassVar[bool] = True

    neighbors: PositiveInt = 10
    """The number of nearest neighbours from which an example's labels are propagated; the paper's k."""
    propagation: Probability = 0.95
    """The share of an example's confidences that comes from its neighbours in each round; the paper's alpha."""
    threshold: NonNegativeFloat = 0.9
    """The confidence, from 0 to 1 within an example, at which a label is credible."""
    cost: PositiveFloat = 1.0
    """The cost C of each pairwise SVM. A lower one regularises more."""

    def credible(self, x: Any, s: np.ndarray) -> np.ndarray:
        """Marks the credible labels (n, c) of rows (n, d) with candidates (n, c). No row is its own neighbour."""
        from sklearn.neighbors import NearestNeighbors

        distances, neighbors = NearestNeighbors(n_neighbors=min(self.neighbors, len(s) - 1)).fit(x).kneighbors()
        graph, confidences = _graph(neighbors, _reconstruction_weights(x, neighbors)), s
        for _ in range(_MOST_ROUNDS):
            spread = self.propagation * (graph @ confidences) + (1 - self.propagation) * s
            previous, confidences = confidences, _rows_sum_to_one(s * spread)
            if np.abs(confidences - previous).max() < _TOLERANCE:
                break
        # Each class gets back the total that its candidates have.
        confidences = _rows_span_one(confidences * s.sum(axis=0) / np.maximum(confidences.sum(axis=0), _TINY))

        by_closeness = _graph(neighbors, 1 - _rows_sum_to_one(distances))
        high = _rows_span_one(by_closeness @ confidences) >= self.threshold
        among_candidates = high & (s == 1)
        return np.where(among_candidates.any(axis=1, keepdims=True), among_candidates, high)

    def rank_pairs(self, x: Any, credible: np.ndarray, absent: np.ndarray) -> Variables:
        """Fits the SVMs, and returns the parameters of `Votes`, for rows (n, d) and (n, c) booleans.

        The SVM of labels j and k learns from rows where one is credible and the other absent. Its vote weighs
        its training accuracy, or nothing if it lacks either kind of row.
        """
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        # The virtual label, in a last column, is credible everywhere and a candidate nowhere.
        virtual = np.ones((len(credible), 1), bool)
        credible, absent = np.hstack([credible, virtual]), np.hstack([absent, virtual])
        sides = np.array(list(itertools.combinations(range(credible.shape[1]), 2)), np.int32)
        kernel = np.zeros((x.shape[1], len(sides)), np.float32)
        bias, weights = np.zeros((2, len(sides)), np.float32)
        for pair, (j, k) in enumerate(sides):
            j_wins, k_wins = credible[:, j] & absent[:, k], credible[:, k] & absent[:, j]
            rows = np.flatnonzero(j_wins ^ k_wins)
            if not (j_wins[rows].any() and k_wins[rows].any()):
                continue
            inputs, targets = x[rows], j_wins[rows]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                svm = LinearSVC(C=self.cost, random_state=0).fit(inputs, targets)
            kernel[:, pair], bias[pair] = svm.coef_[0], svm.intercept_[0]
            weights[pair] = np.mean((inputs @ svm.coef_[0] + svm.intercept_[0] > 0) == targets)
        return {"pairs": {"kernel": kernel, "bias": bias}, "sides": sides.T, "weights": weights}

    def fit(self, task: Task) -> FitResult:
        statistics, x = task.scaled
        x, labels = x[task.labeled], task.labels[task.labeled]
        classes = labels.shape[1]
        pairs = classes * (classes + 1) // 2
        if pairs * x.shape[1] > MOST_WEIGHTS:
            raise UserError(f"particle_vls would need {pairs:,} SVMs for {classes} classes. Choose another method.")
        if scipy.sparse.issparse(x):
            x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)  # As liblinear wants.
        head = self.rank_pairs(x, self.credible(x, (labels == 1).astype(float)), labels == 0)
        network = task.network.clone(head=Votes(classes, width=pairs))
        return FitResult(network, {"params": {"head": head}, "scaling": statistics}, "raw")
