"""Soft labels that PCLP takes from elsewhere: `pclp.guide`."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax import model
from pclp_jax.config.settings import Settings
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.table import Matrix, Table, matrix_of
from pclp_jax.data.tags import normalize_name
from pclp_jax.encoders.base import InputSpec
from pclp_jax.errors import UserError
from pclp_jax.methods.base import GUIDE_CHECKPOINT, Runner

log = logging.getLogger("pclp_jax")


class Guidance(NamedTuple):
    """What a run takes from another run's model.

    Attributes:
      probabilities: that model's (n, c) probabilities for the training rows.
      seen: the fingerprints of the rows that it learned from, if it has them. Their labels reach this run through it.
    """

    probabilities: np.ndarray
    seen: Fingerprints | None


def probabilities(
    settings: Settings, dataset: Dataset, fit: Callable[[Settings, Dataset], np.ndarray], name: str
) -> np.ndarray:
    """The guide's probabilities for the training rows, (n, c).

    Args:
      fit: trains by a config, and gives the probabilities of the training rows.
      name: "pclp_direct", or the folder of a run or a model.
    """
    log.info("Labelling the training rows with the guide %s.", name)
    if name == "pclp_direct":
        frozen = {"frozen": True, "image_size": max(settings.pclp.guide_size, settings.backbone.image_size)}
        of_guide = settings.replace(method_name=name, backbone=frozen, train={"select": "final"})
        return fit(of_guide, dataclasses.replace(dataset, val=None, test=None))
    return _predict(_load(name), dataset, name)


def of_saved_model(settings: Settings, dataset: Dataset, runner: Runner) -> Guidance | None:
    """Asks the run's guide for its soft labels, if that is another run's model.

    The soft labels and the rows behind them are checkpointed as one, so a run that resumes needs no guide, and is not
    misled by one that was refitted meanwhile.
    """
    name = settings.pclp.guide if settings.method_name == "pclp" else ""
    if name in ("", "pclp_direct"):
        return None

    def consult() -> dict[str, np.ndarray]:
        log.info("Labelling the training rows with the guide %s.", name)
        guide = _load(name)
        return {"probabilities": _predict(guide, dataset, name), **(guide.seen.arrays() if guide.seen else {})}

    arrays = runner.remember(GUIDE_CHECKPOINT, consult)
    return Guidance(arrays["probabilities"], Fingerprints.from_arrays(arrays) if "hashes" in arrays else None)


def _predict(guide: model.Model, dataset: Dataset, name: str) -> np.ndarray:
    columns = _places(dataset.classes, guide.classes, f"pclp.guide={name} does not know these classes of the data")
    inputs = dataset.train.inputs
    if not isinstance(inputs, guide.encoder.takes):
        raise UserError(f"pclp.guide={name} and the data must both be of pictures, or both of tables.")
    if guide.inputs.width:
        inputs = Table(_features(matrix_of(inputs), dataset.columns, guide.inputs, name))
    return guide.predict_proba(inputs)[:, columns]


def _load(name: str) -> model.Model:
    try:
        return model.load(name)
    except UserError as error:
        raise UserError(f"pclp.guide must be pclp_direct, or the workdir or model of a run. {error}") from error


def _features(matrix: Matrix, names: Sequence[str] | None, wanted: InputSpec, guide: str) -> Matrix:
    """The columns that the guide was trained on, in its order: by name where both have names."""
    if names and wanted.columns and tuple(names) != wanted.columns:
        return matrix[:, _places(wanted.columns, names, f"The data lacks these features of pclp.guide={guide}")]
    if matrix.shape[1] != wanted.width:
        raise UserError(f"pclp.guide={guide} takes {wanted.width} features, and the data has {matrix.shape[1]}.")
    return matrix


def _places(wanted: Sequence[str], names: Sequence[str], fault: str) -> list[int]:
    """The index of each wanted name among `names`, in any case if need be. `fault` begins the error's message."""
    place = {normalize_name(name): j for j, name in enumerate(names)} | {name: j for j, name in enumerate(names)}
    if missing := [name for name in wanted if normalize_name(name) not in place]:
        raise UserError(f"{fault}: {', '.join(missing)}.")
    return [place.get(name, place[normalize_name(name)]) for name in wanted]
