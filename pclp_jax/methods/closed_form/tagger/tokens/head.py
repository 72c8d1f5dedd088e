"""The head of the tagger on texts, and the pooling of tokens that it shares with its fit."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from pclp_jax.features import Features
from pclp_jax.methods.closed_form.tagger.tokens import lexical
from pclp_jax.nets.heads import Head, Outputs
from pclp_jax.numerics.scaling import unit

NO_WINDOW = -20.0  # The score of a window that holds no token.


def token_powers(tokens: Array, shift: Array, kernel: Array) -> Array:
    """Returns the fourth powers of the positive matches of (..., C) tokens, less `shift`, with a (C, c) kernel."""
    return jnp.square(jnp.square(jnp.maximum(unit(tokens.astype(jnp.float32) - shift, jnp) @ kernel, 0)))


def _fourth_root(x: Array) -> Array:
    """The fourth root, with a slope that stays finite at 0."""
    return jnp.sqrt(jnp.sqrt(x + 1e-12))


def window_scores(power_sums: Array, lengths: Array, length_slope: Array) -> Array:
    """Scores windows by the 4-norm of their matches, from the (..., c) sums of `token_powers` and (...) `lengths`.

    The best token counts most, and others that match add to it. By chance alone the norm grows with the fourth root of
    the length, which the (c,) `length_slope` takes back.
    """
    lengths = lengths.astype(jnp.float32)[..., None]
    return jnp.where(lengths > 0, _fourth_root(power_sums) + length_slope * _fourth_root(lengths), NO_WINDOW)


def text_scores(best: Array, windows: Array, count_slope: Array) -> Array:
    """Scores n texts by the (n, c) scores of their `best` windows, and their (n,) numbers of `windows`.

    The best of many is higher by chance alone, which the (c,) `count_slope` takes back.
    """
    return jnp.maximum(best, NO_WINDOW) + count_slope * jnp.log(jnp.maximum(windows.astype(jnp.float32), 1))[:, None]


class TokenHead(Head):
    """A text's logits: a linear term on its vector, each class's best window, and with labels a term on its token ids.

    Its parameters are fitted outside the training loop, so it has no initialiser.
    """

    stored_as: ClassVar[str] = "tokens"

    @property
    def parts(self) -> tuple[str, ...]:
        return ("tokens",)

    def __call__(self, x: Features, train: bool) -> Outputs:
        params, mask = self.variables["params"], x.tokens.mask.astype(jnp.float32)
        powers = token_powers(x.tokens.values, params["token_shift"], params["token_kernel"]) * mask[..., None]
        best = window_scores(powers.sum(axis=2), mask.sum(axis=2), params["length_slope"]).max(axis=1)
        best = text_scores(best, mask.max(axis=2).sum(axis=1), params["count_slope"])
        mix = params["token_mix"]
        logits = x.vector @ params["linear"] + params["bias"] + (best * mix if mix.ndim == 1 else best @ mix)
        return {"logits": logits + lexical.term(params, x.tokens) if "id_weights" in params else logits}
