"""What report.html says, and in what order."""

import re

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score

from pclp_jax.active.advisor import Entry
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table
from pclp_jax.outputs import report
from pclp_jax.readers.rules import read_rules
from tests.support import pclp, table, write_table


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
