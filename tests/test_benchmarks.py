"""Tests that the benchmarks work. How fast anything is has no place here."""

import functools
import json
import os
import sys

import numpy as np
import pytest

from benchmarks import common, explain, partial_labels, step_throughput, timing
from pclp_jax.errors import UserError
from tests.support import table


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


def test_the_ratios_count_torch_compile_and_the_slowest_backbone():
    def table(**seconds):
        return {name: {"seconds": value} for name, value in seconds.items()}

    adversarial = table(**{"PyTorch, a": 8, "PyTorch with our schedule": 4, "torch.compile": 3}, ours=2)
    features = [table(**{"PyTorch, 1": 6, "ONNX Runtime, 1": onnx}, ours=2) for onnx in (4, 1)]
    found = step_throughput.ratios({"adversarial": [adversarial], "features": features, "predictor": [table(ours=1)]})
    assert found == {"features": 3, "features_onnx": 0.5, "adversarial": 4, "same_schedule": 1.5}


def runs_that_write_their_process(path):
    return {"write": lambda: path.write_text(str(os.getpid()))}, {"write": {"process": os.getpid()}}


def test_a_baseline_is_prepared_and_run_in_one_process_that_is_not_ours(tmp_path):
    with timing.in_own_process(functools.partial(runs_that_write_their_process, tmp_path / "pid")) as (runs, facts):
        runs["write"]()
    assert int((tmp_path / "pid").read_text()) == facts["write"]["process"] != os.getpid()


def test_without_pytorch_our_side_is_timed_and_the_rest_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setattr(step_throughput.jax_steps, "features", lambda *_: lambda: None)
    step_throughput.main(step_throughput.parser().parse_args(["--json", "--parts", "features", "--pictures", "1"]))
    printed = capsys.readouterr()
    assert [list(rows) for rows in json.loads(printed.out)["tables"].values()] == [["ours"]] * 3
    assert "since torch" in printed.err and "pip install '.[torch,onnx]'" in printed.err


def test_a_store_resumes_and_refuses_another_protocol(tmp_path):
    common.Store(tmp_path, {"alpha": 1}).get("run", lambda: {"mAP": 40})
    assert common.Store(tmp_path, {"alpha": 1}).get("run", None) == {"mAP": 40}
    with pytest.raises(UserError, match="another alpha"):
        common.Store(tmp_path, {"alpha": 0.5})


def test_the_pointing_game_has_no_tolerance_and_counts_classes_as_vocs_labels_do(tmp_path):
    def thing(name, difficult, *corners):
        box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
        return f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox>{box}</bndbox></object>"

    things = thing("dog", 0, 151, 1, 200, 50) + thing("cat", 1, 1, 1, 200, 100)
    (tmp_path / "a.xml").write_text(f"<a><size><width>200</width><height>100</height></size>{things}</a>")
    boxes = explain.read_boxes(tmp_path / "a.xml")
    assert {name: each.tolist() for name, each in boxes.items()} == {"dog": [[0.75, 0, 1, 0.5]]}
    assert explain.strongest_point(np.array([[0, 0, 0, 1], [0, 0, 0, 0]])) == (0.875, 0.25)
    hits = [explain.is_hit(point, boxes["dog"]) for point in ((0.875, 0.25), (0.749, 0.25), (0.875, 0.501))]
    assert hits == [True, False, False]
