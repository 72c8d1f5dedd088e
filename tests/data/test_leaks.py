"""Features from which nothing can be learned, and features that give the labels away."""

import re

import numpy as np
import pytest
import scipy.sparse

from pclp_jax.data import table_checks
from pclp_jax.data.dataset import Dataset, Split, hide_labels
from pclp_jax.data.table import Table, dense
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, for_model, read_dataset
from tests.label_writers import as_csv, put

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 2)).round(2), RNG.integers(2, size=(40, 2))


def table(features, labels=Y):
    return Dataset(
        ("cat", "dog"), Split(list(map(str, range(len(labels)))), Table(features), labels.astype(np.float32))
    )


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "missing"), (0.0, "constant"), (3.0, "constant")])
def test_features_that_never_vary_are_refused(form, value, word):
    features = np.full((40, 3), value)
    with pytest.raises(UserError, match=f"Every feature is {word}"):
        table_checks.check_features(table(form(features)))
    features[:, 0] = X[:, 0]
    table_checks.check_features(table(form(features)))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("copy", [Y[:, 1], 1 - Y[:, 1], 2 * Y[:, 1] - 1, np.where(X[:, 0] > 1, np.nan, Y[:, 1])])
def test_a_label_among_the_features_is_refused_however_it_is_coded(form, copy):
    labels = np.where(X[:, 1:] > 1, np.nan, Y)
    with pytest.raises(UserError, match="column 3 repeats dog"):
        table_checks.check_features(table(form(np.column_stack([X, copy])), labels))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_feature_that_numbers_the_sets_of_labels_is_refused(form):
    numbers = Y @ [2, 1]
    with pytest.raises(UserError, match="column 3 repeats the labels as numbers"):
        table_checks.check_features(table(form(np.column_stack([X, numbers]))))
    table_checks.check_features(table(form(np.column_stack([X, numbers[::-1]]))))
    table_checks.check_features(table(form(np.column_stack([X, numbers])[:8]), Y[:8]))


def test_a_match_that_may_be_chance_passes():
    table_checks.check_features(table(np.column_stack([X, Y])[:8], Y[:8]))
    nearly = Y.copy()
    nearly[:3] ^= 1
    table_checks.check_features(table(np.column_stack([X, nearly])))


def write(path, features):
    if path.suffix == ".npz":
        np.savez(path, X=features, Y=Y)
    elif path.suffix == ".svm":
        pairs = (" ".join(f"{j}:{value}" for j, value in enumerate(row, 1)) for row in features)
        put(path, "\n".join(f"{','.join(map(str, np.flatnonzero(y)))} {row}" for y, row in zip(Y, pairs, strict=True)))
    elif path.suffix == ".csv":
        put(path, as_csv([["label_a", "label_b", "u", "leak", "v"], *np.column_stack([Y, features])]))
    else:
        head = "@relation 'r: -C 2'\n" + "".join(f"@attribute {name} real\n" for name in ("a", "b", "u", "leak", "v"))
        put(path, f"{head}@data\n{as_csv(np.column_stack([Y, features]))}")
    return path


@pytest.mark.parametrize("ending", ["csv", "arff", "npz", "svm"])
def test_the_key_in_the_refusal_works_in_training_and_in_prediction(tmp_path, ending):
    path = write(tmp_path / f"t.{ending}", np.column_stack([X[:, 0], Y[:, 0], X[:, 1]]))
    with pytest.raises(UserError, match="repeats") as refusal:
        table_checks.check_features(read_dataset(path))
    dataset = read_dataset(path, Options(ignore_columns=re.search("ignore_columns='(.*)'", str(refusal.value))[1]))
    table_checks.check_features(dataset)
    model = Options(
        classes=dataset.classes, columns=dataset.columns, takes=Table, width=2, index_base=dataset.index_base
    )
    for rows in (dataset.train, for_model.inputs(str(path), model)):
        np.testing.assert_allclose(dense(rows.inputs.matrix), X, atol=1e-6)


def test_columns_of_marks_beside_the_same_marks_as_a_list(tmp_path):
    rows = [[*x, *y, ";".join(np.array(["cat", "dog"])[y == 1]) or "none"] for x, y in zip(X, Y, strict=True)]
    path = put(tmp_path / "t.csv", as_csv([["f1", "f2", "cat", "dog", "tags"], *rows]))
    with pytest.raises(UserError, match="tags repeats columns of marks"):
        read_dataset(path)
    with pytest.raises(UserError, match="cat repeats cat, dog repeats dog"):
        table_checks.check_features(read_dataset(path, Options(label_columns="tags")))


@pytest.mark.parametrize("name", ["clean/medical.mat", "clean/corel5k.mat", "formats/flags.arff"])
def test_words_that_decide_a_rare_class_are_no_leak(shared_data, name):
    dataset = read_dataset(shared_data / "tables" / name)
    for fraction in (1, 0.2, 0.05):
        table_checks.check_features(Dataset(dataset.classes, hide_labels(dataset.train, fraction, 0)))
