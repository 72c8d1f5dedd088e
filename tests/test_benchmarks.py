"""Tests that the benchmarks work. How fast anything is has no place here."""

import json

import numpy as np
import pytest
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import accuracy, partial_labels, step_throughput
from pclp_jax.errors import UserError
from tests.support import table, write_table


def test_the_accuracy_grid_resumes_and_refuses_another_protocol(tmp_path, monkeypatch):
    arguments = [f"--data={write_table(tmp_path / 't.npz')}", f"--output={tmp_path}", "--shares=0.3", "--seeds=1,2"]
    arguments += ["--methods", "ridge", "pclp_direct:prior=none"]
    accuracy.main(accuracy.parser().parse_args(arguments))
    scores = [
        run["mAP"]
        for name, run in json.loads((tmp_path / "results.json").read_text())["runs"].items()
        if "ridge" in name
    ]
    assert (
        f"| `ridge` | {np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f} |" in (tmp_path / "methods.md").read_text()
    )
    assert (tmp_path / "methods.png").exists()

    monkeypatch.setattr(accuracy.pipeline, "train", None)
    accuracy.main(accuracy.parser().parse_args(arguments))
    with pytest.raises(UserError, match="another alpha"):
        accuracy.main(accuracy.parser().parse_args([*arguments, "--set=alpha=0.5"]))


def test_a_table_and_its_plot_show_one_deviation_and_name_it(tmp_path, monkeypatch):
    bars, cells = [], {"ridge": [[{"mAP": value, "seconds": 1} for value in (40, 48)]]}
    monkeypatch.setattr(Axes, "errorbar", lambda axes, x, y, yerr, **_: bars.extend([*yerr, axes.get_xlabel()]))
    monkeypatch.setattr(Figure, "legend", lambda *_, **__: None)
    accuracy.plot(cells, [0.1], tmp_path / "plot.png")
    text = accuracy.markdown(cells, [0.1], "mAP")
    assert "44.0 ± 5.7" in text and bars[0] == pytest.approx(32**0.5)
    assert "sample standard deviation" in text and "sample standard deviation" in bars[1]


def test_synthetic_candidates_hold_the_truth_and_the_right_number_more():
    rows = partial_labels.with_candidates(table().train, 150, 0)
    assert (rows.labels >= rows.truth).all()
    assert dict(zip(rows.truth.sum(axis=1), rows.labels.sum(axis=1), strict=True)).items() >= {0: 0, 1: 3, 2: 4}.items()


def test_the_candidate_benchmark_has_its_reference_rows(tmp_path):
    np.savez(tmp_path / "t.npz", X=table().train.inputs.matrix, Y=table().train.labels)
    arguments = [f"--data={tmp_path}/t.npz", f"--output={tmp_path}", "--folds=2", "--first=1", "--set=pard.epochs=1"]
    partial_labels.main(partial_labels.parser().parse_args([*arguments, "--methods", "pard", "pml_ni"]))
    assert "| PARD against | pml_ni | candidates | truth |" in (tmp_path / "tables.md").read_text()
    runs = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert runs["t 250% | truth | 0"]["label_f1"] == 100 > runs["t 250% | candidates | 0"]["label_f1"]


def test_the_wilcoxon_verdict_follows_the_metrics_direction():
    cells = {n: {"pard": [{"coverage": 0.1}], "rival": [{"coverage": 0.2 + n / 100}]} for n in range(7)}
    assert partial_labels.wilcoxon(cells, "rival", "coverage") == "win [0.016]"


def test_a_ratio_is_against_the_baselines_best_form():
    rows = {
        "PyTorch, a": {"seconds": 6},
        "PyTorch, b": {"seconds": 4},
        "PyTorch with ours": {"seconds": 1},
        "ours": {"seconds": 2},
    }
    assert step_throughput.ratio(rows, "PyTorch,") == 2
