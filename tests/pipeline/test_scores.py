"""Only unseen rows give a score, and only labels that can support one."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from PIL import ImageEnhance
from sklearn.model_selection import KFold, cross_val_score

import pclp_jax
from pclp_jax import metrics
from pclp_jax.active import advisor
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError
from tests import labelling_support, support
from tests.support import NAN, pclp, photo

CLASSES = ["label_a", "label_b", "label_c"]
# Half of the random labels are positive. A leak gives nearly 100, and chance with few rows somewhat more than 50.
CHANCE = 70


def write(path, x, labels, **columns):
    titles = [*columns, *(f"f{j}" for j in range(x.shape[1])), *CLASSES]
    lines = [[*(each[row] for each in columns.values()), *x[row], *labels[row].astype(int)] for row in range(len(x))]
    return support.write(path, "".join(",".join(map(str, line)) + "\n" for line in [titles, *lines]))


def noise(rows, repeats, jitter=0.0, seed=0):
    """Random labels, and enough features to learn them by heart, with each row repeated."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(np.repeat(np.arange(rows), repeats))
    x, labels = rng.normal(size=(rows, 150))[order], (rng.random((rows, 3)) < 0.5)[order]
    return (x + jitter * rng.normal(size=x.shape)).round(3), labels.astype(np.float32), order


def run(capsys, folder, path, status=0, **changes):
    changes = {"data.path": path, **changes}
    return pclp(capsys, "--config=fast", f"--workdir={folder}", *support.flags(changes), status=status)


def evaluate(capsys, folder, path, *flags, status=0):
    return pclp(capsys, "evaluate", f"--model={folder}", f"--input={path}", *flags, status=status)


def scores_in(results):
    """Every score from 0 to 100 that a run or `evaluate` prints, by its path."""
    names = ("mAP", "micro_f1", "macro_f1", "exact_set_accuracy", "joint_exact_set_accuracy")
    found = {}
    for key, value in results.items():
        if isinstance(value, dict):
            found |= {f"{key}.{name}": score for name, score in scores_in(value).items()}
        elif key.endswith(names) and isinstance(value, float):
            found[key] = value
    return found


def assert_at_chance(results, *expected):
    found = scores_in(results)
    assert set(expected) <= set(found)
    # Tagging every row gives an F1 of 67, and a whole set of three labels is guessed one time in eight.
    for name, score in found.items():
        assert score < (77 if "f1" in name else 35 if "exact" in name else CHANCE), name


@pytest.mark.parametrize("method", ["pclp_direct", "ridge", "bce"])
def test_random_labels_on_repeated_rows_score_at_chance_by_folds(capsys, tmp_path, method):
    path = write(tmp_path / "t.csv", *noise(80, 3)[:2])
    results = run(capsys, tmp_path / "run", path, method=method, train={"warmup_epochs": 2})
    assert_at_chance(results, "cross_validation.mAP", "estimate.mAP")
    assert "all 240 labelled rows" in evaluate(capsys, tmp_path / "run", path, status=2)


def test_random_labels_on_repeated_rows_score_at_chance_by_our_split_and_by_evaluate(capsys, tmp_path):
    path = write(tmp_path / "t.csv", *noise(120, 3)[:2])
    results = run(capsys, tmp_path / "run", path, data={"test_fraction": 0.4, "val_fraction": 0.2})
    assert_at_chance(results, "test.mAP", "baseline.test_mAP", "estimate.mAP")
    assert (results["test"]["rows"], results["test"]["left_out"]) == (144, 0)
    again = evaluate(capsys, tmp_path / "run", path)
    assert (again["rows"], again["left_out"]) == (144, 216)
    assert again["mAP"] == pytest.approx(results["test"]["mAP"])


def test_copies_across_a_given_split_are_not_scored(capsys, tmp_path):
    x, labels, order = noise(150, 2)
    is_test = (order >= 100) | ((order >= 20) & (np.arange(300) % 2 == 0))
    fresh = is_test & ~np.isin(order, order[~is_test])
    path = write(tmp_path / "t.csv", x, labels, split=np.where(is_test, "test", "train"))
    results = run(capsys, tmp_path / "run", path, method="ridge")
    for scores in (results["test"], evaluate(capsys, tmp_path / "run", path)):
        assert_at_chance(scores, "mAP")
        assert (scores["rows"], scores["left_out"]) == (fresh.sum(), is_test.sum() - fresh.sum())
        assert scores["left_out_rows"] == list(map(str, np.flatnonzero(is_test & ~fresh)))
    assert f"Measured on {fresh.sum()} test examples" in (tmp_path / "run" / "report.html").read_text()


def test_evaluate_refuses_training_and_validation_rows(capsys, tmp_path):
    x, labels, _ = noise(60, 1)
    path = write(tmp_path / "t.csv", x, labels, split=["train", "train", "val"] * 20)
    run(capsys, tmp_path / "run", path, method="ridge")
    assert "learned from all 60" in evaluate(capsys, tmp_path / "run", path, status=2)

    # A model that was stored with no record of its rows is judged by its run's config.
    model = pclp_jax.load(tmp_path / "run")
    type(model)(**{**vars(model), "seen": None}).save(tmp_path / "run" / "model")
    assert not any("seen" in name for name in safetensors.numpy.load_file(tmp_path / "run/model/weights.safetensors"))
    assert "learned from all 60" in evaluate(capsys, tmp_path / "run", path, status=2)


def test_patients_stay_on_one_side_and_their_id_is_asked_about(capsys, tmp_path):
    x, labels, patients = noise(70, 5, jitter=0.1)
    path = write(tmp_path / "t.csv", x, labels, patient_id=1000 + patients)
    message = run(capsys, tmp_path / "asked", path, status=2, data={"test_fraction": 0.5})
    assert "data.group_column='patient_id'" in message and "data.group_column=none" in message

    assert_at_chance(run(capsys, tmp_path / "folds", path), "cross_validation.mAP", "estimate.mAP")
    results = run(capsys, tmp_path / "run", path, data={"test_fraction": 0.5, "group_column": "patient_id"})
    assert_at_chance(results, "test.mAP")
    assert "patient_id" not in json.loads((tmp_path / "run/model/model.json").read_text())["inputs"]["columns"]
    later = write(tmp_path / "later.csv", x + 0.01, labels, patient_id=1000 + patients)
    scores = evaluate(capsys, tmp_path / "run", later)
    assert_at_chance(scores, "mAP")
    assert scores["rows"] == results["test"]["rows"]


def test_rows_that_a_guide_learned_from_are_not_scored(capsys, tmp_path):
    x, labels, _ = noise(100, 1)
    run(capsys, tmp_path / "guide", write(tmp_path / "g.csv", x[:70], labels[:70]), method="ridge")
    rows = Split(list(map(str, range(100))), Table(x.astype(np.float32)), labels)
    dataset = Dataset(tuple(CLASSES), rows.take(np.arange(40)), test=rows.take(np.arange(40, 100)))
    changes = {"pclp": {"guide": str(tmp_path / "guide"), "epochs": 0}, "train": {"epochs": 1, "warmup_epochs": 0}}
    _, scores = support.fit(dataset, method="pclp", **changes)
    assert (scores["rows"], scores["left_out"]) == (30, 30)


@pytest.mark.parametrize("fate", ["deleted", "refitted"])
def test_a_resumed_run_knows_what_its_first_guide_learned_from(capsys, tmp_path, fate):
    x, labels, _ = noise(100, 1)
    run(capsys, tmp_path / "guide", write(tmp_path / "g.csv", x[:70], labels[:70]), method="ridge")
    table = write(tmp_path / "t.csv", x, labels, split=["train"] * 40 + ["test"] * 60)
    changes = {"method": "pclp", "pclp.guide": tmp_path / "guide", "pclp.epochs": 0}
    changes |= {"train.epochs": 0, "train.warmup_epochs": 0}
    first = run(capsys, tmp_path / "run", table, **changes)
    assert first["stages"]["guide"] > 0
    shutil.rmtree(tmp_path / "guide")
    if fate == "refitted":
        run(capsys, tmp_path / "guide", write(tmp_path / "g.csv", x[:20], labels[:20]), method="ridge")
    again = run(capsys, tmp_path / "run", table, **changes)
    assert (again["test"], again["stages"]["guide"]) == (first["test"], None)
    assert (first["test"]["rows"], first["test"]["left_out"]) == (30, 30)


@pytest.fixture(scope="module")
def repeated_pictures(tmp_path_factory):
    """60 pictures with random labels, each also saved again and resized."""
    folder, rng, lines = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0), ["file,a,b,c"]
    for number in range(60):
        image, marks = photo(number), ",".join(map(str, rng.integers(0, 2, 3)))
        for name, version in ((".png", image), (" (1).jpg", image), ("_big.jpg", image.resize((96, 72)))):
            version.save(folder / f"{number}{name}")
            lines.append(f"{number}{name},{marks}")
    support.write(folder / "labels.csv", "\n".join(lines))
    return folder


def test_random_labels_on_repeated_pictures_score_at_chance(capsys, tmp_path, repeated_pictures, tiny_weights):
    backbone = {"name": "tiny", "weights": tiny_weights, "image_size": 32}
    assert_at_chance(run(capsys, tmp_path / "a", repeated_pictures, backbone=backbone), "cross_validation.mAP")
    results = run(capsys, tmp_path / "b", repeated_pictures, backbone=backbone, data={"test_fraction": 0.5})
    assert_at_chance(results, "test.mAP")
    scores = evaluate(capsys, tmp_path / "b", repeated_pictures)
    assert (scores["rows"], scores["left_out"]) == (90, 90)


def test_the_pages_estimate_is_at_chance_on_repeated_pictures(tmp_path, repeated_pictures, tiny_weights):
    folder = shutil.copytree(repeated_pictures, tmp_path / "pictures")
    with labelling_support.client(folder, labelling_support.tiny(tiny_weights)) as page:
        assert page.settle().estimate["mAP"] < CHANCE


def test_the_pages_estimate_is_at_chance_on_groups(tmp_path, tiny_weights):
    folder, rng, lines = tmp_path / "pictures", np.random.default_rng(0), ["file,site,a,b,c"]
    folder.mkdir()
    for site in range(50):
        marks = ",".join(map(str, rng.integers(0, 2, 3)))
        for shot in range(3):
            ImageEnhance.Brightness(photo(site)).enhance(1 - shot / 5).save(folder / f"{site}-{shot}.png")
            lines.append(f"{site}-{shot}.png,s{site},{marks}")
    support.write(folder / "labels.csv", "\n".join(lines))
    with labelling_support.client(folder, labelling_support.tiny(tiny_weights) | {"data.group_column": "site"}) as page:
        assert page.settle().estimate["mAP"] < CHANCE


def test_the_estimator_scores_at_chance_with_any_folds():
    x, labels, _ = noise(150, 2)
    estimator = pclp_jax.MultiLabelClassifier("ridge")
    assert cross_val_score(estimator, x, labels, cv=pclp_jax.LabeledKFold(3)).mean() < CHANCE / 100
    with pytest.warns(UserWarning, match="are not scored"):
        assert cross_val_score(estimator, x, labels, cv=KFold(2)).mean() < CHANCE / 100
    with pytest.warns(UserWarning, match="300 of the 300"):
        assert np.isnan(estimator.fit(x, labels).score(x, labels))

    x, labels, patients = noise(150, 2, jitter=0.1)
    estimator.fit(x[:150], labels[:150], groups=patients[:150])
    with pytest.warns(UserWarning, match="are not scored"):
        assert estimator.score(x[150:], labels[150:], groups=patients[150:]) < CHANCE / 100


def test_test_rows_whose_probabilities_round_to_1_are_still_ranked(table):
    x, labels = np.ones((6, 12), np.float32), np.full((6, 4), NAN, np.float32)
    x[:, 0], labels[:, 0] = 10.0 ** np.arange(10, 34, 4), (0, 0, 0, 0, 1, 1)
    dataset = Dataset(table.classes, table.train, test=Split(list("uvwxyz"), Table(x), labels))
    for rules in ("", "b excludes c"):
        trained, scores = support.fit(dataset, method="ridge", rules=rules)
        assert (trained.model.predict_proba(x)[:, 0] > 1 - 1e-9).all()
        assert scores["mAP"] == 100


def test_positives_and_unknowns_support_no_score(table):
    targets = np.array([[1, NAN], [NAN, 1], [1, 1], [1, NAN]])
    probabilities = np.full((4, 2), 0.9)
    found = metrics.summary(targets, probabilities, np.full(2, 0.5), "ab")
    assert found.pop("AP") == {"a": None, "b": None} and found.pop("rows_without_label") == 0
    assert set(found.values()) == {None}
    assert advisor.Advisor(targets, probabilities, np.full(2, 0.5), probabilities).estimate("ab") is None

    estimator = pclp_jax.MultiLabelClassifier("ridge").fit(table.train.inputs.matrix, table.train.labels)
    with pytest.raises(UserError, match="both a positive and a negative"):
        estimator.score(table.test.inputs.matrix, np.where(table.test.labels == 1, 1, NAN))


def test_a_class_with_no_negative_is_left_out_of_the_others_scores():
    targets = np.array([[1, 0], [NAN, 1], [1, 0], [1, 1]])
    probabilities = np.array([[0.9, 0.8], [0.9, 0.7], [0.9, 0.6], [0.9, 0.1]])
    found = metrics.summary(targets, probabilities, np.full(2, 0.5), "ab")
    assert found["AP"]["a"] is None
    assert (found["mAP"], found["macro_f1"], found["micro_f1"]) == pytest.approx((50, 40, 40))
    estimate = advisor.Advisor(targets, probabilities, np.full(2, 0.5), probabilities).estimate("ab")
    assert estimate["classes"]["a"]["AP"]["value"] is None
    assert estimate["mAP"] == estimate["classes"]["b"]["AP"]["value"]
