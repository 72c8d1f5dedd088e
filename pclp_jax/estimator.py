"""The scikit-learn face."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from pclp_jax import config, config_files, metrics, pipeline, splits
from pclp_jax.data.dataset import Dataset, Split, feature_matrix
from pclp_jax.data.readers import arrays
from pclp_jax.errors import UserError
from pclp_jax.methods import METHODS

_CHECKS = {"accept_sparse": "csr", "dtype": np.float32, "ensure_all_finite": "allow-nan"}


class MultiLabelClassifier(MultiOutputMixin, BaseEstimator):
    """Any of the library's methods, on a table of features.

    It is not tagged as a classifier: `GridSearchCV` would then try to stratify, and refuse NaN labels.

    Args:
      method: a value of the config key `method`.
      seed: all randomness.
      prior: "scm", "factorized" or "none", for the PCLP methods.
      alpha: the weight of their pseudo-labels.
      settings: other config keys, such as {"train.epochs": 10}.

    Attributes:
      classes_: the columns of a data frame of labels, or their numbers.
      thresholds_: a class is predicted where its probability is above its threshold.
      transduction_: the probability of each training label. Methods for candidates give the cleaned labels.
      model_: the fitted `Model`.
    """

    def __init__(
        self,
        method: str = "pclp_direct",
        seed: int = 1,
        prior: str = "scm",
        alpha: float = 1.0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.seed = seed
        self.prior = prior
        self.alpha = alpha
        self.settings = settings

    def fit(self, X: Any, Y: Any) -> "MultiLabelClassifier":
        """`Y` is (rows, classes) of 1, 0 and NaN for unknown. An unlabelled row is all NaN."""
        candidates = self.method in METHODS and METHODS[self.method].reads_candidates
        chosen = {"method": self.method, "seed": self.seed, "prior": self.prior, "alpha": self.alpha}
        settings = config.updated(
            config_files.load("pard" if candidates else "fast"), {**chosen, **(self.settings or {})}
        )
        config.validate(settings)
        features, labels = feature_matrix(validate_data(self, X, **_CHECKS), "X"), _labels(Y)
        if len(labels) != features.shape[0]:
            raise UserError(f"X has {features.shape[0]} rows, and Y has {len(labels)}.")
        self.classes_ = np.asarray(Y.columns) if hasattr(Y, "columns") else np.arange(labels.shape[1])
        columns = tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        rows = Split(arrays.row_numbers(len(labels)), features, labels)
        dataset = splits.divide(Dataset(tuple(map(str, self.classes_)), rows, columns=columns), settings)
        splits.check_trainable(dataset)

        trained = pipeline.train(settings, dataset, pipeline.open_sources(settings, dataset))
        self.model_, self.thresholds_ = trained.model, trained.model.thresholds
        self.transduction_ = trained.probabilities if trained.fit.cleaned is None else trained.fit.cleaned
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes)."""
        check_is_fitted(self, "model_")
        return self.model_.predict_proba(validate_data(self, X, reset=False, **_CHECKS))

    def predict(self, X: Any) -> np.ndarray:
        return (self.predict_proba(X) > self.thresholds_).astype(int)

    def score(self, X: Any, y: Any) -> float:
        """The mAP as a fraction of 1, over the known entries."""
        return metrics.mean_average_precision(_labels(y), self.predict_proba(X), self.model_.classes) / 100

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that `pclp_jax.load` and `pclp predict` read."""
        check_is_fitted(self, "model_")
        self.model_.save(path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.target_tags.single_output = False
        return tags


def _labels(y: Any) -> np.ndarray:
    if hasattr(y, "isna"):  # A data frame's nullable columns do not convert directly.
        y = y.astype("float32")
    labels = np.array(y.toarray() if scipy.sparse.issparse(y) else y, np.float32)
    if labels.ndim != 2 or not np.isin(labels[~np.isnan(labels)], (0, 1)).all():
        raise UserError(
            f"Y must be (rows, classes) of 1, 0 and NaN for unknown. "
            f"It has the shape {labels.shape} and the values {np.unique(labels)[:6]}."
        )
    return labels
