"""PCLP's three parts in closed form: a pseudo-label generator, the SCM prior and a predictor. No adversary.

Folds of the labelled rows decide between each step's alternatives, of which plain ridge regression is always one.
"""

import dataclasses
import functools
import math
from typing import ClassVar

import jax.numpy as jnp
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pclp_jax._ranges import FoldCount, Rounds
from pclp_jax.features import Features
from pclp_jax.methods.base import FitResult, Method, Task
from pclp_jax.methods.closed_form import patches, readouts
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.methods.closed_form.patches import Patches, PatchLearner
from pclp_jax.methods.closed_form.readouts import blend
from pclp_jax.methods.closed_form.selection import MOST_PICTURES, ModelSelection
from pclp_jax.methods.closed_form.spaces import PcaSpace, Regression
from pclp_jax.nets.heads import Head, Outputs
from pclp_jax.numerics import kernel

_MOST_TABLE_ROWS = 50_000  # In the folds' sample.
_KERNEL_SHARPNESS = (1.5, 4.0)
# The standard errors that the prior must gain. On pictures it rarely helps, so it needs more.
_PRIOR_ERRORS_ON_TABLES, _PRIOR_ERRORS_ON_PICTURES = 1.0, 2.5
# The generator stays in each round's blend with this weight, so that the rounds cannot drift far from the labels.
_GENERATOR = 0.5
_MARGIN = 0.002  # The default blend's head start in the vote, in mean AP.


class DirectHead(Head):
    """`pclp_direct`'s: a linear term, and on pictures a term on the best patches, on tables a kernel term.

    Its parameters are solved for, so it has no initialiser.

    Attributes:
      top: how many regions count. With 0 there is no patch term.
      pool: as in `patches.regions`. With 1, each patch is a region.
    """

    stored_as: ClassVar[str] = "readouts"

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
class PclpDirect(Method):
    """PCLP in closed form, on a table or a frozen backbone."""

    needs_vectors: ClassVar[bool] = True
    solves: ClassVar[bool] = True

    folds: FoldCount = 4
    """Of the labelled rows. They weigh the alternatives, and give the held-out scores."""
    rounds: Rounds = 3
    """Of labelling and refitting, on pictures. A table gets one."""
    weight: NonNegativeFloat = 0.3
    """Of a soft label against a given one. It is multiplied by `alpha`."""
    sharpness: NonNegativeFloat = 2.5
    """The logit of a soft label, for each standard deviation of the score."""
    penalty: PositiveFloat = 1.0
    """Of the refits on pictures."""
    level: NonNegativeInt = 20
    """The principal axes up to this one are evened out, and the rest damped."""
    top: PositiveInt = 2
    """The patches that count in a picture. Fine ones are merged, and count in whole regions of about four."""

    def quick(self) -> "PclpDirect":
        """At most two rounds: the second is the first to learn from each picture's best patch."""
        return dataclasses.replace(self, rounds=min(self.rounds, 2))

    def fit(self, task: Task) -> FitResult:
        """Learns from the task's labelled and unlabelled rows."""
        has_patches = task.source.patch_count > 0
        most_rows = MOST_PICTURES if has_patches else _MOST_TABLE_ROWS
        search = ModelSelection(task, Folds(task.labels, self.folds, most_rows, task.rng(1), task.groups))
        return self._on_pictures(search) if has_patches else self._on_table(search)

    def _on_table(self, search: ModelSelection) -> FitResult:
        task, folds, x = search.task, search.folds, search.task.scaled[1]
        plain, ridge = search.ridge(x)
        parts = [plain, *(readouts.kernel_readout(x, folds, each, task.rng(2)) for each in _KERNEL_SHARPNESS)]
        wide, narrow = _KERNEL_SHARPNESS
        options = {
            "linear": (1, 0, 0),
            f"linear and kernel {wide}": (1, 1, 0),
            f"kernel {wide}": (0, 1, 0),
            f"linear and kernel {narrow}": (1, 0, 1),
            f"kernel {narrow}": (0, 0, 1),
        }
        best = search.pick("generator", parts, options)
        del plain, parts  # With many classes, each is large.
        best = search.with_prior("prior_strength", best, _PRIOR_ERRORS_ON_TABLES)

        if len(task.unlabeled_rows) and self.rounds:
            space = search.once("table", lambda: PcaSpace.of(x[folds.sample]))
            regression = Regression(space, folds.seen, self.weight * task.config.alpha, ridge.penalty)
            targets = search.soft_labels(self.sharpness * best.scores, search.frequencies)
            refit = space.readout(regression.weights(targets))
            best = search.pick("predictor", [best, refit], {"generator": (1, 0), "both": (1, 1), "refit": (0, 1)})
        return search.result(best, DirectHead(task.network.classes, top=0), ridge)

    def _on_pictures(self, search: ModelSelection) -> FitResult:
        task, folds, x = search.task, search.folds, search.task.scaled[1]
        space = search.once(f"vectors {self.level}", lambda: PcaSpace.of(x[folds.sample], self.level, damping=2))
        plain, ridge = search.ridge(x)
        best = generator = blend([plain, search.ridge_in(space, x)], (1, 1))
        if not self.rounds:
            best = search.with_prior("prior_strength", best, _PRIOR_ERRORS_ON_PICTURES)
            return search.result(best, DirectHead(task.network.classes, top=0), ridge)

        root, count = task.network.scaling == "root", task.source.patch_count
        pool = patches.pool_for(count)
        top = math.ceil(min(self.top, count) / pool**2)
        read = patches.reader(task.source, functools.partial(patches.regions, root=root, pool=pool))
        kept = search.once(f"patches {self.level}", lambda: Patches.of(read, folds.sample, 2 * self.level))
        light = self.weight * task.config.alpha
        regression = Regression(space, folds.seen, light, self.penalty)
        learner = PatchLearner(kept, Regression(kept.means, folds.seen, light, self.penalty), top)
        # A ViT's many small patches say more than a ResNet's few large ones.
        patch_weight = 1 if root else 2
        for _ in range(self.rounds):
            targets = search.soft_labels(self.sharpness * best.scores, search.frequencies)
            whole, parts = space.readout(regression.weights(targets)), learner.learn(targets)
            best = blend([generator, whole, parts], (_GENERATOR, 1, patch_weight))

        # The weights of plain ridge, the generator, the refit on vectors, and the refit on patches.
        options = {"all": (0, _GENERATOR, 1, patch_weight), "ridge and patches": (2, 0, 0, 1), "ridge": (1, 0, 0, 0)}
        best = search.vote("predictor", [plain, generator, whole, parts], options, _MARGIN)
        best = search.with_prior("prior_strength", best, _PRIOR_ERRORS_ON_PICTURES)
        if "patch_kernel" not in best.inner:
            return search.result(best, DirectHead(task.network.classes, top=0), ridge)
        best.inner["patch_root"] = readouts.for_every_fit(root, folds.fits)
        return search.result(best, DirectHead(task.network.classes, top, pool), ridge)
