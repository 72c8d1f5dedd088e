"""A tiny text backbone with random weights, and generated texts that it can learn."""

import json
import string
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers

CLASSES = ("delivery", "login", "refund")
TOPICS = {
    "delivery": ["delivery", "parcel", "courier"],
    "login": ["login", "password", "locked"],
    "refund": ["refund", "money", "charged"],
}
FILLER = "hello please help me with my the order today again thanks it is was not and about still need can you".split()  # noqa: SIM905
WIDTH, WINDOW = 64, 32


def examples(count, seed=0):
    """Returns `count` different texts, and the list of tags of each."""
    rng, found = np.random.default_rng(seed), {}
    while len(found) < count:
        tags = [name for name in CLASSES if rng.random() < 0.25]
        words = [*rng.choice(FILLER, rng.integers(5, 10))]
        for name in tags:
            words += [name if rng.random() < 0.7 else rng.choice(TOPICS[name]), rng.choice(TOPICS[name])]
        found[" ".join(rng.permutation(words)).capitalize() + "."] = tags
    return list(found), list(found.values())


def backbone(folder, words=()):
    """Writes a BERT of two blocks in the layout of sentence-transformers, and returns its path as a string.

    Its vocabulary has the words of `examples`, any further `words`, and single letters.
    """
    folder, characters = Path(folder), string.ascii_lowercase + string.digits
    known = [*FILLER, *(word for each in TOPICS.values() for word in each), *words, *characters, *string.punctuation]
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *dict.fromkeys(known), *(f"##{each}" for each in characters)]
    ids = {token: number for number, token in enumerate(vocabulary)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    safetensors.numpy.save_file(_weights(len(vocabulary)), folder / "model.safetensors")

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    files = {
        "config.json": sizes
        | {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": 64}
        | {"hidden_act": "gelu", "layer_norm_eps": 1e-12},
        "modules.json": [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(modules)
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": WINDOW},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def _weights(vocabulary):
    rng, tensors = np.random.default_rng(0), {}

    def normal(name, shape, deviation, mean=0):
        tensors[name] = rng.normal(mean, deviation, shape).astype(np.float32)

    normal("embeddings.word_embeddings.weight", (vocabulary, WIDTH), 1)
    normal("embeddings.position_embeddings.weight", (64, WIDTH), 0.1)
    normal("embeddings.token_type_embeddings.weight", (2, WIDTH), 0.1)
    norms = ["embeddings.LayerNorm"]
    for block in ("encoder.layer.0", "encoder.layer.1"):
        norms += [f"{block}.attention.output.LayerNorm", f"{block}.output.LayerNorm"]
        attention = ["attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense"]
        for dense in (*attention, "intermediate.dense", "output.dense"):
            normal(f"{block}.{dense}.weight", (WIDTH, WIDTH), 0.06)
            normal(f"{block}.{dense}.bias", WIDTH, 0.02)
    for norm in norms:
        normal(f"{norm}.weight", WIDTH, 0.05, mean=1)
        normal(f"{norm}.bias", WIDTH, 0.02)
    return tensors
