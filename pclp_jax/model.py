"""A trained model: predicting with it, saving it and loading it. The package `store` has the format.

Importing this module loads NumPy and SciPy, and no JAX. A model's parts bring what they need when it is loaded.
"""

from __future__ import annotations

import dataclasses
import logging
import numbers
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import logit

from pclp_jax import _imports
from pclp_jax.data import coerce
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list

if TYPE_CHECKING:
    from pclp_jax.data.copies import Fingerprints
    from pclp_jax.data.dataset import Split
    from pclp_jax.encoders.base import Encoder, InputSpec
    from pclp_jax.joint import LabelPrior
    from pclp_jax.nets.network import Network, Variables
    from pclp_jax.numerics.calibration import Calibration
    from pclp_jax.numerics.precision import PrecisionCurves

_EPSILON = 1e-9

log = logging.getLogger("pclp_jax")


@dataclasses.dataclass(frozen=True)
class Model:
    """A trained model, with all that is needed to predict. It pickles through the format that `save` writes.

    Wherever a method takes `x`, a model of pictures takes one picture or many: paths, the bytes of files, PIL
    pictures or arrays of pixels. A model of texts takes one string or many. A model of a table takes an array, a
    sparse matrix or a data frame.

    Attributes:
      method: the name of the method that trained it.
      classes: the names of the columns that it predicts.
      encoder: turns its inputs into what the network reads.
      network: maps pixels or features to scores.
      variables: the network's parameters and statistics.
      calibration: maps scores to probabilities, and holds the thresholds.
      prior: how the labels go together, and the user's rules.
      seen: the fingerprints of the rows whose labels it learned from, or None if it was stored without them.
      precision_curves: the curves that `at_precision` reads, or None if it has no record of held-out scores.
    """

    method: str
    classes: tuple[str, ...]
    encoder: Encoder = dataclasses.field(repr=False)
    network: Network = dataclasses.field(repr=False)
    variables: Variables = dataclasses.field(repr=False)
    calibration: Calibration = dataclasses.field(repr=False)
    prior: LabelPrior = dataclasses.field(repr=False)
    seen: Fingerprints | None = dataclasses.field(default=None, repr=False)
    precision_curves: PrecisionCurves | None = dataclasses.field(default=None, repr=False)

    @property
    def inputs(self) -> InputSpec:
        """What the model takes: pictures or texts for its `backbone`, or a table's `columns`."""
        return self.encoder.spec

    @property
    def thresholds(self) -> np.ndarray:
        """The (c,) decision thresholds. A class is predicted where its probability is above its threshold."""
        return self.calibration.thresholds

    @property
    def withheld(self) -> tuple[str, ...]:
        """The classes that the model never predicts, since their threshold is 1. They still have probabilities."""
        return tuple(self.classes[j] for j in np.flatnonzero(self.thresholds >= 1))

    def with_thresholds(self, thresholds: Any) -> Model:
        """Returns a copy with other thresholds from 0 to 1: one for all classes, one each, or a dict by name."""
        if hasattr(thresholds, "items"):  # Also a pandas Series, whose order need not be the model's.
            thresholds = self._by_name(dict(thresholds.items()))
        values = coerce.numbers(thresholds, "Thresholds must be numbers")
        if values.shape not in ((), (len(self.classes),)):
            raise UserError(f"Give one threshold, or one for each of {len(self.classes)} classes, not {values.shape}.")
        values = np.full(len(self.classes), thresholds, float)
        if len(outside_range := values[~((values >= 0) & (values <= 1))]):
            raise UserError(f"A threshold is a probability from 0 to 1, not {outside_range[0]:g}.")
        return dataclasses.replace(self, calibration=self.calibration._replace(thresholds=values))

    def at_precision(self, precision: float) -> Model:
        """Returns a copy that gives as many tags as it can while this share of each class's, such as 0.95, is right.

        A class for which the labels cannot support that precision gets no tags. It is logged, and is in `withheld`.
        """
        if not (isinstance(precision, numbers.Real) and 0 < precision < 1):
            raise UserError(f"The precision must be a number above 0 and below 1, such as 0.95, not {precision!r}.")
        if self.precision_curves is None:
            raise UserError(
                "This model has no record of its precision: it was distilled, or saved by an earlier release, or none "
                "of its labels were held out. Train it again with the config tagger or fast, or with data.val_fraction."
            )
        strict = self.with_thresholds(self.precision_curves.thresholds_for(precision))
        if strict.withheld:
            log.warning(
                "The labels cannot support a precision of %g for these classes, so they get no tags: %s.",
                *(precision, format_list(strict.withheld, 50)),
            )
        return strict

    def _by_name(self, thresholds: Mapping[Any, Any]) -> list[Any]:
        wanted = {normalize_name(str(name)): value for name, value in thresholds.items()}
        classes = set(map(normalize_name, self.classes))
        if unknown := [str(name) for name in thresholds if normalize_name(str(name)) not in classes]:
            raise UserError(
                f"The model has no class {format_list(unknown)}. Its classes are {format_list(self.classes, 20)}."
            )
        return [wanted.get(normalize_name(name), now) for name, now in zip(self.classes, self.thresholds, strict=True)]

    def scores(self, x: Any) -> np.ndarray:
        """Returns the network's (n, c) raw scores, which rank rows even where their probabilities round to 0 or 1."""
        inputs = self.encoder.coerce(x)
        scores, done = np.empty((len(inputs), len(self.classes)), np.float32), 0
        for block in self.encoder.score(self.network, self.variables, inputs):
            if isinstance(block, str):
                raise inputs.unreadable(done, block)
            scores[done : done + len(block)] = block
            done += len(block)
        return scores

    def predict_proba(self, x: Any, known: Any = None) -> np.ndarray:
        """Returns the (n, c) probability of each class.

        Args:
          x: n rows, pictures or texts.
          known: what is known of their labels, on which the others are then conditioned. It is (n, c) of 1, 0 and
            NaN for unknown, a data frame of some classes, or for each row a list of tags that it has, or a dict from
            tags to True or False.
        """
        return self.prior.condition(self.calibration.probabilities(self.scores(x)), self._known(known))

    def predict(self, x: Any, known: Any = None, joint: bool = False) -> np.ndarray:
        """Returns (n, c) of 1 and 0: each class by its threshold, or with `joint` each row's likeliest set of tags.

        `x` and `known` are as for `predict_proba`.
        """
        probabilities, known = self.calibration.probabilities(self.scores(x)), self._known(known)
        if joint:
            return self.likeliest(probabilities, known).astype(int)
        return self.prior.tags(self.prior.condition(probabilities, known), self.thresholds, known).astype(int)

    def explain(self, x: Any) -> Any:
        """Returns each class's evidence over each picture, or for each word of each text. Higher is more.

        For pictures it is (n, c, rows, columns), whose cells divide the whole upright picture evenly. For texts it is
        a list with each one's `words`, their `spans`, and their (c, words) `weights`. A value is the calibrated logit
        that the model gives when that place or word is all there is, before any rule. A model of a table raises
        `UserError`.
        """
        encoder = self.encoder.for_network(self.network)
        return encoder.explain(self.network, self.variables, encoder.coerce(x), self.calibration.logits)

    def likeliest(self, probabilities: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
        """Returns each row's likeliest whole set of tags under (n, c) `probabilities`, less the `withheld` classes."""
        is_guess = True if known is None else np.isnan(known)
        tags = np.where((self.thresholds >= 1) & is_guess, 0, self.prior.likeliest(probabilities, known))
        return self.prior.rules.constrain_tags(tags, probabilities)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Turns (n, c) `scores` into probabilities in which the rules hold."""
        return self.prior.condition(self.calibration.probabilities(scores))

    def ranking(self, scores: np.ndarray) -> np.ndarray:
        """Returns (n, c) values in the order of `probabilities(scores)`, without the ties that rounding makes."""
        logits = self.calibration.logits(scores)
        if not self.prior.rules:
            return logits
        return logit(self.probabilities(scores).clip(_EPSILON, 1 - _EPSILON)) + _EPSILON * logits

    def has_seen(self, rows: Split) -> np.ndarray:
        """Returns for each row whether the model learned from its labels, or from those of a copy or of its group."""
        return self.seen.contain(rows) if self.seen else np.zeros(len(rows), bool)

    def stream(self, x: Any, distributed: bool = False) -> Iterator[np.ndarray | str]:
        """Yields each example's (c,) probabilities in turn, or why it cannot be read.

        If `distributed`, the processes of a `jax.distributed` job, which must all make this call, share the work.
        """
        for block in self.encoder.score(self.network, self.variables, self.encoder.coerce(x), distributed):
            yield from [block] if isinstance(block, str) else self.probabilities(block)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that `load` and `pclp predict` read. It holds the backbone's weights too."""
        from pclp_jax.store import models

        models.save(path, vars(self))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Refuses a pickle of an earlier release, which passes no arguments, before it names a class that is gone."""
        if not args and not kwargs:
            raise UserError(
                "This model was pickled by an earlier release of pclp-jax. "
                "Convert the file once, with `pclp migrate --input=OLD --output=NEW`."
            )
        return super().__new__(cls)

    def __getnewargs__(self) -> tuple[str]:
        return (self.method,)

    def __getstate__(self) -> dict[str, Any]:
        from pclp_jax.store import models

        return models.to_state(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        from pclp_jax.store import models

        vars(self).update(models.from_state(state))

    def _known(self, known: Any) -> np.ndarray | None:
        if known is None:
            return None
        matrix = coerce.labels(known, self.classes, partial=True)[1]
        self.prior.rules.warn_of_breaches(matrix, self.classes)
        return matrix


def load(path: str | os.PathLike[str], allow: _imports.Allowed = ()) -> Model:
    """Opens a model folder, or the workdir that holds one.

    Args:
      allow: the class of your own head or the function of your own backbone, if the model has one, or its name as
        "package.module:name". No other code that the model's files name is ever imported or run.
    """
    from pclp_jax.store import models

    return Model(**models.load(path, allow))
