"""The baseline's networks in PyTorch: those of `pclp_jax`, written plainly, on timm's ResNet.

Each module has the name of its Flax twin, so that a test can give both the same weights.
"""

import importlib.util
import sys
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import spectral_norm

from pclp_jax.backbones.pixels import IMAGENET
from pclp_jax.methods.adversarial.heads import LOG_VARIANCE
from pclp_jax.nets.heads import GAIN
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


class UpBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1, self.conv1, self.noise1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, 3), Noise()
        self.norm2, self.conv2, self.noise2 = nn.BatchNorm2d(outputs), _conv(outputs, outputs, 3), Noise()
        self.skip = _conv(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.noise1(self.conv1(functional.interpolate(self.norm1(x).relu(), scale_factor=2)))
        y = self.noise2(self.conv2(self.norm2(y).relu()))
        return y + self.skip(functional.interpolate(x, scale_factor=2))


class Generator(nn.Module):
    def __init__(self, size: int, codes: int, width: int) -> None:
        super().__init__()
        channels = [16 * width, *(multiple * width for multiple in UP[size])]
        self.input = _dense(codes, 16 * channels[0])
        self.block = nn.ModuleList(map(UpBlock, channels, channels[1:]))
        self.attention = Attention(channels[3])  # After the third block, whose side is 32.
        self.norm, self.output = nn.BatchNorm2d(channels[-1]), _conv(channels[-1], 3, 3)

    def forward(self, codes: Tensor) -> Tensor:
        x = self.input(codes).unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2)
        for block in self.block:
            x = block(x)
            if x.shape[2] == 32:
                x = self.attention(x)
        return self.output(self.norm(x).relu()).tanh()


class DownBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, shrink: bool) -> None:
        super().__init__()
        self.conv1, self.conv2, self.skip = (
            _conv(inputs, outputs, 3),
            _conv(outputs, outputs, 3),
            _conv(inputs, outputs, 1),
        )
        self.halve = nn.AvgPool2d(2) if shrink else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.halve(self.conv2(self.conv1(x.relu()).relu())) + self.halve(self.skip(x))


class ResidualMlp(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.input = _dense(inputs, width)
        self.block = nn.ModuleList(nn.ModuleDict({part: _dense(width, width) for part in "ab"}) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        x = self.input(x)
        for block in self.block:
            x = x + block["b"](block["a"](x.relu()).relu())
        return x.relu()


class Discriminator(nn.Module):
    def __init__(self, size: int, codes: int, width: int) -> None:
        super().__init__()
        channels = [width, *(multiple * width for multiple in DOWN[size])]
        shrinks = [True] * (len(DOWN[size]) - 1) + [False]
        self.input, self.attention = _conv(3, width, 1), Attention(channels[1])
        self.block = nn.ModuleList(map(DownBlock, channels, channels[1:], shrinks))
        self.codes, self.joint = ResidualMlp(codes, channels[-1]), ResidualMlp(2 * channels[-1], channels[-1])
        self.x_score, self.codes_score, self.joint_score = (_dense(channels[-1], 1) for _ in range(3))

    def forward(self, x: Tensor, codes: Tensor) -> Tensor:
        x = self.attention(self.block[0](self.input(x)))
        for block in self.block[1:]:
            x = block(x)
        seen, coded = x.relu().sum(dim=(2, 3)), self.codes(codes)
        joint = self.joint(torch.cat([seen, coded], dim=1))
        return torch.cat([self.x_score(seen), self.codes_score(coded), self.joint_score(joint)], dim=1).mean(dim=1)


class Predictor(nn.Module):
    """The predictor f, from pixels in 0..255 to logits. Its trunk's batch norm keeps the pretrained statistics."""

    def __init__(self, backbone: str, classes: int) -> None:
        super().__init__()
        self.trunk = timm_model(backbone).eval()
        self.linear = nn.Linear(self.trunk.num_features, classes)
        self.register_buffer("shift", torch.zeros(self.trunk.num_features))
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET.mean)[:, None, None])
        self.register_buffer("std", 255 * torch.tensor(IMAGENET.std)[:, None, None])

    def scaled(self, pixels: Tensor) -> Tensor:
        """The pooled features, under the scaling "root"."""
        root = (self.trunk((pixels - self.mean) / self.std).float() + 1e-4).sqrt() - 1e-2
        return GAIN * functional.normalize(functional.normalize(root) - self.shift)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.linear(self.scaled(pixels))


class Encoder(Predictor):
    """The classifier S and the encoder E. It gives the means of the codes, and then their log-variances."""

    def __init__(self, backbone: str, classes: int, latent: int, width: int) -> None:
        super().__init__(backbone, classes)
        self.input, self.norm = nn.Linear(self.trunk.num_features, width), nn.BatchNorm1d(width)
        self.block_a, self.block_b = nn.Linear(width, width), nn.Linear(width, width)
        self.labels, self.latent = nn.Linear(width, classes), nn.Linear(width, latent)
        self.log_variance = nn.Linear(width, classes + latent)

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.scaled(pixels)
        hidden = self.norm(self.input(x)).relu()
        hidden = (hidden + self.block_b(self.block_a(hidden).relu())).relu()
        narrow = hidden / hidden.shape[1] ** 0.5
        parts = self.linear(x) + self.labels(narrow), self.latent(hidden), self.log_variance(narrow) + LOG_VARIANCE
        return torch.cat(parts, dim=1)


class Prior(nn.Module):
    """The label prior of the authors' code, which has an affine g and no h. It passes z on as it is."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.adjacency = nn.Parameter(torch.zeros(classes, classes))
        self.log_slopes, self.shift = nn.Parameter(torch.zeros(classes, 1)), nn.Parameter(torch.zeros(classes))

    def forward(self, noise: Tensor) -> Tensor:
        count = len(self.shift)
        mixed = torch.linalg.solve_triangular(
            -self.adjacency.triu(1), noise[:, :count], upper=True, left=False, unitriangular=True
        )
        return torch.cat([self.log_slopes[:, 0].exp() * mixed + self.shift, noise[:, count:]], dim=1)
