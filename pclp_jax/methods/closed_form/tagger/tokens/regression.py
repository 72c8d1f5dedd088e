"""Multiple-instance logistic regression on tokens, under a normal prior that is centred on the class names.

With no label it is the names' own detector. Each label moves it only as far as it must, so a good name is kept, and a
misleading one is outvoted. All folds are fitted at once, and share nothing but their batches.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pclp_jax.data.sources import TokenRows
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.methods.closed_form.readouts import Readout
from pclp_jax.methods.closed_form.tagger.tokens.names import Names
from pclp_jax.methods.closed_form.tagger.tokens.packing import Batch, Packing, padded
from pclp_jax.ops import backend


class _Offsets(NamedTuple):
    """One fit's distance from the names' detectors, in standard deviations of the prior.

    Attributes:
      kernel: (C, c), added to the names' kernel.
      linear: (D, c), the weights of the text's vector.
      name_weight, length_slope, count_slope, bias: (1 + c,), the changes in those: what all classes share, and then
        each one's own.
    """

    kernel: Any
    linear: Any
    name_weight: Any
    length_slope: Any
    count_slope: Any
    bias: Any


# The prior's standard deviations, in logits. A pair is that of the shared part, and that of a class's own.
_PRIOR = _Offsets(
    kernel=3.0, linear=1.2, name_weight=(0.3, 0.2), length_slope=(0.5, 1.0), count_slope=(0.3, 0.3), bias=(2.0, 1.5)
)
_RATES = _Offsets(kernel=0.05, linear=0.05, name_weight=0.2, length_slope=0.2, count_slope=0.2, bias=0.2)
_OF_TOKENS = ("token_kernel", "length_slope", "count_slope")  # The parameters of `Batch.best_windows`.
_ADAM = optax.scale_by_adam(b1=0.8, b2=0.95)
# Few labels get the fewest steps, some more get these epochs up to the usual limit, and very many get two epochs.
_FEWEST_STEPS, _EPOCHS, _USUAL_STEPS, _FEWEST_EPOCHS = 40, 8, 300, 2


class _Examples(NamedTuple):
    """A batch with its texts' (R, D) scaled vectors, their (R, c) labels, and their (R,) folds."""

    batch: Batch
    vectors: Any
    labels: Any
    fold: Any


class Regression(NamedTuple):
    """The `readout` of every fit, in logits, and the (c,) weight that the fit to all labels gives each name."""

    readout: Readout
    name_weight: np.ndarray


def fit(source: TokenRows, x: np.ndarray, folds: Folds, names: Names, rng: np.random.Generator) -> Regression:
    """Fits to the labelled rows of `source`, whose scaled vectors are `x`, and scores the folds' sample."""
    fits, (width, classes) = folds.fits, names.kernel.shape
    shapes = _Offsets((width, classes), (x.shape[1], classes), *[(1 + classes,)] * 4)
    offsets = _Offsets(*(np.zeros((fits, *shape), np.float32) for shape in shapes))
    if len(folds.rows):
        offsets = _descend(offsets, names, Packing.of(source, rng.permutation(folds.rows)), x, folds)
    by_fit = [_head_params(_Offsets(*(each[fit] for each in offsets)), names) for fit in range(fits)]
    params = {name: np.stack([each[name] for each in by_fit]) for name in by_fit[0]}

    side_by_side = (np.concatenate(params[name], axis=-1) for name in _OF_TOKENS)
    best = Packing.of(source, folds.sample).best_windows(names.shift, *side_by_side).reshape(-1, fits, classes)
    scores = best.swapaxes(0, 1) + x[folds.sample] @ params["linear"] + params["bias"][:, None]
    output = {"linear": params["linear"], "bias": params["bias"], "token_mix": np.ones_like(params["bias"])}
    hidden = {name: params[name] for name in _OF_TOKENS}
    return Regression(Readout(scores, output, hidden).sharing(token_shift=names.shift), params["name_weight"][-1])


def _head_params(offsets: _Offsets, names: Names) -> dict[str, Any]:
    """Returns one fit's parameters of `TokenHead`, and its "name_weight"."""

    def by_class(values: Any, deviations: tuple[float, float]) -> Any:
        return deviations[0] * values[0] + deviations[1] * values[1:]

    name_weight = 1 + by_class(offsets.name_weight, _PRIOR.name_weight)
    by_length = by_class(offsets.length_slope, _PRIOR.length_slope)
    by_count = by_class(offsets.count_slope, _PRIOR.count_slope)
    # A text of the usual length without the class keeps its logit, whatever the name's weight and the slopes are.
    unmoved = names.bias - name_weight * names.floor - by_length * names.root_length - by_count * names.log_count
    return {
        "token_kernel": name_weight * names.kernel + _PRIOR.kernel * offsets.kernel,
        "length_slope": name_weight * names.length_slope + by_length,
        "count_slope": name_weight * names.count_slope + by_count,
        "linear": _PRIOR.linear * offsets.linear,
        "bias": unmoved + by_class(offsets.bias, _PRIOR.bias),
        "name_weight": name_weight,
    }


def _loss(offsets: _Offsets, fit: Array, names: Names, examples: _Examples, batches: Array) -> Array:
    """Estimates one fit's negative log posterior, from one of that many `batches`."""
    params = _head_params(offsets, names)
    logits = examples.batch.best_windows(names.shift, *(params[name] for name in _OF_TOKENS))
    logits += examples.vectors @ params["linear"] + params["bias"]
    is_seen = ~jnp.isnan(examples.labels) & (examples.fold != fit)[:, None]
    errors = optax.sigmoid_binary_cross_entropy(logits, jnp.nan_to_num(examples.labels))
    return batches * jnp.where(is_seen, errors, 0).sum() + optax.tree.norm(offsets, squared=True) / 2


@backend.jit_exact_lazily
def _step(state: tuple[_Offsets, Any], names: Names, examples: _Examples, batches: Array, decay: Array) -> Any:
    offsets, moments = state
    gradient = jax.vmap(jax.grad(_loss), in_axes=(0, 0, None, None, None))
    updates, moments = _ADAM.update(gradient(offsets, jnp.arange(len(offsets.bias)), names, examples, batches), moments)
    return jax.tree.map(lambda value, update, rate: value - decay * rate * update, offsets, updates, _RATES), moments


def _descend(offsets: _Offsets, names: Names, packing: Packing, x: np.ndarray, folds: Folds) -> _Offsets:
    """Finds every fit's most probable offsets, by Adam at a rate that falls to 0."""
    batches = len(packing.parts)
    steps = int(np.clip(_EPOCHS * batches, _FEWEST_STEPS, max(_USUAL_STEPS, _FEWEST_EPOCHS * batches)))
    state = offsets, optax.ScaleByAdamState(np.int32(0), offsets, offsets)
    for step, examples in enumerate(itertools.islice(_epochs(packing, x, folds), steps)):
        state = _step(state, names, examples, np.float32(batches), np.float32(1 - step / steps))
    return jax.device_get(state[0])


def _epochs(packing: Packing, x: np.ndarray, folds: Folds) -> Iterator[_Examples]:
    for rows in itertools.cycle(packing.parts):
        size, fold = packing.texts, folds.fold[np.searchsorted(folds.rows, rows)].astype(np.int32)
        labels = padded(folds.labels[rows], size, np.nan)
        yield _Examples(packing.batch(rows), padded(x[rows], size), labels, padded(fold, size))
