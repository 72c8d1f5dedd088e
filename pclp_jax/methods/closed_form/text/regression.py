"""Multiple-instance logistic regression on tokens, under a normal prior that is centred on the class names.

With no label it is the names' own detector. Each label moves it only as far as it must, so a good name is kept, and a
misleading one is outvoted. All folds are fitted at once, and share nothing but their batches.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pclp_jax.methods.base import Task
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.methods.closed_form.readouts import Readout
from pclp_jax.methods.closed_form.text import names as N
from pclp_jax.methods.closed_form.text.names import Names
from pclp_jax.methods.closed_form.text.packing import Batch, Packing, padded
from pclp_jax.ops import backend

P = dict(
    kernel=3.0,
    linear=2.0,
    name=0.2,
    names=0.3,
    bias=1.5,
    biases=2.0,
    length=0.3,
    lengths=0.5,
    steps=40,
    epochs=8,
    rate=0.05,
    rate2=0.2,
)


class Offsets(NamedTuple):
    """One fit's distance from the names' detectors, in standard deviations of the prior.

    The last three are (1 + c,): what all classes share, and then each one's own.

    Attributes:
      kernel: (C, c), added to the names' kernel.
      linear: (D, c), the weights of the text's vector.
      name: the change in the names' weight.
      length: the change in the slope for a window's length.
      bias: the change in the bias.
    """

    kernel: Any
    linear: Any
    name: Any
    length: Any
    bias: Any


class _Examples(NamedTuple):
    """A batch with its texts' (R, D) scaled vectors, their (R, c) labels, and (R,) their folds."""

    batch: Batch
    vectors: Any
    labels: Any
    fold: Any


def _head_params(offsets: Offsets, names: Names, root_length: Any, P: Any) -> dict[str, Array]:
    def by_class(values: Array, shared: float, own: float) -> Array:
        return shared * values[0] + own * values[1:]

    name_weight = 1 + by_class(offsets.name, P["names"], P["name"])
    extra_slope = by_class(offsets.length, P["lengths"], P["length"])
    return {
        "token_kernel": name_weight * names.kernel + P["kernel"] * offsets.kernel,
        "length_slope": name_weight * names.length_slope + extra_slope,
        "linear": P["linear"] * offsets.linear,
        "bias": by_class(offsets.bias, P["biases"], P["bias"])
        - name_weight * names.usual
        - extra_slope * root_length
        - P["even"],
        "name_weight": name_weight,
    }


def _loss(
    offsets: Offsets, fit: Array, names: Names, root_length: Any, examples: _Examples, batches: Any, P: Any
) -> Array:
    params = _head_params(offsets, names, root_length, P)
    logits = examples.batch.best_windows(names.shift, params["token_kernel"], params["length_slope"])
    logits += examples.vectors @ params["linear"] + params["bias"]
    is_seen = ~jnp.isnan(examples.labels) & (examples.fold != fit)[:, None]
    errors = optax.sigmoid_binary_cross_entropy(logits, jnp.nan_to_num(examples.labels))
    return batches * jnp.where(is_seen, errors, 0).sum() + optax.tree.norm(offsets, squared=True) / 2


_ADAM = optax.scale_by_adam(b1=0.8, b2=0.95)


@backend.jit_exact
def _step(
    offsets: Offsets, state: Any, rate: Any, names: Any, root_length: Any, examples: Any, batches: Any, P: Any
) -> Any:
    gradient = jax.vmap(lambda own, fit: jax.grad(_loss)(own, fit, names, root_length, examples, batches, P))
    updates, state = _ADAM.update(gradient(offsets, jnp.arange(len(offsets.bias))), state)
    rates = Offsets(P["rate"], P["rate"], P["rate2"], P["rate2"], P["rate2"])
    return jax.tree.map(lambda x, u, r: x - rate * r * u, offsets, updates, rates), state


def fit(task: Task, folds: Folds, names: Names) -> tuple[Readout, np.ndarray]:
    source, x = task.source.tokens, task.scaled[1]
    assert source is not None
    Q = P | {"even": N.P["even"]}
    (width, classes), fits = names.kernel.shape, folds.fits
    shapes = [(width, classes), (x.shape[1], classes), *[(1 + classes,)] * 3]
    offsets = Offsets(*(np.zeros((fits, *shape), np.float32) for shape in shapes))
    root_length = np.float32(np.mean(np.minimum(source.counts[folds.sample], source.capacity) ** 0.25))
    if len(folds.rows):
        rng = task.rng(4)
        packing = Packing.of(source, rng.permutation(folds.rows))
        count = len(packing.parts)
        steps = int(np.clip(P["epochs"] * count, P["steps"], max(300, 2 * count)))
        state = jax.jit(_ADAM.init)(offsets)
        for step, rows in zip(range(steps), itertools.cycle(packing.parts)):
            size = packing.texts
            fold = folds.fold[np.searchsorted(folds.rows, rows)].astype(np.int32)
            examples = _Examples(
                packing.batch(rows), padded(x[rows], size), padded(task.labels[rows], size, np.nan), padded(fold, size)
            )
            offsets, state = _step(
                offsets, state, np.float32(1 - step / steps), names, root_length, examples, np.float32(count), Q
            )
    offsets = jax.device_get(offsets)
    each = [_head_params(Offsets(*(a[fit] for a in offsets)), names, root_length, Q) for fit in range(fits)]
    params = {name: np.stack([one[name] for one in each]).astype(np.float32) for name in each[0]}
    best = Packing.of(source, folds.sample).best_windows(
        names.shift, np.hstack(params["token_kernel"]), params["length_slope"].ravel()
    )
    scores = (
        best.reshape(-1, fits, classes).swapaxes(0, 1) + x[folds.sample] @ params["linear"] + params["bias"][:, None]
    )
    output = {"linear": params["linear"], "bias": params["bias"], "token_mix": np.ones_like(params["bias"])}
    hidden = {name: params[name] for name in ("token_kernel", "length_slope")}
    return Readout(scores, output, hidden).sharing(token_shift=names.shift), params["name_weight"][-1]
