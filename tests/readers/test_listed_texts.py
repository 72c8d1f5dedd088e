"""A run's lists about texts: they show the texts, and their answers find them wherever their rows have gone."""

import csv

import numpy as np
import pytest

from pclp_jax.active.advisor import Entry
from pclp_jax.data.texts import Texts
from pclp_jax.outputs import tables
from pclp_jax.readers import Options, read_dataset
from pclp_jax.runs import corrections
from tests import support

LONG = "Dear team, " + "this is our usual letter. " * 40
TEXTS = [
    "=HYPERLINK(A1) my parcel is late",
    'two\nlines, "quoted";=1+1',
    f"{LONG} I want my money back.",
    f"{LONG} I cannot log in.",
    "הסיסמה שלי לא עובדת 😀",
    "thanks a lot for all of that",
]
ASKED = {0: "refund", 2: "refund", 3: "login", 4: "login"}


def save(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)
    return path


def load(path):
    with path.open(newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def table(folder, texts, names=None):
    rows = [[text, "delivery"] for text in texts]
    if names:
        return save(
            folder / "tickets.csv", [["id", "text", "tags"], *([a, *b] for a, b in zip(names, rows, strict=True))]
        )
    return save(folder / "tickets.csv", [["text", "tags"], *rows])


def answered_list(folder, names=range(6), without=()):
    """missing_tags.csv as a run writes it, with yes typed in every row, and some columns deleted."""
    path, cells = folder / "missing_tags.csv", [[str(names[row]), tag, 0.8, None] for row, tag in ASKED.items()]
    tables.write(path, *tables.with_texts(["row", "class", "probability", "answer"], cells, [TEXTS[i] for i in ASKED]))
    rows = [{title: cell for title, cell in row.items() if title not in without} for row in load(path)]
    return save(path, [rows[0], *((row | {"answer": "yes"}).values() for row in rows)])


def tags_by_text(path, **options):
    dataset = read_dataset(path, Options(takes=Texts, **options))
    classes, train = np.array(dataset.classes), dataset.train
    found = {
        text: set(classes[row == 1]) - {"delivery"} for text, row in zip(train.inputs.texts, train.labels, strict=True)
    }
    return {text: tags for text, tags in found.items() if tags}


def test_a_text_is_one_short_line_and_no_formula(tmp_path):
    path = tmp_path / "list.csv"
    tables.write(path, *tables.with_texts(["row", "text"], [[str(row), 0.5] for row in range(6)], TEXTS))
    rows = load(path)
    assert list(rows[0]) == ["row", "text_id", "text", "text (tag)"]
    assert [row["text"] for row in rows[:2]] == ["'=HYPERLINK(A1) my parcel is late", 'two lines, "quoted"; =1+1']
    assert rows[2]["text"] == rows[3]["text"] == f"{LONG[:500]}…" and rows[2]["text_id"] != rows[3]["text_id"]
    assert rows[4]["text"] == TEXTS[4]


@pytest.mark.parametrize("given_as", ["answers", "labels"])
@pytest.mark.parametrize("names", [None, "aabbcc"])
def test_answers_follow_their_texts_when_rows_are_sorted_added_and_share_names(tmp_path, given_as, names):
    listed = str(answered_list(tmp_path, names or range(6)))
    moved = table(tmp_path, ["a new row comes first", *reversed(TEXTS)], names and f"a{names}")
    options = {"answers": (listed,)} if given_as == "answers" else {"labels": listed}
    assert tags_by_text(moved, group_column="none", **options) == {TEXTS[row]: {tag} for row, tag in ASKED.items()}


def test_the_answer_to_a_text_that_changed_lands_nowhere(tmp_path, caplog):
    listed = answered_list(tmp_path)
    edited = table(tmp_path, ["quite another complaint", *TEXTS[1:4], TEXTS[4].replace(" ", "  "), TEXTS[5]])
    found = tags_by_text(edited, answers=(str(listed),))
    assert found == {TEXTS[2]: {"refund"}, TEXTS[3]: {"login"}, TEXTS[4].replace(" ", "  "): {"login"}}
    assert "the one that was 0, which has changed or gone" in caplog.text


def test_without_the_ids_a_row_goes_by_its_text_if_no_other_begins_alike(tmp_path, caplog):
    listed = answered_list(tmp_path, without=["text_id"])
    found = tags_by_text(table(tmp_path, TEXTS[::-1]), answers=(str(listed),))
    assert found == {TEXTS[0]: {"refund"}, TEXTS[4]: {"login"}} and "2 answers are not used" in caplog.text


def test_answers_follow_files_that_swapped_names(tmp_path):
    listed = answered_list(tmp_path, [f"{number}.txt" for number in range(6)])
    listed.write_bytes(listed.read_bytes().replace(b"row,text_id,", b"File,Text ID,", 1))
    for number, text in enumerate(reversed(TEXTS)):
        support.write(tmp_path / "letters" / f"{number}.txt", text)
    found = tags_by_text(tmp_path / "letters", labels=str(listed))
    assert found == {TEXTS[row]: {tag} for row, tag in ASKED.items()}


def test_a_mistake_that_was_answered_is_not_listed_again_in_its_new_row(tmp_path):
    answered_list(tmp_path).rename(tmp_path / "likely_mistakes.csv")
    support.write(tmp_path / "config.json", "{}")
    dataset = read_dataset(table(tmp_path, TEXTS[::-1]), Options(takes=Texts)).with_classes(("refund",))
    left = corrections.unreviewed(tmp_path, dataset, [Entry(row, 0, 0.9) for row in range(6)], "auto")
    assert [entry.row for entry in left] == [0, 1, 2, 4]
