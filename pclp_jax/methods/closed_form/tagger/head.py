"""The tagger's head. It holds the classes' text vectors, so a saved model needs no text tower."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp

from pclp_jax.features import Features
from pclp_jax.methods.closed_form import patches
from pclp_jax.nets.heads import Head, Outputs
from pclp_jax.numerics import scaling


def unit_windows(windows: jax.Array) -> jax.Array:
    """Scales SigLIP's windows, (n, P, D), to length 1, so that their product with a text's vector is a cosine."""
    return scaling.unit(windows.astype(jnp.float32), jnp)


class TaggerHead(Head):
    """The tagger's logits: a sum of terms, each of one picture alone. Those whose parameters are absent are left out.

    - "linear": on the scaled vectors of both backbones, side by side, which together have length 1.
    - "name": the class's text vector against SigLIP's best window.
    - "window": a learned readout of SigLIP's best window.
    - "region": a learned readout of the second backbone's best region.

    Its parameters are solved for, so it has no initialiser.

    Attributes:
      second: the second backbone's kind of `numerics.scaling`, or "" if there is none.
      pool: the side of that backbone's regions in patches; see `patches.regions`.
      reads_patches: whether the head has more than the linear term.
    """

    stored_as: ClassVar[str] = "tags"
    takes_one_patch: ClassVar[bool] = True

    second: str = ""
    pool: int = 1
    reads_patches: bool = True

    @property
    def parts(self) -> tuple[str, ...]:
        parts = ("patches",) if self.reads_patches else ()
        return (*parts, "second") if self.second else parts

    def __call__(self, x: Features, train: bool) -> Outputs:
        params, vector = self.variables["params"], x.vector
        if self.second:
            second = scaling.apply(self.second, {"shift": params["second_shift"]}, x.second.vector, jnp)
            vector = jnp.concatenate([vector, second], axis=1) / math.sqrt(2)
        logits = vector @ params["linear"] + params["bias"]
        for name in ("name", "window"):
            if f"{name}_kernel" in params:
                logits += patches.patch_term(params, name, unit_windows(x.patches), top=1)
        if "region_kernel" in params:
            regions = patches.regions(x.second.patches, self.second == "root", self.pool)
            logits += patches.patch_term(params, "region", regions, top=1)
        return {"logits": logits}
