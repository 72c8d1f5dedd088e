"""The baseline's networks in PyTorch: the same layers as `pclp_jax.nets`, written plainly, on timm's ResNet-50."""

import importlib.util
import sys
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import spectral_norm

from pclp_jax.nets.sagan import DOWN, UP

_TORCHVISION = (
    "",
    ".ops",
    ".ops.misc",
    ".models",
    ".models.feature_extraction",
    ".transforms",
    ".transforms.functional",
    ".datasets",
)


def timm_model(name: str, **options: Any) -> Any:
    """Builds a timm model with no classifier, also where PyTorch has no torchvision.

    timm imports torchvision for parts that a ResNet does not use.
    """
    stand_ins = (
        []
        if "timm" in sys.modules or importlib.util.find_spec("torchvision")
        else [f"torchvision{part}" for part in _TORCHVISION]
    )
    sys.modules.update({module: mock.MagicMock() for module in stand_ins})
    try:
        import timm
    finally:
        for module in stand_ins:
            del sys.modules[module]
    return timm.create_model(name, num_classes=0, **options)


def _conv(inputs: int, outputs: int, size: int) -> nn.Module:
    return spectral_norm(nn.Conv2d(inputs, outputs, size, padding=size // 2))


def _dense(inputs: int, outputs: int) -> nn.Module:
    return spectral_norm(nn.Linear(inputs, outputs))


class Residual(nn.Module):
    def __init__(self, main: list[nn.Module], skip: list[nn.Module]) -> None:
        super().__init__()
        self.main, self.skip = nn.Sequential(*main), nn.Sequential(*skip)

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + self.skip(x)


class Noise(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight * torch.randn_like(x[:, :1])


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key = _conv(channels, channels // 8, 1), _conv(channels, channels // 8, 1)
        self.value, self.output = _conv(channels, channels // 2, 1), _conv(channels // 2, channels, 1)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        keys, values = (functional.max_pool2d(layer(x), 2).flatten(2) for layer in (self.key, self.value))
        weights = (self.query(x).flatten(2).transpose(1, 2) @ keys).softmax(dim=-1)
        return x + self.gate * self.output((values @ weights.transpose(1, 2)).unflatten(2, x.shape[2:]))


def generator(size: int, codes: int, width: int) -> nn.Module:
    channels = 16 * width
    layers = [_dense(codes, 16 * channels), nn.Unflatten(1, (channels, 4, 4))]
    for i, multiple in enumerate(UP[size]):
        new, double = multiple * width, nn.Upsample(scale_factor=2)
        main = [nn.BatchNorm2d(channels), nn.ReLU(), double, _conv(channels, new, 3), Noise()]
        main += [nn.BatchNorm2d(new), nn.ReLU(), _conv(new, new, 3), Noise()]
        layers += [Residual(main, [double, _conv(channels, new, 1)]), *([Attention(new)] if 8 << i == 32 else [])]
        channels = new
    return nn.Sequential(*layers, nn.BatchNorm2d(channels), nn.ReLU(), _conv(channels, 3, 3), nn.Tanh())


def _tower(inputs: int, width: int) -> nn.Module:
    blocks = (Residual([nn.ReLU(), _dense(width, width), nn.ReLU(), _dense(width, width)], []) for _ in range(3))
    return nn.Sequential(_dense(inputs, width), *blocks, nn.ReLU())


class Discriminator(nn.Module):
    def __init__(self, size: int, codes: int, width: int) -> None:
        super().__init__()
        channels, layers = width, [_conv(3, width, 1)]
        for i, multiple in enumerate(DOWN[size]):
            new, halve = multiple * width, [nn.AvgPool2d(2)] if i < len(DOWN[size]) - 1 else []
            main = [nn.ReLU(), _conv(channels, new, 3), nn.ReLU(), _conv(new, new, 3), *halve]
            layers += [Residual(main, [_conv(channels, new, 1), *halve]), *([Attention(new)] if i == 0 else [])]
            channels = new
        self.picture, self.codes, self.joint = (
            nn.Sequential(*layers, nn.ReLU()),
            _tower(codes, channels),
            _tower(2 * channels, channels),
        )
        self.scores = nn.ModuleList(_dense(channels, 1) for _ in range(3))

    def forward(self, x: Tensor, codes: Tensor) -> Tensor:
        parts = [self.picture(x).sum(dim=(2, 3)), self.codes(codes)]
        parts.append(self.joint(torch.cat(parts, dim=1)))
        return torch.cat([score(part) for score, part in zip(self.scores, parts, strict=True)], dim=1).mean(dim=1)


def encoder(codes: int, width: int) -> nn.Module:
    block = Residual([nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)], [])
    head = [nn.Linear(2048, width), nn.BatchNorm1d(width), nn.ReLU(), block, nn.ReLU(), nn.Linear(width, 2 * codes)]
    return nn.Sequential(timm_model("resnet50"), *head)


class Prior(nn.Module):
    """The label prior of the authors' code, which has an affine g and no h."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.adjacency = nn.Parameter(torch.zeros(classes, classes))
        self.scale, self.shift = nn.Parameter(torch.ones(classes)), nn.Parameter(torch.zeros(classes))

    def forward(self, noise: Tensor) -> Tensor:
        count = len(self.scale)
        mixed = torch.linalg.solve_triangular(
            -self.adjacency.triu(1), noise[:, :count], upper=True, left=False, unitriangular=True
        )
        return torch.cat([self.scale * mixed + self.shift, noise[:, count:]], dim=1)
