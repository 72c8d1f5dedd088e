"""Small random models, written to a folder by transformers and by timm."""

import json

import torch
import transformers

from benchmarks.torch_nets import timm_model


@torch.no_grad()
def _stirred(model):
    """A new model's biases are zero and its scales one, which would hide a tensor in the wrong place."""
    for name, tensor in model.state_dict().items():
        if "running_var" in name:
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.add_(torch.randn_like(tensor) * (0.3 if tensor.ndim < 4 else 0.03))
    return model


def from_transformers(folder, kind, model="Model", dtype="float32", shard="1GB", **sizes):
    torch.manual_seed(0)
    network = _stirred(getattr(transformers, kind + model)(getattr(transformers, f"{kind}Config")(**sizes)))
    network.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
    processor = {"image_mean": [0.3, 0.4, 0.5], "image_std": [0.2, 0.3, 0.4], "resample": 1, "size": 24}
    processor["image_processor_type"] = "ViTImageProcessor"
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def from_timm(folder, name, **arguments):
    torch.manual_seed(0)
    network = _stirred(timm_model(name, **arguments))
    from timm.models._hub import save_for_hf  # `timm_model` has imported timm, with or without torchvision.

    save_for_hf(network, folder, model_args=arguments, safe_serialization=True)
    return folder
