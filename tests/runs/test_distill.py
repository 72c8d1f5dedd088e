"""`pclp distill`, from a teacher that knows which colours a picture shows."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import pclp_jax
from pclp_jax.methods import distillation
from tests.support import fit, flags, pclp, photo, table, write

CLASSES = ["red", "green", "blue"]


def paint(folder, count, seed, classes=3):
    """Writes pictures that have a band of colour for each of their classes. Returns their paths and labels."""
    folder.mkdir()
    truth, paths = np.random.default_rng(seed).random((count, 3)) < 0.4, []
    truth[:, classes:] = False
    for row, labels in enumerate(truth):
        pixels = np.array(photo([seed, row], (32, 32))) // 4 + 90
        for j in np.flatnonzero(labels):
            pixels[10 * j : 10 * j + 10] = 255 * np.eye(3)[j]
        Image.fromarray(pixels).save(path := folder / f"{row:03}.png")
        paths.append(path)
    return paths, truth


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_weights):
    home = tmp_path_factory.mktemp("distill")
    settings = {"backbone.name": "tiny", "backbone.weights": str(tiny_weights), "backbone.image_size": 32}
    teacher = pclp_jax.MultiLabelClassifier("ridge", classes=CLASSES, settings=settings)
    teacher.fit(*paint(home / "labelled", 60, 0)).model_.with_thresholds({"red": 0.55}).save(home / "teacher")
    paint(home / "unlabelled", 100, 1)
    return home


@pytest.fixture
def distill(home, tiny_weights, capsys, tmp_path):
    def command(source=home / "unlabelled", output=tmp_path / "small", model=home / "teacher", status=0):
        student = flags({"backbone": {"name": "tiny", "weights": tiny_weights, "image_size": 32}})
        places = [f"--model={model}", f"--input={source}", f"--output={output}"]
        return pclp(capsys, "distill", *places, *student, status=status)

    return command


def test_the_student_gives_the_teachers_tags_and_says_how_often(home, distill, tmp_path, monkeypatch):
    fitted_to, original = [], distillation.fit
    monkeypatch.setattr(distillation, "fit", lambda *given: fitted_to.extend(given[2]) or original(*given))
    pictures = shutil.copytree(home / "unlabelled", tmp_path / "pictures")
    paths = sorted(pictures.iterdir())
    paths += [shutil.copy(path, pictures / f"copy{path.name}") for path in paths[:40]]
    write(pictures / "last.png", "not a picture")
    report = distill(pictures)
    teacher, student = pclp_jax.load(home / "teacher"), pclp_jax.load(tmp_path / "small")

    new, truth = paint(tmp_path / "new", 40, 2)
    assert (student.predict(new) == truth).mean() > 0.95
    np.testing.assert_array_equal(student.thresholds, teacher.thresholds)

    held_out = sorted(set(range(140)) - set(fitted_to))
    assert (report["pictures"], report["held_out"], report["skipped"]) == (140, len(held_out), ["last.png"])
    assert [row + 100 for row in held_out if row < 40] == [row for row in held_out if row >= 100] != []
    old, new = (model.predict([paths[row] for row in held_out]) for model in (teacher, student))
    counts = [{"teacher": a.sum(), "student": b.sum(), "both": a @ b} for a, b in zip(old.T, new.T, strict=True)]
    assert report["agreement"]["same_tags"] == pytest.approx(100 * (old == new).all(axis=1).mean(), abs=0.05)
    saved = json.loads((tmp_path / "small/agreement.json").read_text())["agreement"]
    assert saved == report["agreement"] | {"tags": dict(zip(CLASSES, counts, strict=True))}


def test_a_class_that_no_picture_shows_is_withheld(distill, tmp_path):
    paint(tmp_path / "no blue", 100, 3, classes=2)
    assert distill(tmp_path / "no blue")["withheld"] == ["blue"]


def test_the_teachers_labelled_pictures_give_the_student_no_score(home, distill, tmp_path, capsys):
    for _ in range(2):  # An earlier student is replaced.
        distill()
    labels = write(tmp_path / "tags.csv", "file,tags\n000.png,red\n001.png,blue\n")
    arguments = [f"--model={tmp_path}/small", f"--input={home}/labelled", f"--labels={labels}"]
    assert "learned from all 2" in pclp(capsys, "evaluate", *arguments, status=2)


def test_what_cannot_be_distilled_or_would_be_lost_is_refused(home, distill, tmp_path):
    for output in (home / "teacher", shutil.copytree(home / "teacher", tmp_path / "other"), home / "labelled"):
        assert "Name a new folder" in distill(output=output, status=2)
    assert "has 1 different pictures" in distill(home / "unlabelled/000.png", status=2)
    fit(table(rows=60), method="ridge")[0].model.save(tmp_path / "rows")
    assert "this is one of a table" in distill(model=tmp_path / "rows", status=2)
