"""Tables of predictions that a person corrected and gave back: only the rows that they touched are answers."""

import csv
import json
import shutil
import types

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pclp_jax
from pclp_jax import main
from pclp_jax.answers.naming import Tag
from pclp_jax.answers.snapshot import Labels, LabelSnapshot
from pclp_jax.data import coerce
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.errors import UserError
from pclp_jax.labelling import export
from pclp_jax.labelling.trainer import FitSnapshot
from pclp_jax.readers import Options, read_dataset
from tests.support import pclp, write

NAN = np.nan
CLASSES = ("ship", "water", "sea bird", "salt, pepper")
ROWS = 70


def write_features(folder, rng):
    """A table of features alone, and the true labels of its rows. Every ship is on water."""
    truth = rng.random((ROWS, len(CLASSES))) < 0.35
    truth[:, 1] |= truth[:, 0]
    x = rng.normal(size=(ROWS, 6))
    x[:, :4] += 2.5 * truth
    np.savez(folder / "x.npz", X=x.astype(np.float32), Y=np.full(truth.shape, NAN), classes=CLASSES)
    return truth.astype(float)


def write_labels(path, labels):
    cells = [[row, *("?" if np.isnan(each) else int(each) for each in labels[row])] for row in range(ROWS)]
    return save(path, [dict(zip(["row", *CLASSES], row, strict=True)) for row in cells])


def load(path):
    """A table's rows as dicts, by other readers than ours."""
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    text = path.read_text(encoding="utf-8-sig")
    if "json" in path.suffix:
        return json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))
    return list(csv.DictReader(text.splitlines(), delimiter="\t" if path.suffix == ".tsv" else ","))


def save(path, rows, delimiter=","):
    titles = list(dict.fromkeys(title for row in rows for title in row))
    if "json" in path.suffix:
        return write(path, json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    cells = [[";".join(cell) if isinstance(cell, list) else cell for cell in map(row.get, titles)] for row in rows]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [titles, *cells]:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream, delimiter=delimiter).writerows([titles, *cells])
    return path


def rounded(rows, digits):
    return [row | {name: round(float(row[name]), digits) for name in CLASSES} for row in rows]


def tags_in(row):
    tags = row["labels"] if isinstance(row["labels"], list) else (row["labels"] or "").split(";")
    return set(tags) - {"", "none"}


def known(folder, *tables, **keys):
    dataset = read_dataset(folder / "x.npz", Options(labels=",".join(map(str, tables)), **keys))
    assert dataset.classes == CLASSES
    return dataset.train.labels


def train(folder, tables, name, *more):
    arguments = ["--config=fast", "--config.method=ridge", f"--config.data.path={folder}/x.npz", *more]
    labels = ",".join(map(str, tables))
    assert main.main([*arguments, f"--config.data.labels={labels}", f"--workdir={folder / name}"]) == 0
    return folder / name


def predict(folder, run, name, *more):
    arguments = [f"--model={run}", f"--input={folder}/x.npz", f"--output={folder / name}", *more]
    assert main.main(["predict", *arguments]) == 0
    return folder / name


def exported(folder, run, labels, name):
    """The page's export of these labels, under the run's model."""
    model, names = pclp_jax.load(run), [str(row) for row in range(ROWS)]
    tags, table = [Tag(*each) for each in enumerate(CLASSES, 1)], Labels(labels, np.zeros(labels.shape, bool))
    fit = FitSnapshot(
        snapshot=LabelSnapshot.replay(tags, table, [], {}),
        stale=np.zeros(ROWS, bool),
        probabilities=model.predict_proba(np.load(folder / "x.npz")["X"]),
        trained=types.SimpleNamespace(limited=lambda *_: types.SimpleNamespace(model=model)),
    )
    collection = type("Collection", (), {"names": names, "inputs": PictureFiles(names), "__len__": lambda self: ROWS})()
    export.Export(collection, fit, 0, only_checked=False).write_table(folder / name)
    return folder / name


def edit(rng, row, is_rounded):
    """Changes or confirms a row in one of the ways that people do. Gives the labels that this amounts to."""
    tags, name = tags_in(row), rng.choice(CLASSES).item()
    way = rng.choice(["labels", "cell", "answer", "yes", "same cell"])
    is_certain = not 0.06 < float(row[name]) < 0.94
    if way == "same cell" and not is_rounded and not is_certain:
        row[name] = int(name in tags)
    elif way == "cell" and not (is_rounded and is_certain):
        tags ^= {name}
        row[name] = int(name in tags)
    elif way == "yes":
        row["answer"] = "yes"
    else:
        tags ^= {name}
        row["answer" if way == "answer" else "labels"] = ";".join(sorted(tags)) or "none"
    return [float(each in tags) for each in CLASSES]


@pytest.mark.parametrize("seed", range(2))
def test_through_any_chain_the_known_entries_are_a_persons_or_follow_from_those(tmp_path, seed):
    rng = np.random.default_rng(seed)
    said = write_features(tmp_path, rng)
    said[30:] = NAN
    said[20:30][rng.random((10, len(CLASSES))) < 0.5] = NAN
    tables, expected = [write_labels(tmp_path / "tags.csv", said)], said.copy()
    rules = ["--config.rules=ship implies water"] if seed % 2 else []
    kinds = ["all_labels", "pseudo_labels", "completed_labels", "predict", "predict known", "export"]

    for step, kind in enumerate(rng.permutation(kinds)):
        run = train(tmp_path, tables, f"run{step}", *rules)
        ending = rng.choice([".csv", ".tsv", ".xlsx", ".json", ".jsonl"])
        if kind.startswith("predict"):
            more = ["--joint"] if rng.random() < 0.5 else []
            more += [f"--labels={','.join(map(str, tables))}"] if "known" in kind else []
            path = predict(tmp_path, run, f"out{step}{ending}", *more)
        else:
            path = exported(tmp_path, run, expected, f"out{step}{ending}") if kind == "export" else run / f"{kind}.csv"
        if not path.exists():
            continue
        rows = [row for row in rng.permutation(load(path)) if rng.random() < 0.8]
        numbers = [int(row.get("row", row.get("file"))) for row in rows]
        if rules and kind not in ("predict", "pseudo_labels"):
            for ship, water, number in zip(*expected[numbers, :2].T, numbers, strict=True):
                if (ship == 1 and np.isnan(water)) or (water == 0 and np.isnan(ship)):
                    expected[number, :2] = np.fmax(ship, water)
        digits = rng.choice([0, 1, 2, 4, 6])
        rows = rounded(rows, digits) if digits else rows
        for row, number in list(zip(rows, numbers, strict=True))[:3]:
            expected[number] = edit(rng, row, is_rounded=bool(digits))
        tables.append(save(tmp_path / f"copy {step}{rng.choice(['.csv', '.xlsx', '.jsonl'])}", rows))
        shutil.rmtree(run)
        np.testing.assert_array_equal(known(tmp_path, *tables), expected, f"{kind}, step {step}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a run on the first 30 rows."""
    folder = tmp_path_factory.mktemp("corrections")
    labels = write_features(folder, np.random.default_rng(9))
    labels[30:] = NAN
    train(folder, [write_labels(folder / "tags.csv", labels)], "run")
    return folder


def labelled(labels):
    return np.flatnonzero(~np.isnan(labels).all(axis=1)).tolist()


@pytest.mark.parametrize("name", ["pseudo_labels.csv", "all_labels.csv"])
def test_the_correction_of_the_least_sure_tag_is_one_answer_on_every_route(folder, tmp_path, capsys, name):
    rows = load(folder / "run" / name)
    row = min((row for row in rows if "water" in tags_in(row)), key=lambda row: float(row["water"]))
    row["labels"] = ";".join(tags_in(row) - {"water"})
    number, answer = int(row["row"]), [float(each in tags_in(row)) for each in CLASSES]
    for kept in (rows, [row]):
        commas = [each | {name: str(each[name]).replace(".", ",") for name in CLASSES} for each in rounded(kept, 2)]
        table = save(tmp_path / "checked.csv", commas, delimiter=";")
        labels = known(folder, folder / "tags.csv", table)
        assert (labelled(labels), labels[number].tolist()) == ([*range(30), number], answer)

    written = load(predict(folder, folder / "run", f"{name}.jsonl", f"--labels={table}"))
    assert [each["row"] for each in written if each["water"] in (0, 1)] == [str(number)]
    run = shutil.copytree(folder / "run", tmp_path / "run")
    save(run / name, rows)
    arguments = ["--config=fast", f"--config.data.path={folder}/x.npz", f"--config.data.labels={folder}/tags.csv"]
    assert pclp(capsys, "check", *arguments, f"--workdir={run}")["labeled"] == 31


def test_an_untouched_table_gives_nothing_however_it_is_rounded(folder, tmp_path):
    rows = load(predict(folder, folder / "run", "joint.csv", "--joint"))
    for digits in (1, 2, 6):
        with pytest.raises(UserError, match="a model's predictions"):
            known(folder, save(tmp_path / "t.csv", rounded(rows, digits)))
    with pytest.raises(UserError, match=r"a model's predictions|all rounded"):
        known(folder, save(tmp_path / "t.csv", rounded(rows, 0)))


def test_columns_that_a_person_removed_or_added(folder, tmp_path):
    rows = load(folder / "run/pseudo_labels.csv")
    rows[0]["labels"], rows[1]["checked"], rows[2]["notes"] = "Sea  Bird, ship?", "x", "too dark"
    slim = [{title: cell for title, cell in row.items() if title not in CLASSES} for row in rows]
    for table in (rows, slim):
        labels = known(folder, save(tmp_path / "t.csv", table))
        assert labelled(labels) == [30, 31]
        np.testing.assert_array_equal(labels[30:32], [[NAN, 0, 1, 0], [each in tags_in(rows[1]) for each in CLASSES]])


@pytest.mark.parametrize("retitle", [str.upper, lambda title: {"labels": "tags", "as_written": "x"}.get(title, title)])
def test_retitled_columns_do_not_turn_guesses_into_answers(folder, tmp_path, retitle):
    rows = load(folder / "run/pseudo_labels.csv")
    rows[0]["answer"], rows[1]["ship"] = "ship", "n/a"
    table = save(tmp_path / "t.csv", [{retitle(title): cell for title, cell in row.items()} for row in rows])
    assert labelled(known(folder, table)) == [30]


def test_what_cannot_be_told_from_a_guess_is_refused(folder, tmp_path):
    rows = load(folder / "run/pseudo_labels.csv")
    wiped = save(
        tmp_path / "wiped.csv", [rows[0] | {"labels": "ship;sea bird"}, *(row | {"labels": ""} for row in rows[1:])]
    )
    with pytest.raises(UserError, match="empty_rows=unlabeled"):
        known(folder, wiped)
    assert labelled(known(folder, wiped, empty_rows="unlabeled")) == [30]
    with pytest.raises(UserError, match="line 2: `as_written` is not as it was"):
        known(folder, save(tmp_path / "t.csv", [rows[0] | {"as_written": ""}, *rows[1:]]))
    torn = next(row for row in rows if "ship" in tags_in(row)) | {"labels": "none", "ship": 1}
    with pytest.raises(UserError, match="`labels` and the column ship disagree"):
        known(folder, save(tmp_path / "t.csv", [torn, *(row for row in rows if row["row"] != torn["row"])]))


def test_an_older_copy_of_a_label_does_not_undo_its_correction(folder, tmp_path):
    labels = known(folder, folder / "tags.csv")
    labels[0, 2] = 1 - labels[0, 2]
    with pytest.raises(UserError, match="was written with other labels for 0"):
        known(folder, folder / "run/all_labels.csv", write_labels(tmp_path / "tags.csv", labels))


UNRECORDED = "row,ship,water,labels\n0,0.912345,0.9,{}\n1,0.7,0.03,ship\n2,0.45,0.6,{}\n3,0.35,0.1,ship\n4,0.02,0.01,\n"


def test_a_table_without_the_record_gives_only_the_rows_that_are_changed_beyond_doubt(folder, tmp_path):
    def read(*tags, **keys):
        return known(folder, write(tmp_path / "t.csv", UNRECORDED.format(*tags)), **keys)

    labels = read("water", "ship;water")
    assert (labelled(labels), labels[0, :2].tolist()) == ([0], [0, 1])
    with pytest.raises(UserError, match=r"line 4, 5 may hold a correction or a guess.*`answer`"):
        read("water", "water")  # As --joint may have written it.
    assert labelled(read("water", "water", skip_bad=True)) == [0]


def test_labels_edited_in_a_table_of_all_examples_without_the_record(folder, tmp_path):
    text = (
        "row,split,source,labels,answer,ship,water\n0,train,given,ship,,1,0\n1,train,predicted,ship,,0.912345,0.1\n"
        "2,train,predicted,water,,0.9,0.05\n3,train,completed,water,,0.01,1\n"
    )
    labels = known(folder, write(tmp_path / "t.csv", text))
    np.testing.assert_array_equal(labels[:4, :2], [[1, 0], [NAN, NAN], [0, 1], [NAN, 1]])
    with pytest.raises(UserError, match="line 5 may hold"):  # Its 1 may be a rounded guess.
        known(folder, write(tmp_path / "t.csv", text.replace("0.912345", "0.91")))


def test_a_list_of_known_tags_means_the_same_to_the_command_line_and_to_python(folder, tmp_path):
    table = write(tmp_path / "known.csv", "row,tags\n0,ship\n1,none\n2,\n3,Ship;Sea Bird\n")
    rows = load(predict(folder, folder / "run", "known.jsonl", f"--labels={table}"))[:4]
    written = [[row[name] for name in CLASSES] for row in rows]
    x, lists = np.load(folder / "x.npz")["X"][:4], [["ship"], ["none"], [], ["Ship", "Sea Bird"]]
    np.testing.assert_allclose(written, pclp_jax.load(folder / "run").predict_proba(x, known=lists), atol=1e-5)
    assert written[0][0] == 1 and 0 < written[0][1] < 1 and written[1] == [0, 0, 0, 0]


def test_named_columns_are_matched_by_name_and_never_by_position():
    frame = pd.DataFrame({"Ship": [1, 0], " Bird": [0, 0]})
    assert coerce.labels(frame, ["bird", "ship"])[1].tolist() == [[0, 1], [0, 0]]
    with pytest.raises(UserError, match="not classes"):
        coerce.labels(frame, ["gull", "boat"])
    assert coerce.labels(pd.DataFrame([[1, 0]]), ["bird", "ship"])[1].tolist() == [[1, 0]]


def test_evaluate_scores_only_the_rows_that_were_checked(folder, tmp_path, capsys):
    rows = load(folder / "run/pseudo_labels.csv")
    for number, row in enumerate(rows[:6]):
        row["answer"] = "ship" if number % 2 else "water"
    arguments = [f"--model={folder}/run", f"--input={folder}/x.npz", f"--labels={save(tmp_path / 't.csv', rows)}"]
    assert pclp(capsys, "evaluate", *arguments)["rows"] == 6
