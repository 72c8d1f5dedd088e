"""A run's own tables, read back: what a person typed is a label, and what the model guessed never is."""

import numpy as np
import pytest

from pclp_jax._sharding import WHOLE
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, bulk, read_dataset
from tests.label_writers import draw, put
from tests.readers.test_table_layout import told

OWN = "file,tags,split\na.png,cat,\nb.png,dog,\nf.png,dog,test\n"


@pytest.fixture
def read(tmp_path):
    draw(tmp_path / "photos", "abcdef")

    def read(*tables, answers=(), **keys):
        paths = [str(put(tmp_path / f"{n}.csv", text)) for n, text in enumerate([*tables, *answers])]
        options = Options(labels=",".join(paths[: len(tables)]), answers=tuple(paths[len(tables) :]), **keys)
        return read_dataset(tmp_path / "photos", options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        'file,class,probability,answer\nc.png,cat,0.5,dog\nd.png,dog,0.5,"cat, dog"\ne.png,cat,0.5,\n',
        "file,class,probability,tags\nc.png,cat,0.5,dog\nd.png,dog,0.5,cat,dog\ne.png,cat,0.5,\n",
        "file,class,probability\nc.png,cat,0.5,dog\nd.png,dog,0.5,cat;dog\ne.png,cat,0.5\n",
        "file;class;probability;cat;dog\nc.png;cat;0,5;0;1\nd.png;dog;0,5;1;1\ne.png;cat;0,5;;\n",
        "file,cat,dog,labels,answer\nc.png,0.9,0.1,cat,dog\nd.png,0.2,0.1,,cat;dog\ne.png,0.9,0.1,cat,\n",
    ],
)
def test_only_answers_are_labels(read, text):
    assert told(read(text)) == "c: dog | d: cat dog"
    assert told(read(OWN, text)) == told(read(OWN, answers=[text])) == "a: cat | b: dog | c: dog | d: cat dog"


def test_a_runs_table_whose_class_columns_were_deleted_still_gives_its_answers(read):
    text = "file,source,labels,answer\nc.png,predicted,cat,dog\nd.png,predicted,cat,cat;dog\ne.png,predicted,cat,\n"
    assert told(read(OWN, text)) == "a: cat | b: dog | c: dog | d: cat dog"


def test_yes_and_no_are_about_one_class_and_later_answers_win(read, caplog):
    mistakes = "file,class,given,probability,answer\na.png,dog,0,0.9,yes\nb.png,dog,1,0.1,\nf.png,dog,1,0.1,no\n"
    questions = "file,class,probability,answer\nc.png,cat,0.5,{}\ngone.png,cat,0.5,yes\n"
    dataset = read(OWN, answers=[mistakes, questions.format("yes"), questions.format("no")])
    assert told(dataset) == "a: cat dog | b: dog | c: dog?"
    assert dataset.test.labels.tolist() == [[0, 1]]
    assert "there is no picture gone.png" in caplog.text


def test_a_new_class_in_an_answer_is_unknown_in_the_older_rows(read):
    answers = "file,class,probability,answer\nc.png,cat,0.5,owl\n"
    assert told(read(OWN, answers)) == "a: cat owl? | b: dog owl? | c: owl"


def test_a_list_with_no_answer_adds_nothing(read, caplog):
    assert told(read(OWN, answers=["file,class,probability,answer\n"])) == "a: cat | b: dog"
    assert not caplog.text
    for text in ("file,class,probability\nc.png,cat,0.5\n", "file,class,given,probability\na.png,cat,1,0.1\n"):
        assert told(read(OWN, text)) == "a: cat | b: dog"
        with pytest.raises(UserError, match="`answer`"):
            read(text)


def test_predictions_are_labels_only_once_they_are_corrected_or_vouched_for(read):
    text = "file,cat,dog,labels\na.png,0.9,0.1,{}\nb.png,0.2,0.8,dog\nc.png,0.7,0.3,cat\n"
    with pytest.raises(UserError, match=r"a model's predictions.*data\.label_columns=labels"):
        read(text.format("cat"))
    assert told(read(text.format("cat"), label_columns="labels")) == "a: cat | b: dog | c: cat"
    assert told(read(text.format("dog"))) == "a: dog"


def test_the_table_of_all_examples_gives_what_was_given_and_answered(read):
    text = (
        "file,split,source,labels,answer,cat,split (tag)\na.png,train,given,cat,,1,0\n"
        "b.png,train,completed,cat;split,,1,0.999999\nc.png,train,predicted,cat,,0.9,0.1\n"
        "d.png,train,predicted,cat,split,0.9,0.1\nf.png,test,given,split,,0,1\n"
    )
    dataset = read(text)
    assert (told(dataset), dataset.test.labels.tolist()) == ("a: cat | b: cat split? | d: split", [[0, 1]])


def test_answers_about_the_rows_of_a_table(tmp_path):
    table = put(tmp_path / "t.csv", "size,cat,dog\n.5,1,0\n.6,,\n.7,,\n")
    answers = put(tmp_path / "a.csv", "row,class,probability,answer\n2,cat,0.5,dog\n1,dog,0.5,\n")
    for options in (Options(answers=(str(answers),)), Options(labels=str(answers))):
        assert told(read_dataset(table, options)) == "0: cat | 2: dog"


@pytest.mark.parametrize("known", ["row,dog\n1,1\n7,0\n", "dog\n?\n1\n", None])
def test_known_labels_line_up_with_the_rows_to_predict(tmp_path, known):
    table = put(tmp_path / "t.csv", "size,dog,split\n.5,?,test\n.6,1,train\n.7,?,train\n")
    labels = put(tmp_path / "known.csv", known) if known else table
    options = Options(labels=str(labels), classes=("cat", "dog"), columns=("size",), width=1, takes=Table)
    (rows,) = bulk.open_input(str(table), options).blocks(WHOLE)
    np.testing.assert_array_equal(rows.labels, [[np.nan] * 2, [np.nan, 1], [np.nan] * 2])
