import io
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import pclp_jax
from pclp_jax import LabeledKFold, MultiLabelClassifier, metrics
from pclp_jax.data import coerce
from pclp_jax.data.dataset import hide_labels
from pclp_jax.errors import UserError
from tests import tiny_backbones
from tests.released.make import write_pictures
from tests.support import NAN


def test_in_a_pipeline_and_a_grid_search(table):
    pipeline = make_pipeline(StandardScaler(), MultiLabelClassifier())
    search = GridSearchCV(
        pipeline, {"multilabelclassifier__method": ["ridge", "pclp_direct"]}, cv=2, error_score="raise"
    )
    search.fit(table.train.inputs.matrix, hide_labels(table.train, 0.3, 0).labels)
    assert search.score(table.test.inputs.matrix, table.test.labels) > 0.9
    assert (search.predict(table.test.inputs.matrix) == table.test.labels).mean() > 0.85


def test_arrays_sparse_matrices_and_data_frames_agree(table, tmp_path):
    x, y = table.train.inputs.matrix, hide_labels(table.train, 0.3, 0).labels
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
    x, y = table.train.inputs.matrix, table.train.labels
    with pytest.raises(NotFittedError):
        MultiLabelClassifier().predict(x)
    for labels, message in ((2 * y - 1, "NaN for unknown"), (y[:5], "Y has 5"), (y * np.nan, "two labelled rows")):
        with pytest.raises(ValueError, match=message):
            MultiLabelClassifier().fit(x, labels)
    with pytest.raises(ValueError, match="features"):
        MultiLabelClassifier("ridge").fit(x, y).predict(x[:, :3])


# scikit-learn's checks that cannot pass, and why.
NOT_FOR_US = {
    "check_estimators_dtypes": "Its labels are 1 and 2. Ours say whether a class is present, so they are 1 and 0.",
    "check_fit2d_1feature": "The same.",
    "check_estimator_sparse_array": "It wants two columns of probabilities for one class. We give one a class.",
    "check_estimator_sparse_matrix": "The same.",
}


def test_scikit_learns_own_checks():
    results = check_estimator(MultiLabelClassifier("ridge"), expected_failed_checks=NOT_FOR_US, on_fail=None)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] in ("failed", "xfail")}
    assert failed.keys() == NOT_FOR_US.keys(), failed
    assert len(results) > 35


@pytest.fixture(scope="module")
def named(table):
    """Fitted to a data frame of labels."""
    return MultiLabelClassifier("ridge").fit(
        X=table.train.inputs.matrix, y=pd.DataFrame(table.train.labels, columns=[*"abcd"])
    )


def tags_of(labels):
    return [None if np.isnan(row).all() else [tag for tag, on in zip("abcd", row, strict=True) if on] for row in labels]


def test_lists_of_tags_give_what_their_matrix_gives(table):
    x, y = table.train.inputs.matrix, hide_labels(table.train, 0.3, 0).labels
    expected = MultiLabelClassifier("ridge").fit(x, y).predict_proba(x)
    tags = tags_of(y)
    as_dicts = [{tag: on == 1 for tag, on in zip("abcd", row, strict=True) if not np.isnan(on)} for row in y]
    for labels in (tags, pd.Series([NAN if row is None else set(row) for row in tags]), as_dicts):
        fitted = MultiLabelClassifier("ridge").fit(x, labels)
        assert fitted.classes_.tolist() == list("abcd")
        np.testing.assert_array_equal(fitted.predict_proba(x), expected)
    in_my_order = MultiLabelClassifier("ridge", classes=list("dcba")).fit(x, tags)
    np.testing.assert_allclose(in_my_order.predict_proba(x)[:, ::-1], expected, atol=1e-3)
    # Text that was never split, and rows of a matrix of which some are empty, must not be taken for tags.
    for wrong in (["a, b"] * len(x), [[1, 0, 1], []] * (len(x) // 2), [["a"], [0, 1]] * (len(x) // 2)):
        with pytest.raises(UserError, match="a list of tags for each row"):
            MultiLabelClassifier("ridge").fit(x, wrong)


def test_a_matrix_of_labels_reads_the_same_however_it_is_held():
    expected = np.array([[1, 0], [NAN, NAN], [0, 1]], np.float32)
    nullable = pd.DataFrame(expected).astype("Int64")
    for y in ([[1, 0], None, [0, 1]], expected.astype(str), nullable, nullable.astype(object), nullable.to_numpy()):
        classes, labels = coerce.labels(y)
        assert classes == [0, 1]
        np.testing.assert_array_equal(labels, expected)


def test_score_matches_labels_by_name(named, table):
    x, y = table.test.inputs.matrix, table.test.labels
    frame, expected = pd.DataFrame(y, columns=list("abcd")), named.score(x, y)
    assert expected > 0.9
    for labels in (frame[list("dbac")], frame.astype("Int8"), scipy.sparse.csr_array(y), tags_of(y)):
        assert named.score(x, labels) == expected
    with pytest.raises(UserError, match=r"\['e'\], which are not classes"):
        named.score(x, frame.rename(columns={"a": "e"}))


@pytest.mark.filterwarnings("ignore:Classes with no positive")
def test_score_ranks_rows_whose_probabilities_round_to_1(named):
    x, y = np.ones((3, 12)), np.array([[0, NAN, NAN, NAN], [1, NAN, NAN, NAN], [1, NAN, NAN, NAN]])
    x[:, 0] = 1e10, 1e20, 1e30
    assert (named.predict_proba(x)[:, 0] == 1).all()
    assert named.score(x, y) == 1


def test_transduction_has_a_row_for_each_row(table):
    x, y = table.train.inputs.matrix, hide_labels(table.train, 0.3, 0).labels
    fitted = MultiLabelClassifier("ridge", settings={"data.val_fraction": 0.3, "data.test_fraction": 0.1}).fit(x, y)
    np.testing.assert_allclose(fitted.transduction_, fitted.predict_proba(x), atol=1e-5)


def test_cross_validation_with_the_unlabelled_rows_last(table):
    x, y, estimator = table.train.inputs.matrix, table.train.labels.copy(), MultiLabelClassifier("ridge")
    y[100:] = NAN
    for plain_folds in (2, 5):  # The first has nothing to fit, and the second nothing to score.
        with pytest.raises(UserError, match="LabeledKFold"):
            cross_val_score(estimator, x, y, cv=plain_folds, error_score="raise")
    folds = list(LabeledKFold(4).split(x, y))
    assert [(len(test), (test < 100).sum()) for _, test in folds] == [(100, 25)] * 4
    assert cross_val_score(estimator, x, y, cv=LabeledKFold(4)).min() > 0.85

    expected = np.empty(y.shape)
    for train, test in folds:
        expected[test] = clone(estimator).fit(x[train], y[train]).predict_proba(x[test])
    for labels in ({"y": y}, {"params": {"Y": y}}):
        found = cross_val_predict(
            estimator, x, **labels, cv=LabeledKFold(4) if "y" in labels else folds, method="predict_proba"
        )
        np.testing.assert_array_equal(found, expected)
    y[:, 3] *= 0  # Its NaN is now numbered 1, so the labels cannot be recovered.
    with pytest.raises(UserError, match="pass them there as params"):
        cross_val_predict(estimator, x, y, cv=folds, method="predict_proba")


def test_it_fits_on_pictures_and_takes_them_in_any_form(tiny_weights, tmp_path, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    paths = write_pictures(tmp_path / "pictures")
    tags = [["red"] * (number % 2) + ["green"] * (number // 2 % 2) for number in range(24)]
    backbone = {"name": "tiny", "image_size": 32, "weights": str(tiny_weights)}
    estimator = MultiLabelClassifier("ridge", settings={"backbone": backbone})
    estimator.fit(pd.Series(map(str, paths[:20])), tags[:16] + [None] * 4)
    assert estimator.score(paths[20:], tags[20:]) == 1
    estimator.save(tmp_path / "model")

    model, expected = pclp_jax.load(tmp_path / "model"), estimator.transduction_[:3]
    opened = [Image.open(io.BytesIO(path.read_bytes())) for path in paths[:3]]
    stack = np.stack(opened)
    frame = pd.DataFrame({"file": paths[:3]})
    for pictures in (
        iter(paths[:3]),
        frame,
        [path.read_bytes() for path in paths[:3]],
        opened,
        stack,
        list(stack / 255),
    ):
        np.testing.assert_allclose(model.predict_proba(pictures), expected, atol=1e-4)
    for one in (str(paths[0]), opened[0], stack[0]):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(estimator)).predict_proba(one), expected[:1], atol=1e-4)

    for wrong, message in (
        ([paths[0], tmp_path / "absent.png"], "absent.png: it is missing"),
        ([stack[0], stack[1] / 64 - 2], "index 1: .*not normalised"),
        (stack.transpose(0, 3, 1, 2), r"its shape is \(3, 8, 8\)"),
        (np.ones((3, 12)), "Pictures must be given as"),
    ):
        with pytest.raises(UserError, match=message):
            model.predict(wrong)
    with pytest.raises(UserError, match=r"absent\.png: it is missing"):
        estimator.fit([*paths[:3], tmp_path / "absent.png"], tags[:4])


def test_known_labels_whole_sets_and_rules(tmp_path):
    """The features tell nothing of a and b, which always agree; d is never without c."""
    rng = np.random.default_rng(0)
    x, a = rng.standard_normal((300, 12)), rng.random(300) < 0.5
    y = pd.DataFrame({"a": a, "b": a, "c": x[:, 0] > 0, "d": x[:, 0] > 1})
    fitted = MultiLabelClassifier("ridge", settings={"rules": "d implies c"}).fit(x[:200], y[:200])
    fitted.save(tmp_path / "model")
    x, y = x[200:], y[200:]

    assert metrics.average_precision(y.b, fitted.predict_proba(x)[:, 1]) < 0.7
    given_a = fitted.predict_proba(x, known=y[["a"]])
    assert np.abs(given_a[:, 1] - y.b).max() < 0.25
    as_dicts = [{"a": bool(on)} for on in y.a]
    np.testing.assert_array_equal(pclp_jax.load(tmp_path / "model").predict_proba(x, known=as_dicts), given_a)
    assert fitted.predict(x, known=[["d"]] * 100)[:, 2:].all()
    whole_sets = fitted.predict(x, joint=True)
    assert (whole_sets[:, 0] == whole_sets[:, 1]).all()
    assert (fitted.transduction_[:, 3] <= fitted.transduction_[:, 2]).all()

    fitted.thresholds_ = 1
    assert not fitted.predict(x).any()


def test_the_tagger_fits_on_class_names_alone(tmp_path):
    paths, siglip = write_pictures(tmp_path / "pictures"), str(tiny_backbones.write_siglip(tmp_path / "siglip"))
    settings = {"backbone": {"name": siglip, "second": "", "image_size": tiny_backbones.SIZE}}
    with pytest.raises(UserError, match='give method="tagger" and classes'):
        MultiLabelClassifier("tagger", settings=settings).fit(paths)
    named = MultiLabelClassifier("tagger", settings=settings, classes=["red", "green"]).fit(paths)
    assert named.classes_.tolist() == ["red", "green"]
    np.testing.assert_allclose(named.predict_proba(paths[5]), named.transduction_[5:6], atol=2e-3)

    described = clone(named).set_params(classes={"red": "dark blue", "green": ""}).fit(paths)
    assert described.classes_.tolist() == ["red", "green"]
    # A random tower gives every picture a probability near 0, so the description shows in their ratios.
    assert np.abs(np.log(described.transduction_ / named.transduction_))[:, 0].max() > 0.1
