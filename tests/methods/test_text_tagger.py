"""The tagger on texts, and the other ways in which Python reaches them."""

import csv
import json
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tokenizers
from sklearn.base import clone
from sklearn.metrics import average_precision_score, f1_score

import pclp_jax
from pclp_jax import LabeledKFold, MultiLabelClassifier, config, config_files, pipeline
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.texts import Texts
from pclp_jax.errors import UserError
from pclp_jax.outputs import onnx
from pclp_jax.readers import classes as class_lists
from tests import tiny_texts
from tests.tiny_texts import CLASSES

TEXTS, TAGS = tiny_texts.examples(240)
LABELS = np.array([[name in tags for name in CLASSES] for tags in TAGS], np.float32)
TRAIN, NEW, TRUTH = TEXTS[:160], TEXTS[160:], LABELS[160:]
FILLER = "please help me with the order today " * 40  # Ten windows.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_texts.backbone(tmp_path_factory.mktemp("backbone"))


def fit(folder, labeled, classes=CLASSES, texts=TRAIN, **arguments):
    labels = np.where(np.arange(len(texts))[:, None] < labeled, LABELS[: len(texts)], np.nan)
    return MultiLabelClassifier(backbone=folder, classes=classes, **arguments).fit(texts, labels)


def mean_ap(fitted):
    return average_precision_score(TRUTH, fitted.predict_proba(NEW))


@pytest.fixture(scope="module")
def fitted(folder):
    return fit(folder, 80)


def test_names_alone_tag_and_labels_teach_the_synonyms(folder):
    by_name = MultiLabelClassifier(backbone=folder, classes=CLASSES).fit(TRAIN)
    assert f1_score(TRUTH, by_name.predict(NEW), average="micro") > 0.75
    synonyms = ["my parcel and the courier", "my password is locked", "the money was charged"]
    assert not by_name.predict(synonyms).any()
    np.testing.assert_array_equal(fit(folder, 160).predict(synonyms), np.eye(3))


def test_a_description_stands_in_for_a_name(folder):
    described = {str(number): name for number, name in enumerate(CLASSES)}
    assert mean_ap(MultiLabelClassifier(backbone=folder, classes=described).fit(TRAIN)) > 0.8


def test_a_negated_name_is_taken_and_one_without_words_is_withheld(folder):
    model = MultiLabelClassifier(backbone=folder, classes=["no refund", "login", "17"]).fit(TRAIN).model_
    assert model.withheld == ("17",)


@pytest.mark.parametrize("classes", [None, ("login", "refund", "delivery")], ids=["no names", "misleading names"])
def test_labels_outvote_the_names(classes, folder):
    assert mean_ap(fit(folder, 120, classes)) > 0.95


def test_a_topic_in_the_last_window_is_found_and_length_alone_gives_no_tag(fitted):
    np.testing.assert_array_equal(fitted.predict([FILLER + "refund my money", FILLER]), [[0, 0, 1], [0, 0, 0]])


def trained(folder, labels, texts=TRAIN):
    settings = config.resolve(config.updated(config_files.load("text"), {"backbone.name": folder}))
    dataset = Dataset(CLASSES, Split(list(map(str, range(len(texts)))), Texts(texts), labels))
    return pipeline.train(settings, dataset, pipeline.open_sources(settings, dataset))


def test_the_model_gives_its_training_texts_the_scores_of_its_fit(folder):
    texts = [FILLER[: 23 * number] + " " + text for number, text in enumerate(TRAIN[:40])]
    found = trained(folder, LABELS[:40], texts)
    np.testing.assert_allclose(found.model.scores(texts), found.scores, atol=1e-3)


def test_a_held_out_score_has_not_learned_its_own_label(folder):
    at_random = (np.random.default_rng(0).random((160, 3)) < 0.4).astype(np.float32)
    found = trained(folder, at_random)
    seen, unseen = (average_precision_score(at_random, each) for each in (found.scores, found.fit.held_out))
    assert unseen < 0.5 < seen - 0.05  # Chance is 0.4.


@pytest.mark.parametrize("method", ["pclp_direct", "pclp", "cap"])
def test_other_methods_learn_from_the_vectors(method, folder):
    short = {"train.epochs": 2, "pclp.epochs": 1, "pclp.guide": "tagger"}
    assert mean_ap(fit(folder, 120, method=method, settings=short)) > 0.85


def test_no_stage_or_epoch_gets_credit_for_the_tags_of_empty_test_texts(folder):
    labels = np.where(np.arange(len(TRAIN))[:, None] < 120, LABELS[: len(TRAIN)], np.nan)
    truth = np.vstack([TRUTH, np.ones((60, len(CLASSES)), np.float32)])
    test = Split([f"new{row}" for row in range(len(truth))], Texts([*NEW, *[""] * 60]), truth)
    dataset = Dataset(CLASSES, Split(TRAIN, Texts(TRAIN), labels), test=test)
    short = {"train.epochs": 2, "pclp.epochs": 0, "train.best_on_test": True}
    settings = config.resolve(config.updated(config.base(), {"backbone.name": folder, **short}))
    sources = pipeline.open_sources(settings, dataset)
    trained = pipeline.train(settings, dataset, sources)

    # The best that a model can do, given that it puts the empty texts last.
    most = 100 * average_precision_score(truth, np.vstack([TRUTH, np.full((60, len(CLASSES)), -1)]))
    stages = pipeline.score_stages(trained, sources.test, test, final=0)
    assert most - 10 < stages["start"] <= most + 1e-3
    assert most - 10 < trained.best_on_test(0) <= most + 1e-3


def test_a_saved_or_pickled_model_needs_no_backbone_files(tmp_path):
    fitted = fit(tiny_texts.backbone(tmp_path / "backbone"), 80)
    fitted.save(tmp_path / "model")
    pickled = pickle.dumps(fitted)
    (tmp_path / "backbone").rename(tmp_path / "gone")
    for model in (pclp_jax.load(tmp_path / "model"), pickle.loads(pickled)):
        np.testing.assert_array_equal(model.predict_proba(NEW), fitted.predict_proba(NEW))
    assert clone(fitted).backbone == fitted.backbone


def test_strings_come_in_any_container(fitted):
    wanted = fitted.predict_proba(["my parcel\n\nlogin", ""])
    frame = pd.DataFrame({"subject": ["my parcel", None], "body": ["login", np.nan]})
    for given in (pd.Series(["my parcel\n\nlogin", pd.NA], dtype="string"), frame, frame.to_numpy()):
        np.testing.assert_array_equal(fitted.predict_proba(given), wanted)
    np.testing.assert_array_equal(fitted.predict_proba("my parcel\n\nlogin"), wanted[:1])
    with pytest.raises(UserError, match="index 1 holds int"):
        fitted.predict(["my parcel", 3])


def test_folds_keep_copies_of_a_text_together():
    texts = [*TRAIN[:20], *(f" {text.upper()}" for text in TRAIN[:20])]
    for _, held in LabeledKFold(4).split(texts, np.tile(LABELS[:20], (2, 1))):
        np.testing.assert_array_equal(held[: len(held) // 2] + 20, held[len(held) // 2 :])


def test_an_exported_model_reads_texts_of_any_length_with_the_tokenizer_beside_it(fitted, tmp_path):
    (tmp_path / "tokenizer.json").write_text("another model's")
    onnx.export(fitted.model_, tmp_path / "tags.onnx")
    assert (tmp_path / "tokenizer.json").read_text() == "another model's"
    session = onnxruntime.InferenceSession(tmp_path / "tags.onnx")
    name = json.loads(session.get_modelmeta().custom_metadata_map["tokenizer"])
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / name))
    for texts in ([""], NEW[:3], [FILLER + "refund my money", "login", "", "my parcel again " * 10]):
        encodings = tokenizer.encode_batch(texts)
        inputs = {"input_ids": [e.ids for e in encodings], "attention_mask": [e.attention_mask for e in encodings]}
        np.testing.assert_allclose(session.run(None, inputs)[0], fitted.predict_proba(texts), atol=1e-4)


@pytest.mark.needs("data")
def test_minilm_tags_real_messages_from_their_names_and_from_a_few_labels(shared_data, optimized):
    with (shared_data / "text/hotels/texts.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    classes = class_lists.read(str(shared_data / "text/hotels/classes.txt"))
    texts = [row["text"] for row in rows]
    labels = np.array([[name in row["tags"].split("; ") for name in classes] for row in rows], float)
    for labeled, least_f1 in ((0, 0.45), (100, 0.65)):
        given = np.where(np.arange(400)[:, None] < labeled, labels[:400], np.nan)
        tags = MultiLabelClassifier(backbone="minilm", classes=classes).fit(texts[:400], given).predict(texts[400:])
        assert f1_score(labels[400:], tags, average="micro") > least_f1
        assert tags.sum() < 1.5 * labels[400:].sum()


def test_texts_without_a_text_backbone_get_the_remedy(tiny_weights):
    with pytest.raises(UserError, match='For texts, give backbone="minilm"'):
        fit("tiny", 20, texts=TRAIN[:20], settings={"backbone.weights": str(tiny_weights), "backbone.image_size": 32})
