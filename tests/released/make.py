"""Writes the files that later versions must open. Run it once for a new format, with the code that is released:

    python tests/released/make.py tests/released/formatN [CASE ...]

Each case is a zip of `model`, the finished model; `expected.npy`, its probabilities; and, where the case names a
stage, `run`, a workdir that was stopped one epoch before that stage's end. An existing zip is never written again.
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import safetensors.numpy
from PIL import Image

import pclp_jax
from pclp_jax import main
from pclp_jax.training import loop
from tests import support, tiny_backbones

TABLE = {"data.path": "table.npz", "data.labeled_fraction": 0.3}
PICTURES = {"data.path": "pictures", "data.labels": "pictures/tags.csv"}
TINY = {**PICTURES, "backbone": {"name": "tiny", "image_size": 32, "weights": "tiny.safetensors"}}
SIGLIP = {"name": "siglip", "second": "siglip", "image_size": 32}
PIXELS = {**TINY, "backbone.frozen": False, "pclp.labeled_batch": 4, "pclp.unlabeled_batch": 4, "train.epochs": 0}
SELECTING = {"train.select": "mAP", "data.val_fraction": 0.2, "train.accumulate": 2}

# The settings of each case, and the stage in which it is stopped.
CASES = {
    "pclp_adversarial": ({**TABLE, "method": "pclp"}, "adversarial"),
    "pclp_no_prior": ({**TABLE, "method": "pclp", "prior": "none"}, "adversarial"),
    "pclp_predictor": ({**TABLE, "method": "pclp"}, "predictor"),
    "pclp_pixels": ({**PIXELS, "method": "pclp", "train.warmup_epochs": 0}, "adversarial"),
    "pard": ({**TABLE, "method": "pard"}, "pard"),
    **{
        method: ({**TABLE, "method": method}, "train")
        for method in ("adsh", "d2l", "dicap", "drml", "freematch", "ll_cp")
    },
    **{method: ({**TABLE, "method": method, f"{method}.epochs": 3}, "*") for method in ("pml_md", "upml_hl")},
    "selecting": ({**TABLE, "method": "asl", **SELECTING}, "warmup"),
    "particle_vls": ({**TABLE, "method": "particle_vls"}, None),
    "pclp_direct_pictures": ({**TINY, "method": "pclp_direct", "backbone.image_size": 64}, None),
    "linked": ({**TABLE, "data.path": "linked.npz", "method": "ridge", "rules": "a excludes b"}, None),
    "tagger": ({**PICTURES, "method": "tagger", "backbone": SIGLIP}, None),
    "pclp_direct_table": ({**TABLE, "method": "pclp_direct"}, None),
}


def write_pictures(folder: Path) -> list[Path]:
    """Noise, with a red corner, a green one, both or neither. The last third has no labels."""
    rng, lines, paths = np.random.default_rng(0), ["file,red,green"], []
    folder.mkdir()
    for number in range(24):
        red, green = number % 2, number // 2 % 2
        pixels = rng.integers(64, 192, (8, 8, 3), np.uint8)
        pixels[:4, :4, 0], pixels[4:, 4:, 1] = 255 * red, 255 * green
        paths.append(folder / f"{number:02}.bmp")  # No compression, so every Pillow writes the same bytes.
        Image.fromarray(pixels).save(paths[-1])
        lines += [f"{paths[-1].name},{red},{green}"] * (number < 16)
    (folder / "tags.csv").write_text("\n".join(lines))
    return paths


def write_data(name: str) -> tuple[Any, np.ndarray | None]:
    """Writes the case's data in the working directory. Gives the rows of `expected.npy`, and their known labels."""
    path, table = CASES[name][0]["data.path"], support.table()
    if path == "pictures":
        return write_pictures(Path(path))[:4], None
    if path == "table.npz":
        support.write_table(Path(path))
        return table.test.inputs.matrix[:8], None
    # The features tell nothing of c and d, which agree, so the prior has something to learn.
    for split in (table.train, table.test):
        split.labels[:, 2:] = np.random.default_rng(0).random((len(split), 1)) < 0.5
        split.labels[:, 1] *= 1 - split.labels[:, 0]
    support.write_table(Path(path), table)
    return table.test.inputs.matrix[:8], np.where(np.arange(4) == 2, table.test.labels[:8], np.nan)


def write_weights(path: Path) -> None:
    """Each array keeps its signs and its mean size, so that it packs small."""
    arrays = safetensors.numpy.load_file(support.write_tiny_weights(path))
    safetensors.numpy.save_file({name: np.sign(array) * np.abs(array).mean() for name, array in arrays.items()}, path)


def train(settings: dict, workdir: str) -> int:
    with contextlib.redirect_stdout(io.StringIO()):
        return main.main(["--config=fast", f"--workdir={workdir}", *support.flags(support.QUICK | settings)])


def train_and_stop(settings: dict, stage_name: str) -> None:
    log = loop._StageRun._log

    def log_or_stop(progress, epoch_ended):
        loss, stage = log(progress, epoch_ended), progress.stage
        if stage_name in (stage.name, "*") and progress.step == stage.batches.steps(stage.epochs - 1):
            if "backbone" in settings:  # Only the names and shapes are tested, and zeros take no room.
                progress.state = jax.tree.map(lambda array: 0 * array if array.ndim else array, progress.state)
            progress._save()
            raise KeyboardInterrupt
        return loss

    with mock.patch.object(loop._StageRun, "_log", log_or_stop):
        assert train(settings, "case/run") == 130
    about = Path("case/run/config.json")
    about.write_text(about.read_text().replace(json.dumps(f"{Path.cwd()}/")[1:-1], ""))


def make(name: str, archive: Path) -> None:
    settings, stage = CASES[name]
    rows = write_data(name)
    tiny_backbones.write_siglip(Path("siglip"))
    write_weights(Path("tiny.safetensors"))
    assert train(settings, "whole") == 0
    shutil.copytree("whole/model", "case/model")
    np.save("case/expected.npy", pclp_jax.load("case/model").predict_proba(*rows))
    if stage:
        train_and_stop(settings, stage)
        if "backbone" in settings:
            shutil.copy("tiny.safetensors", "case")
    shutil.make_archive(str(archive.with_suffix("")), "zip", "case")


if __name__ == "__main__":
    for case in sys.argv[2:] or CASES:
        if not (target := Path(sys.argv[1], f"{case}.zip").resolve()).exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                make(case, target)
            print(target.name)
