"""Formats from outside the package need only a `Reader`, and a faulty one gives a message."""

import numpy as np
import pytest

from examples.own_format import NOTES
from pclp_jax._sharding import WHOLE
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.pictures import PictureFiles, Pictures
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, Reader, bulk, for_model, read_dataset, register, registry
from tests.support import pclp, picture, read_csv, table, write

CONFIG = """
from examples.own_format import NOTES
from pclp_jax import config, readers

readers.register(NOTES)

def get_config():
    return config.updated(config.base(), {"method": "ridge", "train.folds": 0})
"""


@pytest.fixture(autouse=True)
def _nothing_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture
def photos(tmp_path):
    for name in "abc":
        picture(tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


def write_notes(path, rows):
    lines = (
        f"{' '.join(map(str, x))} | {' '.join(f'c{j}' for j in np.flatnonzero(labels))}"
        for x, labels in zip(rows.inputs.matrix, rows.labels, strict=True)
    )
    return write(path, "\n".join(lines))


def read_arrows(file):
    entries = (line.partition("->") for _, line in file.lines())
    return file.annotations({name.strip(): tags.split() for name, _, tags in entries})


def test_the_command_line_trains_predicts_and_evaluates(tmp_path, capsys):
    data = table()
    train, test = write_notes(tmp_path / "a.notes", data.train), write_notes(tmp_path / "b.notes", data.test)
    config, run, output = write(tmp_path / "mine.py", CONFIG), tmp_path / "run", tmp_path / "out.csv"
    pclp(capsys, f"--config={config}", f"--config.data.path={train}", f"--workdir={run}")

    registry._registered.clear()
    given, key = (f"--model={run}", f"--input={test}"), "--config.data.reader=examples.own_format:NOTES"
    assert "is not known" in pclp(capsys, "evaluate", *given, status=2)
    assert pclp(capsys, "evaluate", *given, key)["mAP"] > 90
    pclp(capsys, "predict", *given, key, f"--output={output}")
    assert len(read_csv(output)) == len(data.test)
    assert "c0" in str(pclp(capsys, "check", "--config=fast", f"--config.data.path={train}", key))


def test_a_format_is_listed_and_reports_its_faulty_rows(tmp_path):
    register(NOTES)
    with pytest.raises(UserError, match=r"notes +lines such as"):
        read_dataset(tmp_path / "absent.notes")
    path = write(tmp_path / "a.notes", "1 2 | cat\n1 x | dog\n3 4 | dog\n")
    with pytest.raises(UserError, match=r"(?s)1 problem.*line 2"):
        read_dataset(path)
    dataset = read_dataset(path, Options(skip_bad=True))
    assert (dataset.train.names, dataset.schemas[0].format) == (["line 1", "line 3"], "notes")


@pytest.mark.parametrize("name", ["tags.arrows", "tags.yaml", "tags.json", "meta/tags.arrows"])
def test_an_export_needs_only_its_registration(photos, name):
    register(Reader("arrows", lambda file: file.path.stem == "tags", read_arrows, "labels", patterns=("meta/*",)))
    path = write(photos / name, "a.png -> cat dog\nB ->\n")
    expected = [[1, 1], [0, 0], [np.nan, np.nan]]
    for labels in ("", str(path)):
        dataset = read_dataset(photos, Options(labels=labels))
        np.testing.assert_array_equal(dataset.train.labels, expected)
        assert dataset.schemas[0].format == "arrows"
    options = Options(labels=str(path), classes=("cat", "dog"), takes=Pictures)
    (known,) = bulk.open_input(str(photos), options).blocks(WHOLE)
    assert known.labels[0].tolist() == [1, 1]


def test_an_export_may_be_a_folder(photos, tmp_path):
    def read(folder):
        return folder.annotations({path.stem: path.read_text().split() for path in folder.path.iterdir()})

    register(Reader("cards", lambda folder: folder.path.name == "cards", read, "labels"))
    cards = write(tmp_path / "cards" / "b.card", "cat").parent
    assert read_dataset(photos, Options(labels=str(cards))).train.labeled.tolist() == [False, True, False]


def test_a_data_set_of_pictures_takes_exclusions_and_label_files_and_is_predicted(photos):
    def read(file):
        names = [line for _, line in file.lines()]
        paths = [str(photos / name) for name in names]
        return Dataset(("cat",), Split(names, PictureFiles(paths), np.ones((len(names), 1))))

    register(Reader("a playlist", lambda file: file.ending == ".list", read))
    path, labels = write(photos / "all.list", "c.png\na.png"), write(photos / "t.csv", "file,cat\na.png,0")
    assert read_dataset(path, Options(exclude="c.*")).train.names == ["a.png"]
    assert read_dataset(path, Options(labels=str(labels))).train.labels.tolist() == [[1], [0]]
    assert for_model.inputs(str(path), Options(classes=("cat",), takes=Pictures)).names == ["c.png", "a.png"]
    with pytest.raises(UserError, match="takes a table"):
        for_model.inputs(str(path), Options(width=2, takes=Table))


def test_a_folder_may_hold_a_table(tmp_path):
    register(Reader("parts", lambda folder: folder.path.is_dir(), lambda _: rows()))
    assert for_model.inputs(str(tmp_path), Options(width=3, takes=Table)).names == ["a", "b"]


def rows(labels=((1,), (0,)), names=("a", "b"), classes=("cat",), x=((1, 2, 3), (4, 5, 6)), **others):
    return Dataset(classes, Split(names, Table(np.array(x)), np.array(labels)), **others)


@pytest.mark.parametrize(
    ("kind", "read", "message"),
    [
        ("dataset", lambda _: 1 / 0, "'mine' failed on .*ZeroDivisionError"),
        ("dataset", lambda _: None, "must return a Dataset"),
        ("dataset", lambda _: rows([], names=[]), "no rows"),
        ("dataset", lambda _: rows([[1, 0]]), r"shape \(1, 2\)"),
        ("dataset", lambda _: rows([[-1], [0.5]]), "1, 0 or NaN"),
        ("dataset", lambda _: rows([[1]], names=["a"]), "1 names and 2 inputs"),
        ("dataset", lambda _: rows(classes="c"), "sequence of names"),
        ("dataset", lambda _: rows(np.eye(2), classes=("cat", "Cat")), "more than once"),
        ("dataset", lambda _: rows(x=[[1], [np.inf]]), "infinite"),
        ("dataset", lambda _: rows(test=rows(x=[[1], [2]]).train), "number of features"),
        ("labels", lambda _: {"a": ["cat"]}, "must return `file.annotations"),
        ("labels", lambda file: file.annotations({"a": "cat"}), "must be a list"),
        ("labels", lambda file: file.annotations({"a": {"cat": 0.7}}), "1, 0 or NaN"),
    ],
)
def test_a_faulty_reader_is_refused(photos, kind, read, message):
    register(Reader("mine", lambda file: file.ending == ".mine", read, kind))
    path = write(photos / "x.mine", "")
    with pytest.raises(UserError, match=message):
        read_dataset(path if kind == "dataset" else photos)


@pytest.mark.parametrize(
    ("name", "message"),
    [("NOTES", "must have the form"), ("absent_module:A", "cannot be imported"), ("math:pi", "must be a .*Reader")],
)
def test_the_key_must_name_a_reader(photos, name, message):
    with pytest.raises(UserError, match=message):
        read_dataset(photos, Options(reader=name))
