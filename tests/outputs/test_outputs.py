"""The files that `predict` and a run write for people and other tools."""

import codecs
import csv
import dataclasses
import json
import subprocess
import xml.etree.ElementTree as ET

import numpy as np
import openpyxl
import pytest
from PIL import Image

import pclp_jax
from pclp_jax import main
from pclp_jax.errors import UserError
from pclp_jax.outputs import tables, xmp
from pclp_jax.readers.rules import read_rules
from tests.support import flags, pclp, picture, read_csv, table, write, write_table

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


SIDECAR = """<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="two&#xA;lines"/>
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:d="http://www.digikam.org/ns/1.0/">
<dc:subject><rdf:Bag><rdf:li>Dog</rdf:li><rdf:li>Anna</rdf:li></rdf:Bag></dc:subject>
<d:TagsList><rdf:Seq><rdf:li>People/Anna</rdf:li></rdf:Seq></d:TagsList>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""
ODD = 'é <&"> tag'


def listed(path, name):
    return [item.text for item in ET.parse(path).iterfind(f".//{{*}}{name}/*/{{*}}li")]


def test_keywords_join_a_sidecar_and_all_else_stays(tmp_path):
    sidecar = write(tmp_path / "a.xmp", SIDECAR)
    assert xmp.add_keywords(tmp_path / "a.jpg", ["dog", ODD], predicted=["dog", ODD]) == sidecar
    assert listed(sidecar, "subject") == ["Dog", "Anna", ODD]
    assert (listed(sidecar, "TagsList"), listed(sidecar, "predicted")) == (["People/Anna", ODD], [ODD])
    assert {"4", "two\nlines"} <= set(ET.parse(sidecar).find(".//{*}Description").attrib.values())
    assert xmp.add_keywords(tmp_path / "a.jpg", ["dog", ODD], predicted=[ODD]) is None


def test_a_new_sidecar_does_not_hide_the_pictures_own_keywords(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=SIDECAR.encode())
    sidecar = xmp.add_keywords(tmp_path / "a.jpg", ["cat", "dog"], predicted=["cat", "dog"])
    assert (listed(sidecar, "subject"), listed(sidecar, "predicted")) == (["Dog", "Anna", "cat"], ["cat"])


def test_a_predicted_keyword_that_a_person_removed_stays_away_until_it_is_given(tmp_path):
    sidecar = xmp.add_keywords(tmp_path / "a.jpg", ["cat", "dog"], predicted=["cat"])
    write(sidecar, sidecar.read_text().replace("<rdf:li>cat</rdf:li>", "", 1))
    xmp.add_keywords(tmp_path / "a.jpg", ["cat"], predicted=["cat"])
    assert (sidecar.name, listed(sidecar, "subject")) == ("a.jpg.xmp", ["dog"])
    xmp.add_keywords(tmp_path / "a.jpg", ["cat"])
    assert (listed(sidecar, "subject"), listed(sidecar, "predicted")) == (["dog", "cat"], [])


def test_a_predicted_keyword_breaks_no_rule_beside_those_of_the_sidecar(tmp_path):
    classes = ["Day", "night", "stars", "ship", "water"]
    rules = read_rules("Day excludes night; stars implies night; ship implies water", classes)
    sidecar = xmp.add_keywords(tmp_path / "a.jpg", ["day", "water"], predicted=["water"])
    write(sidecar, sidecar.read_text().replace("<rdf:li>water</rdf:li>", "", 1))
    assert xmp.add_keywords(tmp_path / "a.jpg", classes[1:], classes[1:], rules, classes) is None
    fresh = xmp.add_keywords(tmp_path / "b.jpg", classes[1:], classes[1:], rules, classes)
    assert (listed(sidecar, "subject"), listed(fresh, "subject")) == (["day"], classes[1:])


@pytest.mark.needs("exiftool")
def test_exiftool_reads_the_keywords(tmp_path):
    write(tmp_path / "old.xmp", SIDECAR)
    sidecars = [xmp.add_keywords(tmp_path / name, ["dog", ODD], predicted=[ODD]) for name in ("old.jpg", "new.jpg")]
    old, new = json.loads(subprocess.run(["exiftool", "-j", *sidecars], capture_output=True, check=True).stdout)
    assert (old["Subject"], old["Rating"], new["Subject"]) == (["Dog", "Anna", ODD], 4, ["dog", ODD])
    assert "Warning" not in old | new


def test_predict_writes_sidecars_and_no_picture(tiny_weights, tmp_path, capsys):
    photos = [picture(tmp_path / f"photos/{i}.png", (200 * (i % 2) + i, 3 * i, 0)) for i in range(12)]
    write(tmp_path / "tags.csv", "file,tags\n" + "".join(f"{i}.png,{'red' if i % 2 else 'dark'}\n" for i in range(8)))
    backbone = {"name": "tiny", "weights": tiny_weights, "image_size": 40}
    arguments = ["--config=fast", *flags({"method": "ridge", "data.path": photos[0].parent, "backbone": backbone})]
    pclp(capsys, *arguments, f"--config.data.labels={tmp_path}/tags.csv", f"--workdir={tmp_path}/run")
    longer = write(tmp_path / "longer.csv", (tmp_path / "tags.csv").read_text() + "8.png,dark\n")
    assert (
        pclp(capsys, *arguments, f"--config.data.labels={longer}", f"--workdir={tmp_path}/run")["data"]["labeled"] == 9
    )

    broken, before = write(tmp_path / "photos/0.png.xmp", "<half"), [path.read_bytes() for path in photos]
    done = pclp(capsys, "predict", f"--model={tmp_path}/run", f"--input={photos[0].parent}", "--xmp")
    assert (done["sidecars"], done["sidecars_skipped"], broken.read_text()) == (11, ["0.png"], "<half")
    assert [listed(tmp_path / f"photos/{i}.png.xmp", "subject") for i in (10, 11)] == [["dark"], ["red"]]
    assert [path.read_bytes() for path in photos] == before
