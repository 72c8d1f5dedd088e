"""What transformers and timm compute from a model's folder. None of the package's code is called."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from benchmarks.torch_nets import timm_model


def _config(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "config.json").read_bytes()))


def inputs(folder: Path, paths: Sequence[Any], size: int) -> Tensor:
    """Returns the pictures squashed to `size`, with the filter, mean and deviation that the model's library reads."""
    if published := _config(folder).get("pretrained_cfg"):
        resample, mean, std = Image.Resampling[published["interpolation"].upper()], published["mean"], published["std"]
    else:
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        resample, mean, std = Image.Resampling(processor.resample), processor.image_mean, processor.image_std
    pixels = np.array([Image.open(path).convert("RGB").resize((size, size), resample) for path in paths])
    return torch.tensor((pixels / 255 - mean) / std).float().permute(0, 3, 1, 2)


def network(folder: Path, size: int) -> Callable[[Tensor], Tensor]:
    """Returns a function from `inputs` to what `Features.vector` should be."""
    if name := _config(folder).get("architecture"):
        options = {} if "resnet" in name else {"img_size": size}
        model = timm_model(f"local-dir:{folder}", pretrained=True, **options).eval()
        if "resnet" in name or "siglip" in name:
            return lambda x: model(x)
        return lambda x: _class_token_and_mean(model.forward_features(x), model.num_prefix_tokens)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).eval()
    kind = model.config.model_type
    if kind == "resnet":
        return lambda x: model(x).pooler_output.flatten(1)
    if kind.startswith("siglip"):
        tower = getattr(model, "vision_model", model)
        return lambda x: tower(x, interpolate_pos_encoding=True).pooler_output
    resizing = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    front = 1 + getattr(model.config, "num_register_tokens", 0)
    return lambda x: _class_token_and_mean(model(x, **resizing).last_hidden_state, front)


def _class_token_and_mean(tokens: Tensor, front: int) -> Tensor:
    return torch.cat([tokens[:, 0], tokens[:, front:].mean(dim=1)], dim=1)


@torch.no_grad()
def vectors(folder: Path, paths: Sequence[Any], size: int) -> np.ndarray:
    """Returns what `pclp_jax.embed` should give."""
    return network(folder, size)(inputs(folder, paths, size)).numpy()


@torch.no_grad()
def siglip_regions(folder: Path, paths: Sequence[Any], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vectors of the quadrants and the 36 windows of a SigLIP whose map is 14 x 14."""
    tower = transformers.AutoModel.from_pretrained(folder).eval().vision_model
    grid = tower(inputs(folder, paths, size)).last_hidden_state.unflatten(1, (14, 14))
    quadrants = [tower.head(grid[:, i : i + 7, j : j + 7].flatten(1, 2)) for i in (0, 7) for j in (0, 7)]
    # Attention to a single token gives it all the weight, and the values are linear in the tokens.
    means = torch.nn.functional.avg_pool2d(grid.permute(0, 3, 1, 2), 4, 2).flatten(2).transpose(1, 2)
    windows = tower.head(means.flatten(0, 1)[:, None]).unflatten(0, (len(paths), 36))
    return torch.stack(quadrants, dim=1).numpy(), windows.numpy()


@torch.no_grad()
def text_vectors(folder: Path, tokens: Any) -> np.ndarray:
    """Returns SigLIP's unit vectors for (n, 64) token ids."""
    tower = transformers.AutoModel.from_pretrained(folder).eval().text_model
    return torch.nn.functional.normalize(tower(torch.as_tensor(tokens)).pooler_output, dim=1).numpy()


def tokens(folder: Path, texts: list[str]) -> np.ndarray:
    """Returns the (n, 64) token ids that the model's own tokenizer gives."""
    # SigLIP's class of tokenizer needs SentencePiece. The generic one reads the same model from tokenizer.json.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    return np.asarray(tokenizer(texts, padding="max_length", max_length=64, return_tensors="np").input_ids)
