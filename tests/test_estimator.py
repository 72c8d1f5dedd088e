import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pclp_jax
from pclp_jax import MultiLabelClassifier
from pclp_jax.data.dataset import hide_labels


def test_in_a_pipeline_and_a_grid_search(table):
    pipeline = make_pipeline(StandardScaler(), MultiLabelClassifier())
    search = GridSearchCV(
        pipeline, {"multilabelclassifier__method": ["ridge", "pclp_direct"]}, cv=2, error_score="raise"
    )
    search.fit(table.train.inputs, hide_labels(table.train, 0.3, 0).labels)
    assert search.score(table.test.inputs, table.test.labels) > 0.9
    assert (search.predict(table.test.inputs) == table.test.labels).mean() > 0.85


def test_arrays_sparse_matrices_and_data_frames_agree(table, tmp_path):
    x, y = table.train.inputs, hide_labels(table.train, 0.3, 0).labels
    estimator = MultiLabelClassifier("ridge")
    expected = clone(estimator).fit(x, y).predict_proba(x)
    np.testing.assert_array_equal(
        clone(estimator).fit(scipy.sparse.coo_matrix(x), y).predict_proba(scipy.sparse.csc_array(x)), expected
    )
    frame = pd.DataFrame(x).add_prefix("f")
    estimator.fit(frame, pd.DataFrame(y, columns=list("wxyz")).astype("boolean")).save(tmp_path / "model")
    assert estimator.classes_.tolist() == list("wxyz")
    np.testing.assert_allclose(pickle.loads(pickle.dumps(estimator)).predict_proba(frame), expected, atol=1e-5)
    np.testing.assert_allclose(
        pclp_jax.load(tmp_path / "model").predict_proba(frame.iloc[:, ::-1]), expected, atol=1e-5
    )


def test_mistakes(table):
    x, y = table.train.inputs, table.train.labels
    with pytest.raises(NotFittedError):
        MultiLabelClassifier().predict(x)
    for labels, message in ((2 * y - 1, "NaN for unknown"), (y[:5], "Y has 5"), (y * np.nan, "two labelled rows")):
        with pytest.raises(ValueError, match=message):
            MultiLabelClassifier().fit(x, labels)
    with pytest.raises(ValueError, match="features"):
        MultiLabelClassifier("ridge").fit(x, y).predict(x[:, :3])
