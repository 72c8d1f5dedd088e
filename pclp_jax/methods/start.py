"""The start that all methods share: scaled features, and a head fitted in closed form."""

import functools
from typing import Any

import jax
import numpy as np

from pclp_jax.features import Features
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.nets import heads
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics import calibration, linear, scaling


def impute(labels: np.ndarray) -> np.ndarray:
    """Replaces each unknown entry by its class's frequency."""
    return np.where(np.isnan(labels), calibration.frequency(labels), labels).astype(np.float32)


def linear_variables(task: Task, kernel: np.ndarray, bias: np.ndarray) -> Variables:
    """The variables with which `task.network` gives `scaled @ kernel + bias`."""
    head = {"kernel": np.asarray(kernel / heads.GAIN, np.float32), "bias": np.asarray(bias, np.float32)}
    return {"params": {"head": {"linear": head}}, "scaling": task.scaled[0]}


@functools.partial(jax.jit, static_argnums=(0, 1, 3))
def _new_head(network: Network, width: int, key: jax.Array, patches: tuple[int, ...] | None = None) -> Any:
    zeros = None if patches is None else np.zeros((1, *patches), np.float32)
    return network.init(key, Features(np.zeros((1, width), np.float32), patches=zeros))


def init_variables(task: Task, network: Network, purpose: int = 0) -> Variables:
    """Variables with pretrained weights in the trunk, if there are any, and a newly initialised head."""
    if task.source.is_fixed:
        return jax.device_get(_new_head(network, task.source.row_shape[0], task.key(purpose)))
    assert network.trunk is not None
    backbone, size = network.trunk.backbone, task.source.row_shape[0]
    shapes = backbone.shapes(size)
    patches = shapes.patches if "patches" in network.parts else None
    variables = _new_head(network, shapes.vector[0], task.key(purpose), patches)
    trunk = task.pretrained or backbone.random_variables(task.rng(purpose), size)
    for collection, values in trunk.items():
        variables.setdefault(collection, {})["trunk"] = values
    return jax.device_get(variables)


def _fit_ridge(task: Task) -> dict[str, np.ndarray]:
    labels = task.labels[task.labeled]
    if not task.source.is_fixed:
        pooled = task.score(task.network, init_variables(task, task.network), task.labeled, "pooled")
        statistics = scaling.fit(task.network.scaling, pooled)
        x = rows = scaling.apply_to_all(task.network.scaling, statistics, pooled)
    else:
        statistics, rows = task.scaled
        x = rows[task.labeled]
    ridge = linear.ridge(x, labels, linear.column_means(rows), groups=task.groups_of(task.labeled))
    return {name: np.asarray(value) for name, value in linear.as_logits(ridge, labels)._asdict().items()} | statistics


def closed_form(task: Task, name: str = "start") -> dict[str, np.ndarray] | None:
    """Fits ridge regression to the labelled rows. Returns the fields of `linear.RidgeFit`, with the scaling.

    A trunk with random weights gives None. The run keeps the result as `name`, so a fit to other labels needs another.
    """
    return task.runner.remember(name, lambda: _fit_ridge(task)) if _has_features(task) else None


def _has_features(task: Task) -> bool:
    return task.network.trunk is None or task.pretrained is not None


def probe(task: Task) -> FitResult | None:
    """Returns the ridge regression as a fit of `task.network`, with held-out scores. The run does not keep it."""
    if not _has_features(task):
        return None
    fit = _fit_ridge(task)
    return FitResult(task.network, _starting_at(fit, task, task.network, "bce"), "bce", fit["held_out"])


def initial(task: Task, network: Network, link: str, purpose: int = 0, name: str = "start") -> Variables:
    """Variables that predict what ridge regression on the labelled rows does, in the scale of `link`.

    A trunk without pretrained weights starts at the class frequencies. The run keeps the regression as `name`.
    """
    return _starting_at(closed_form(task, name), task, network, link, purpose)


def _starting_at(
    fit: dict[str, np.ndarray] | None, task: Task, network: Network, link: str, purpose: int = 0
) -> Variables:
    variables = init_variables(task, network, purpose)
    if fit is None:
        frequency = calibration.frequency(task.labels)
        kernel, bias = np.zeros(1), np.log(frequency / (1 - frequency))
    else:
        variables["scaling"] = {"shift": fit["shift"], "scale": fit["scale"]}
        kernel, bias = fit["kernel"], fit["bias"]
    slope, shift = calibration.LINKS[link]
    for module, layer in variables["params"]["head"].items():
        if module.startswith("linear") and isinstance(layer, dict):
            layer["kernel"] = (np.zeros_like(layer["kernel"]) + kernel / slope / heads.GAIN).astype(np.float32)
            layer["bias"] = ((bias - shift) / slope).astype(np.float32)
    return variables
