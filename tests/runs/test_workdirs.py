"""Which folder a command means, across upgrades too, and that nothing typed into it is lost."""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sklearn.datasets

from pclp_jax import config, config_files
from pclp_jax.cli.overrides import parse_command
from pclp_jax.errors import UserError
from pclp_jax.runs import identity, workdir
from tests.support import ROOT, fit, flags, pclp, read_csv, table, write, write_table

RELEASED = json.loads((ROOT / "tests/released/format1/run/config.json").read_text())
RIDGE = ("--config=fast", "--config.method=ridge", "--config.data.path=t.npz")
RELEASED_DIVISION = "89869600fd376a1d36cae06ba875bd9e1eab27e2ffb3e125ed30e97fe9f65638"
"""The fingerprint that the release recorded for 60 rows, of which it set aside a quarter twice."""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def default(name, **overrides):
    return parse_command(name, overrides).default_workdir().as_posix()


def begin_as_released(folder, changes):
    """A workdir of the first release: its keys alone, and no record of the command."""
    flat = dict(config.flatten(RELEASED["config"])) | changes
    nested = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    write(Path(folder, "config.json"), json.dumps({**RELEASED, "config": nested}))
    Path(folder, "checkpoints").mkdir()


# What the first release's `fast` gave the keys that the stored run had changed.
AS_FAST = {
    "method": "pclp_direct",
    "data.labeled_fraction": 1.0,
    "data.path": "",
    "pard.epochs": 15,
    "pclp.epochs": 4.0,
    "pclp.head_width": 128,
    "pclp.width": 32,
    "train.checkpoint_seconds": 300.0,
    "train.epochs": 6,
    "train.folds": 3,
    "train.warmup_epochs": 5,
}


def change_shipped(monkeypatch, changes):
    load = config_files.load
    monkeypatch.setattr(config_files, "load", lambda name: config.updated(load(name), changes))


def test_the_name_is_fixed_and_survives_a_new_key(monkeypatch):
    assert default("fast", **{"data.path": "photos"}) == "runs/fast-ca0a8669"

    @dataclasses.dataclass(frozen=True)
    class Later(config.TrainSettings):
        new_key: int = 0

    monkeypatch.setattr(config, "TrainSettings", Later)
    assert default("fast", **{"data.path": "photos", "data.workers": 3}) == "runs/fast-ca0a8669"
    assert default("fast", **{"data.path": "photos", "train.new_key": 1}) != "runs/fast-ca0a8669"


def test_a_released_run_is_found_by_its_settings_and_by_its_config_json():
    begin_as_released("runs/fast-0123abcd", AS_FAST)
    assert default("fast") == default("runs/fast-0123abcd/config.json") == "runs/fast-0123abcd"
    assert default("fast", seed=2) != "runs/fast-0123abcd"
    assert default("runs/fast-0123abcd/config.json", seed=2).startswith("runs/config-")
    shutil.copy("runs/fast-0123abcd/config.json", ".")
    assert default("config.json").startswith("runs/config-")


def test_a_changed_shipped_config_is_announced(monkeypatch, caplog):
    begin_as_released("runs/fast-0123abcd", AS_FAST)
    change_shipped(monkeypatch, {"alpha": 0.5})
    assert default("fast", seed=2) != "runs/fast-0123abcd"
    assert not caplog.text
    assert default("fast") != "runs/fast-0123abcd"
    assert all(words in caplog.text for words in ("alpha: 1.0 -> 0.5", f"--config={Path('runs/fast-0123abcd')}"))


def test_a_run_that_recorded_its_command_is_named_only_to_that_command(monkeypatch, capsys, caplog):
    write_table("t.npz")
    pclp(capsys, *RIDGE, "--config.alpha=0.5")
    (run,) = Path("runs").iterdir()
    typed = {"method": "ridge", "data.path": "t.npz"}
    change_shipped(monkeypatch, {"seed": 2})
    assert default("fast", **typed) != run.as_posix()
    assert "starts anew" not in caplog.text
    assert default("fast", **typed, alpha=0.5) != run.as_posix()
    assert f"This command began {run}" in caplog.text


def test_a_run_that_began_with_other_defaults_keeps_its_folder(caplog):
    taken = default("fast")
    begin_as_released(taken, AS_FAST | {"alpha": 0.5})
    assert default("fast") != taken
    assert "alpha: 0.5 -> 1.0" in caplog.text
    assert default("fast", alpha=0.5) == taken


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_released_run_is_found_in_a_project_that_lies_elsewhere(relocate, tmp_path, monkeypatch):
    for name in ("first/t.npz", "first/other/t.npz"):
        write(Path(name), "")
    begin_as_released("first/runs/fast-0123abcd", AS_FAST | {"data.path": str(Path("first/t.npz").resolve())})
    relocate("first", "second")
    monkeypatch.chdir("second")
    assert default("fast", **{"data.path": "t.npz"}) == "runs/fast-0123abcd"
    assert default("fast", **{"data.path": "other/t.npz"}) != "runs/fast-0123abcd"


def test_a_released_run_on_other_data_of_the_same_name_is_not_taken():
    write(Path("t.npz"), "")
    begin_as_released("runs/fast-0123abcd", AS_FAST | {"data.path": str(write(Path("other/t.npz"), "").resolve())})
    assert default("fast", **{"data.path": "t.npz"}) != "runs/fast-0123abcd"


def test_a_released_run_in_a_given_workdir_is_refused_with_the_likely_cause(capsys):
    begin_as_released(
        "run", AS_FAST | {"method": "ridge", "data.path": str(write_table(Path("t.npz").resolve())), "alpha": 0.5}
    )
    message = pclp(capsys, *RIDGE, "--workdir=run", status=2)
    assert all(words in message for words in ("alpha: 0.5 -> 1.0", "shipped config may have changed"))


def test_after_an_upgrade_only_a_run_with_nothing_to_resume_is_refitted(monkeypatch, capsys, caplog):
    write_table("t.npz")
    pclp(capsys, *RIDGE, "--workdir=run")
    assert "seed: 1 -> 2" in pclp(capsys, *RIDGE, "--workdir=run", "--config.seed=2", status=2)
    change_shipped(monkeypatch, {"alpha": 0.5})
    Path("run/checkpoints").mkdir()
    assert "shipped config has changed" in pclp(capsys, *RIDGE, "--workdir=run", status=2)
    Path("run/checkpoints").rmdir()
    pclp(capsys, *RIDGE, "--workdir=run")
    assert "alpha: 1.0 -> 0.5" in caplog.text


def test_a_released_run_on_a_zero_based_libsvm_file_keeps_its_order_of_features(capsys):
    rows = table(rows=40).train
    sklearn.datasets.dump_svmlight_file(rows.inputs.matrix, rows.labels, "t.svm", multilabel=True, zero_based=True)
    arguments = [*RIDGE, "--config.data.path=t.svm", "--workdir=run"]
    pclp(capsys, *arguments, "--config.data.index_base=zero_last")
    record = json.loads(Path("run/config.json").read_text())
    del record["layouts"], record["command"], record["config"]["data"]["index_base"]
    write(Path("run/config.json"), json.dumps(record))
    Path("run/checkpoints").mkdir()
    for _ in range(2):
        pclp(capsys, *arguments)
        assert json.loads(Path("run/config.json").read_text())["data"] == record["data"]


def test_a_released_run_with_checkpoints_keeps_its_division_of_the_rows(capsys):
    rows = table(rows=60).train
    np.savez("t.npz", X=rows.inputs.matrix, Y=rows.labels)
    arguments = [*RIDGE, "--config.data.test_fraction=0.25", "--config.data.val_fraction=0.25", "--workdir=run"]
    pclp(capsys, *arguments)
    record = json.loads(Path("run/config.json").read_text())
    assert record.pop("split") == "stratified"
    assert record["data"] != RELEASED_DIVISION
    write(Path("run/config.json"), json.dumps(record | {"data": RELEASED_DIVISION}))
    Path("run/checkpoints").mkdir()
    for _ in range(2):
        pclp(capsys, *arguments)
        assert json.loads(Path("run/config.json").read_text())["data"] == RELEASED_DIVISION


def test_a_start_that_failed_does_not_bind_its_workdir(capsys):
    write_table("t.npz")
    assert "validation rows" in pclp(capsys, *RIDGE, "--workdir=run", "--config.train.select=mAP", status=2)
    assert Path("run/config.json").exists()
    assert pclp(capsys, *RIDGE, "--workdir=run")["test"]["mAP"] > 90


@pytest.mark.parametrize("text", ['{"format": 1}', '{"format": 1, "config": {"seed": 1}, "versions": {}}', "[]"])
def test_another_programs_config_json_is_not_replaced(text):
    theirs = write(Path("run/config.json"), text)
    with (
        pytest.raises(UserError, match="not written by pclp-jax"),
        workdir.locked(Path("run"), config.resolve(config.base())),
    ):
        pass
    assert [path.read_text() for path in Path("run").iterdir()] == [theirs.read_text()] == [text]


def test_a_renamed_longer_table_joins_its_workdir_and_another_does_not(capsys):
    write_table("t.npz", table(rows=40))
    pclp(capsys, *RIDGE, "--workdir=run")
    write_table("more.npz", table(rows=80))
    results = pclp(capsys, *RIDGE, "--config.data.path=more.npz", "--workdir=run")
    assert [each["labeled"] for each in results["estimate"]["history"]] == [40, 80]
    write_table("other.npz", dataclasses.replace(table(), classes=tuple("wxyz")))
    assert "data.path" in pclp(capsys, *RIDGE, "--config.data.path=other.npz", "--workdir=run", status=2)


def answer(path, answers):
    """Types into the first rows of a list's last column. Gives those rows."""
    head, *lines = Path(path).read_text().splitlines()
    lines[: len(answers)] = [line + text for line, text in zip(lines, answers, strict=False)]
    write(Path(path), "\n".join([head, *lines]))
    return read_csv(path)[: len(answers)]


def test_what_is_typed_into_a_runs_tables_is_kept_and_its_answers_are_learned(capsys, caplog):
    dataset = table()
    dataset.train.labels[60:] = np.nan
    wrong = int(np.argmax(dataset.train.inputs.matrix[:60, 0]))
    dataset.train.labels[wrong, 0] = 0
    write_table("t.npz", dataset)
    before = pclp(capsys, *RIDGE)["data"]
    (run,) = Path("runs").iterdir()

    asked = answer(run / "label_next.csv", ["b;d", "none"])
    (doubted,) = answer(run / "likely_mistakes.csv", ["yes"])
    assert (doubted["row"], doubted["class"]) == (str(wrong), "a")
    answer(run / "pseudo_labels.csv", [";my note"])
    typed = {path.read_bytes() for path in run.glob("*.csv") if path.name != "all_labels.csv"}
    gains = {"a": 1, "b": 1, "c": 0, "d": 1}
    for _ in range(2):
        after = pclp(capsys, *RIDGE)["data"]
        assert after["labeled"] == 62
        assert {name: count - before["positives"][name] for name, count in after["positives"].items()} == gains
        assert {path.read_bytes() for path in (run / "edited").iterdir()} == typed
    assert not {row["row"] for row in asked} & {row["row"] for row in read_csv(run / "label_next.csv")}
    assert pclp(capsys, "check", *RIDGE, f"--workdir={run}") == after
    assert pclp(capsys, *RIDGE, "--config.seed=2")["data"] == after


def test_a_label_that_was_checked_is_not_listed_again(capsys):
    dataset = table()
    dataset.train.labels[np.argmax(dataset.train.inputs.matrix[:, 0]), 0] = 0
    write_table("t.npz", dataset)
    before = pclp(capsys, *RIDGE, "--workdir=run")["data"]
    (checked,) = answer("run/likely_mistakes.csv", ["no"])
    assert pclp(capsys, *RIDGE, "--workdir=run", "--config.data.labels=run/likely_mistakes.csv")["data"] == before
    assert checked["row"] not in [row["row"] for row in read_csv("run/likely_mistakes.csv") if row["class"] == "a"]


def test_a_label_that_was_checked_in_a_list_saved_in_a_code_page_is_not_listed_again(capsys):
    dataset = dataclasses.replace(table(), classes=("кошка", "b", "c", "d"))
    dataset.train.labels[np.argmax(dataset.train.inputs.matrix[:, 0]), 0] = 0
    write_table("t.npz", dataset)
    command, listed = [*RIDGE, "--workdir=run", "--config.data.encoding=cp1251"], Path("run/likely_mistakes.csv")
    pclp(capsys, *command)
    listed.write_text(listed.read_text("utf-8-sig"))
    (checked,) = answer(listed, ["no"])
    listed.write_bytes(listed.read_text().encode("cp1251"))
    pclp(capsys, *command)
    rows = csv.DictReader(listed.read_text("utf-8-sig").splitlines())
    assert checked["row"] not in [row["row"] for row in rows if row["class"] == "кошка"]


def test_a_word_is_not_taken_for_a_folder_of_that_name():
    words = {"pclp.guide": "pclp_direct", "backbone.weights": "random", "backbone.name": "tiny"}
    for word in words.values():
        Path(word).mkdir()
    assert words.items() <= identity.flat_config(config.updated(config.base(), words)).items()


def test_a_guide_may_move_and_a_refitted_one_is_pointed_out(capsys, caplog):
    changes = {"data.path": write_table("t.npz"), "data.labeled_fraction": 0, "method": "pclp", "pclp.epochs": 0}
    changes |= {"train.epochs": 0, "train.warmup_epochs": 0}
    command = ["--config=fast", *flags(changes), "--workdir=run"]
    fit(table(), method="ridge")[0].model.save("first")
    scores = pclp(capsys, *command, "--config.pclp.guide=first")["test"]
    Path("first").rename("moved")
    assert pclp(capsys, *command, "--config.pclp.guide=moved")["test"] == scores
    assert "has changed" not in caplog.text

    fit(table(seed=1), method="ridge")[0].model.save("moved")
    for _ in range(2):
        caplog.clear()
        assert pclp(capsys, *command, "--config.pclp.guide=moved")["test"] == scores
        assert "pclp.guide has changed" in caplog.text
