"""A trained model: predicting with it, saving it and loading it. `model_files` has the format."""

import dataclasses
import os
from collections.abc import Iterator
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
from pclp_jax.data.sources import Vectors
from pclp_jax.errors import UserError
from pclp_jax.joint import LabelPrior
from pclp_jax.model_files import Inputs, Record
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics.calibration import Calibration
from pclp_jax.training import scoring
from pclp_jax.training.devices import Devices

__all__ = ["Inputs", "Model", "load"]

_BLOCK = 2**14  # The rows of a table that are scored at a time.
_TINY = 1e-9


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

    @property
    def thresholds(self) -> np.ndarray:
        """(c,). A class is predicted where its probability is above its threshold."""
        return self.calibration.thresholds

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
            return self.prior.likeliest(probabilities, known).astype(int)
        return self.prior.tags(self.prior.condition(probabilities, known), self.thresholds, known).astype(int)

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
