"""Many fits to the same rows, as their labels come in."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pclp_jax.config.settings import Settings
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.table import Matrix
from pclp_jax.errors import UserError
from pclp_jax.pipeline.fitting import Trained, train
from pclp_jax.pipeline.inputs import Sources, open_sources
from pclp_jax.readers.rules import read_rules


class Session:
    """Keeps the features of a data set's training rows, and all work on them that no label enters, between fits.

    Fits run one at a time. Each gives what `train` would from nothing.

    Args:
      settings: settings for a table or a frozen backbone.
      dataset: its training rows are the session's; their labels are not read.
      sources: the open sources, if there are any. Otherwise the features that the cache lacks are computed here.
    """

    def __init__(self, settings: Settings, dataset: Dataset, sources: Sources | None = None) -> None:
        self.settings, self.dataset = settings, dataset
        self.sources = sources or open_sources(settings, dataset)
        self._label_free: dict[str, Any] = {}

    @property
    def features(self) -> Matrix:
        """The (n, d) vectors of the training rows."""
        return self.sources.train.vectors()

    def fit(
        self,
        labels: np.ndarray,
        classes: Sequence[str] | None = None,
        quick: bool = False,
        descriptions: Sequence[str] | None = None,
        from_list: np.ndarray | None = None,
        former_names: Mapping[str, str | None] | None = None,
    ) -> Trained:
        """Fits a model to these labels.

        Args:
          labels: (n, c) of 1, 0 and NaN.
          classes: the names of its columns, if they are not the data set's. Its validation rows are then left out.
          quick: use the method's `quick` settings.
          descriptions: one for each class. By default a class keeps the one that the data set gives its name.
          from_list: as in `Split`, if some of the labels come from lists that may leave tags out.
          former_names: as in `Dataset`, if classes that the rules name were renamed.
        """
        dataset = self.dataset
        classes = dataset.classes if classes is None else tuple(classes)
        if labels.shape != (len(dataset.train), len(classes)):
            raise UserError(f"The labels have the shape {labels.shape}, not {(len(dataset.train), len(classes))}.")
        if descriptions is None:
            by_name = dict(zip(dataset.classes, dataset.descriptions, strict=False))
            descriptions = [by_name.get(name, "") for name in classes]
        dataset = dataclasses.replace(
            dataset,
            classes=classes,
            descriptions=tuple(descriptions),
            train=dataclasses.replace(
                dataset.train, labels=np.asarray(labels, np.float32), truth=None, from_list=from_list
            ),
            val=dataset.val if classes == dataset.classes else None,
            test=None,
        )
        settings = self.settings.with_method(self.settings.method.quick()) if quick else self.settings
        # Classes come and go.
        former_names = dataset.former_names if former_names is None else former_names
        rules = read_rules(
            settings.rules, classes, skip_unknown=True, encoding=settings.data.encoding, former_names=former_names
        )
        return train(settings, dataset, self.sources, label_free=self._label_free, rules=rules)
