"""The encoder of texts: its cache, the texts that it does not read, and the evidence of words."""

import logging

import numpy as np
import pytest

from pclp_jax import MultiLabelClassifier
from pclp_jax.backbones.text import backbone as text_backbone
from pclp_jax.backbones.text import published
from pclp_jax.encoders.texts import cache, encoder, extractor, language
from pclp_jax.errors import UserError
from tests import tiny_texts

TEXTS, TAGS = tiny_texts.examples(80)
ENGLISH = "yesterday neighbours thought that their children would rather travel through mountains"
FOREIGN = ["Ich möchte mein refund zurück", "Mon colis n'est pas arrivé", "Я хочу вернуть деньги", "ログインできません"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_texts.backbone(tmp_path_factory.mktemp("english"), ENGLISH.split())


@pytest.fixture(scope="module")
def model(folder):
    return MultiLabelClassifier(backbone=folder).fit(TEXTS, TAGS).model_


@pytest.fixture
def extracted(monkeypatch, tmp_path):
    """The texts that the backbone is run on, from an empty cache."""
    texts, extract = [], extractor.extract
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path))
    monkeypatch.setattr(extractor, "extract", lambda backbone, some: texts.extend(some) or extract(backbone, some))
    return texts


def test_each_text_is_computed_once_and_a_damaged_entry_again(folder, extracted, tmp_path, monkeypatch):
    backbone, texts = published.load(folder), [TEXTS[0], TEXTS[1], TEXTS[0]]
    first = cache.TextCache(texts, backbone, stores=True)
    monkeypatch.setattr(cache, "_HELD_BYTES", 0)
    second = cache.TextCache(texts, backbone, stores=True)
    np.testing.assert_array_equal(second.vectors, first.vectors)
    np.testing.assert_array_equal(np.vstack(second.read([0, 1, 2])), np.vstack(first.read([0, 1, 2])))
    assert extracted == TEXTS[:2]

    for entry in tmp_path.glob("tokens-1/*/*/*"):
        entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))  # In the tokens' features.
    np.testing.assert_array_equal(second.read([1])[0], first.read([1])[0])
    assert extracted[2:] == [TEXTS[1]]


def test_a_cache_that_cannot_be_written_to_only_costs_time(folder, extracted, tmp_path, caplog):
    (tmp_path / "tokens-1").write_text("a file in the folder's place")
    assert cache.TextCache(TEXTS[:3], published.load(folder), stores=True).counts.all()
    assert caplog.text.count("features are not kept") == 1


def test_predicting_stores_nothing(model, extracted, tmp_path):
    model.predict(["a new parcel"])
    assert extracted == ["a new parcel"]
    assert not list(tmp_path.glob("tokens-1/*/*/*"))


def test_empty_and_foreign_texts_get_no_tags_at_any_threshold(model, caplog):
    texts = ["", " \n", None, *FOREIGN, "please refund my money"]
    assert model.with_thresholds(0).predict(texts).sum(axis=1).tolist() == [0] * 7 + [3]
    assert not model.predict_proba(texts)[:7].any()
    assert "4 of 8 text(s) get no tags" in caplog.text
    assert "backbone.name=minilm_multilingual" in caplog.text
    assert model.explain(FOREIGN[0])[0].weights.max() < -100


@pytest.mark.parametrize(
    "text",
    [
        "ok",
        "Nah u mad lol",
        "wifi is broken",
        "ACME INC 3RD QTR NET. Shr 23 cts vs 18 cts Net 1,204,000 vs 902,000 Revs 12.1 mln vs 9.4 mln",
        "see https://example.org/de/hilfe/rückerstattung-und-lieferung-für-kunden",
        "Jürgen Müller still has no refund for his order",
        "😀😀",
    ],
)
def test_terse_english_is_not_taken_for_another_language(text, model):
    assert language.unread_languages(model.encoder.backbone, [text]) == [""]


def test_training_on_foreign_texts_is_refused_unless_the_backbone_is_not_for_english(folder, tmp_path):
    texts, tags = TEXTS[:20] + FOREIGN, TAGS[:24]
    with pytest.raises(UserError, match=r"17% of the texts are in other languages.*backbone.name=minilm_multilingual"):
        MultiLabelClassifier(backbone=folder).fit(texts, tags)
    other = MultiLabelClassifier("ridge", backbone=tiny_texts.backbone(tmp_path)).fit(texts, tags)
    assert other.predict_proba(FOREIGN).all()


def test_a_few_foreign_training_texts_get_no_pseudo_labels(folder):
    fitted = MultiLabelClassifier(backbone=folder).fit([*TEXTS, FOREIGN[0]], [*TAGS, None])
    assert fitted.transduction_.any(axis=1).tolist() == [True] * len(TEXTS) + [False]


def test_a_text_beyond_the_limit_is_counted(model, monkeypatch, caplog):
    for module in (text_backbone, encoder):
        monkeypatch.setattr(module, "MOST_TOKENS", 60)
    with caplog.at_level(logging.WARNING):
        tags = model.predict(["please help me " * 20 + "refund money"])
    assert not tags.any()
    assert "1 text(s) are read only up to the limit of 60 tokens" in caplog.text


@pytest.mark.parametrize("method", ["tagger", "ridge"])
def test_the_deciding_word_has_the_most_evidence(method, folder):
    model = MultiLabelClassifier(method, backbone=folder).fit(TEXTS, TAGS).model_
    text = "😀 Please help, my  Refund is not about the LOGIN xyzzy 退款"
    evidence, empty = model.explain([text, ""])
    assert evidence.words == [*text[:-3].replace(",", " ,").split(), "退", "款"]
    assert [text[start:end] for start, end in evidence.spans] == evidence.words
    best = dict(zip(model.classes, np.array(evidence.words)[evidence.weights.argmax(axis=1)], strict=True))
    assert (best["refund"], best["login"]) == ("Refund", "LOGIN")
    assert empty.weights.shape == (3, 0)
