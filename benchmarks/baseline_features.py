"""The feature pass as an engineer would otherwise run it: the published model in PyTorch, or in ONNX Runtime.

Both read the files with the same decoding threads as ours, and compute only the pooled vector.
"""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from torch import Tensor, nn

from benchmarks import torch_nets, torch_steps
from pclp_jax import _parallel
from pclp_jax.backbones.pixels import IMAGENET
from pclp_jax.data import decoding
from pclp_jax.data.pictures import PictureFiles

_SIZE = 224
_BATCHES = (1, 8)
_TRANSFORMERS: dict[str, tuple[Any, str]] = {
    "dinov2_small": (transformers.AutoModel, "facebook/dinov2-small"),
    "siglip2_base": (transformers.SiglipVisionModel, "google/siglip2-base-patch16-224"),
}

Run = Callable[[], Any]


class _Published(nn.Module):
    """A backbone from timm or transformers, from pixels (n, H, W, 3) in 0..255 to vectors."""

    def __init__(self, name: str) -> None:
        super().__init__()
        if name == "resnet50":
            self.network = torch_nets.timm_model("resnet50.a1_in1k", pretrained=True)
        else:
            kind, hub_name = _TRANSFORMERS[name]
            self.network = kind.from_pretrained(hub_name)

    def forward(self, pixels: Tensor) -> Tensor:
        mean, std = torch.tensor([IMAGENET.mean, IMAGENET.std], device=pixels.device)
        output = self.network(((pixels / 255 - mean) / std).permute(0, 3, 1, 2))
        return getattr(output, "pooler_output", output)


def runs(name: str, paths: Sequence[str]) -> dict[str, Run]:
    """Returns the passes over these files by their row's name. ONNX Runtime has rows only where there is no GPU."""
    model, found = _Published(name).eval(), {}
    for batch in _BATCHES:
        if torch_steps.DEVICE == "cpu":
            found[f"ONNX Runtime, batch {batch}"] = _over_files(_in_onnx_runtime(model, batch), paths, batch)
        found[f"PyTorch, batch {batch}"] = _over_files(_in_pytorch(model), paths, batch)
    return found


def _in_pytorch(model: nn.Module) -> Callable[[np.ndarray], Any]:
    placed = torch_steps.placed(model, channels_last=True)
    return torch.no_grad()(lambda pixels: placed(torch.from_numpy(pixels).to(torch_steps.DEVICE)).cpu())


def _in_onnx_runtime(model: nn.Module, batch: int) -> Callable[[np.ndarray], Any]:
    exported: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Tracing warns of every shape that it fixes.
        example = torch.zeros(batch, _SIZE, _SIZE, 3, dtype=torch.uint8)
        torch.onnx.export(model, (example,), exported, input_names=["pixels"], dynamo=False)
    options = onnxruntime.SessionOptions()
    # Its threads would otherwise spin on after a call, and take the cores from the decoding and from the next row.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(exported.getvalue(), options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})


def _over_files(network: Callable[[np.ndarray], Any], paths: Sequence[str], batch: int) -> Run:
    source = PictureFiles(paths)

    def read(block: slice) -> np.ndarray:
        pictures = [decoding.decode_square(source.read(row), _SIZE) for row in range(block.start, block.stop)]
        return np.resize(pictures, (batch, _SIZE, _SIZE, 3))

    return lambda: [network(pixels) for pixels in _parallel.prefetch(read, _parallel.blocks(len(paths), batch))]
