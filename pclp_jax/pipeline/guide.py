"""Soft labels that PCLP takes from elsewhere: `pclp.guide`."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax import config, config_files, encoders, model
from pclp_jax.backbones import weights
from pclp_jax.config.settings import Settings
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Matrix, Table, matrix_of
from pclp_jax.data.tags import normalize_name
from pclp_jax.encoders.base import InputSpec
from pclp_jax.errors import UserError
from pclp_jax.methods.adversarial.settings import FITTED_GUIDES
from pclp_jax.methods.base import GUIDE_CHECKPOINT, Runner
from pclp_jax.nets.network import Variables
from pclp_jax.numerics.calibration import Calibration

log = logging.getLogger("pclp_jax")


class Guidance(NamedTuple):
    """What a run takes from another run's model.

    Attributes:
      probabilities: that model's (n, c) probabilities for the training rows.
      seen: the fingerprints of the rows that it learned from, if it has them. Their labels reach this run through it.
      withheld: (c,), whether it never predicts a class.
      digest: the hash of its weights, by which it is known again; or "" if an earlier release asked it.
    """

    probabilities: np.ndarray
    seen: Fingerprints | None
    withheld: np.ndarray
    digest: str


@dataclasses.dataclass(frozen=True)
class Guides:
    """The guides of one fit. Each is fitted or loaded when it is first asked, and then kept.

    Attributes:
      settings: the run's settings.
      dataset: its training rows alone, with no true labels beside the given ones.
      fit: trains by some settings, and gives the model with its probabilities for the training rows.
    """

    settings: Settings
    dataset: Dataset
    fit: Callable[[Settings, Dataset], tuple[model.Model, np.ndarray]]
    _found: dict[str, tuple[model.Model, np.ndarray]] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        """The guide that the run's method follows, or "" if it has none."""
        return self.settings.pclp.guide if self.settings.method_name == "pclp" else ""

    def probabilities(self, name: str) -> np.ndarray:
        """The (n, c) probabilities for the training rows, by the guide that this value of `pclp.guide` names."""
        return self._consult(name)[1]

    def fit_direct(self, labels: np.ndarray | None) -> tuple[Variables, Calibration]:
        """Fits `pclp_direct` to these labels. With None, it is the guide of that name."""
        if labels is None:
            fitted = self._consult("pclp_direct")[0]
        else:
            train = dataclasses.replace(self.dataset.train, labels=labels, from_list=None)
            fitted = self.fit(self._settings_of("pclp_direct"), dataclasses.replace(self.dataset, train=train))[0]
        return fitted.variables, fitted.calibration

    def of_saved_model(self, runner: Runner) -> Guidance | None:
        """Asks the run's guide for its soft labels, if that is another run's model.

        The soft labels and the rows behind them are checkpointed as one, so a run that resumes needs no guide, and is
        not misled by one that was refitted meanwhile.
        """
        if self.name in ("", *FITTED_GUIDES):
            return None

        def consult() -> dict[str, np.ndarray]:
            guide, probabilities = self._consult(self.name)
            facts = {"withheld": self.withheld(), "digest": np.array(weights.digest(guide.variables))}
            return {"probabilities": probabilities, **facts, **(guide.seen.arrays() if guide.seen else {})}

        arrays = runner.remember(GUIDE_CHECKPOINT, consult)
        return Guidance(
            probabilities=arrays["probabilities"],
            seen=Fingerprints.from_arrays(arrays) if "hashes" in arrays else None,
            withheld=arrays.get("withheld", np.zeros(len(self.dataset.classes), bool)),
            digest=str(arrays.get("digest", "")),
        )

    def withheld(self) -> np.ndarray:
        """Whether the run's guide never predicts each class, (c,)."""
        guide = self._consult(self.name)[0]
        return guide.thresholds[_columns(guide, self.dataset, self.name)] >= 1

    def predict(self, rows: Split, guidance: Guidance | None) -> np.ndarray | None:
        """The run's guide's probabilities for other rows. It is None if the model behind `guidance` is gone."""
        if guidance is None:
            guide = self._consult(self.name)[0]
        else:
            try:
                guide = _load(self.name)
            except UserError:
                return None
            if weights.digest(guide.variables) != guidance.digest:
                return None
        return _predict(guide, dataclasses.replace(self.dataset, train=rows), self.name)

    def _consult(self, name: str) -> tuple[model.Model, np.ndarray]:
        if name not in self._found:
            log.info("Labelling the training rows with the guide %s.", name)
            if name in FITTED_GUIDES:
                settings = self._settings_of(name)
                if not self.dataset.train.labeled.any():
                    settings.method.check_names(
                        self.dataset.classes, self.dataset.descriptions, self.dataset.train.inputs
                    )
                self._found[name] = self.fit(settings, self.dataset)
            else:
                guide = _load(name)
                self._found[name] = guide, _predict(guide, self.dataset, name)
        return self._found[name]

    def _settings_of(self, name: str) -> Settings:
        """The settings of a fitted guide. `prior` and `alpha` are the defaults, so that they change PCLP alone."""
        run = self.settings
        own = config.resolve(config_files.load("configs/tagger" if name == "tagger" else "configs/fast"))
        backbone = run.backbone if encoders.takes_texts(run.backbone) else own.backbone
        if name == "pclp_direct":
            size = max(run.pclp.guide_size, run.backbone.image_size)
            backbone = dataclasses.replace(run.backbone, frozen=True, image_size=size)
        return dataclasses.replace(own, seed=run.seed, links=False, rules=run.rules, data=run.data, backbone=backbone)


def _columns(guide: model.Model, dataset: Dataset, name: str) -> list[int]:
    return _places(dataset.classes, guide.classes, f"pclp.guide={name} does not know these classes of the data")


def _predict(guide: model.Model, dataset: Dataset, name: str) -> np.ndarray:
    columns, inputs = _columns(guide, dataset, name), dataset.train.inputs
    if not isinstance(inputs, guide.encoder.takes):
        raise UserError(f"pclp.guide={name} and the data must be of one kind: {guide.encoder.takes.kind}.")
    if guide.inputs.width:
        inputs = Table(_features(matrix_of(inputs), dataset.columns, guide.inputs, name))
    return guide.predict_proba(inputs)[:, columns]


def _load(name: str) -> model.Model:
    try:
        return model.load(name)
    except UserError as error:
        raise UserError(f"pclp.guide must be pclp_direct, tagger, or the workdir or model of a run. {error}") from error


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
