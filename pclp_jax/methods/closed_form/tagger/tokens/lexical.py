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
_HALF_RELIABLE = 2.0  # A class of which a fit has seen this many positives gets half of the readout.


def readout(source: TokenRows, vocabulary: int, folds: Folds) -> Readout:
    """Returns the standardised readout, which is damped for the classes that have few positives."""
    ids, rows = np.concatenate(source.ids), np.repeat(np.arange(len(source.counts)), source.counts)
    counts = scipy.sparse.csr_array((np.ones(len(ids), np.float32), (rows, ids)), (len(source.counts), vocabulary))
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + np.bincount(counts.indices, minlength=vocabulary)))
    in_labeled = np.bincount(counts[folds.rows].indices, minlength=vocabulary)
    kept = np.argsort(-in_labeled, kind="stable")[: np.clip(np.count_nonzero(in_labeled), 1, _MOST_IDS)]
    lengths = np.sqrt(np.maximum(counts @ idf**2, 1))
    tf_idf = scipy.sparse.csr_array(counts[:, kept] * idf[kept] / lengths[:, None], dtype=np.float32)

    positives = folds.train_mask.astype(np.float32) @ (folds.sample_labels == 1)
    fitted = ridge_readout(tf_idf, folds)[0].scaled(positives / (positives + _HALF_RELIABLE))
    places = np.full(vocabulary, len(kept))  # The other ids share a last row of zeros.
    places[kept] = np.arange(len(kept))
    output = {"id_weights": np.pad(fitted.output["linear"], ((0, 0), (0, 1), (0, 0))), "bias": fitted.output["bias"]}
    return Readout(fitted.scores, output).sharing(id_places=places, idf=idf)


def term(params: Mapping[str, Any], tokens: Tokens) -> Array:
    """Returns the (n, c) scores of a `readout` with these parameters, without its bias."""

    def look_up(name: str, indices: Array) -> Array:
        return jnp.take(params[name], indices, axis=0, mode="clip")

    idf = jnp.where(tokens.mask, look_up("idf", tokens.ids), 0)[..., None]
    weights = look_up("id_weights", look_up("id_places", tokens.ids).astype(jnp.int32))
    return (idf * weights).sum(axis=(1, 2)) / jnp.sqrt(jnp.maximum(jnp.square(idf).sum(axis=(1, 2)), 1))
