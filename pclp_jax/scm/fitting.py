"""Fits the structural causal model given x: a penalised logistic regression for each label, by Newton's method."""

from pclp_jax.scm.given_x import Array, Chain, namespace, sigmoid

_ITERATIONS = 6  # Four times as many change no held-out score.
_LONGEST_STEP = 1.5  # In logits. Newton's step overshoots for a rare label, whose curvature starts near 0.
# The logits come calibrated, so slopes and shifts only have to make room for the edges, and shrink along with them.
_SLOPE_PRECISION, _SHIFT_PRECISION = 30.0, 5.0
_COMMON_PRECISION = 1.0  # The common value of the edges is expected within about 1 of 0.
_ROUNDED_BELOW = 0.2  # The penalty on an edge is its absolute value, rounded near 0 so that it has a curvature.


def fit_given_x(logits: Array, labels: Array, shrinkage: float = 0.6) -> Chain:
    """Returns the chain with the highest penalised likelihood. All labels' regressions are solved at once.

    Edges are drawn towards one common value, which stands for "a row has only so many labels". The penalty is
    L1, so that a few strong edges can stand out from it. Memory grows as n c², so give it a few dozen labels:
    `pclp_jax.joint.LabelPrior` divides more into groups.

    Args:
      logits: (n, c), from a predictor that did not see these rows' labels. Its residuals on the rows that it was
        fitted to are too small.
      labels: (n, c) of 1, 0 and NaN for unknown. They may be soft.
      shrinkage: the weight of the penalty against the log-likelihood summed over the rows. Above 0.
    """
    xp = namespace(logits, labels)
    num_labels = logits.shape[1]
    known = ~xp.isnan(labels)
    residuals = xp.where(known, labels - sigmoid(logits), 0)
    usual = logits.mean(axis=0)
    eye = xp.eye(num_labels + 2, dtype=logits.dtype)

    # Label j's regression reads the residuals before it, its own centred logit, and 1.
    is_parent = xp.tril(xp.ones((num_labels, num_labels), logits.dtype), -1)
    centred = (logits - usual).T[..., None]
    inputs = xp.concatenate([residuals * is_parent[:, None], centred, xp.ones_like(centred)], axis=2)
    parents_total = is_parent @ residuals.T
    fixed_precisions = xp.tile(xp.asarray([_SLOPE_PRECISION, _SHIFT_PRECISION], logits.dtype), (num_labels, 1))
    known, targets = known.T, xp.nan_to_num(labels).T

    def derivatives(weights: Array, common: Array) -> tuple[Array, Array]:
        """The first and second derivatives of the log-loss, each (c, n), by each entry's logit."""
        fitted = sigmoid(logits.T + (inputs @ weights[..., None])[..., 0] + common * parents_total)
        return known * (fitted - targets), known * fitted * (1 - fitted)

    weights, common = xp.zeros((num_labels, num_labels + 2), logits.dtype), 0.0
    for iteration in range(_ITERATIONS):
        errors, curvatures = derivatives(weights, common)
        gradient = (errors * parents_total).sum() + _COMMON_PRECISION * common
        hessian = (curvatures * parents_total**2).sum() + _COMMON_PRECISION
        common = common - xp.clip(gradient / hessian, -_LONGEST_STEP, _LONGEST_STEP)

        # The L1 penalty enters as the quadratic that touches it at the present edges; at first, at edges of size 1.
        errors, curvatures = derivatives(weights, common)
        sizes = xp.hypot(weights[:, :num_labels], _ROUNDED_BELOW if iteration else 1.0)
        precisions = shrinkage * xp.concatenate([1 / sizes, fixed_precisions], axis=1)
        gradient = (errors[:, None] @ inputs)[:, 0] + precisions * weights
        hessian = (inputs * curvatures[..., None]).swapaxes(1, 2) @ inputs + precisions[:, None] * eye
        step = xp.linalg.solve(hessian, gradient[..., None])[..., 0]
        weights = weights - step / xp.maximum(xp.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)

    edges, extra_slope, shift = weights[:, :num_labels], weights[:, -2], weights[:, -1]
    return Chain(((edges + common) * is_parent).T, 1 + extra_slope, shift - extra_slope * usual)
