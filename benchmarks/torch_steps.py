"""The PyTorch side of the throughput benchmark. Each builder gives a function that does one step, and waits for it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import torch_nets
from pclp_jax import _parallel
from pclp_jax.backbones.pixels import IMAGENET
from pclp_jax.data import decoding
from pclp_jax.data.pictures import PictureFiles

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CLASSES, CODES = 20, 32
torch.backends.cudnn.benchmark = True  # XLA tunes its convolutions too.

Run = Callable[[], Any]


def gflop(run: Run) -> float:
    with FlopCounterMode(display=False) as counter:
        run()
    return float(counter.get_total_flops() / 1e9)


def _placed(thing: Any, channels_last: bool) -> Any:
    return thing.to(DEVICE, memory_format=torch.channels_last if channels_last else torch.contiguous_format)


def _mixed(module: Any) -> Callable[..., Tensor]:
    """Wraps a module so that on a GPU it runs in bfloat16 and the losses in float32, as ours do."""

    def call(*inputs: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            return module(*inputs).float()

    return call


def _asymmetric(logits: Tensor, targets: Tensor) -> Tensor:
    shifted = (logits.sigmoid() - 0.05).clamp(min=0)
    return -(
        targets * functional.logsigmoid(logits) + (1 - targets) * shifted.detach() ** 4 * (-shifted).log1p()
    ).mean()


def _optimizer(*modules: nn.Module) -> Any:
    return torch.optim.AdamW([p for module in modules for p in module.parameters()], 1e-4, fused=True)


def _descend(loss: Tensor, optimizer: Any) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _ema_updater(module: nn.Module) -> Run:
    new, old = (
        [t for t in each.state_dict().values() if t.is_floating_point()] for each in (module, copy.deepcopy(module))
    )
    return lambda: torch._foreach_lerp_(old, new, 3e-4)


def adversarial(size: int, channels_last: bool, schedule: str, compiled: bool = False) -> Run:
    """Builds PCLP's adversarial step. `schedule` is "released", or "lean" for one pass of each network."""
    parts = (
        torch_nets.encoder(CODES, 1024),
        torch_nets.generator(size, CODES, 32),
        torch_nets.Discriminator(size, CODES, 32),
    )
    parts[0][0].eval()  # As in `voc`, the trunk's batch norm keeps its pretrained statistics.
    encoder, generator, discriminator = (
        _mixed(torch.compile(_placed(part, channels_last)) if compiled else _placed(part, channels_last))
        for part in parts
    )
    prior, update_ema = torch_nets.Prior(CLASSES).to(DEVICE), _ema_updater(parts[0])
    optimizers = _optimizer(parts[0]), _optimizer(parts[1], prior), _optimizer(parts[2])
    weak, strong = (_placed(torch.randn(8, 3, size, size), channels_last) for _ in range(2))
    labels = torch.ones(2, CLASSES, device=DEVICE)

    def drawn(output: Tensor) -> Tensor:
        return output[:, :CODES] + (output[:, CODES:] / 2).exp() * torch.randn(8, CODES, device=DEVICE)

    def generated() -> tuple[Tensor, Tensor]:
        codes = prior(torch.randn(8, CODES, device=DEVICE))
        return generator(codes), codes

    def supervised(on_strong: Tensor, on_weak: Tensor) -> Tensor:
        agreement = functional.binary_cross_entropy_with_logits(
            on_strong[2:, :CLASSES], on_weak[2:, :CLASSES].detach().sigmoid()
        )
        return _asymmetric(on_strong[:2, :CLASSES], labels) + 0.1 * agreement

    def released() -> float:
        """The trunk and G run four times each, and D's gradients are computed and dropped for the other two updates."""
        with torch.no_grad():
            real, fake = drawn(encoder(weak)), generated()
            generator(real), generated()
        _descend(
            functional.softplus(-discriminator(weak, real)).mean() + functional.softplus(discriminator(*fake)).mean(),
            optimizers[2],
        )
        with torch.no_grad():
            target = encoder(weak)
        _descend(
            supervised(encoder(strong), target) + 1e-3 * discriminator(weak, drawn(encoder(weak))).mean(), optimizers[0]
        )
        scores = discriminator(*generated())
        _descend(loss := -(scores.detach().exp().clamp(0.5, 2) * scores).mean(), optimizers[1])
        update_ema()
        return float(loss.detach())

    def lean() -> float:
        on_strong, on_weak = encoder(torch.cat([strong, weak])).chunk(2)
        x, codes = generated()
        inputs = torch.cat([weak, x]), torch.cat([drawn(on_weak), codes])
        cut = [part.detach().requires_grad_() for part in inputs]
        real, fake = discriminator(*cut).chunk(2)
        _descend(loss := functional.softplus(-real).mean() + functional.softplus(fake).mean(), optimizers[2])
        real, fake = real.detach().clamp(-20, 20), fake.detach().clamp(-20, 20)
        factor = torch.cat([-1e-3 / (-real).sigmoid(), -fake.exp().clamp(0.5, 2) / fake.sigmoid()])
        pulled = sum(
            (factor * (part * leaf.grad).flatten(1).sum(dim=1)).sum() for part, leaf in zip(inputs, cut, strict=True)
        )
        optimizers[1].zero_grad()
        _descend(supervised(on_strong, on_weak) + pulled, optimizers[0])
        optimizers[1].step()
        update_ema()
        return float(loss.detach())

    return released if schedule == "released" else lean


def predictor(size: int, channels_last: bool, rows: int, compiled: bool = False) -> Run:
    """Builds the predictor's step as in `voc`: pretrained batch statistics, and no gradients for the weak view."""
    module = _placed(nn.Sequential(torch_nets.timm_model("resnet50"), nn.Linear(2048, CLASSES)), channels_last).eval()
    network = _mixed(torch.compile(module) if compiled else module)
    optimizer, update_ema = _optimizer(module), _ema_updater(module)
    weak, strong = (_placed(torch.randn(rows, 3, size, size), channels_last) for _ in range(2))
    labels = torch.ones(rows, CLASSES, device=DEVICE)

    def step() -> float:
        with torch.no_grad():
            targets = network(weak).sigmoid()
        logits = network(strong)
        loss = _asymmetric(logits, labels) + 0.1 * functional.binary_cross_entropy_with_logits(logits, targets)
        _descend(loss, optimizer)
        update_ema()
        return float(loss.detach())

    return step


def features(name: str, paths: Sequence[str], channels_last: bool, batch: int) -> Run:
    """Builds a pass from files to vectors, with the same decoding threads as ours."""
    if name == "resnet50":
        network = _placed(torch_nets.timm_model("resnet50.a1_in1k", pretrained=True), channels_last).eval()
    else:
        import transformers

        kind, hub = {
            "dinov2_small": (transformers.AutoModel, "facebook/dinov2-small"),
            "siglip2_base": (transformers.SiglipVisionModel, "google/siglip2-base-patch16-224"),
        }[name]
        network = kind.from_pretrained(hub).to(DEVICE).eval()
    source, (mean, std) = PictureFiles(paths), torch.tensor([IMAGENET.mean, IMAGENET.std], device=DEVICE)

    def read(block: slice) -> np.ndarray:
        return np.stack([decoding.decode_square(source.read(row), 224) for row in range(block.start, block.stop)])

    @torch.no_grad()
    def run() -> None:
        for pixels in _parallel.prefetch(read, _parallel.blocks(len(paths), batch)):
            output = network(
                _placed(((torch.from_numpy(pixels).to(DEVICE) / 255 - mean) / std).permute(0, 3, 1, 2), channels_last)
            )
            getattr(output, "pooler_output", output).cpu()

    return run
