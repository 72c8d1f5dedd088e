"""The scikit-learn estimator."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils import ClassifierTags
from sklearn.utils.validation import check_is_fitted, validate_data

from pclp_jax import config, config_files, encoders, metrics, pipeline
from pclp_jax.backbones import catalog
from pclp_jax.config.settings import Settings
from pclp_jax.cross_validation import LabeledKFold, group_names
from pclp_jax.data import coerce, splits
from pclp_jax.data.dataset import Dataset, Split, is_checked
from pclp_jax.data.decoding import BrokenPicture
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.table import Table, feature_matrix
from pclp_jax.data.texts import are_no_paths
from pclp_jax.errors import UserError
from pclp_jax.methods import METHODS
from pclp_jax.methods.base import Method
from pclp_jax.readers import classes as class_lists

__all__ = ["LabeledKFold", "MultiLabelClassifier"]

_VALIDATION = {"accept_sparse": "csr", "dtype": np.float32, "ensure_all_finite": "allow-nan"}
_SPREAD_THE_LABELS = "In cross-validation, cv=pclp_jax.LabeledKFold() gives each fold its share of the labelled rows."


class MultiLabelClassifier(MultiOutputMixin, BaseEstimator):
    """A multi-label classifier that runs any method, on a table of features, on pictures or on texts.

    `X` is an array, a sparse matrix or a data frame; or pictures, as paths, bytes, PIL pictures or arrays of pixels; or
    with a text `backbone`, strings. It is not typed as a classifier: `GridSearchCV` would then try to stratify, and
    refuse NaN labels.

    Args:
      method: a value of the config key `method`, or a `Method` of your own. "auto" is "tagger" for texts, and
        otherwise "pclp_direct".
      seed: the seed of all randomness.
      prior: the prior over labels: "scm", "factorized" or "none".
      alpha: the weight of pseudo-labels, for the PCLP methods.
      settings: other config keys, such as {"train.epochs": 10}.
      classes: the class names, or a dict from each to a description. With them, "tagger" needs no labels.
      backbone: a value of `backbone.name`, such as "minilm" for texts. By default, the method's own for pictures.

    Attributes:
      classes_: the class of each column: `classes`, a data frame's columns, the sorted tags, or the columns' numbers.
      thresholds_: the decision thresholds. A class is predicted where its probability is above its threshold.
      transduction_: the probabilities for each row of `X`. Methods for candidates give the cleaned labels.
      model_: the fitted `Model`.
    """

    def __init__(
        self,
        method: str | Method = "auto",
        seed: int = 1,
        prior: str = "scm",
        alpha: float = 1.0,
        settings: Mapping[str, Any] | None = None,
        classes: Sequence[str] | Mapping[str, str] | str | None = None,
        backbone: str | os.PathLike[str] | None = None,
    ) -> None:
        self.method = method
        self.seed = seed
        self.prior = prior
        self.alpha = alpha
        self.settings = settings
        self.classes = classes
        self.backbone = backbone

    def fit(self, X: Any, Y: Any = None, y: Any = None, groups: Any = None) -> "MultiLabelClassifier":
        """Learns from the labelled and the unlabelled rows.

        Args:
          X: n rows, pictures or texts.
          Y: (n, c) of 1, 0 and NaN for unknown, in which an unlabelled row is all NaN. Or for each row a list of
            its tags, a dict from some tags to True or False, or None if it is unlabelled.
          y: another name for `Y`.
          groups: a value for each row, such as its patient. Rows that share one stay together in the fit's own splits.
        """
        if Y is not None and y is not None:
            raise UserError("Y and y are two names for the labels. Give one.")
        settings = self._settings()
        if settings.data.group_column not in ("", "none"):
            raise UserError("data.group_column names a column of a file. Pass its values to fit as groups instead.")
        classes, everything = self._dataset(settings, self._inputs(settings, X), y if Y is None else Y, groups)
        dataset = splits.divide(everything, settings.data, settings.seed)
        if settings.method.needs_labels and (labeled := dataset.train.labeled.sum()) < 2:
            raise UserError(f"Training needs at least two labelled rows, and has {labeled}. {_SPREAD_THE_LABELS}")
        pipeline.check_trainable(settings, dataset)
        try:
            trained = pipeline.train(settings, dataset, pipeline.open_sources(settings, dataset))
        except BrokenPicture as error:
            if are_no_paths(X):
                raise BrokenPicture(
                    f'No string of X names a file. For texts, give backbone="minilm". {error}'
                ) from None
            everything.train.inputs.check_readable()  # Finds out which.
            raise

        self.classes_, self.model_, self.thresholds_ = classes, trained.model, trained.model.thresholds
        self.transduction_ = _transduction(trained, dataset.train, everything.train)
        return self

    def _settings(self) -> Settings:
        changes = {"method": self.method, "seed": self.seed, "prior": self.prior, "alpha": self.alpha}
        changes |= {} if self.backbone is None else {"backbone.name": os.fspath(self.backbone)}
        changes |= dict(config.flatten(self.settings or {}))
        if changes["method"] == "auto":
            reads_texts = "backbone.name" in changes and catalog.reads_texts(str(changes["backbone.name"]))
            changes["method"] = "tagger" if reads_texts else "pclp_direct"
        method = config.method(config.updated(config.base(), {"method": changes["method"]}))
        shipped = "pard" if method.reads_candidates else "fast" if method.needs_labels else "tagger"
        return config.resolve(config.updated(config_files.load(shipped), changes))

    def _inputs(self, settings: Settings, X: Any) -> Inputs:
        if (kind := encoders.input_kind(X, settings.backbone)) is Table:
            return Table(feature_matrix(validate_data(self, X, ensure_min_samples=2, **_VALIDATION), "X"))
        for table_attribute in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(table_attribute, None)
        return kind.coerce(X)

    def _dataset(self, settings: Settings, inputs: Inputs, y: Any, groups: Any) -> tuple[np.ndarray, Dataset]:
        """Returns `classes_`, and a dataset of all the rows, which are named by their indices."""
        count = len(inputs)
        named: Any = settings.data.classes if self.classes is None else self.classes
        if isinstance(named, str):
            named = class_lists.read(named) if named else {}
        described = dict(named) if isinstance(named, Mapping) else dict.fromkeys(np.asarray(named).tolist(), "")
        if y is None and not described:
            raise UserError(
                "The estimator requires y to be passed, but the target y is None. "
                'For pictures or texts with no labels, give method="tagger" and classes.'
            )
        y = [None] * count if y is None else _undo_label_encoding(y)
        classes, labels = coerce.labels(y, list(described) or None, unused_is_unknown=True)
        if len(labels) != count:
            raise UserError(f"X has {count} rows, and Y has {len(labels)}.")
        names, from_list = list(map(str, range(count))), coerce.from_list(y, labels)
        dataset = Dataset(
            tuple(map(str, classes)),
            Split(names, inputs, labels, groups=group_names(groups, count), from_list=from_list),
            columns=tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None,
            descriptions=tuple(text or "" for text in described.values()),
        )
        return np.array(classes, object if isinstance(next(iter(classes), 0), str) else None), dataset

    def _validated(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        is_table = self.model_.encoder.takes is Table and encoders.input_kind(X) is Table
        return validate_data(self, X, reset=False, **_VALIDATION) if is_table else X

    def predict_proba(self, X: Any, known: Any = None) -> np.ndarray:
        """Returns the (n, c) probability of each class, given the entries of `known` that are not NaN."""
        x = self._validated(X)
        return self.model_.predict_proba(x, known)

    def predict(self, X: Any, known: Any = None, joint: bool = False) -> np.ndarray:
        """Returns (n, c) of 1 and 0: each class by `thresholds_`, or with `joint` each row's likeliest set of tags."""
        x = self._validated(X)
        return self.model_.with_thresholds(self.thresholds_).predict(x, known, joint)

    def score(self, X: Any, y: Any, groups: Any = None) -> float:
        """Returns the mAP over the known entries, as a fraction of 1. Named columns and tags are matched by name.

        Rows whose labels the fit saw are left out with a warning, and so are their copies and the rows that share
        their `groups`. If that leaves nothing to score, the result is NaN.
        """
        x = self._validated(X)
        model, inputs = self.model_, self.model_.encoder.coerce(x)
        targets = coerce.labels(y, model.classes)[1]
        if not is_checked(targets).any():
            lacking = "no class with both a positive and a negative" if (targets == 1).any() else "no positive label"
            raise UserError(f"These rows have {lacking}, so they have no score. {_SPREAD_THE_LABELS}")
        ranking = model.ranking(model.scores(inputs))
        if len(ranking) != len(targets):
            raise UserError(f"X has {len(ranking)} rows, and y has {len(targets)}.")
        rows = Split([""] * len(targets), inputs, targets, groups=group_names(groups, len(targets)))
        seen = rows.labeled & model.has_seen(rows)
        if seen.any():
            warnings.warn(
                f"{seen.sum()} of the {rows.labeled.sum()} labelled rows are not scored, since the fit learned from "
                "them or from copies of them. pclp_jax.LabeledKFold keeps copies in one fold.",
                stacklevel=2,
            )
        targets = metrics.rankable(np.where(seen[:, None], np.nan, targets))
        return metrics.mean_average_precision(targets, ranking, model.classes) / 100 if (targets == 1).any() else np.nan

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that `pclp_jax.load` and `pclp predict` read, with `thresholds_` as they are now."""
        check_is_fitted(self, "model_")
        self.model_.with_thresholds(self.thresholds_).save(path)

    def __getstate__(self) -> dict[str, Any]:
        return _map_methods(super().__getstate__(), _pack_method)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first release had no `classes`, and the second no `backbone`.
        super().__setstate__({"classes": None, "backbone": None} | _map_methods(state, _unpack_method))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.target_tags.single_output = False
        tags.classifier_tags = ClassifierTags(multi_class=False, multi_label=True)
        return tags


def _map_methods(state: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns a copy of an estimator's attributes, with `convert` applied wherever a method may be given."""
    state = state | {"method": convert(state["method"])}
    if isinstance(settings := state["settings"], Mapping) and "method" in settings:
        state["settings"] = {**settings, "method": convert(settings["method"])}
    return state


def _pack_method(method: Any) -> Any:
    """Replaces a library method, or its class, by its name and its config keys, so that a pickle has no inner path."""
    for name, kind in METHODS.items():
        if method is kind or type(method) is kind:
            return {"library_method": name, "keys": None if isinstance(method, type) else dataclasses.asdict(method)}
    return method


def _unpack_method(packed: Any) -> Any:
    if not (isinstance(packed, dict) and "library_method" in packed):
        return packed
    kind = METHODS[packed["library_method"]]
    return kind if packed["keys"] is None else kind(**packed["keys"])


def _transduction(trained: pipeline.Trained, seen: Split, everything: Split) -> np.ndarray:
    """Returns the probabilities of all the rows. Those set aside for validation or testing are predicted."""
    found = trained.probabilities if trained.fit.cleaned is None else trained.fit.cleaned
    found = trained.omission.with_posterior(found) if trained.omission else found
    if len(seen) == len(everything):
        return found
    rows = np.array(seen.names, int)
    aside = np.setdiff1d(np.arange(len(everything)), rows)
    whole = np.empty(everything.labels.shape, found.dtype)
    whole[rows], whole[aside] = found, trained.model.predict_proba(everything.take(aside).inputs)
    return whole


def _undo_label_encoding(y: Any) -> Any:
    """Undoes `cross_val_predict(method="predict_proba")`, which numbers the values of each column from 0.

    NaN then becomes 2, but only in a column that has both 0 and 1. Whole rows of 2 show that every column had.
    """
    if not (isinstance(y, np.ndarray) and y.dtype.kind == "i" and y.ndim == 2 and y.shape[1] > 1 and y.max() == 2):
        return y
    unlabeled = (y == 2).all(axis=1)
    if (y[~unlabeled] == 2).any():
        raise UserError(
            "Y must be 1, 0 or NaN for unknown, and it holds 2. If it comes from cross_val_predict, which renumbers "
            'the labels for method="predict_proba", pass them there as params={"Y": Y} instead of y.'
        )
    return np.where(unlabeled[:, None], np.nan, y)
