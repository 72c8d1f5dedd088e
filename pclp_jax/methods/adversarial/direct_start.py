"""Starts a network whose backbone trains as a copy of `pclp_direct`, so that training has only to improve on that."""

from typing import Any

import numpy as np

from pclp_jax.methods import start
from pclp_jax.methods.base import Task
from pclp_jax.methods.baselines.semi.instance import ranks
from pclp_jax.methods.closed_form import patches
from pclp_jax.methods.closed_form.direct import PclpDirect
from pclp_jax.nets.heads import GAIN
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics.calibration import LINKS


def patch_fields(task: Task) -> dict[str, Any]:
    """The fields with which a head reads the trunk's patches as `pclp_direct` does."""
    assert task.network.trunk is not None
    count = task.network.trunk.backbone.shapes(task.source.row_shape[0]).patches[0]
    top, pool = patches.pooling(count, PclpDirect.top)
    return {"top": top, "pool": pool, "root": task.network.scaling == "root"}


def likeliest_tags(probabilities: np.ndarray) -> np.ndarray:
    """Gives each class to its likeliest rows, as many as its (n, c) probabilities add up to, and at least one."""
    return (ranks(probabilities, axis=0) < np.maximum(probabilities.sum(axis=0).round(), 1)).astype(np.float32)


def fit(task: Task, labels: np.ndarray | None) -> dict[str, np.ndarray]:
    """Fits `pclp_direct` to `labels`, or to the run's own. Returns its scaling, and a head that gives its logits."""
    variables, curve = task.fit_direct(labels)
    params, classes = variables["params"]["head"], len(curve.scale)
    mix = params.get("patch_mix", np.ones(classes))
    head = {
        "kernel": params["linear"] * curve.scale,
        "bias": params["bias"] * curve.scale + curve.shift,
        "patch_kernel": params.get("patch_kernel", np.zeros(1)),  # Its folds may have chosen to read no patch.
        "patch_mix": (np.diag(mix) if mix.ndim == 1 else mix) * curve.scale,
    }
    return {name: np.asarray(value, np.float32) for name, value in (head | variables["scaling"]).items()}


def copy_of(fitted: dict[str, np.ndarray], task: Task, network: Network, link: str, purpose: int) -> Variables:
    """Variables with which `network` predicts what `fit` found, in the scale of `link`."""
    variables, (slope, shift) = start.init_variables(task, network, purpose), LINKS[link]
    variables["scaling"] = {"shift": fitted["shift"], "scale": fitted["scale"]}
    head = variables["params"]["head"]
    head["linear"] = {"kernel": fitted["kernel"] / slope / GAIN, "bias": (fitted["bias"] - shift) / slope}
    head["patches"] = {"kernel": head["patches"]["kernel"] + fitted["patch_kernel"], "mix": fitted["patch_mix"] / slope}
    return variables
