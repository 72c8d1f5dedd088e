"""A trained model: predicting with it, saving it and loading it. `model_files` has the format."""

import dataclasses
import logging
import numbers
import os
from collections.abc import Iterator, Mapping
from typing import Any

import flax.errors
import jax
import numpy as np
import scipy.sparse
from scipy.special import logit

from pclp_jax import model_files, outside
from pclp_jax.backbones.encoder import Encoder
from pclp_jax.backbones.features import Features
from pclp_jax.data import given, stream
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Matrix, Pictures, Split, feature_matrix
from pclp_jax.data.layout import some
from pclp_jax.data.sources import Vectors
from pclp_jax.data.tags import fold
from pclp_jax.errors import UserError
from pclp_jax.joint import LabelPrior
from pclp_jax.model_files import Inputs, Record
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics.calibration import Calibration
from pclp_jax.numerics.precision import PrecisionCurves
from pclp_jax.training import scoring
from pclp_jax.training.devices import Devices

__all__ = ["Inputs", "Model", "load"]

_BLOCK = 2**14  # The rows of a table that are scored at a time.
_TINY = 1e-9

log = logging.getLogger("pclp_jax")


@dataclasses.dataclass(frozen=True)
class Model:
    """All that is needed to predict.

    Wherever a method takes `x`, a model of pictures takes one picture or many: paths, the bytes of files, PIL
    pictures or arrays of pixels. A model of a table takes an array, a sparse matrix or a data frame.

    Attributes:
      method: the one that trained it.
      classes: the names of the columns that it predicts.
      inputs: what it takes.
      network: from pixels or features to scores.
      variables: the network's.
      calibration: from scores to probabilities, and the thresholds.
      encoder: for pictures, the backbone. The variables of one that was trained are the network's.
      prior: how the labels go together, and the user's rules.
      seen: of the rows whose labels it learned from. None if it was stored without that record.
      precision_curves: what `at_precision` goes by. None if it had no held-out scores, or was stored without them.
    """

    method: str
    classes: tuple[str, ...]
    inputs: Inputs
    network: Network = dataclasses.field(repr=False)
    variables: Variables = dataclasses.field(repr=False)
    calibration: Calibration = dataclasses.field(repr=False)
    encoder: Encoder | None = dataclasses.field(default=None, repr=False)
    prior: LabelPrior = dataclasses.field(default_factory=LabelPrior, repr=False)
    seen: Fingerprints | None = dataclasses.field(default=None, repr=False)
    precision_curves: PrecisionCurves | None = dataclasses.field(default=None, repr=False)

    @property
    def thresholds(self) -> np.ndarray:
        """(c,). A class is predicted where its probability is above its threshold."""
        return self.calibration.thresholds

    @property
    def withheld(self) -> tuple[str, ...]:
        """The classes that it never predicts, since their threshold is 1. They still have probabilities."""
        return tuple(self.classes[j] for j in np.flatnonzero(self.thresholds >= 1))

    def with_thresholds(self, thresholds: Any) -> "Model":
        """A copy with other thresholds, from 0 to 1: one for all classes, one for each, or a dict for some by name."""
        if hasattr(thresholds, "items"):  # Also a pandas Series, whose order need not be the model's.
            thresholds = self._by_name(dict(thresholds.items()))
        values = given.numbers(thresholds, "Thresholds must be numbers")
        if values.shape not in ((), (len(self.classes),)):
            raise UserError(f"Give one threshold, or one for each of {len(self.classes)} classes, not {values.shape}.")
        values = np.full(len(self.classes), thresholds, float)
        if len(outside_range := values[~((values >= 0) & (values <= 1))]):
            raise UserError(f"A threshold is a probability from 0 to 1, not {outside_range[0]:g}.")
        return dataclasses.replace(self, calibration=self.calibration._replace(thresholds=values))

    def at_precision(self, precision: float) -> "Model":
        """A copy that gives as many tags as it can while that share of each class's tags, such as 0.95, is right.

        A class for which the labels cannot support that precision gets no tags. It is logged, and is in `withheld`.
        """
        if not (isinstance(precision, numbers.Real) and 0 < precision < 1):
            raise UserError(f"The precision must be a number above 0 and below 1, such as 0.95, not {precision!r}.")
        if self.precision_curves is None:
            raise UserError(
                "This model has no record of its precision: it was saved by an earlier release, or none of its labels "
                "were held out. Train it again with the config tagger or fast, or with data.val_fraction."
            )
        strict = self.with_thresholds(self.precision_curves.thresholds_for(precision))
        if strict.withheld:
            log.warning(
                "The labels cannot support a precision of %g for these classes, so they get no tags: %s.",
                *(precision, some(strict.withheld, 50)),
            )
        return strict

    def _by_name(self, thresholds: Mapping[Any, Any]) -> list[Any]:
        wanted = {fold(str(name)): value for name, value in thresholds.items()}
        if strange := [str(name) for name in thresholds if fold(str(name)) not in set(map(fold, self.classes))]:
            raise UserError(f"The model has no class {some(strange)}. Its classes are {some(self.classes, 20)}.")
        return [wanted.get(fold(name), now) for name, now in zip(self.classes, self.thresholds, strict=True)]

    def checked(self, x: Any) -> Pictures | Matrix:
        """`x` as pictures, or as rows of features in the model's order."""
        return self._table(x) if self.encoder is None else given.pictures(x)

    def scores(self, x: Any) -> np.ndarray:
        """(n, c), the network's own. They rank a class's rows even where its probabilities all round to 0 or 1."""
        source, rows = self.checked(x), []
        if not isinstance(source, Pictures):
            return self._table_scores(source)
        assert self.encoder is not None
        for index, row in enumerate(self.encoder.stream(self.network, self.variables, source)):
            if isinstance(row, str):
                raise given.unreadable(source, index, row)
            rows.append(row)
        return np.array(rows).reshape(len(rows), len(self.classes))

    def predict_proba(self, x: Any, known: Any = None) -> np.ndarray:
        """(n, c), the probability of each class.

        Args:
          x: n rows or pictures.
          known: what is known of their labels, on which the others are then conditioned. It is (n, c) of 1, 0 and
            NaN for unknown, a data frame of some classes, or for each row a list of tags that it has, or a dict from
            tags to True or False.
        """
        return self.prior.condition(self.calibration.probabilities(self.scores(x)), self._known(known))

    def predict(self, x: Any, known: Any = None, joint: bool = False) -> np.ndarray:
        """(n, c) of 1 and 0: each class by its threshold, or with `joint` each row's likeliest whole set of tags.

        `x` and `known` are as for `predict_proba`.
        """
        probabilities, known = self.calibration.probabilities(self.scores(x)), self._known(known)
        if joint:
            return self.likeliest(probabilities, known).astype(int)
        return self.prior.tags(self.prior.condition(probabilities, known), self.thresholds, known).astype(int)

    def likeliest(self, probabilities: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
        """From (n, c) `probabilities` to each row's likeliest whole set of tags, less the `withheld` classes."""
        is_guess = True if known is None else np.isnan(known)
        tags = np.where((self.thresholds >= 1) & is_guess, 0, self.prior.likeliest(probabilities, known))
        return self.prior.rules.hold_tags(tags, probabilities)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """From (n, c) `scores` to probabilities, in which the rules hold."""
        return self.prior.condition(self.calibration.probabilities(scores))

    def ranking(self, scores: np.ndarray) -> np.ndarray:
        """(n, c) in the order of `probabilities(scores)`, but without the ties that rounding to 0 or 1 makes."""
        logits = self.calibration.logits(scores)
        if not self.prior.rules:
            return logits
        return logit(self.probabilities(scores).clip(_TINY, 1 - _TINY)) + _TINY * logits

    def has_seen(self, rows: Split) -> np.ndarray:
        """(n,), whether it learned from the labels of each row, of a copy of it, or of a row of its group."""
        return self.seen.find(Fingerprints.of(rows)) >= 0 if self.seen else np.zeros(len(rows), bool)

    def stream(self, source: Pictures | Matrix, divided: bool = False) -> Iterator[np.ndarray | str]:
        """For each row in turn its (c,) probabilities, or why its picture cannot be read.

        If `divided`, the processes of a `jax.distributed` job, which must all make this call, share the pictures.
        """
        if isinstance(source, Pictures):
            assert self.encoder is not None
            for row in self.encoder.stream(self.network, self.variables, source, divided):
                yield row if isinstance(row, str) else self.probabilities(row[None])[0]
        else:
            for block in stream.blocks(source.shape[0], _BLOCK):
                yield from self.probabilities(self._table_scores(source[block]))

    def _known(self, known: Any) -> np.ndarray | None:
        if known is None:
            return None
        matrix = given.labels(known, self.classes, partial=True)[1]
        self.prior.rules.warn_of_breaches(matrix, self.classes)
        return matrix

    def _table_scores(self, matrix: Matrix) -> np.ndarray:
        device = Devices(tuple(jax.local_devices()[:1]))
        return scoring.score(self.network, self.variables, Vectors(matrix), np.arange(matrix.shape[0]), device)

    def _table(self, x: Any) -> Matrix:
        if given.are_pictures(x):
            raise UserError(f"The model takes rows of {self.inputs.width} features, not pictures.")
        if self.inputs.columns and hasattr(x, "columns"):
            by_name = {str(name): name for name in x.columns}
            if missing := [name for name in self.inputs.columns if name not in by_name]:
                raise UserError(f"The data frame lacks columns that the model was trained on: {missing[:8]}.")
            x = x[[by_name[name] for name in self.inputs.columns]]
        x = x if scipy.sparse.issparse(x) else given.numbers(x, "The features must be numbers")
        if x.ndim != 2 or x.shape[1] != self.inputs.width:
            raise UserError(f"The model takes rows of {self.inputs.width} features, and got the shape {x.shape}.")
        return feature_matrix(x, "The input")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that `load` and `pclp predict` read. It holds the backbone's weights too."""
        network = model_files.describe_head(self.network.head, self.network.scaling)
        record = Record(method=self.method, classes=self.classes, inputs=self.inputs, network=network)
        arrays = {"network": self.variables, "calibration": self.calibration._asdict(), "prior": self.prior.arrays()}
        if self.encoder:
            record.encoder, arrays["frozen"] = self.encoder.record(), self.encoder.frozen_variables or {}
        if self.seen is not None:
            arrays["seen"] = self.seen.arrays()
        if self.precision_curves is not None:
            arrays["precision"] = self.precision_curves._asdict()
        model_files.write(path, record, arrays)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of the first release has a network as format 1 describes it."""
        if isinstance((old := vars(state["network"]))["head"], str):
            head = model_files.rebuild_head(model_files.network_of_format_1(old), len(state["classes"]))
            record, frozen = model_files.encoder_of_format_1(state["inputs"]), state.pop("frozen")
            encoder = Encoder.restore(record, frozen) if record else None
            network = Network(head, old["scaling"], encoder.trunk() if encoder else None)
            state |= {"network": network, "encoder": encoder, "prior": LabelPrior()}
        vars(self).update(state)


def load(path: str | os.PathLike[str], allow: outside.Allowed = ()) -> Model:
    """Opens a model folder, or the workdir that holds one.

    Args:
      path: the folder.
      allow: for a model with a head or a backbone of your own: that class or function, or its name as
        "package.module:name". No other code that the model's files name is ever imported or run.
    """
    folder = model_files.find(path)
    try:
        model = _assemble(*model_files.read(folder), allow)
        _check_shapes(model)
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, flax.errors.FlaxError) as error:
        raise UserError(f"{folder / model_files.RECORD} is damaged: {model_files.reason(error)}.") from error
    return model


def _assemble(record: Record, arrays: dict[str, Any], allow: outside.Allowed) -> Model:
    head = model_files.rebuild_head(record.network, len(record.classes), allow)
    encoder = Encoder.restore(record.encoder, arrays.get("frozen"), allow) if record.encoder else None
    return Model(
        method=record.method,
        classes=record.classes,
        inputs=record.inputs,
        network=Network(head, record.network.scaling, encoder.trunk() if encoder else None),
        variables=arrays["network"],
        calibration=Calibration(**arrays["calibration"]),
        encoder=encoder,
        prior=LabelPrior.from_arrays(arrays["prior"]) if "prior" in arrays else LabelPrior(),
        seen=Fingerprints.from_arrays(arrays["seen"]) if "seen" in arrays else None,
        precision_curves=PrecisionCurves(**arrays["precision"]) if "precision" in arrays else None,
    )


def _check_shapes(model: Model) -> None:
    """The weights have a checksum, but model.json may have been edited. Renaming a class there is fine."""
    classes, width = len(model.thresholds), len(model.variables["scaling"]["shift"])
    if len(model.classes) != classes or len(set(model.classes)) != classes:
        raise ValueError(f"it must name {classes} different classes, as the weights have")
    inputs, encoder = model.inputs, model.encoder
    if (inputs.backbone, inputs.image_size) != ((encoder.backbone.name, encoder.size) if encoder else (None, None)):
        raise ValueError("its inputs and its encoder name different backbones or sizes")
    features = encoder.backbone.shapes(encoder.size).vector[0] if encoder else inputs.width
    if features != width:
        raise ValueError(f"it gives {features} features, and the weights have {width}")
    if encoder is None:  # Tracing finds a head that does not fit its variables.
        jax.eval_shape(model.network.evaluate, model.variables, Features(np.zeros((1, width), np.float32)))
