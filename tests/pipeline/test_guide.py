"""`pclp.guide`: another run's model is matched to the data by name."""

import dataclasses

import numpy as np
import pytest

from pclp_jax.data.table import Table
from pclp_jax.errors import UserError
from pclp_jax.pipeline import guide
from tests.support import fit, settings, table

FEATURES = tuple(f"f{j}" for j in range(12))


def test_features_and_classes_are_matched_by_name(tmp_path):
    dataset = dataclasses.replace(table(), columns=FEATURES)
    model = fit(dataset, method="ridge")[0].model
    model.save(tmp_path)

    def guided(inputs, columns):
        train = dataclasses.replace(dataset.train, inputs=Table(inputs))
        other = dataclasses.replace(dataset, classes=("D", "a"), train=train, columns=columns)
        return guide.Guides(settings(), other, None).probabilities(str(tmp_path))

    x = dataset.train.inputs.matrix
    np.testing.assert_allclose(guided(x[:, ::-1], FEATURES[::-1]), model.predict_proba(x)[:, [3, 0]], atol=1e-6)
    with pytest.raises(UserError, match=r"lacks these features of pclp\.guide=.*: f0\."):
        guided(x[:, 1:], FEATURES[1:])
    with pytest.raises(UserError, match="takes 12 features, and the data has 11"):
        guided(x[:, 1:], None)


def test_with_no_labels_a_class_that_the_guide_withholds_stays_withheld(tmp_path):
    fit(table(), method="ridge")[0].model.with_thresholds({"c": 1}).save(tmp_path)
    changes = {"pclp": {"guide": str(tmp_path), "epochs": 0}, "train.epochs": 0, "train.warmup_epochs": 0}
    assert fit(table(), **changes, **{"data.labeled_fraction": 0})[0].model.withheld == ("c",)
    assert fit(table(), **changes, **{"data.labeled_fraction": 0.3})[0].model.withheld == ()
