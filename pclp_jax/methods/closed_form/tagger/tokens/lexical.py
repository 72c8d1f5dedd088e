"""Ridge regression on the TF-IDF of token ids. It learns exact words, such as a product's code, that mean little."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from pclp_jax.data.sources import TokenRows
from pclp_jax.features import Tokens
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.methods.closed_form.readouts import Readout, ridge_readout

_MOST_IDS = 8192  # Only this many get weights: those that are in the most labelled texts.
_LONG = 0.9  # A text is long from this quantile of the labelled ones on.
_HALF_RELIABLE = 2.0  # A class of which a fit has seen this many positives gets half of the readout.


def readout(source: TokenRows, vocabulary: int, folds: Folds) -> Readout:
    """Returns the standardised readout, which is damped for the classes that have few positives."""
    ids, rows = np.concatenate(source.ids), np.repeat(np.arange(len(source.counts)), source.counts)
    counts = scipy.sparse.csr_array((np.ones(len(ids), np.float32), (rows, ids)), (len(source.counts), vocabulary))
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + np.bincount(counts.indices, minlength=vocabulary)))
    in_labeled = np.bincount(counts[folds.rows].indices, minlength=vocabulary)
    kept = np.argsort(-in_labeled, kind="stable")[: np.clip(np.count_nonzero(in_labeled), 1, _MOST_IDS)]
    long_count = max(np.quantile(source.counts[folds.rows], _LONG), 1)
    norms = _norms(counts @ idf**2, source.counts, long_count, np)
    tf_idf = scipy.sparse.csr_array(counts[:, kept] * idf[kept] / norms[:, None], dtype=np.float32)

    positives = folds.train_mask.astype(np.float32) @ (folds.sample_labels == 1)
    fitted = ridge_readout(tf_idf, folds)[0].scaled(positives / (positives + _HALF_RELIABLE))
    places = np.full(vocabulary, len(kept))  # The other ids share a last row of zeros.
    places[kept] = np.arange(len(kept))
    output = {"id_weights": np.pad(fitted.output["linear"], ((0, 0), (0, 1), (0, 0))), "bias": fitted.output["bias"]}
    return Readout(fitted.scores, output).sharing(id_places=places, idf=idf, long_count=long_count)


def term(params: Mapping[str, Any], tokens: Tokens) -> Array:
    """Returns the (n, c) scores of a `readout` with these parameters, without its bias."""

    def look_up(name: str, indices: Array) -> Array:
        return jnp.take(params[name], indices, axis=0, mode="clip")

    idf = jnp.where(tokens.mask, look_up("idf", tokens.ids), 0)[..., None]
    weights = look_up("id_weights", look_up("id_places", tokens.ids).astype(jnp.int32))
    counts = tokens.mask.astype(jnp.float32).sum(axis=(1, 2))[:, None]
    norms = _norms(jnp.square(idf).sum(axis=(1, 2)), counts, params["long_count"], jnp)
    return (idf * weights).sum(axis=(1, 2)) / norms


def _norms(square_sums: Any, counts: Any, long_count: Any, xp: Any) -> Any:
    """Returns the divisors of texts with these sums of squared idf. Beyond `long_count`, length adds no score."""
    return xp.sqrt(xp.maximum(square_sums, 1) * xp.maximum(counts / long_count, 1))
