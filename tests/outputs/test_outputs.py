"""The files that `predict` and a run write for people and other tools."""

import codecs
import csv
import dataclasses
import json

import numpy as np
import openpyxl
import pytest

import pclp_jax
from pclp_jax import main
from pclp_jax.errors import UserError
from pclp_jax.outputs import tables
from tests.support import flags, pclp, read_csv, table, write, write_table

CLASSES = ("café", "=1+1", "labels", "d")
TITLES = ["café", "=1+1", "labels (tag)", "d"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Rows 0 to 199 are labelled, 200 to 219 lack `d`, and the rest have nothing. `d` equals `café`; both are hard."""
    folder, dataset = tmp_path_factory.mktemp("outputs"), dataclasses.replace(table(), classes=CLASSES)
    for split in (dataset.train, dataset.test):
        split.inputs.matrix[:, 0] -= 2 * split.labels[:, 0]
        split.labels[:, 3] = split.labels[:, 0]
    dataset.train.labels[200:220, 3] = dataset.train.labels[220:] = np.nan
    changes = {"method": "ridge", "data.path": write_table(folder / "t.npz", dataset)}
    assert main.main(["--config=fast", *flags(changes), f"--workdir={folder}/run"]) == 0
    return folder / "run"


@pytest.fixture
def predict(run, capsys):
    def command(*more, status=0):
        return pclp(capsys, "predict", f"--model={run}", f"--input={run.parent}/t.npz", *more, status=status)

    return command


def records(path):
    """A table as dicts, by a reader of its format."""
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path, data_only=True).active.values
    elif path.suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8-sig", newline="") as stream:
            lines = csv.reader(stream, delimiter="," if path.suffix == ".csv" else "\t")
            header, *rows = ([cell.removeprefix("'") for cell in line] for line in lines)
    else:
        text = path.read_text(encoding="utf-8")
        return json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".xlsx", ".jsonl", ".json"])
def test_predict_writes_the_format_that_the_ending_names(ending, run, predict, tmp_path):
    output = tmp_path / f"tags{ending}"
    for _ in range(2):
        predict(f"--output={output}")
    rows, model, x = records(output), pclp_jax.load(run), np.load(run.parent / "t.npz")["X_test"]
    assert list(rows[0]) == ["row", *TITLES, "labels", "as_written"]
    np.testing.assert_allclose([[float(row[name]) for name in TITLES] for row in rows], model.predict_proba(x), 1e-4)
    tags = [[name for name, flag in zip(CLASSES, row, strict=True) if flag] for row in model.predict(x)]
    assert [row["labels"] or [] for row in rows] == [
        each if "json" in ending else ";".join(each) or [] for each in tags
    ]
    assert list(tmp_path.iterdir()) == [output]


def test_only_a_csv_file_with_accents_gets_the_mark_that_excel_needs(tmp_path):
    for name, start in (("plain.jpg", b"file"), ("été.jpg", codecs.BOM_UTF8 + b"file")):
        tables.write(tmp_path / "t.csv", ["file"], [["a.jpg"], [name]])
        assert (tmp_path / "t.csv").read_bytes() == start + f"\r\na.jpg\r\n{name}\r\n".encode()


def test_tables_that_cannot_be_written_are_refused_first(predict, tmp_path):
    assert ".xls files are not written" in predict(f"--output={tmp_path}/tags.xls", status=2)
    assert "no picture files" in predict("--xmp", status=2)
    with pytest.raises(UserError, match="a worksheet holds"):
        tables.check(tmp_path / "t.xlsx", 2**20, 3)


@pytest.mark.parametrize("text", ["file,split,labels\na.jpg,train,cat\n", "file,cat,labels\na.jpg,1,cat\n", "é\0"])
def test_a_persons_table_is_not_replaced(text, predict, tmp_path):
    mine = write(tmp_path / "mine.csv", text, "cp1252")
    assert "not replaced" in predict(f"--output={mine}", status=2)
    assert mine.read_text("cp1252") == text


def test_a_corrected_prediction_is_never_lost(predict, tmp_path):
    predict(f"--output={tmp_path}/out.csv")
    corrected = (tmp_path / "out.csv").read_bytes().rstrip() + b";mine\r\n"
    for name in ("out.csv", "copy.csv"):
        (tmp_path / name).write_bytes(corrected)
    assert "has changed" in predict(f"--output={tmp_path}/out.csv", status=2)
    predict(f"--output={tmp_path}/copy.csv")  # Of which there is no record, as of the first release's.
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "copy.csv.1.bak").read_bytes() == corrected


def test_one_table_holds_every_example_and_says_what_was_given(run):
    rows, given = records(run / "all_labels.csv"), np.load(run.parent / "t.npz")
    kinds = [("train", "given")] * 200 + [("train", "completed")] * 20 + [("train", "predicted")] * 180
    assert [(row["split"], row["source"]) for row in rows] == kinds + [("test", "given")] * 200
    values = np.array([[float(row[name]) for name in TITLES] for row in rows])
    np.testing.assert_array_equal(np.where(values % 1, np.nan, values), np.vstack([given["Y"], given["Y_test"]]))


def test_partly_labelled_rows_are_completed_from_their_other_labels(run):
    rows = records(run / "completed_labels.csv")
    assert [int(row["row"]) for row in rows] == list(range(200, 220))
    assert [float(row["d"]) > 0.5 for row in rows] == [row["café"] == "1" for row in rows]
    assert "What the label prior learned" in (run / "report.html").read_text(encoding="utf-8")


def test_known_labels_are_kept_and_inform_the_others(predict, tmp_path):
    predict(f"--output={tmp_path}/plain.jsonl")
    first, second, third = (row["row"] for row in records(tmp_path / "plain.jsonl")[:3])
    known = write(tmp_path / "known.csv", f"row,café\n{first},1\n{second},0\n")
    for joint in ([], ["--joint"]):
        predict(f"--output={tmp_path}/out.jsonl", f"--labels={known}", *joint)
        yes, no, other = records(tmp_path / "out.jsonl")[:3]
        assert (yes["café"], no["café"], other["row"]) == (1, 0, third)
        assert ("d" in yes["labels"], "d" in no["labels"]) == (True, False)
        assert other["d"] == pytest.approx(records(tmp_path / "plain.jsonl")[2]["d"], abs=1e-5)


def test_rules_hold_in_every_table_and_breaches_are_listed(tmp_path, capsys):
    dataset = table()
    dataset.train.labels[100:] = np.nan
    changes = {"method": "ridge", "data.path": write_table(tmp_path / "t.npz", dataset)}
    arguments = ["--config=fast", *flags(changes), f"--workdir={tmp_path}/run"]
    pclp(capsys, *arguments, "--config.rules=a excludes b")
    for name in ("pseudo_labels.csv", "all_labels.csv"):
        rows = read_csv(tmp_path / "run" / name)[:400]
        assert not any(row["labels"].startswith("a;b") for row in rows)
    sources = [row["source"] for row in rows[:100]]
    assert sources == ["completed" if a and b else "given" for a, b in dataset.train.labels[:100, :2]]
    both = np.vstack([dataset.train.labels, dataset.test.labels])[:, :2].sum(axis=1) == 2
    assert [row["rule"] for row in read_csv(tmp_path / "run/rule_breaches.csv")] == ["a excludes b"] * both.sum()
    pclp(capsys, *arguments)
    assert not (tmp_path / "run/rule_breaches.csv").exists()
