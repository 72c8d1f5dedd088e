"""`pclp_direct`: PCLP's pseudo-label generator, SCM prior and predictor in closed form, with no adversary.

Folds of the labelled rows choose among each step's candidates, of which plain ridge regression is always one.
"""

import dataclasses
import functools
from typing import ClassVar

import jax.numpy as jnp
from pydantic import NonNegativeInt, PositiveInt

from pclp_jax.features import Features
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.methods.closed_form import patches, readouts, self_training
from pclp_jax.methods.closed_form.selection import MOST_PICTURES, ModelSelection
from pclp_jax.methods.closed_form.spaces import PcaSpace
from pclp_jax.nets.heads import Head, Outputs
from pclp_jax.numerics import kernel

_MOST_TABLE_ROWS = 50_000  # The limit on the folds' sample of a table.
_WIDE, _NARROW = 1.5, 4.0  # The sharpness of the two RBF kernels that a table may get.
# A table's candidate generators, as the weights of plain ridge regression, the wide kernel and the narrow one.
_TABLE_GENERATORS = {
    "linear": (1, 0, 0),
    f"linear and kernel {_WIDE}": (1, 1, 0),
    f"kernel {_WIDE}": (0, 1, 0),
    f"linear and kernel {_NARROW}": (1, 0, 1),
    f"kernel {_NARROW}": (0, 0, 1),
}
# The standard errors that the prior must gain. On pictures it rarely helps, so it needs more.
_PRIOR_ERRORS_ON_TABLES, _PRIOR_ERRORS_ON_PICTURES = 1.0, 2.5
_GENERATOR_WEIGHT = 0.5  # The generator's weight in each round's blend, where the refit on vectors has 1.
_MARGIN = 0.002  # The default blend's head start in the vote, in mean AP.


class DirectHead(Head):
    """The head of `pclp_direct`: a linear term, plus a term on the best patches or, on tables, an RBF kernel term.

    Its parameters are solved for, so it has no initialiser.

    Attributes:
      top: how many regions count. With 0 there is no patch term.
      pool: the side of a region in patches; see `patches.regions`. With 1, each patch is a region.
    """

    stored_as: ClassVar[str] = "readouts"
    takes_one_patch: ClassVar[bool] = True

    top: int
    pool: int = 1

    @property
    def parts(self) -> tuple[str, ...]:
        return ("patches",) if self.top else ()

    def __call__(self, x: Features, train: bool) -> Outputs:
        params = self.variables["params"]
        logits = params["bias"]
        if "linear" in params:
            logits += x.vector @ params["linear"]
        if "patch_kernel" in params:
            regions = patches.regions(x.patches, params["patch_root"] > 0, self.pool)
            logits += patches.patch_term(params, "patch", regions, self.top)
        if "landmarks" in params:
            logits += kernel.rbf_kernel(x.vector, params["landmarks"], params["gamma"], jnp) @ params["landmark_mix"]
        return {"logits": logits}


@dataclasses.dataclass(frozen=True)
class PclpDirect(self_training.SelfTraining):
    """PCLP in closed form, on a table or a frozen backbone."""

    level: NonNegativeInt = self_training.WHITENED_AXES
    """The number of leading principal axes of the pictures' vectors that are whitened. The rest are damped."""
    top: PositiveInt = 2
    """The number of best patches that score a picture. Fine ones are merged, and count in regions of about four."""

    def quick(self) -> "PclpDirect":
        """Allows at most two rounds: the second is the first to learn from each picture's best patch."""
        return dataclasses.replace(self, rounds=min(self.rounds, 2))

    def fit(self, task: Task) -> FitResult:
        return self._on_pictures(task) if task.source.patch_count else self._on_table(task)

    def _on_table(self, task: Task) -> FitResult:
        selection = ModelSelection(task, self.folds, _MOST_TABLE_ROWS)
        folds, x = selection.folds, task.scaled[1]
        plain, ridge = readouts.ridge_readout(x, folds)
        terms = [plain, *(readouts.kernel_readout(x, folds, each, task.rng(2)) for each in (_WIDE, _NARROW))]
        best = selection.select("generator", terms, _TABLE_GENERATORS)
        del plain, terms  # With many classes, each is large.
        best = selection.apply_prior(best, _PRIOR_ERRORS_ON_TABLES)

        if len(task.unlabeled_rows) and self.rounds:
            space = selection.cached("table", lambda: PcaSpace.of(x[folds.sample]))
            one_round = dataclasses.replace(self, rounds=1, penalty=ridge.penalty)
            terms = one_round.self_train(selection, best, selection.frequencies, space, {}, blend_weights=())
            best = selection.select("predictor", terms, {"generator": (1, 0), "both": (1, 1), "refit": (0, 1)})
        return selection.result(best, DirectHead(task.network.classes, top=0), ridge)

    def _on_pictures(self, task: Task) -> FitResult:
        selection = ModelSelection(task, self.folds, MOST_PICTURES)
        folds, x = selection.folds, task.scaled[1]
        root, (top, pool) = task.network.scaling == "root", patches.pooling(task.source.patch_count, self.top)
        space = self_training.whitened_space(selection, "vectors", x, self.level)
        best, plain, ridge = self_training.ridge_generator(folds, x, space)

        if self.rounds:
            prepare = functools.partial(patches.regions, root=root, pool=pool)
            regions = self_training.read_patches(selection, "patches", task.source, prepare, self.level)
            # A ViT's many small patches say more than a ResNet's few large ones.
            weights = (_GENERATOR_WEIGHT, 1, 1 if root else 2)
            terms = self.self_train(selection, best, selection.frequencies, space, {"patch": regions}, weights, top)
            # Each candidate weighs plain ridge, the generator, the refit on vectors, and the refit on patches.
            candidates = {"all": (0, *weights), "ridge and patches": (2, 0, 0, 1), "ridge": (1, 0, 0, 0)}
            best = selection.vote("predictor", [plain, *terms], candidates, _MARGIN)
        best = selection.apply_prior(best, _PRIOR_ERRORS_ON_PICTURES)

        if "patch_kernel" not in best.hidden:
            return selection.result(best, DirectHead(task.network.classes, top=0), ridge)
        return selection.result(best.sharing(patch_root=root), DirectHead(task.network.classes, top, pool), ridge)
