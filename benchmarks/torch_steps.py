"""The PyTorch side of the throughput benchmark.

Each step waits for its result. tests/test_torch_baseline.py checks that it gives our losses and gradients.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import torch_nets
from pclp_jax.config.settings import Settings
from pclp_jax.data.batches import Batch
from pclp_jax.data.dataset import is_labeled

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True  # XLA tunes its convolutions too.

Run = Callable[[], Any]


def gflop(run: Run) -> float:
    with FlopCounterMode(display=False) as counter:
        run()
    return float(counter.get_total_flops() / 1e9)


def placed(thing: Any, channels_last: bool) -> Any:
    return thing.to(DEVICE, memory_format=torch.channels_last if channels_last else torch.contiguous_format)


def _mixed(module: Any) -> Callable[..., Tensor]:
    """Wraps a module so that on a GPU it runs in bfloat16 and the losses in float32, as ours do."""

    def call(*inputs: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            return module(*inputs).float()

    return call


def asymmetric(logits: Tensor, targets: Tensor) -> Tensor:
    shifted = (logits.sigmoid() - 0.05).clamp(min=0)
    return -(
        targets * functional.logsigmoid(logits) + (1 - targets) * shifted.detach() ** 4 * (-shifted).log1p()
    ).mean()


def _optimizer(*modules: nn.Module) -> Any:
    return torch.optim.AdamW([p for module in modules for p in module.parameters()], 1e-4, fused=True)


def descend(loss: Tensor, optimizer: Any) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _ema_updater(module: nn.Module) -> Run:
    new, old = (
        [t for t in each.state_dict().values() if t.is_floating_point()] for each in (module, copy.deepcopy(module))
    )
    return lambda: torch._foreach_lerp_(old, new, 3e-4)


class _Step:
    """The settings and the batch of one of our steps, as PyTorch takes them. Its labelled rows come first."""

    def __init__(self, settings: Settings, batch: Batch, channels_last: bool, compiled: bool) -> None:
        self.settings, self._channels_last, self._compiled = settings, channels_last, compiled
        self.weak, self.strong = (
            placed(torch.tensor(view).float().permute(0, 3, 1, 2), channels_last) for view in (batch.weak, batch.strong)
        )
        self.labels = torch.tensor(batch.labels[is_labeled(batch.labels)], device=DEVICE)
        self.labeled, self.classes = self.labels.shape

    def callable(self, module: nn.Module) -> Callable[..., Tensor]:
        module = placed(module, self._channels_last)
        return _mixed(torch.compile(module) if self._compiled else module)

    def supervised(self, on_strong: Tensor, on_weak: Tensor) -> Tensor:
        """The loss on the labels, plus the consistency of the other rows, each summed over the classes."""
        given, others = on_strong[: self.labeled, : self.classes], on_strong[self.labeled :, : self.classes]
        targets = on_weak[self.labeled :, : self.classes].detach().sigmoid()
        agreement = functional.binary_cross_entropy_with_logits(others, targets)
        return self.classes * (asymmetric(given, self.labels) + self.settings.pclp.consistency * agreement)


class Adversarial(_Step):
    """PCLP's adversarial step, on two schedules. Each makes one update, and leaves the gradients with the modules."""

    def __init__(self, settings: Settings, batch: Batch, channels_last: bool = True, compiled: bool = False) -> None:
        super().__init__(settings, batch, channels_last, compiled)
        pclp, size, self.codes = settings.pclp, settings.backbone.image_size, self.classes + settings.pclp.latent
        self.encoder = torch_nets.Encoder(settings.backbone.name, self.classes, pclp.latent, pclp.head_width)
        self.generator = torch_nets.Generator(size, self.codes, pclp.width)
        self.discriminator = torch_nets.Discriminator(size, self.codes, pclp.width)
        self.prior = torch_nets.Prior(self.classes).to(DEVICE)
        self._encode, self._generate, self._score = map(
            self.callable, (self.encoder, self.generator, self.discriminator)
        )
        self.optimizers = (
            _optimizer(self.encoder),
            _optimizer(self.generator, self.prior),
            _optimizer(self.discriminator),
        )
        self._update_ema = _ema_updater(self.encoder)

    def encoder_noise(self) -> Tensor:
        return torch.randn(len(self.weak), self.codes, device=DEVICE)

    def prior_noise(self) -> Tensor:
        return torch.randn(len(self.weak), self.codes, device=DEVICE)

    def released(self) -> dict[str, float]:
        """The trunk and G run four times each, and D's gradients are computed and dropped for the other two updates."""
        of_encoder, of_generator, of_discriminator = self.optimizers
        with torch.no_grad():
            real, fake = self._real(self._encode(self.weak)), self._fake()
            self._generate(real[1]), self._fake()
        descend(critic_loss := _discriminator_loss(self._score(*real), self._score(*fake)), of_discriminator)
        with torch.no_grad():
            target = self._encode(self.weak)
        loss = self.supervised(self._encode(self.strong), target)
        descend(loss + self.settings.pclp.weight * self._score(*self._real(self._encode(self.weak))).mean(), of_encoder)
        scores = self._score(*self._fake())
        descend(-(scores.detach().exp().clamp(0.5, 2) * scores).mean(), of_generator)
        self._update_ema()
        return {"loss": float(loss.detach()), "critic_loss": float(critic_loss.detach())}

    def lean(self) -> dict[str, float]:
        """Each network runs once, as in our step."""
        of_encoder, of_generator, of_discriminator = self.optimizers
        on_strong, on_weak = self._encode(torch.cat([self.strong, self.weak])).chunk(2)
        inputs = [torch.cat(both) for both in zip(self._real(on_weak), self._fake(), strict=True)]
        cut = [part.detach().requires_grad_() for part in inputs]
        real, fake = self._score(*cut).chunk(2)
        descend(critic_loss := _discriminator_loss(real, fake), of_discriminator)
        real, fake = real.detach().clamp(-20, 20), fake.detach().clamp(-20, 20)
        factor = torch.cat([-self.settings.pclp.weight / (-real).sigmoid(), -fake.exp().clamp(0.5, 2) / fake.sigmoid()])
        pulled = sum(
            (factor * (part * leaf.grad).flatten(1).sum(dim=1)).sum() for part, leaf in zip(inputs, cut, strict=True)
        )
        of_generator.zero_grad()
        descend((loss := self.supervised(on_strong, on_weak)) + pulled, of_encoder)
        of_generator.step()
        self._update_ema()
        return {"loss": float(loss.detach()), "critic_loss": float(critic_loss.detach())}

    def _real(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = encoded.chunk(2, dim=1)
        return self.weak / 127.5 - 1, mean + (log_variance / 2).exp() * self.encoder_noise()

    def _fake(self) -> tuple[Tensor, Tensor]:
        codes = self.prior(self.prior_noise())
        return self._generate(codes), codes


class Predictor(_Step):
    """The predictor's step, with the (rows, c) soft labels `targets`. The weak view gets no gradient."""

    def __init__(
        self, settings: Settings, batch: Batch, targets: np.ndarray, channels_last: bool = True, compiled: bool = False
    ) -> None:
        super().__init__(settings, batch, channels_last, compiled)
        self.network = torch_nets.Predictor(settings.backbone.name, self.classes)
        self._predict, self._targets = self.callable(self.network), torch.tensor(targets[self.labeled :], device=DEVICE)
        self._optimizer, self._update_ema = _optimizer(self.network), _ema_updater(self.network)

    def step(self) -> dict[str, float]:
        with torch.no_grad():
            on_weak = self._predict(self.weak)
        logits = self._predict(self.strong)
        soft = self.classes * asymmetric(logits[self.labeled :], self._targets)
        descend(loss := self.supervised(logits, on_weak) + self.settings.alpha * soft, self._optimizer)
        self._update_ema()
        return {"loss": float(loss.detach())}


def _discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    return functional.softplus(-real).mean() + functional.softplus(fake).mean()
