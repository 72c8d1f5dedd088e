"""What report.html says, and in what order."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from pclp_jax.active.advisor import Entry
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.data.table import Table
from pclp_jax.outputs import report
from pclp_jax.readers.rules import read_rules
from tests.labelling_support import tiny
from tests.readers.test_shards import PETS, shard
from tests.support import flags, pclp, picture, table, write_table


def test_a_run_shows_its_baseline_and_puts_the_lists_before_the_plots(tmp_path, capsys):
    dataset = table()
    dataset.train.labels[100:] = np.nan
    path = write_table(tmp_path / "t.npz", dataset)
    results = pclp(capsys, "--config=fast", f"--config.data.path={path}", f"--workdir={tmp_path}/run")
    ridge = Ridge().fit(dataset.train.inputs.matrix[:100], dataset.train.labels[:100])
    expected = 100 * average_precision_score(dataset.test.labels, ridge.predict(dataset.test.inputs.matrix))
    assert abs(results["baseline"]["test_mAP"] - expected) < 2

    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert f"<b>{results['baseline']['test_mAP']:.1f}</b>mAP of the labelled-only baseline" in page
    parts = ["Can I stop", "labelling next", "Likely mistakes", "<th>Precision", "Which labels go together"]
    assert re.findall("|".join(parts), page) == parts


def test_tags_with_no_labels_are_said_to_be_unchecked_and_names_stay_text(tmp_path):
    classes, probabilities = ("<script>", "dog"), np.array([[0.9, 0.2], [0.7, 0.8], [0.1, 0.1]])
    train = Split(['"><a', "1", "2"], Table(np.zeros((3, 1))), np.full((3, 2), np.nan))
    results = {"method": "tagger", "data": Dataset(classes, train).summary(), "test": None}
    summary = report.RunSummary(
        classes, train, probabilities, np.full(2, 0.5), None, None, {}, [], results, [Entry(0, 0, 0.9)]
    )
    report.write(tmp_path, summary)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    (notice,) = report.in_brief(results)
    assert notice.startswith("Nothing has checked these tags")
    assert notice in page
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script>", '"><a', "mAP", "Likely mistakes"))


def test_a_guided_run_shows_only_tags_that_the_rules_allow(tmp_path):
    classes, probabilities = ("day", "night"), np.array([[0.55, 0.45], [0.42, 0.58], [0.9, 0.1]])
    train = Split(["0", "1", "2"], Table(np.zeros((3, 1))), np.full((3, 2), np.nan))
    results = {"method": "pclp", "data": Dataset(classes, train).summary(), "test": None}
    rules = read_rules("day excludes night", classes)
    report.write(
        tmp_path,
        report.RunSummary(
            classes, train, probabilities, np.full(2, 0.4), None, None, {}, [], results, constraints=rules
        ),
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall(r"<h3>(\w+)|>row (\d)", page) == [("day", ""), ("", "2"), ("", "0"), ("night", ""), ("", "1")]
    assert ("guide" in page, "class names" in page) == (True, False)


def test_the_page_is_not_suggested_for_pictures_that_are_no_files(tmp_path, capsys, tiny_weights):
    labels = [[0], [1], [0, 1], []] * 3 + [None] * 8
    shard(tmp_path / "data/train-00000-of-00001.parquet", "abcdefghijklmnopqrst", {"labels": [PETS]}, labels=labels)
    changes = {"data.path": tmp_path / "data", **tiny(tiny_weights)}
    results = pclp(capsys, "--config=fast", *flags(changes), f"--workdir={tmp_path}/run")
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "Most worth labelling next" in page
    assert "data:image/jpeg" in page
    assert page.count("pclp label") == 0

    unlabeled = results | {"method": "tagger", "data": {"labeled": 0}}
    assert report.in_brief(unlabeled)[0].endswith("from label_next.csv.")
    assert report.in_brief(unlabeled | {"picture_folder": True})[0].endswith("or with pclp label.")


@pytest.mark.parametrize(("goes_late", "side", "overlays"), [(False, 2, 1), (True, 2, 0), (False, 1, 0)])
@pytest.mark.parametrize("listed", ["mistakes", "missing"])
def test_evidence_is_left_out_where_a_picture_has_gone_or_there_is_no_map(tmp_path, listed, goes_late, side, overlays):
    def explain(pictures):
        if goes_late:
            Path(pictures.paths[0]).unlink()
        pictures.check_readable()
        return np.ones((len(pictures), 1, side, side))

    files = PictureFiles([str(tmp_path / "gone.png"), str(picture(tmp_path / "here.png"))])
    train = Split(["gone.png", "here.png"], files, np.zeros((2, 1)))
    results = {"method": "ridge", "data": Dataset(("dog",), train).summary(), "test": None}
    results["omission"] = {"incomplete": False, "sentences": []}
    summary = report.RunSummary(("dog",), train, np.full((2, 1), 0.9), np.full(1, 0.5), None, None, {}, [], results)
    report.write(
        tmp_path, dataclasses.replace(summary, explain=explain, **{listed: [Entry(0, 0, 0.9), Entry(1, 0, 0.9)]})
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall(r"\w+\.png", page) == ["gone.png", "here.png"]
    assert (page.count("<img"), page.count("The evidence for dog")) == (1 + overlays, overlays)
