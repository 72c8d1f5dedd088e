"""What a person answered or typed is used by the next run, and is never written over."""

import dataclasses
import errno
import logging
import os
from pathlib import Path

import numpy as np
import pytest

from pclp_jax import _files, config, config_files, pipeline
from pclp_jax.labelling import features, project
from pclp_jax.model import Model
from pclp_jax.readers import Options, read_dataset
from pclp_jax.runs import corrections
from tests import labelling_support as page
from tests.readers.test_corrections import load, save
from tests.readers.test_table_layout import told
from tests.support import fit, pclp, table, write, write_table

RIDGE = ("--config=fast", "--config.method=ridge", "--config.data.path=t.npz")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "pclp_jax")


@pytest.fixture
def answer_on_the_page(monkeypatch):
    """Answers pictures as `pclp label` would keep them, with no backbone."""
    monkeypatch.setattr(features.FeatureFiller, "_run", lambda self: None)
    page.write_pictures(Path("photos"), 6)

    def answer(pictures, workdir=None, **data):
        settings = config.resolve(config.updated(config_files.load("tagger"), {"data": {"path": "photos", **data}}))
        path = (workdir or corrections.page_workdir(settings)) / "answers.sqlite"
        with project.opened(settings, project.read(settings), path) as opened:
            for name, values in pictures.items():
                page.Client(opened).answer(name, **values)
            return page.Client(opened).get("export/all_labels.csv") if not pictures else None

    return answer


@pytest.mark.parametrize("workdir", [None, Path("run")])
def test_the_pages_answers_are_used_and_said(answer_on_the_page, workdir, capsys, caplog):
    answer_on_the_page({"00.png": {"cat": 1, "dog": 0}, "01.png": {"cat": 0, "dog": 1}}, workdir, classes="cat,dog")
    more = [f"--workdir={workdir}"] if workdir else []
    counts = pclp(capsys, "check", "--config=fast", "--config.data.path=photos", *more)
    assert (counts["labeled"], counts["positives"]) == (2, {"cat": 1, "dog": 1})
    assert "answers.sqlite are used" in caplog.text


def test_the_pages_copy_of_a_table_does_not_undo_a_later_correction(answer_on_the_page):
    write(Path("tags.csv"), "file,tags\n00.png,cat\n01.png,dog\n")
    answer_on_the_page({"02.png": {"cat": 1, "dog": 1}}, labels="tags.csv")
    write(Path("tags.csv"), "file,tags\n00.png,cat\n01.png,cat\n03.png,dog\n")
    settings = config.resolve(config.updated(config.base(), {"data.path": "photos", "data.labels": "tags.csv"}))
    dataset = pipeline.read(settings.data, None, corrections.gather(settings, None))
    assert told(dataset) == "00: cat | 01: cat | 02: cat dog | 03: dog"


def test_a_run_that_has_taken_steps_resumes_with_the_answers_that_it_began_with(answer_on_the_page, caplog):
    settings = config.resolve(config.updated(config.base(), {"data.path": "photos", "data.classes": "cat"}))
    answer_on_the_page({"00.png": {"cat": 1}}, classes="cat")
    corrections.gather(settings, Path("run"), begins=True)
    Path("run/checkpoints").mkdir()
    answer_on_the_page({"01.png": {"cat": 1}}, classes="cat")
    assert told(pipeline.read(settings.data, None, corrections.gather(settings, Path("run"), begins=True))) == "00: cat"
    assert "keeps the labels that it began with" in caplog.text
    assert told(pipeline.read(settings.data, None, corrections.gather(settings, Path("new")))) == "00: cat | 01: cat"


def test_a_list_saved_as_a_workbook_is_used_also_under_other_settings(capsys, caplog):
    dataset = table(rows=80)
    dataset.train.labels[40:] = np.nan
    write_table("t.npz", dataset)
    before = pclp(capsys, *RIDGE)["data"]
    (run,) = Path("runs").iterdir()
    asked = load(run / "label_next.csv")
    save(run / "label_next.xlsx", [asked[0] | {"answer": "b"}, *asked[1:]])
    for more in ([], ["--config.seed=2"]):
        caplog.clear()
        after = pclp(capsys, *RIDGE, *more)["data"]
        assert (after["labeled"], after["positives"]["b"]) == (41, before["positives"]["b"] + 1)
        assert "label_next.xlsx are used" in caplog.text


def test_a_label_file_beside_a_table_of_features_gives_the_groups():
    write(Path("x.csv"), "size,weight\n.1,.2\n.3,.4\n.5,.6\n")
    write(Path("tags.csv"), "row,patient,tags\n0,ann,flu\n1,bob,cold\n2,ann,flu\n")
    dataset = read_dataset("x.csv", Options(labels="tags.csv", label_columns="none", group_column="patient"))
    assert dataset.train.groups.tolist() == ["ann", "bob", "ann"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    fit(table(rows=60), method="ridge")[0].model.save(folder / "model")
    dataset = table(rows=60)
    write_table(folder / "one.npz", dataset)
    write_table(folder / "two.npz", dataclasses.replace(dataset, test=dataset.train))
    return folder


def predict(capsys, model, table, output, status=0):
    return pclp(
        capsys, "predict", f"--model={model}/model", f"--input={model / table}", f"--output={output}", status=status
    )


def test_an_output_that_is_edited_while_predict_runs_is_kept(model, capsys, monkeypatch):
    predict(capsys, model, "one.npz", "out.csv")
    edited, stream = Path("out.csv").read_bytes() + b"my,own,row\r\n", Model.stream

    def while_a_person_saves(*arguments):
        yield from stream(*arguments)
        Path("out.csv").write_bytes(edited)

    monkeypatch.setattr(Model, "stream", while_a_person_saves)
    predict(capsys, model, "two.npz", "out.csv")
    assert (Path("out.csv.1.bak").read_bytes(), len(load(Path("out.csv")))) == (edited, 60)


@pytest.mark.parametrize("output", ["out.csv", "out.xlsx", "out.json"])
def test_with_a_full_cache_predicts_own_output_is_not_later_refused(model, capsys, monkeypatch, output):
    def full(path, *_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    predict(capsys, model, "one.npz", output)
    with monkeypatch.context() as patch:
        patch.setattr(_files, "write_text", full)
        predict(capsys, model, "two.npz", output)
    assert [path.name for path in Path().iterdir()] == [output]
    predict(capsys, model, "one.npz", output)
    assert len(load(Path(output))) == 200


def test_an_output_that_is_open_in_a_spreadsheet_is_refused_first(model, capsys):
    predict(capsys, model, "one.npz", "out.xlsx")
    write(Path("~$out.xlsx"), "")
    assert "open in a spreadsheet" in predict(capsys, model, "two.npz", "out.xlsx", status=2)
    assert len(load(Path("out.xlsx"))) == 200


def test_the_pages_export_with_no_model_reads_back_as_its_labels(answer_on_the_page):
    given = {"00.png": {"a, b": 1, "split": 0}, "01.png": {"split": 1}}
    answer_on_the_page(given, classes=str(write(Path("classes.txt"), "a, b\nsplit\n")))
    Path("all.csv").write_bytes(answer_on_the_page({}))
    rows = load(Path("all.csv"))
    rows[2]["labels"] = "split"
    dataset = read_dataset("photos", Options(labels=str(save(Path("all.csv"), rows))))
    assert (dataset.classes, told(dataset)) == (("a, b", "split"), "00: a, b | 01: a, b? split | 02: split")
