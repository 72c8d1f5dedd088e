"""Text backbones against sentence-transformers, and what is said of files that cannot be used."""

import json

import numpy as np
import pytest

import pclp_jax
from pclp_jax.backbones import catalog
from pclp_jax.backbones.text import published
from pclp_jax.encoders.texts import extractor
from pclp_jax.errors import UserError
from tests import tiny_texts

TEXTS = [*tiny_texts.examples(5)[0], "help", "  Zürich, 退款 & [SEP]!\n", "my parcel " * 12]


@pytest.mark.needs("sentence_transformers")
@pytest.mark.parametrize(
    ("kind", "pooling", "prompt"),
    [("bert", "cls", "help me: "), ("roberta", "max", ""), ("xlm-roberta", "mean", ""), ("mpnet", "mean", "")],
)
def test_each_family_agrees_with_sentence_transformers(kind, pooling, prompt, tmp_path):
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer, models

    plain = tiny_texts.backbone(tmp_path / "source")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{plain}/tokenizer.json", pad_token="[PAD]")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), initializer_range=0.3, **sizes)
    torch.manual_seed(0)
    for part in (tokenizer, transformers.AutoModel.from_config(config)):
        part.save_pretrained(tmp_path / "plain")
    modules = [models.Transformer(str(tmp_path / "plain"), max_seq_length=200), models.Pooling(32, pooling)]
    prompts = {"prompts": {"own": prompt}, "default_prompt_name": "own"} if prompt else {}
    theirs = SentenceTransformer(modules=[*modules, *([models.Normalize()] if prompt else [])], **prompts)
    theirs.save(str(tmp_path / "saved"), create_model_card=False)

    # [UNK] has the id 1, which these families take for padding. The last text is long enough for MPNet's far buckets.
    texts = [*TEXTS[:6], "my parcel is still not here " * 20]
    np.testing.assert_allclose(pclp_jax.embed(texts, tmp_path / "saved"), theirs.encode(texts), atol=1e-4)


@pytest.mark.needs("data")
@pytest.mark.needs("sentence_transformers")
def test_minilm_agrees_with_sentence_transformers(optimized):
    from sentence_transformers import SentenceTransformer

    theirs = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(TEXTS)
    np.testing.assert_allclose(pclp_jax.embed(TEXTS, "minilm"), theirs, atol=1e-4)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return published.load(tiny_texts.backbone(tmp_path_factory.mktemp("backbone")))


def test_a_text_has_the_same_features_in_any_batch(backbone):
    together = extractor.extract(backbone, TEXTS)
    for text, features in zip(TEXTS, together, strict=True):
        (alone,) = extractor.extract(backbone, [text])
        np.testing.assert_array_equal(alone.vector, features.vector)
        np.testing.assert_array_equal(alone.tokens, features.tokens)


def test_a_long_text_is_its_windows_read_alone(backbone):
    windows = ["my parcel again " * 10, "help me please " * 10, "the refund"]  # Thirty tokens fill a window.
    whole, *parts = extractor.extract(backbone, [" ".join(windows), *windows])
    np.testing.assert_array_equal(whole.tokens, np.concatenate([part.tokens for part in parts]))
    mean = np.average([part.vector for part in parts], axis=0, weights=[30, 30, 2])
    np.testing.assert_allclose(whole.vector, mean, atol=1e-6)


def test_half_of_an_emoji_is_read_as_a_question_mark(backbone):
    cut, plain = extractor.extract(backbone, ["my parcel \ud83d", "my parcel ?"])
    np.testing.assert_array_equal(cut.vector, plain.vector)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", {"hidden_act": "relu"}, "its activation is 'relu'"),
        ("config.json", {"position_embedding_type": "rotary"}, "other positions"),
        ("config.json", {"num_hidden_layers": 1}, "it also has encoder.layer.1"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "its pooling is 'mean and max'"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense", "path": "2"}], "a module of the kind Dense"),
        ("tokenizer.json", {"post_processor": None}, "one token before a text"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(name, change, message, tmp_path):
    folder, file = tiny_texts.backbone(tmp_path), tmp_path / name
    content = json.loads(file.read_text())
    file.write_text(json.dumps(content + change if isinstance(change, list) else content | change))
    with pytest.raises(UserError, match=message):
        published.load(folder)


def test_a_text_backbone_is_refused_for_pictures():
    with pytest.raises(UserError, match="minilm reads texts"):
        catalog.lookup("minilm")
