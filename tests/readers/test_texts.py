"""Texts are read from tables, JSON and folders as they were written, with the labels of any other data."""

import csv
import json
import re

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pclp_jax._sharding import WHOLE, Shard
from pclp_jax.data.texts import Texts
from pclp_jax.errors import UserError
from pclp_jax.readers import bulk, options_from, read_dataset
from tests.support import NAN, picture, write

AWKWARD = [
    "Hello, my parcel is late; where | is it?",
    'She said "never again", and left',
    '"Great" service, they call it',
    "First line\n\nthird line,\nand a\ttab",
    "=please refund my order",
    "'=SUM(A1) is what I typed",
    "'-- sent from my phone",
    "NA",
    "",
    "null",
    "text",
    "007",
    "[urgent] the app won't open",
    "我的包裹还没有到，请帮我查一下",
    "word " * 6000 + "end",
    "Total failure, from start to end",
    "Total",
]
SENTENCES = [
    "My parcel has not come yet",
    "Please give me my money back",
    "I cannot log in at all",
    "Thank you so much",
]


def read(path, **keys):
    return read_dataset(path, options_from(keys, takes=Texts))


def save(path, rows):
    """Writes a header and rows by the usual library of the format."""
    header, *body = rows
    records = [dict(zip(header, row, strict=True)) for row in body]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix in (".json", ".jsonl"):
        write(path, json.dumps(records, indent=1) if path.suffix == ".json" else "\n".join(map(json.dumps, records)))
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(rows)
    return path


def to_predict(path, shard=WHOLE, columns=None, **keys):
    options = options_from({}, takes=Texts, classes=("a", "b"), columns=columns, **keys)
    blocks = bulk.open_input(str(path), options).blocks(shard)
    return [pair for block in blocks for pair in zip(block.names, block.inputs.texts, strict=True)]


@pytest.mark.parametrize("ending", [".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".json", ".jsonl"])
@pytest.mark.parametrize("titles", [["text", "tags"], ["id", "stars", "tags", "What happened"], ["text"]])
def test_no_text_is_changed_or_lost(tmp_path, ending, titles):
    if ending == ".txt" and len(titles) == 1:
        ending = ".tab"  # One column of a .txt file is a text on each line.
    cells = [
        {"id": f"t{n}", "stars": n % 5 + 1, "tags": "ab"[n % 2], "text": text, "What happened": text}
        for n, text in enumerate(AWKWARD)
    ]
    path = save(tmp_path / f"t{ending}", [titles, *([row[title] for title in titles] for row in cells)])
    dataset, names = read(path, classes="a, b"), [f"t{n}" if "id" in titles else str(n) for n in range(len(AWKWARD))]
    assert (dataset.train.inputs.texts, dataset.train.names) == (AWKWARD, names)
    assert dataset.columns == (titles[-1] if "id" in titles else "text",)
    labels = [[n % 2 == 0, n % 2 == 1] if "tags" in titles else [NAN, NAN] for n in range(len(AWKWARD))]
    np.testing.assert_array_equal(dataset.train.labels, labels)
    assert to_predict(path) == list(zip(names, AWKWARD, strict=True))


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.text("ab1 ,;|\t\n\"'=", max_size=12).map(str.strip).filter(bool), min_size=1, max_size=5),
    st.sampled_from([".csv", ".tsv"]),
    st.sampled_from([["id", "text"], ["text", "id"], ["text"]]),
)
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, texts, ending, titles):
    rows = [[text if title == "text" else f"t{n}" for title in titles] for n, text in enumerate(texts)]
    path = save(tmp_path_factory.getbasetemp() / f"any{ending}", [titles, *rows])
    assert read(path, classes="a, b").train.inputs.texts == texts


def test_a_cell_may_be_longer_than_the_csv_modules_limit(tmp_path):
    texts = ["a long story, " * 20_000 + "ends", "a short one"]
    assert read(save(tmp_path / "t.csv", [["id", "text"], *enumerate(texts)]), classes="a").train.inputs.texts == texts


TYPED = ["Hello, where is it, please", '"Great" service, they say', 'It is 5" wide; too big, sadly', "Thanks, all good"]
QUOTED = ['{}, "{}"'.format(n, text.replace('"', '""')) for n, text in enumerate(TYPED)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "text\n" + "\n".join(TYPED)),
        ("t.csv", "\n".join(TYPED)),
        ("t.txt", "\ufeff" + "\r\n".join(TYPED) + "\r\n\r\n"),
        ("t.tsv", "id\ttext\n" + "\n".join(f"{n}\t{text}" for n, text in enumerate(TYPED))),
        ("t.tsv", "\n".join(f"{text}\t{n}" for n, text in enumerate(TYPED))),
        ("t.csv", "Support tickets\n# Exported: today\n\nn;text\n" + "\n".join(QUOTED).replace(', "', ';"', 4)),
        ("t.csv", "```csv\nn, text\n" + "\n".join(QUOTED) + "\n```\n"),
        ("t.json", json.dumps(TYPED)),
        ("t.json", json.dumps({"count": 4, "data": [{"body": text, "meta": {"a": "b c d e"}} for text in TYPED]})),
    ],
)
def test_files_with_no_quoting_or_no_header(tmp_path, name, content):
    assert read(write(tmp_path / name, content), classes="a, b").train.inputs.texts == TYPED


def test_a_comma_in_a_number_divides_no_column(tmp_path):
    texts = ["I lost 1,000 dollars today", *SENTENCES]
    assert read(write(tmp_path / "t.csv", "\n".join(texts)), classes="a").train.inputs.texts == texts


def test_a_guess_at_the_header_or_the_delimiter_can_be_overruled(tmp_path, caplog):
    path = write(tmp_path / "t.csv", "Thanks\nIt is late\n")
    assert read(path, classes="a").train.inputs.texts == ["It is late"]
    assert "'Thanks' is read as the column's title. If it is not, set data.header_row=none" in caplog.text
    assert read(path, classes="a", header_row="none").train.inputs.texts == ["Thanks", "It is late"]
    path = write(tmp_path / "t.txt", "a\tb c\nd\te f\n")
    assert read(path, classes="a", delimiter="none").train.inputs.texts == ["a\tb c", "d\te f"]


def test_a_blank_line_of_a_text_file_keeps_the_numbering(tmp_path):
    path = write(tmp_path / "t.txt", "one, two\n\nthree, four\n")
    assert to_predict(path) == [("0", "one, two"), ("1", ""), ("2", "three, four")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("9,Hello, where is it,a", "line 6 has 4 cells"),
        ("9,Hello, where is it,", "line 6 has 4 cells"),
        ('9,"Great" service,a', "line 6: a cell begins with a quotation mark"),
        ('9,"Left open,a\n10,Fine,b', "line 6: a cell begins with a quotation mark"),
    ],
)
def test_a_text_that_would_be_cut_is_refused(tmp_path, line, cause):
    lines = ["id,text,tags", *(f"{n},{text},a" for n, text in enumerate(SENTENCES)), line]
    with pytest.raises(UserError, match=cause):
        read(write(tmp_path / "t.csv", "\n".join(lines)))


@pytest.mark.parametrize("texts", [SENTENCES, ["包裹还没有到", "请把钱退给我", "我无法登录账户", "ฉันยังไม่ได้รับพัสดุเลย"]])
def test_only_prose_is_taken_for_the_text(tmp_path, texts):
    header = ["ref", "when", "from", "who", "queue", "areas", "link", "vip", "Q3"]
    rows = [
        [
            *(f"AB-{n}", f"Mon, {n + 1} March 2024 at 10:00 AM", f"Jo Doe <jo{n}@example.com>", f"Ann Lee{'e' * n}"),
            *(["Billing and refunds team", "Second level support"][n % 2], f"web shop; post room; area {n % 2}"),
            *(f"https://example.com/a/{n}", ["yes", "no"][n % 2], text + "!" * n),
        ]
        for n, text in enumerate(texts * 2)
    ]
    dataset = read(save(tmp_path / "t.csv", [header, *rows]), classes="refund, login")
    assert (dataset.columns, dataset.classes) == (("Q3",), ("refund", "login"))
    assert dataset.train.inputs.texts == [row[-1] for row in rows]
    assert not dataset.train.labeled.any()


def test_several_columns_of_prose_are_asked_about_and_joined_as_named(tmp_path):
    rows = [["body", "subject", "tags"], *([text, f"About {text}", "a"] for text in SENTENCES), ["Only this", "", "b"]]
    path = save(tmp_path / "t.csv", rows)
    with pytest.raises(UserError, match="more than one way") as refusal:
        read(path)
    assert re.findall("text_column='(.*)'", str(refusal.value)) == ["body", "subject", "body,subject"]
    dataset, expected = read(path, text_column="Subject, body"), [f"About {text}\n\n{text}" for text in SENTENCES]
    assert (dataset.columns, dataset.train.inputs.texts) == (("subject", "body"), [*expected, "Only this"])

    assert [text for _, text in to_predict(path, columns=dataset.columns)] == [*expected, "Only this"]
    assert to_predict(path, columns=dataset.columns, text_column="body")[0] == ("0", SENTENCES[0])
    other = save(tmp_path / "other.csv", [["n", "complaint"], *enumerate(SENTENCES)])
    assert [text for _, text in to_predict(other, columns=dataset.columns)] == SENTENCES


def test_labels_splits_groups_and_totals_are_those_of_any_table(tmp_path):
    rows = [
        ["id", "-late", "text", "stars", "refund", "split", "customer"],
        ["a", 1, SENTENCES[0], 2, 0, "train", "x"],
        ["b", 0, SENTENCES[1], 5, "?", "train", "x"],
        ["c", "", SENTENCES[2], 3, "", "train", "y"],
        ["d", 0, SENTENCES[3], 4, 1, "test", "z"],
        ["Total", 12, "", 14, 1, "", ""],
    ]
    rows[0][1] = "'-late"
    dataset = read(save(tmp_path / "t.csv", rows), group_column="customer")
    assert (dataset.classes, dataset.train.names, dataset.test.names) == (("-late", "refund"), ["a", "b", "c"], ["d"])
    np.testing.assert_array_equal(dataset.train.labels, [[1, 0], [0, NAN], [NAN, NAN]])
    assert dataset.train.groups.tolist() == ["x", "x", "y"]


def test_rows_with_one_name_add_up_only_if_they_have_one_text(tmp_path):
    rows = [["id", "text", "tag"], [1, SENTENCES[0], "a"], [1, SENTENCES[0], "b"], [2, SENTENCES[1], "b"]]
    assert read(save(tmp_path / "t.csv", rows)).train.labels.tolist() == [[1, 1], [0, 1]]
    rows[2][1] = SENTENCES[2]
    assert read(save(tmp_path / "t.csv", rows)).train.inputs.texts == [SENTENCES[0], SENTENCES[2], SENTENCES[1]]


def test_a_column_that_names_the_classes_is_not_passed_over(tmp_path):
    path = save(tmp_path / "t.csv", [["text", "topics"], *zip(SENTENCES, ["a; b", "a", "b", "none"], strict=True)])
    for keys in ({"classes": "a, b"}, {}):
        with pytest.raises(UserError, match=r"topics.*label_columns|label_columns='topics'"):
            read(path, **keys)
    assert read(path, label_columns="topics").train.labels.tolist() == [[1, 1], [1, 0], [0, 1], [0, 0]]


def test_a_label_file_and_a_runs_answers_are_laid_over_the_rows(tmp_path):
    path = save(tmp_path / "t.jsonl", [["id", "text"], *zip("wxyz", SENTENCES, strict=True)])
    labels = save(tmp_path / "l.csv", [["id", "text", "tags"], ["x", SENTENCES[1], "a"], ["w", SENTENCES[0], "b"]])
    answers = write(tmp_path / "label_next.csv", "row,class,probability,answer\nz,a,0.5,yes\n")
    dataset = read_dataset(path, options_from({"labels": str(labels)}, takes=Texts, answers=(str(answers),)))
    np.testing.assert_array_equal(dataset.train.labels, [[0, 1], [1, 0], [NAN, NAN], [1, NAN]])
    assert dataset.columns == ("text",)


def test_the_page_gets_the_labels_that_there_are(tmp_path):
    options = options_from({}, takes=Texts, needs_labels=False)
    path = save(tmp_path / "t.csv", [["text", "tags"], *zip(SENTENCES, "abab", strict=True)])
    assert read_dataset(path, options).train.labeled.all()
    assert read_dataset(write(tmp_path / "t.txt", "\n".join(SENTENCES)), options).classes == ()


@pytest.fixture
def folder(tmp_path):
    for name, text in zip(["late/1.txt", "refund/2.md", "refund/3.txt", "old/4.txt"], SENTENCES, strict=True):
        write(tmp_path / "texts" / name, f"{text}\r\nBye, é\r\n", "utf-16" if "3" in name else "utf-8")
    write(tmp_path / "texts" / "classes.txt", "late\nrefund\n")
    return tmp_path / "texts"


def test_a_folder_takes_its_labels_from_folders_a_file_or_nowhere(folder):
    names, texts = ["late/1.txt", "refund/2.md", "refund/3.txt"], [f"{text}\nBye, é" for text in SENTENCES[:3]]
    for keys in ({}, {"labels": "folders"}):
        train = read(folder, exclude="old", **keys).train
        assert (train.names, train.inputs.texts, train.labels.tolist()) == (names, texts, [[1, 0], [0, 1], [0, 1]])
    assert not read(folder, labels="none", classes=str(folder / "classes.txt")).train.labeled.any()
    write(folder / "labels.csv", "file,tags\n1.txt,a\n2,b\nold/4.txt,a\n")
    np.testing.assert_array_equal(read(folder, exclude="old").train.labels, [[1, 0], [0, 1], [NAN, NAN]])
    with pytest.raises(UserError, match=r"there is no text 9\.txt"):
        read(folder, labels=str(write(folder / "l.tsv", "file\ttags\n1.txt\ta\n9.txt\tb\n")))


def test_a_file_that_is_no_text_is_named(folder):
    (folder / "late" / "5.txt").write_bytes(b"\x89PNG\0\0\0\x01\xff\0abc")
    with pytest.raises(UserError, match=r"5\.txt"):
        read(folder)
    assert len(read(folder, skip_bad=True).train) == 4
    stream = bulk.open_input(str(folder), options_from({}, takes=Texts, classes=("a",)))
    assert (len(stream.names()), stream.left_out) == (4, ["late/5.txt"])


def test_shards_divide_folders_patterns_and_long_tables(folder, tmp_path):
    assert [name for name, _ in to_predict(folder / "*" / "*.txt")] == ["late/1.txt", "old/4.txt", "refund/3.txt"]
    assert to_predict(folder / "refund" / "2.md") == [("2.md", f"{SENTENCES[1]}\nBye, é")]
    rows = [["text"], *([f"This is text number {n}"] for n in range(1100))]
    for name in ("a.jsonl", "b.jsonl"):
        save(tmp_path / name, rows)
    expected = [(f"{name}.jsonl/{n}", f"This is text number {n}") for name in "ab" for n in range(1100)]
    for path, whole in ((tmp_path / "*.jsonl", expected), (folder, to_predict(folder))):
        assert sorted(pair for number in range(3) for pair in to_predict(path, Shard(number, 3))) == sorted(whole)


def test_the_wrong_kind_of_input_gets_the_remedy(folder, tmp_path):
    tagged = save(tmp_path / "t.csv", [["id", "text", "tags"], *([n, text, "a"] for n, text in enumerate(SENTENCES))])
    bare = [save(tmp_path / name, [["text"], *zip(SENTENCES, strict=True)]) for name in ("u.csv", "u.jsonl")]
    for path in (tagged, *bare, write(tmp_path / "t.txt", "\n".join(SENTENCES)), folder):
        with pytest.raises(UserError, match="--config=text"):
            read_dataset(path, options_from({"classes": "a, b"}))
    photos = picture(tmp_path / "photos" / "a.png").parent
    with pytest.raises(UserError, match=r"data\.text_column is set.*backbone\.name=minilm"):
        read_dataset(photos, options_from({"text_column": "text"}))
    write(photos / "README.md", "These are the pictures")
    with pytest.raises(UserError, match=r"holds pictures.*--config=tagger"):
        read(photos, classes="a, b")
    with pytest.raises(UserError, match=r"no column of prose.*--config=fast"):
        read(write(tmp_path / "numbers.csv", "x,y,tags\n1.5,2,a\n2.5,3,b\n"))


def test_a_column_that_holds_none_of_the_named_classes_is_asked_about(tmp_path):
    path = tmp_path / "tickets.csv"
    path.write_text("text,category\n" + "".join(f"{text},Customer Care\n" for text in SENTENCES))

    def read(**keys):
        return read_dataset(path, options_from({"classes": "refund, login", **keys}, takes=Texts))

    with pytest.raises(UserError, match=r"(?s)category holds none of data.classes.*label_columns=none"):
        read()
    assert not read(label_columns="none").train.labeled.any()
    assert read(label_columns="category").classes == ("refund", "login", "Customer Care")
