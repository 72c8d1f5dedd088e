"""The tagger: on made-up features whose meaning is known, and end to end on a tiny random SigLIP."""

import dataclasses
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve

import pclp_jax
from pclp_jax.active import advisor
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.encoders import text_tower
from pclp_jax.errors import UserError
from pclp_jax.methods.closed_form.tagger import language, presence, texts
from pclp_jax.methods.closed_form.tagger.method import Tagger
from tests import tiny_backbones
from tests.drawn_features import WIDTH, draw_labels, first, objects, task_for
from tests.support import fit, pclp, picture, read_csv

LABELS = draw_labels()
WORDS = ("cat", "dog", "owl", "yak")
NOISE = np.random.default_rng(1).standard_normal((len(WORDS) + 1, WIDTH), np.float32)


def embed(captions):
    """A caption with the j-th word points roughly along axis j, and "blorp" along an axis of noise."""
    vectors = np.zeros((len(captions), WIDTH), np.float32)
    for vector, caption in zip(vectors, captions, strict=True):
        known = [j for j, word in enumerate(WORDS) if word in caption.split()]
        vector[known] = 1
        vector += 0.04 * NOISE[known].sum(axis=0)
        if not known:
            vector[-2 if "blorp" in caption else -1] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def tag(truth, count, classes=WORDS, descriptions=(), second=False, size=8, subject=0.0):
    """The task and its fit, with the first `count` rows labelled. With `subject`, all pictures resemble all words."""
    cache = objects(truth, size=size)
    cache.features.vector[:, : len(WORDS)] += subject
    cache.features.patches[..., : len(WORDS)] += subject
    cache.second = objects(truth, side=12, size=20, seed=1) if second else None
    tower = SimpleNamespace(embed=embed, logit_scale=15.0)
    of_second = SimpleNamespace(scaling="unit") if second else None
    encoder = SimpleNamespace(takes=PictureFiles, text_tower=lambda: tower, second=of_second)
    labels = first(truth[:, : len(classes)], count)
    task = task_for(cache, labels, classes=classes, descriptions=descriptions, encoder=encoder)
    return task, Tagger().fit(task)


def tags(result):
    return result.calibration.probabilities(result.scores) > result.calibration.thresholds


@pytest.mark.parametrize("classes", [WORDS, WORDS[:1]])
def test_names_alone_give_usable_tags(classes):
    _, result = tag(LABELS, 0, classes)
    assert f1_score(LABELS[:, : len(classes)], tags(result), average="macro") > 0.9
    assert (result.held_out, result.baseline, result.chosen["unchecked"]) == (None, None, list(classes))


def test_a_class_may_be_in_no_picture_or_in_nearly_all():
    truth = draw_labels(frequencies=(0.3, 0, 0.97, 0.02))
    shares = tags(tag(truth, 0)[1]).mean(axis=0)
    np.testing.assert_allclose(shares, truth.mean(axis=0), atol=0.04)


def margins(floors, rises, frequencies):
    truth = draw_labels(2000, frequencies)
    return floors + truth * rises + np.random.default_rng(2).normal(0, 0.8, truth.shape)


def test_names_that_fit_the_subject_are_measured_from_their_own_floors():
    found = margins([7, 6, 8, 7], [5, 5, 5, 0], (0.3, 0.1, 0.05, 0))
    judged = presence.estimate(found, wins=np.ones(found.shape, bool))
    np.testing.assert_allclose(judged.frequencies[:3], (0.3, 0.1, 0.05), atol=0.08)
    assert judged.in_doubt.tolist() == [False, False, False, True]


@pytest.mark.parametrize("is_best_name", [True, False])
def test_a_class_is_in_every_picture_only_if_its_name_beats_the_others(is_best_name):
    found = margins([8, 1, 1], [0, 7, 7], (1, 0.2, 0.1))
    judged = presence.estimate(found, wins=(found > 5) & [is_best_name, True, True])
    assert judged.in_doubt.tolist() == [not is_best_name, False, False]
    np.testing.assert_allclose(judged.frequencies, (1 if is_best_name else 0.1, 0.2, 0.1), atol=0.02)


def test_a_class_that_cannot_be_told_is_withheld_and_asked_about_until_it_has_an_example():
    truth = draw_labels(frequencies=(0.3, 0.3, 0.2, 0))
    task, result = tag(truth, 0, size=30, subject=3.0)
    probabilities = result.calibration.probabilities(result.scores)
    assert result.chosen["withheld"] == ["yak"] and not tags(result)[:, 3].any()
    assert probabilities.max() < 0.9 and tags(result).sum() < 1.5 * truth.sum()
    asked = advisor.Advisor(task.labels, probabilities, result.calibration.thresholds).label_next(20, withheld=[3])
    assert [entry.column for entry in asked[:3]] == [3] * 3 and len({entry.row for entry in asked}) == 20
    truth[0, 3] = 1
    assert tag(truth, 5, size=30, subject=3.0)[1].chosen["withheld"] == []


@pytest.mark.parametrize("name", ["no people", "NoPeople", "non-smoker", "room without cats", "ohne Hund", "没有人"])
def test_a_negated_name_is_refused_unless_it_is_described(name):
    with pytest.raises(UserError, match=f"negated.*{name}"):
        Tagger().check_names(["dog", name], [], PictureFiles([]))
    assert language.readable(name, "no humans; an empty beach") == [" an empty beach"]


@pytest.mark.parametrize("name", ["nose", "forget-me-not", "notebook", "No 5", "piano", "sandstone", "free range"])
def test_other_names_are_not_negated(name):
    assert language.readable(name, "") == [name]


def test_a_negated_name_is_left_to_the_labels():
    assert tag(LABELS, 0, ("cat", "no dog"))[1].chosen["withheld"] == ["no dog"]
    task, _ = tag(LABELS, 150, ("cat", "no dog"), size=20)
    result = Tagger().fit(dataclasses.replace(task, labels=np.abs(task.labels - [0, 1]).astype(np.float32)))
    assert result.chosen["name_weight"]["no dog"] == 0
    assert (tags(result)[150:, 1] != LABELS[150:, 1]).mean() > 0.9


@pytest.mark.parametrize(
    ("names", "caption"),
    [
        ("Boot, Hund, Katze, Flugzeug, Stuhl", "ein Foto von Boot"),
        ("chat, chien, oiseau, voiture", "une photo de chat"),
        ("boot, hat, dress, jacket", "a photo of a boot"),
        ("лодка, собака, кошка", "a photo of a лодка"),
    ],
)
def test_captions_are_in_the_language_of_the_names(names, caption):
    read = []
    texts.class_vectors(lambda captions: read.extend(captions) or embed(captions), names.split(", "))
    assert read[0] == caption


def test_signs_are_kept_and_punctuation_is_not():
    assert text_tower.canonical('C++, C#, R&B and "Node.js" (3.5%)!') == "c++ c# r&b and node.js 3.5%"


def test_the_labels_find_out_the_one_useless_name():
    _, result = tag(LABELS, 150, ("cat", "blorp", "owl", "yak"))
    weights = result.chosen["name_weight"]
    assert weights["blorp"] < 0.35 < 0.5 < min(weights[name] for name in ("cat", "owl", "yak"))
    assert average_precision_score(LABELS[150:, 1], result.scores[150:, 1]) > 0.9
    precision, recall, _ = precision_recall_curve(LABELS[150:, 1], result.scores[150:, 1])
    best_f1 = (2 * precision * recall / (precision + recall + 1e-9)).max()
    assert f1_score(LABELS[150:, 1], tags(result)[150:, 1]) > best_f1 - 0.1


def test_a_description_stands_in_for_a_name():
    _, result = tag(LABELS, 0, ("cat", "blorp"), ("", "a dog; the animal that we call dog"))
    assert average_precision_score(LABELS[:, 1], result.scores[:, 1]) > 0.9


def test_a_class_with_no_labelled_positive_is_still_tagged():
    truth = LABELS.copy()
    truth[:6, 2] = 0
    _, result = tag(truth, 6)
    assert "owl" in result.chosen["unchecked"]
    assert f1_score(truth[:, 2], tags(result)[:, 2]) > 0.8


def test_the_heads_give_the_fitted_scores_with_a_second_backbone():
    task, result = tag(LABELS, 40, second=True)
    rows = np.arange(len(LABELS))
    assert "region_kernel" in result.variables["params"]["head"]
    np.testing.assert_allclose(task.score(result.network, result.variables, rows), result.scores, atol=1e-3)
    baseline = task.score(result.baseline.network, result.baseline.variables, rows)
    assert 0.5 < average_precision_score(LABELS, baseline) < average_precision_score(LABELS, result.scores)


@pytest.mark.parametrize(("pictures", "count"), [(1, 0), (1, 1), (3, 0), (40, 1), (40, 2), (40, 40)])
def test_any_number_of_pictures_and_labels_gives_sound_tags(pictures, count, caplog):
    _, result = tag(LABELS[:pictures], count, size=20)
    assert np.isfinite(np.concatenate(result.calibration)).all()
    assert (tags(result) == LABELS[:pictures]).mean() >= 0.75
    assert ("too few" in caplog.text) == (pictures < 15)


def test_validation_rows_correct_the_thresholds_of_a_useless_name():
    task, alone = tag(LABELS, 0, ("cat", "blorp"))
    checked = Tagger().fit(dataclasses.replace(task, val=(task.source, LABELS[:, :2])))
    before, after = (each.calibration.probabilities(each.scores)[:, 1].mean() for each in (alone, checked))
    assert before < 0.05
    assert after == pytest.approx(LABELS[:, 1].mean(), abs=0.07)


def test_joined_words_are_parted_and_a_sentence_gets_no_template():
    assert texts.captions_for("bare-soil") == texts.captions_for("a bare soil") == texts.captions_for("bare_soil")
    assert texts.captions_for("DiningTable")[0] == "a photo of a Dining Table"
    assert texts.captions_for("a leaf with brown tunnels") == ["a leaf with brown tunnels"]


def test_it_says_what_it_lacks(table):
    with pytest.raises(UserError, match="this data is a table"):
        fit(table, method="tagger")
    with pytest.raises(UserError, match="no words: 1, 2"):
        tag(LABELS, 0, ("1", "2"))
    assert tag(LABELS, 20, ("1", "2"))[1].held_out.shape == (20, 2)
    blind = SimpleNamespace(text_tower=lambda: None, text_backbone=None, spec=SimpleNamespace(backbone="resnet18"))
    with pytest.raises(UserError, match="resnet18 has none"):
        Tagger().check_backbone(blind)


def test_a_folder_with_no_labels_gives_a_model_that_needs_no_text_tower(tmp_path, capsys):
    colours = np.random.default_rng(0).integers(256, size=(12, 3)).tolist()
    paths = [picture(tmp_path / f"photos/{j:02}.png", tuple(colour)) for j, colour in enumerate(colours)]
    siglip = tiny_backbones.write_siglip(tmp_path / "siglip")
    backbone = {"name": siglip, "second": siglip, "image_size": tiny_backbones.SIZE}
    flags = [f"--config.backbone.{key}={value}" for key, value in backbone.items()]
    flags += [f"--config.data.path={tmp_path / 'photos'}", "--config.data.classes=red, dark blue"]
    results = pclp(capsys, "--config=tagger", *flags, f"--workdir={tmp_path / 'run'}")
    assert results["chosen"]["unchecked"] == ["red", "dark blue"]

    shutil.rmtree(siglip)
    model = pclp_jax.load(tmp_path / "run")
    together = model.predict_proba(paths)
    np.testing.assert_allclose(model.predict_proba(paths[5:6]), together[5:6], atol=1e-6)
    written = [float(row["red"]) for row in read_csv(tmp_path / "run/pseudo_labels.csv")]
    np.testing.assert_allclose(together[:, 0], written, atol=2e-3)
