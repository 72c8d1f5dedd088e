"""Each guide, followed from top to bottom. Only the backbones, the data and the lengths of the runs are made small."""

import contextlib
import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import support, tiny_backbones, tiny_texts
from tests.support import ROOT, pclp, read_csv

GUIDES = ROOT / "docs/guides"
DOCUMENTED_SERVER = "http://127.0.0.1:8000"


class Reader:
    """Follows a guide in the working directory.

    Attributes:
      shrink: gives the flags to add to a `pclp` command, or None for one that another test runs as it stands.
      results: what each command printed, by its first word after `pclp`; a run's is under "train".
      names: the variables of the guide's Python.
    """

    def __init__(self, capsys, servers):
        self._capsys, self._servers, self._address = capsys, servers, ""
        self.shrink, self.results, self.names = lambda words: [], {}, {"__name__": __name__}

    def follow(self, guide, by_hand=None):
        """`by_hand` maps a step's number to a function that does what its prose asks for, after its commands."""
        for step in (GUIDES / guide).read_text().split("\n## "):
            for language, code in re.findall(r"```(bash|python)\n(.*?)```", step, re.DOTALL):
                if language == "bash":
                    for line in code.replace("\\\n", "").splitlines():
                        self._run(shlex.split(line.replace("python -m pclp_jax.main", "pclp"), comments=True))
                elif named := re.match(r"# (\w+\.py)\n", code):
                    Path(named[1]).write_text(code)
                else:
                    exec(code, self.names)
            if action := (by_hand or {}).get(step.partition(".")[0]):
                action()

    def _run(self, words):
        program, *arguments = words
        if program != "pclp":
            arguments = [each.replace(DOCUMENTED_SERVER, self._address) for each in arguments]
            start = {"python": [sys.executable], "curl": ["curl", "--noproxy", "*"]}[program]
            printed = subprocess.run([*start, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout
            self.results.setdefault(program, []).append(printed)
        elif (more := self.shrink(arguments)) is None:
            return
        elif arguments[0] in ("label", "serve"):
            self._start([*arguments, *more, "--no-browser" if arguments[0] == "label" else "--port=0"])
        else:
            command = "train" if arguments[0].startswith("--") else arguments[0]
            self.results.setdefault(command, []).append(pclp(self._capsys, *arguments, *more))

    def _start(self, arguments):
        """Starts a server. The labelling page is stopped again, as its guides say."""
        program = [sys.executable, "-m", "pclp_jax.main", *arguments]
        server = self._servers.enter_context(subprocess.Popen(program, stdout=subprocess.PIPE, text=True))
        self._servers.callback(server.terminate)
        self._address = server.stdout.readline().strip()
        assert self._address.startswith("http://127.0.0.1:")
        if arguments[0] == "label":
            self._servers.close()


@pytest.fixture
def reader(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for folder in ("examples", "configs"):
        shutil.copytree(ROOT / folder, folder)
    with contextlib.ExitStack() as servers:
        yield Reader(capsys, servers)


def with_backbone(flags):
    """Shrinks the commands that choose a backbone."""
    return lambda words: flags if words[0] == "distill" or any("--config=" in word for word in words) else []


@pytest.fixture
def photos(reader, tmp_path):
    Path("photos").mkdir()
    for seed in range(40):
        support.photo(seed).save(f"photos/{seed or 'dog'}.jpg")
    siglip = tiny_backbones.write_siglip(tmp_path / "siglip")
    small = [f"--config.backbone.name={siglip}", "--config.backbone.image_size=16"]
    reader.shrink = lambda words: (
        small if words[0] == "distill" else with_backbone([*small, "--config.backbone.second="])(words)
    )


def colour_tags(path):
    """Made-up tags that a tiny backbone can learn: one for each colour of which a picture has much."""
    return np.array(["dog", "person", "car"])[np.asarray(Image.open(path)).mean(axis=(0, 1)) > 128]


def answer(path, say):
    """Fills in the column `answer` of one of a run's lists, as in a spreadsheet. Returns how many rows it has."""
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        rows = [row | {"answer": say(row)} for row in csv.DictReader(stream)]
    with Path(path).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return len(rows)


def test_every_guide_has_a_test():
    tested = re.findall(r'follow\("(\w+\.md)"', Path(__file__).read_text())
    assert sorted([*tested, "install.md"]) == sorted(path.name for path in GUIDES.iterdir())  # That is in .ci/run.


def test_photos(reader, photos):
    def by_colour(row):
        return ", ".join(colour_tags(Path("photos", row["file"]))) or "none"

    asked = []
    reader.follow("photos.md", {"3": lambda: asked.append(answer("runs/photos/label_next.csv", by_colour))})
    assert [run["data"]["labeled"] for run in reader.results["train"]] == [0, *asked]
    assert reader.results["train"][1]["estimate"]["mAP"] > 0
    table, sidecars = reader.results["predict"]
    assert table["rows"] == 40
    assert sidecars["sidecars"] == len(list(Path("photos").glob("*.jpg.xmp"))) > 0


def test_texts(reader, tmp_path):
    def by_words(row):
        topics = tiny_texts.TOPICS.items()
        return ", ".join(name for name, words in topics if any(word in row["text"] for word in words)) or "none"

    reader.shrink, asked = with_backbone([f"--backbone={tiny_texts.backbone(tmp_path / 'bert')}"]), []
    reader.follow("texts.md", {"3": lambda: asked.append(answer("runs/tickets/label_next.csv", by_words))})
    assert [run["data"]["labeled"] for run in reader.results["train"]] == [0, *asked]
    assert len(read_csv("runs/ticket_tags.csv")) == 60
    assert len(reader.names["flags"]) == 3


def test_noisy_labels(reader):
    reader.follow("noisy_labels.md")
    assert reader.names["after"] < reader.names["before"] / 4
    truth = {row["id"]: row["tags"].split(";") for row in read_csv("runs/tables/clean.csv")}
    slips = {row["id"]: row["tags"].split(";") for row in read_csv("runs/tables/slips.csv")}
    disputed, missing = read_csv("runs/slips/likely_mistakes.csv"), read_csv("runs/keywords/missing_tags.csv")
    assert (
        np.mean([(row["class"] in truth[row["row"]]) != (row["class"] in slips[row["row"]]) for row in disputed]) > 0.7
    )
    assert np.mean([row["class"] in truth[row["row"]] for row in missing]) > 0.7


@pytest.mark.needs("curl")
def test_deploy(reader, photos):
    # Names mean nothing to a backbone with random weights, so some pictures get labels.
    lines = (f"{path.name},{';'.join(colour_tags(path)) or 'none'}" for path in sorted(Path("photos").iterdir())[:30])
    Path("photos/tags.csv").write_text("\n".join(["file,tags", *lines]))
    reader.follow("deploy.md")
    assert [job["rows"] for job in reader.results["predict"]] == [
        40,
        (first := reader.results["predict"][1]["rows"]),
        40 - first,
    ]
    served, health = map(json.loads, reader.results["curl"])
    assert list(served["predictions"][0]["probabilities"]) == ["dog", "person", "car"]
    assert health["status"] == "ok"
    assert "dog.jpg" in reader.results["python"][0]
    assert Path("runs/small/model.json").exists()


def test_reproduce(reader, tmp_path):
    """The recipes run on a table, with no training step. tests/methods trains their stages, on pixels too."""
    small = support.flags({"data.path": support.write_table(tmp_path / "t.npz"), "pclp.epochs": 0, "train.folds": 0})
    small += support.flags({"train.epochs": 0, "train.warmup_epochs": 0})

    def shrink(words):
        if words in (["doctor"], ["--config=demo"]):
            return None
        return [*small, "--seeds=1"] if words[0] == "compare" else [*small, "--config.data.labeled_fraction=0.2"]

    reader.shrink = shrink
    reader.follow("reproduce.md")
    assert [run["test"]["mAP"] > 80 for run in reader.results["train"]] == [True, True]
    assert [counts["finished"] for counts in reader.results["compare"]] == [12, 12, 5]
    assert {"sweep_alpha.png", "co_occurrence.png"} <= {path.name for path in Path("runs/figures/plots").iterdir()}


def test_own_method(reader, monkeypatch):
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    reader.shrink = lambda words: support.flags({"train.epochs": 2, "train.warmup_epochs": 2, "train.folds": 0})
    try:
        reader.follow("own_method.md")
    finally:
        sys.modules.pop("mine", None)
    assert reader.results["train"][0]["test"]["mAP"] > 60  # Chance is 35.
    assert [counts["finished"] for counts in reader.results["compare"]] == [18, 6]
    assert "mine:Confident" in Path("runs/comparison/table.md").read_text()
    assert Path("runs/sweep/plots/sweep_custom.threshold.png").exists()


def test_own_loop(reader):
    reader.follow("own_loop.md")
    assert min(reader.names["supervised_map"], reader.names["pclp_map"]) > 85
