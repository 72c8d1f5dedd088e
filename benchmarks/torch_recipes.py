"""Trains `voc:authors` and `voc:paper` in plain PyTorch, to tell a weak recipe from a fault in our version of it.

The size is that of "Table 2 on pixels" in docs/results.md, with the same labelled pictures, batches and views.
The networks, losses, optimiser and schedule are PyTorch's and timm's. There is no adversary and no average of the
weights.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common
from benchmarks.torch_nets import timm_model
from benchmarks.torch_steps import asymmetric, descend
from pclp_jax import _parallel, pipeline
from pclp_jax.backbones.pixels import IMAGENET
from pclp_jax.data import splits
from pclp_jax.data.batches import Batch, Batches
from pclp_jax.data.dataset import Split, is_labeled
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.settings import DataSettings
from pclp_jax.data.sources import Pixels
from pclp_jax.errors import UserError

SIZE, SHARE = 96, 0.1
FEATURES, WIDTH = 2048, 1024
RATE, CONSISTENCY, CUTOUT = 1e-4, 0.1, 0.5
LABELED = 2  # The labelled pictures, which come first in each batch.
FIRST_STAGE, SECOND_STAGE = (6, 0.5), (14, 1.0)  # The unlabelled pictures in a batch, and the epochs.


class AuthorsHead(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.input, self.block_a, self.block_b = (
            nn.Sequential(nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH)) for inputs in (FEATURES, WIDTH, WIDTH)
        )
        self.output = nn.Linear(WIDTH, classes)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.input(x).relu()
        return self.output((hidden + self.block_b(self.block_a(hidden).relu())).relu())


class Classifier(nn.Module):
    """torchvision's first ResNet-50 under a head. It maps pixels (n, H, W, 3) in 0..255 to logits."""

    def __init__(self, head: nn.Module, normalize: bool) -> None:
        super().__init__()
        self.trunk, self.head, self.normalize = timm_model("resnet50.tv_in1k", pretrained=True), head, normalize

    def forward(self, pixels: np.ndarray) -> Tensor:
        x = torch.from_numpy(pixels) / 255
        if self.normalize:
            x = (x - torch.tensor(IMAGENET.mean)) / torch.tensor(IMAGENET.std)
        return self.head(self.trunk(x.permute(0, 3, 1, 2)))

    @torch.no_grad()
    def logits(self, source: Pixels) -> Tensor:
        self.eval()
        blocks = _parallel.blocks(len(source), 32)
        return torch.cat([self(source.plain(np.arange(block.start, block.stop))) for block in blocks])


class Training:
    """One seed's training pictures, and the two recipes. Each recipe yields its network after each stage."""

    def __init__(self, train: Split, seed: int) -> None:
        assert isinstance(train.inputs, Pictures)
        self.source, self.labels = Pixels(train.inputs, SIZE), train.labels
        self.seed, self.classes = seed, train.labels.shape[1]

    def authors(self) -> Iterator[Classifier]:
        network = Classifier(AuthorsHead(self.classes), normalize=False)

        def risk(batch: Batch, on_weak: Tensor, on_strong: Tensor) -> Tensor:
            agreement = cross_entropy(on_strong, on_weak[LABELED:].detach().sigmoid())
            return asymmetric(on_weak[:LABELED], torch.from_numpy(batch.labels[:LABELED])) + CONSISTENCY * agreement

        def two_passes(batch: Batch) -> Tensor:
            return risk(batch, network(batch.weak), network(batch.strong[LABELED:]))

        def one_pass(batch: Batch) -> Tensor:
            logits = network(np.concatenate([batch.weak, batch.strong[LABELED:]]))
            return risk(batch, logits[: len(batch.rows)], logits[len(batch.rows) :])

        yield self._stage(network, two_passes, *FIRST_STAGE, cycle_beta1=True)
        yield self._stage(network, one_pass, *SECOND_STAGE, cycle_beta1=True)

    def paper(self) -> Iterator[Classifier]:
        hidden = [part for inputs in (FEATURES, WIDTH, WIDTH) for part in (nn.Linear(inputs, WIDTH), nn.ReLU())]
        classifier = Classifier(nn.Sequential(*hidden, nn.Linear(WIDTH, self.classes)), normalize=True)

        def on_labels(logits: Tensor, batch: Batch) -> Tensor:
            return cross_entropy(logits[:LABELED], torch.from_numpy(batch.labels[:LABELED]))

        yield self._stage(classifier, lambda batch: on_labels(classifier(batch.strong), batch), *FIRST_STAGE)
        soft_labels = classifier.logits(self.source).sigmoid()
        predictor = Classifier(nn.Linear(FEATURES, self.classes), normalize=True)

        def on_both(batch: Batch) -> Tensor:
            logits = predictor(batch.strong)
            return on_labels(logits, batch) + cross_entropy(logits[LABELED:], soft_labels[batch.rows[LABELED:]])

        yield self._stage(predictor, on_both, *SECOND_STAGE)

    def _stage(
        self,
        network: Classifier,
        loss: Callable[[Batch], Tensor],
        unlabeled_batch: int,
        epochs: float,
        cycle_beta1: bool = False,
    ) -> Classifier:
        given = is_labeled(self.labels)
        streams = (np.flatnonzero(given), LABELED), (np.flatnonzero(~given), unlabeled_batch)
        batches = Batches(self.source, self.labels, streams, self.seed, weak=True, cutout=CUTOUT)
        steps, optimizer = batches.steps(epochs), torch.optim.Adam(network.train().parameters(), RATE, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, RATE, total_steps=steps, pct_start=0.2, cycle_momentum=cycle_beta1
        )
        for step in range(steps):
            descend(loss(batches.at(step)), optimizer)
            schedule.step()
        return network


def main(flags: argparse.Namespace) -> None:
    """Prints the test mAP of each recipe after each stage."""
    data = DataSettings(path=flags.data, labeled_fraction=SHARE)
    whole, lines = pipeline.read(data), []
    for recipe in flags.recipes:
        scores = []
        for seed in flags.seeds:
            torch.manual_seed(seed)
            dataset = splits.divide(whole, data, seed)
            if not (dataset.test and isinstance(dataset.test.inputs, Pictures)):
                raise UserError(f"{flags.data} has no test pictures.")
            test = Pixels(dataset.test.inputs, SIZE)
            stages = getattr(Training(dataset.train, seed), recipe)()
            scores.append([common.mean_ap(dataset.test.labels, network.logits(test).numpy()) for network in stages])
            print(f"{recipe}, seed {seed}: {np.round(scores[-1], 1)}", file=sys.stderr)
        lines.append([recipe, *(common.mean_and_deviation(stage) for stage in zip(*scores, strict=True))])
    print(common.table(["Recipe in PyTorch", "mAP after the first stage", "After the second"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a VOC folder")
    parser.add_argument("--recipes", nargs="+", choices=("authors", "paper"), default=("authors", "paper"))
    parser.add_argument("--seeds", type=common.listed(int), default=[1, 2, 3])
    common.run(parser, main)
