"""Reading a text backbone from the files that `sentence-transformers` or `transformers` saved."""

import dataclasses
from typing import Any

import pydantic
import tokenizers

from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.backbones.text.backbone import Recipe, TextBackbone
from pclp_jax.backbones.text.bert import BertConfig
from pclp_jax.errors import UserError

MULTILINGUAL = "minilm_multilingual"
PRESETS = {
    "minilm": Checkpoint("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    MULTILINGUAL: Checkpoint(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
}
MODEL_TYPES = ("bert", "roberta", "xlm-roberta", "mpnet")
SUPPORTED = "BERT, RoBERTa, XLM-R and MPNet"

_LONGEST_WINDOW = 512  # Attention's memory grows with its square.
_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def load(name: str, weights: str = "") -> TextBackbone:
    """Reads the backbone of a short name, a hub name or a folder. `weights` names other weights for it."""
    checkpoint = PRESETS.get(name) or Checkpoint(name)
    try:
        config = _config(checkpoint.json("config.json") or {})
        recipe = _recipe(checkpoint, config)
    except UserError:
        raise
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        raise _unusable(name, f"its {fault['loc'][0]} is {fault['input']!r} ({fault['msg']})") from error
    except (KeyError, TypeError, ValueError) as error:
        raise _unusable(name, f"its files lack {error}" if isinstance(error, KeyError) else str(error)) from error
    tensors = (Checkpoint(weights) if weights else checkpoint).tensors(MODEL_TYPES)
    backbone = TextBackbone(name, config, recipe, _tokenizer_json(checkpoint), config.read(tensors, name))
    if len(backbone.tokenizer.encode("").ids) != 2:
        raise _unusable(name, "its tokenizer does not put one token before a text and one after it")
    if backbone.tokenizer.get_vocab_size() > config.vocabulary:
        raise _unusable(name, "its tokenizer has more tokens than its weights")
    return backbone


def _unusable(name: str, reason: str) -> UserError:
    return UserError(f"{name} cannot be used as a text backbone: {reason}. Try backbone.name=minilm.")


def _config(given: dict[str, Any]) -> BertConfig:
    kind = given["model_type"]
    if given.get("position_embedding_type", "absolute") != "absolute" or given.get("is_decoder"):
        raise ValueError(f"it is a variant of {kind} with other positions, or a decoder")
    values = {
        "vocabulary": given["vocab_size"],
        "width": given["hidden_size"],
        "depth": given["num_hidden_layers"],
        "heads": given["num_attention_heads"],
        "hidden": given["intermediate_size"],
        "positions": given["max_position_embeddings"],
        "first_position": 0 if kind == "bert" else given.get("pad_token_id", 1) + 1,
        "types": 0 if kind == "mpnet" else given.get("type_vocab_size", 2),
        "distances": given.get("relative_attention_num_buckets", 32) if kind == "mpnet" else 0,
        "activation": _ACTIVATIONS.get(given["hidden_act"], given["hidden_act"]),
        "epsilon": given["layer_norm_eps"],
    }
    return pydantic.TypeAdapter(BertConfig).validate_python(values)


def _recipe(checkpoint: Checkpoint, config: BertConfig) -> Recipe:
    """Reads the pooling, the longest input and the prefixes. A plain transformer is pooled by its mean."""
    listed = checkpoint.json("modules.json", list) or []
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in listed}
    if others := sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"}):
        raise ValueError(f"it has a module of the kind {others[0]}, which is not supported")
    stated = (checkpoint.json("sentence_bert_config.json") or {}).get("max_seq_length")
    stated = stated or (checkpoint.json("tokenizer_config.json") or {}).get("model_max_length") or _LONGEST_WINDOW
    values = {
        "window": min(stated, config.positions - config.first_position, _LONGEST_WINDOW),
        "pooling": _pooling(checkpoint.json(f"{modules['Pooling']}/config.json") or {}) if modules else "mean",
        "normalizes": "Normalize" in modules,
    }
    recipe = pydantic.TypeAdapter(Recipe).validate_python(values)

    settings = checkpoint.json("config_sentence_transformers.json") or {}
    prompts = settings.get("prompts") or {}
    of_texts = prompts.get(settings.get("default_prompt_name")) or prompts.get("document") or prompts.get("passage")
    return dataclasses.replace(recipe, text_prefix=of_texts or "", name_prefix=prompts.get("query") or of_texts or "")


def _pooling(given: dict[str, Any]) -> Any:
    """Returns the pooling, which newer files name and older ones mark by a flag for each kind."""
    if not given.get("include_prompt", True):
        raise ValueError("its pooling leaves the prefix out, which is not supported")
    flags = [key.removeprefix("pooling_mode_") for key in given if key.startswith("pooling_mode_") and given[key]]
    return given.get("pooling_mode") or " and ".join(_POOLING_FLAGS.get(flag, flag) for flag in flags)


def _tokenizer_json(checkpoint: Checkpoint) -> str:
    if (path := checkpoint.file("tokenizer.json")) is None:
        raise _unusable(checkpoint.source, "it has no tokenizer.json")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # It raises no narrower kind.
        raise UserError(f"{path} is damaged ({error}). Fetch it again.") from error
    if not (checkpoint.json("sentence_bert_config.json") or {}).get("do_lower_case"):
        return path.read_text("utf-8")
    steps = [tokenizers.normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
    tokenizer.normalizer = tokenizers.normalizers.Sequence(steps)
    return str(tokenizer.to_str())
