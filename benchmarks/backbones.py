"""Published backbones against PyTorch: the largest difference in each kind of feature. It downloads 3.4 GB.

python benchmarks/backbones.py --pictures FOLDER [--models google/vit-base-patch16-224,...]
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, torch_backbones
from pclp_jax.backbones import catalog
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.data import decoding, discovery
from pclp_jax.encoders import text_tower
from pclp_jax.encoders.extractor import Extractor, compiled

TOLERANCE = 1e-3
PICTURES = 2
MODELS = (
    *("resnet18", "resnet50", "dinov2_small", "siglip2_base"),
    *("microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-base", "google/siglip-base-patch16-224"),
)
TEXTS = ("A photo of a dog.", "potted_plant", "l'été à la plage")


def differences(backbone: Backbone, paths: list[Path]) -> Iterator[tuple[str, float]]:
    """Yields each kind of feature that PyTorch can give, with its largest absolute difference from ours."""
    checkpoint, size = backbone.checkpoint, backbone.preprocessing.size
    catalog.lookup(backbone.source)  # This fetches the JSON files, which a shipped backbone does without.
    folder = checkpoint.weight_files()[0].parent

    extractor = Extractor(backbone, backbone.pretrained_variables(), size)
    pixels = np.stack([extractor.pixels(path.read_bytes()) for path in paths])
    ours = compiled(backbone)(extractor.variables, pixels)
    yield "vector", np.abs(ours.vector - torch_backbones.vectors(folder, paths, size)).max()
    if not (tower := text_tower.TextTower.of(backbone)):
        return
    quadrants, windows = torch_backbones.siglip_regions(folder, paths, size)
    yield "quadrants", np.abs(ours.quadrants - quadrants).max()
    yield "windows", np.abs(ours.patches - windows).max()
    vectors = tower.embed(TEXTS)
    tokens = torch_backbones.tokens(folder, [text_tower.canonical(each) for each in TEXTS])
    yield "texts", np.abs(vectors - torch_backbones.text_vectors(folder, tokens)).max()


def main(flags: argparse.Namespace) -> None:
    worst = 0.0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PCLP_CACHE"] = scratch  # Texts must be computed, not read.
        # As PNG, since we decode a large JPEG at a reduced scale, and PyTorch's side would get other pixels.
        paths = [Path(scratch, f"{number}.png") for number in range(PICTURES)]
        for path, name in zip(paths, discovery.find_pictures(flags.pictures)[:PICTURES], strict=True):
            decoding.decode((flags.pictures / name).read_bytes()).save(path)
        print(common.table(["Model", "Largest difference"], []), end="")
        for name in flags.models:
            found = dict(differences(catalog.lookup(name), paths))
            print(f"| {name} | {', '.join(f'{kind} {value:.0e}' for kind, value in found.items())} |", flush=True)
            worst = np.max([worst, *found.values()])
    if not worst <= TOLERANCE:
        sys.exit(f"A difference is above {TOLERANCE}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of two or more photographs")
    parser.add_argument(
        "--models", type=common.listed(str), default=MODELS, help="the models, as values of backbone.name"
    )
    common.run(parser, main)
