"""How many pictures that were saved again or resized are known as copies, and how many others are taken for copies."""

import argparse
import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common
from pclp_jax.data import decoding, discovery
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Split
from pclp_jax.data.pictures import Pictures

# The scale and the JPEG quality of each kind of copy.
KINDS = {"Quality 30": (1.0, 30), "Half the size": (0.5, 75), "0.3 of the size": (0.3, 60), "Twice the size": (2.0, 80)}


def fingerprints(files: list[bytes]) -> Fingerprints:
    return Fingerprints.of(Split([""] * len(files), Pictures.coerce(files), np.zeros((len(files), 0))))


def copy_of(data: bytes, scale: float, quality: int) -> bytes:
    image, saved = decoding.decode(data), io.BytesIO()
    size = round(scale * image.width), round(scale * image.height)
    image.resize(size, Image.Resampling.BICUBIC).save(saved, "JPEG", quality=quality)
    return saved.getvalue()


def line(folder: Path, copied: int) -> list[str]:
    files = [(folder / name).read_bytes() for name in discovery.find_pictures(folder)]
    originals = fingerprints(files)
    groups, rows = originals.groups(), np.random.default_rng(0).permutation(len(files))[:copied]
    shares = []
    for scale, quality in KINDS.values():
        found = originals.find(fingerprints([copy_of(files[row], scale, quality) for row in rows]))
        shares.append(f"{np.mean((found >= 0) & (groups[found] == groups[rows])):.1%}")
    return [folder.name, str(len(files)), str(len(files) - groups.max() - 1), *shares]


def main(flags: argparse.Namespace) -> None:
    lines = [line(folder, flags.copied) for folder in flags.data]
    print(common.table(["Set", "Pictures", "Joined to another", *KINDS], lines), end="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, nargs="+", required=True, help="folders of pictures")
    parser.add_argument("--copied", type=int, default=200, help="how many pictures of each folder are copied")
    common.run(parser, main)
