"""What a command prints at a terminal, in place of its JSON."""

import json
import shlex
import sys

import numpy as np
import pytest

from pclp_jax import main
from pclp_jax.diagnostics import doctor
from tests.support import pclp, read_csv, table, write_table

RUN = ("--config=fast", "--data=t.npz", "--method=ridge", "--workdir=my run; $HOME")


@pytest.fixture
def at_terminal(tmp_path, monkeypatch, capsys):
    """Gives a function that runs a command with a terminal for its output, and returns the lines."""
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "t.npz")

    def run(*arguments, status=0):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            assert main.main(arguments) == status
        return capsys.readouterr().out.splitlines()

    return run


def test_a_run_ends_with_its_score_its_outputs_and_a_command_that_works(at_terminal, tmp_path):
    lines = at_terminal(*RUN)
    results = json.loads((tmp_path / "my run; $HOME/results.json").read_text())
    assert len(lines) <= 5
    assert lines[0] == f"mAP on 200 test examples: {results['test']['mAP']:.1f}."
    assert "my run; $HOME/report.html" in lines[1]

    program, *arguments = shlex.split(lines[-1].replace("NEW", "t.npz"))
    assert program == "pclp"
    assert at_terminal(*arguments) == [
        f"Examples tagged: {len(read_csv('tags.csv'))}.",
        "The tags are in tags.csv.",
    ]


def test_a_run_with_no_test_rows_gives_its_cross_validation_and_its_cleaned_labels(at_terminal, tmp_path):
    rows = table().train
    np.savez("rows.npz", X=rows.inputs.matrix, Y=rows.labels)
    lines = at_terminal("--config=pard", "--data=rows.npz", "--workdir=run")
    score = json.loads((tmp_path / "run/results.json").read_text())["cross_validation"]["mAP"]
    assert lines[0] == f"Cross-validated mAP against the given labels: {score:.1f}."
    assert "run/cleaned_labels.csv" in lines[-2]


def test_a_run_names_the_lists_that_have_something_to_answer(at_terminal):
    lines = at_terminal(
        "--config=fast", "--data=t.npz", "--method=ridge", "--config.data.labeled_fraction=0.2", "--workdir=run"
    )
    assert f"label_next.csv ({len(read_csv('run/label_next.csv'))} rows)" in lines[2]
    assert "missing_tags.csv" not in lines[2]


def test_the_flag_json_gives_a_terminal_what_a_pipe_gets(at_terminal, capsys):
    piped = pclp(capsys, "check", *RUN)
    assert json.loads("".join(at_terminal("check", *RUN, "--json"))) == piped
    assert json.loads("".join(at_terminal(*RUN, "--json")))["data"] == piped


def test_each_summary_has_the_figures_of_its_json(at_terminal, capsys):
    counts = pclp(capsys, *RUN)["data"]
    model = "--model=my run; $HOME"
    checked = at_terminal("check", *RUN)
    assert checked[0] == "Examples: 400 labelled, 0 unlabelled, 200 to test on."
    assert f"b ({counts['positives']['b']})" in checked[1]
    scores = pclp(capsys, "evaluate", model, "--input=t.npz")
    assert (
        f"mAP {scores['mAP']:.1f}, macro F1 {scores['macro_f1']:.1f}"
        in at_terminal("evaluate", model, "--input=t.npz")[0]
    )
    assert "m.onnx" in at_terminal("export", model, "--output=m.onnx")[0]
    assert pclp(capsys, "cache")["folder"] in at_terminal("cache")[0]
    compared = at_terminal("compare", "--data=t.npz", "--methods=ridge", "--seeds=1,2", "--output=out")
    assert compared[0] == "Runs: 2 finished, 0 failed, 0 still to make."


def test_the_doctor_names_the_check_that_failed(at_terminal, monkeypatch):
    checks = {"finite": {"ok": True}, "resumes": {"ok": False}}
    step = {"step_seconds": 0.5, "rows": 8, "image_size": 32, "compile_seconds": 9.0, "checks": checks}
    monkeypatch.setattr(doctor, "run", lambda: {"ok": False, "devices": ["cpu: cpu"], "steps": {"predictor": step}})
    assert [line for line in at_terminal("doctor", status=1) if "FAILED" in line] == ["It FAILED the check resumes."]
