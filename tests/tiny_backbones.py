"""A small random SigLIP in transformers' layout, written without PyTorch, so that tests need no download."""

import json
import string

import numpy as np
import safetensors.numpy
import tokenizers

WIDTH, HIDDEN, PATCH, GRID, TOKENS = 16, 24, 4, 14, 64
SIZE = PATCH * GRID
VOCABULARY = ["<pad>", "<eos>", "<unk>", *" " + string.ascii_lowercase + string.digits]


def write_siglip(folder, seed=0, text=True):
    """Returns `folder`, which serves as `backbone.name`. Its pictures are `SIZE` pixels wide, but any size works."""
    rng, tensors = np.random.default_rng(seed), {}

    def dense(name, outputs=WIDTH, inputs=(WIDTH,), joint="."):
        tensors[f"{name}{joint}weight"] = rng.normal(0, np.prod(inputs) ** -0.5, (outputs, *inputs))
        tensors[f"{name}{joint}bias"] = rng.normal(0, 0.1, outputs)

    def norm(name):
        tensors[f"{name}.weight"], tensors[f"{name}.bias"] = rng.normal(1, 0.1, WIDTH), rng.normal(0, 0.1, WIDTH)

    def mlp(name):
        dense(f"{name}.mlp.fc1", HIDDEN)
        dense(f"{name}.mlp.fc2", inputs=(HIDDEN,))

    def tower(name, positions):
        tensors[f"{name}.embeddings.position_embedding.weight"] = rng.normal(0, 0.3, (positions, WIDTH))
        block = f"{name}.encoder.layers.0"
        for projection in ("q", "k", "v", "out"):
            dense(f"{block}.self_attn.{projection}_proj")
        norm(f"{block}.layer_norm1")
        norm(f"{block}.layer_norm2")
        mlp(block)

    tower("vision_model", GRID**2)
    dense("vision_model.embeddings.patch_embedding", inputs=(3, PATCH, PATCH))
    norm("vision_model.post_layernorm")
    tensors["vision_model.head.probe"] = rng.normal(size=(1, 1, WIDTH))
    dense("vision_model.head.attention.in_proj", 3 * WIDTH, joint="_")
    dense("vision_model.head.attention.out_proj")
    norm("vision_model.head.layernorm")
    mlp("vision_model.head")

    folder.mkdir(parents=True, exist_ok=True)
    if text:
        tower("text_model", TOKENS)
        tensors["text_model.embeddings.token_embedding.weight"] = rng.normal(0, 3, (len(VOCABULARY), WIDTH))
        norm("text_model.final_layer_norm")
        dense("text_model.head")
        tensors["logit_scale"], tensors["logit_bias"] = np.log([10.0]), np.array([-2.0])
        _write_tokenizer(folder)
    safetensors.numpy.save_file({k: v.astype(np.float32) for k, v in tensors.items()}, folder / "model.safetensors")

    sizes = {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = {
        "model_type": "siglip",
        "vision_config": {**sizes, "patch_size": PATCH, "image_size": SIZE},
        "text_config": {
            **sizes,
            "vocab_size": len(VOCABULARY),
            "pad_token_id": 0,
            "bos_token_id": 1,
            "eos_token_id": 1,
        },
    }
    processor = {
        "image_processor_type": "SiglipImageProcessor",
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "resample": 2,
        "size": {"height": SIZE, "width": SIZE},
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def _write_tokenizer(folder):
    """One token for each letter."""
    numbers = {token: number for number, token in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(numbers, [], unk_token="<unk>"))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
