"""A table's layout: the habits that are read, the tables that are refused as ambiguous, and the key for each part."""

import json
import re
import shlex

import numpy as np
import openpyxl
import pytest

from pclp_jax import config
from pclp_jax.data import schema
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset
from tests.label_writers import draw, put


@pytest.fixture
def read(tmp_path):
    """Reads text as the labels of the pictures a to f, or as a table of features if no cell names one."""
    draw(tmp_path / "photos", "abcdef")

    def read(text, name="t.csv", **keys):
        table = put(tmp_path / name, text)
        if re.search(rb"\.png|^a,", table.read_bytes(), re.MULTILINE) or name != "t.csv":
            return read_dataset(tmp_path / "photos", Options(labels=str(table), **keys))
        return read_dataset(table, Options(**keys))

    return read


def told(dataset):
    """The labelled training rows, as in "a: cat dog? | b:", where dog is unknown and b has no tags."""
    rows = []
    for name, labels in zip(dataset.train.names, dataset.train.labels, strict=True):
        tags = [tag + "?" * bool(np.isnan(value)) for tag, value in zip(dataset.classes, labels, strict=True) if value]
        if not np.isnan(labels).all():
            rows.append(" ".join([name.removesuffix(".png") + ":", *sorted(tags)]))
    return " | ".join(rows)


BOTH = "a: cat dog | b: cat | c: dog"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3\ncat dog \na.png  1  1\nb.png  1 -1\nc.png -1  1", BOTH),
        ('"cat" "dog"\n"a.png" 1 1\n"b.png" 1 0\n"c.png" 0 1', BOTH),
        ("a.png: cat, dog\nb.png: cat\nc.png: dog", BOTH),
        ("file,cat,dog\na.png,✓,✓\nb.png,✓,✗\nc.png,✗,✓", BOTH),
        ("file,cat,dog\na.png,cat,dog\nb.png,cat,\nc.png,,dog", BOTH),
        ("index,file,cat,dog,total,reviewer\n0,a.png,x,x,2,\n1,b.png,x,,1,\n2,c.png,,x,1,", BOTH),
        ("file,tags,reviewer,initials\na.png,cat;dog,,\nb.png,cat,,\nc.png,dog,,", BOTH),
        ("file,animals,by\na.png,cat;dog,Ann\nb.png,cat,Bob\nc.png,dog,Bob", BOTH),
        ("file,tag1,tag2\na.png,cat,dog\nb.png,cat,NA\nc.png,dog,", BOTH),
        ("file,tags\na.png,cat:1;dog:1\nb.png,cat:1;dog:0\nc.png,cat:0;dog:1", BOTH),
        ("file,tags\na.png,\"[np.str_('cat'), np.str_('dog')]\"\nb.png,{cat}\nc.png,\"c('dog')\"", BOTH),
        ("file,tags\na.png,['cat', 'dog']\nb.png,['cat']\nc.png,\"{'dog': True, 'cat': 0}\"\nd.png,NA", BOTH),
        ("file,width,class,xmin\na.png,9,cat,0\na.png,9,dog,1\nb.png,9,cat,0\nc.png,9,dog,0", BOTH),
        ("Id,Genre,cat,dog\na,\"['cat', 'dog']\",1,1\nb,['cat'],1,0\nc,['dog'],0,1", BOTH),
        ("file,category,cat,dog\na.png,indoor,1,1\nb.png,outdoor,1,0\nc.png,indoor,0,1", BOTH),
        ("file,tags\nhttps://x.invalid/a.png?k=1,cat|dog\n/data/local-files/?d=photos%2Fb.png,cat\nc.png,dog", BOTH),
        (
            "Image Index,Finding Labels,Follow-up #,Sex\na.png,Mass|Nodule,0,F\nb.png,No Finding,2,M",
            "a: Mass Nodule | b:",
        ),
        ("file,cat,note\na.png,1,0\nb.png,0,1", "a: cat | b: note"),
        ("file,class,present\na.png,cat,yes\na.png,dog,no\nb.png,dog,yes", "a: cat | b: cat? dog"),
        ("file,tags\na.png,cat/dog\nb.png,cat\nc.png,dog", BOTH),
        ("file,tags\na.png,pet/cat\nb.png,pet/dog", "a: pet/cat | b: pet/dog"),
        ("id,attribute_ids\na,140 610\nb,50", "a: 140 610 | b: 50"),
        ("tempo,rock,classical\n120,1,0\n80,0,1\n90,,", "0: rock | 1: classical"),
        ("400,410,420,fat\n.1,.2,.3,1\n.2,.1,.5,0", "0: fat | 1:"),
        ("x,cat,dog,notes\n.5,1,0,fine\n.7,0,1,", "0: cat | 1: dog"),
        ("id,size,tag,value\np,.5,cat,1\np,.5,dog,0\nq,.7,dog,1", "p: cat | q: cat? dog"),
        ("id,x,cat,dog\np,.5,1,1\nq,.7,0,1\nTotal,1.2,1,2", "p: cat dog | q: dog"),
        ("400,410,420,430,tags\n.1,.2,.3,.4,fat\n.2,.1,.5,.3,salt", "0: fat | 1: salt"),
        ("age,weight,y1,y2\n40,80,1,0\n50,70,0,1", "0: y1 | 1: y2"),
        ('file,tags\na.png,"smile, ;d"\nb.png,"smile, |_|"', "a: ;d smile | b: smile |_|"),
        ('file,tags\na.png,"hot dog, bun"\nb.png,dog', "a: bun hot dog | b: dog"),
        (
            "file,annotation_id,annotator,lead_time,cat,dog\na.png,1,1,2,Yes,\nb.png,2,1,2,,Yes",
            "a: cat dog? | b: cat? dog",
        ),
        (
            "ImageID,Source,LabelName,Confidence\na,human,cat,1\na,machine,dog,0.9\nb,human,dog,1\nc.png,machine,dog,1",
            "a: cat dog? | b: cat? dog",
        ),
        ("file,labels\na.png,[1 0 0]\nb.png,?\nc.png,[0 0 1]\nd.png,NA", "a: 0 | c: 2"),
        ("x,labels,is_labeled\n.5,[1 0],1\n.7,[0 0],0\n.9,[0 1],1", "0: 0 | 2: 1"),
        ("file,cat,remarks\na.png,1,checked", "a: cat"),
        ("id,size,tag\np,.5,cat\np,.6,dog", "p: cat | p: dog"),
    ],
)
def test_habits(read, text, expected):
    assert told(read(text)) == expected


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("file,cat\na.png,1\nb.png,-1\nc.png,0", ["a: cat | c:", "a: cat | b: | c:", "a: cat | b:"]),
        ("file,cat\na.png,✓\nb.png,x", ["a: cat | b:", "a: cat | b: cat"]),
        ("file,tags\na.png,red car\nb.png,red bus\nc.png,tan car", ["a: car red", "a: red car"]),
        ("file,tags\na.png,cat/dog\nb.png,dog/owl", ["a: cat dog |", "a: cat/dog |"]),
        ("file,tags\na.png,hot dog\nb.png,dog\nc.png,hot dog", ["a: dog hot |", "a: hot dog |"]),
        ("file,tags\na.png,cat and dog\nb.png,cat\nc.png,dog", ["a: cat dog |", "a: cat and dog |"]),
        ('file,tags\na.png,"hum, buzz|song"\nb.png,song', ["a: hum, buzz song", "a: buzz hum song"]),
        ("file,tags\na.png,cat\nb.png,todo", ["a: cat", "a: cat | b:", "a: cat | b: todo"]),
        ("file,cat,reviewed\na.png,1,1\nb.png,0,0", ["a: cat | b:", "a: cat reviewed | b:"]),
        ("file,cat,split\na.png,1,1\nb.png,0,0", ["a: cat split | b:", "a: cat | b:"]),
        ("file,tags,dark,blurred\na.png,cat,1,0\nb.png,dog,0,1", ["a: cat | b: dog", "a: dark | b: blurred"]),
        ("file,tags,cat,dog\na.png,dog,1,0\nb.png,cat,0,1", ["a: dog | b: cat", "a: cat | b: dog"]),
        ("file,tag,correct\na.png,cat,yes\nb.png,cat,no", ["a: cat | b:", "a: cat | b: cat"]),
        ("file,tag,sure\na.png,cat,1\na.png,dog,0", ["a: cat", "a: cat dog"]),
        ("age,weight,smoker,flu,cold\n40,80,1,1,0\n50,70,0,0,1", ["0: flu smoker |", "0: flu |", "0: | 1: cold"]),
        ("flu,cold,male,age\n1,0,1,40\n0,1,0,50", ["0: flu male |", "0: flu | 1: cold", "0: flu | 1:"]),
        ("age,smoker,flu\n40,1,1\n50,1,\n60,0,0\n70,,", ["0: flu smoker |", "0: flu"]),
        ("f1,f2,cat\n.5,1,0\n.7,0,1", ["0: f2 | 1: cat", "0: | 1: cat"]),
        (
            'file,tags\na.png,cat dog\nb.png,cat\nc.png,dog cow\nd.png,"cow,cat"',
            ["a: cat dog | b: cat | c: cow dog", "a: cat dog | b: cat | c: dog cow"],
        ),
        ('x,cat,dog,labels\n.5,1,0,"[1, 0]"\n.7,0,1,"[0, 1]"', ["0: cat | 1: dog", "0: 0 | 1: 1"]),
        ("f1,f2,cat,fold\n.5,.1,1,1\n.7,.2,0,0", ["0: cat | 1:", "0: cat fold | 1:"]),
        ("age,class,label_a\n22,3,1\n38,1,0", ["0: 3 | 1: 1", "0: label_a | 1:"]),
    ],
)
def test_an_ambiguous_table_is_refused_and_each_setting_that_is_offered_gives_its_reading(read, text, readings):
    with pytest.raises(UserError, match="more than one way") as refusal:
        read(text)
    offered = [shlex.split(line) for line in str(refusal.value).splitlines() if line.startswith("  --config")]
    results = []
    for flags, expected in zip(offered, readings, strict=True):
        settings = config.updated(config.base(), dict(flag.removeprefix("--config.").split("=", 1) for flag in flags))
        config.validate(settings)
        keys = {key: value for key, value in settings.data.items() if value != config.base().data[key]}
        results.append(told(read(text, **keys)))
        assert results[-1].startswith(expected)
    assert len(set(results)) == len(results)


@pytest.mark.parametrize("title", ["value", "present", "label"])
@pytest.mark.parametrize("slip", ["about 1", "#DIV/0!", "2"])
def test_a_slip_among_the_values_of_a_long_table_does_not_turn_its_noes_into_yeses(read, title, slip):
    text = f"file,class,{title}\na.png,cat,{slip}\na.png,dog,1\nb.png,cat,0\nb.png,dog,1"
    with pytest.raises(UserError, match=f"line 2, {title}: '{slip}'"):
        read(text)
    assert told(read(text, marks=f"{slip}=unknown")) == "a: cat? dog | b: dog"


def test_a_slip_among_the_values_of_a_long_table_of_features_is_named(read):
    with pytest.raises(UserError, match="line 4, value: '2'"):
        read("id,size,tag,value\np,.5,cat,1\np,.5,dog,0\nq,.7,dog,2\nq,.7,cat,1")


def test_a_slip_in_a_column_that_may_hold_the_values_does_not_spare_the_question(read):
    with pytest.raises(UserError, match="value_column='sure'"):
        read("file,tag,sure\na.png,cat,1\na.png,dog,0\nb.png,dog,about 1")


@pytest.mark.parametrize("title", ["patient", "photographer"])
def test_another_column_does_not_stand_in_for_tags_that_are_still_to_be_filled_in(read, title):
    dataset = read(f"file,{title},tags\na.png,Ann,\nb.png,Ann,\nc.png,Bob,", named={"cat": ""})
    assert (dataset.classes, told(dataset)) == (("cat",), "")


def test_owners_are_classes_only_if_they_are_named_as_such(read):
    text = "file,speaker\na.png,Ann\nb.png,Bob"
    with pytest.raises(UserError, match=r"data\.label_columns"):
        read(text)
    assert told(read(text, label_columns="speaker")) == "a: Ann | b: Bob"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,tags,label_source\na.png,cat,manual\nb.png,dog,AI", "a: cat"),
        ("file,tags,annotator\na.png,cat,Ann\nb.png,dog,auto-generated", "a: cat"),
        ("file,cat,dog,is_pseudo\na.png,1,0,False\nb.png,0,1,True", "a: cat"),
        ("file,tag,confidence\na.png,cat,\nb.png,dog,0.8", "a: cat"),
        ("file,cat,dog,pred_cat,dog_pred\na.png,1,0,0,1\nb.png,0,1,1,1", "a: cat | b: dog"),
        ("x,tags,source\n.5,cat,human\n.7,dog,model\n.9,owl,human", "0: cat | 2: owl"),
        ("x,cat,dog,is_pseudo\n.5,1,0,0\n.7,0,1,1", "0: cat"),
        ("x,cat,dog,pred_cat,pred_dog\n.5,1,0,0,1\n.7,0,1,1,1", "0: cat | 1: dog"),
        # These only look as if a model had made them.
        ("file,tags,source\na.png,cat,camera\nb.png,dog,AI", "a: cat | b: dog"),
        ("file,tags,score\na.png,cat,85\nb.png,dog,3", "a: cat | b: dog"),
        ("file,tags,value\na.png,cat,0.5\nb.png,dog,12.99", "a: cat | b: dog"),
        ("file,predator,ai_generated\na.png,1,0\nb.png,0,1", "a: predator | b: ai_generated"),
        ("file,tags\na.png,f:0.95;lens\nb.png,lens;night", "a: f:0.95 lens | b: lens night"),
    ],
)
def test_another_tools_guesses_beside_a_persons_labels_are_left_out(read, text, expected):
    dataset = read(text)
    assert told(dataset) == expected
    assert dataset.columns in (None, ("x",))


@pytest.mark.parametrize(
    "text",
    [
        "file,label,confidence\na.png,cat,0.93\nb.png,dog,1.0",
        "file;label;prob\na.png;cat;0,93\nb.png;dog;0,6",
        "file,label,confidence\na.png,cat,98.2\nb.png,dog,71",
        "file,label,score\na.png,cat,93%\nb.png,dog,60%",
        "file,predicted_label\na.png,cat\nb.png,dog",
        "file,auto_tags\na.png,cat\nb.png,dog",
        "file,labels\na.png,\"[{'name': 'cat', 'score': 0.9}]\"\nb.png,\"[{'name': 'dog', 'score': 0.8}]\"",
    ],
)
def test_a_table_of_another_tools_guesses_gives_labels_only_once_they_are_confirmed(read, text):
    with pytest.raises(UserError, match=r"a model's guesses.*data\.guesses=confirmed"):
        read(text)
    assert told(read(text, guesses="confirmed")) == "a: cat | b: dog"


@pytest.mark.parametrize(
    ("title", "labeled", "unlabeled"),
    [("is_labeled", "1", "0"), ("Labelled", "x", ""), ("unlabeled", "False", "True"), ("has_labels", "yes", "no")],
)
def test_rows_that_a_column_calls_unlabelled_are_no_negatives(read, title, labeled, unlabeled):
    cells = [f"1,0,{labeled}", f"0,0,{unlabeled}", f"0,0,{labeled}", f"1,1,{unlabeled}"]
    pictures = f"file,cat,dog,{title}\n" + "".join(f"{n}.png,{row}\n" for n, row in zip("abcd", cells, strict=True))
    assert told(read(pictures)) == "a: cat | c:"
    assert title in read(pictures, label_columns=f"cat,dog,{title}").classes
    table = read(f"x,cat,dog,{title}\n" + "".join(f"{n}.5,{row}\n" for n, row in enumerate(cells)))
    assert (told(table), table.columns, len(table.train)) == ("0: cat | 2:", ("x",), 4)


def test_among_counts_of_words_labeled_is_only_a_word(read):
    words = ["labeled", *(first + second for first in "abcdefghijklm" for second in "pqrstuvw")]
    dataset = read(",".join([*words, "tags"]) + "\n" + "0," * len(words) + "cat\n" + "1," * len(words) + "dog")
    assert (told(dataset), dataset.columns) == ("0: cat | 1: dog", tuple(words))


def test_a_count_of_the_tags_is_no_feature(read):
    assert read("x,n_labels,tags\n.5,1,cat\n.7,2,cat;dog").columns == ("x",)


@pytest.mark.parametrize("error", ["#REF!", "#NAME?"])
def test_a_spreadsheets_error_is_no_tag(read, error):
    with pytest.raises(UserError, match=f"line 3: {re.escape(error)} is a spreadsheet's error"):
        read(f"file,tags\na.png,cat\nb.png,{error}")


@pytest.mark.parametrize("name", ["predictions.csv", "clip_preds_v2.csv", "sample_submission.csv"])
def test_a_table_that_is_named_as_predictions_gives_labels_only_once_they_are_confirmed(read, name):
    text = "file,tags\na.png,cat\nb.png,dog"
    with pytest.raises(UserError, match=r"by its name.*data\.guesses=confirmed"):
        read(text, name)
    assert told(read(text, name, guesses="confirmed")) == told(read(text, "tag_prediction.csv")) == "a: cat | b: dog"


def test_pictures_in_a_folder_that_is_still_to_be_labelled_are_unlabelled(tmp_path):
    for folder, name in (("cat", "a"), ("dog", "d"), ("to_label", "b"), ("To sort", "c")):
        draw(tmp_path / folder, name)
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, told(dataset)) == (("cat", "dog"), "cat/a: cat | dog/d: dog")


def test_low_scores_of_confirmed_guesses_are_asked_about(read):
    text = "file,tag,score\na.png,cat,0.9\na.png,dog,0.2"
    with pytest.raises(UserError, match=r"(?s)value_column='score'.*ignore_columns='score'"):
        read(text, guesses="confirmed")
    assert told(read(text, value_column="score", marks=">=0.5=present, <0.5=absent")) == "a: cat"
    assert told(read(text, ignore_columns="score")) == "a: cat dog"


@pytest.mark.parametrize("cell", ["cat:0.93;dog:0.4", "cat (93%);dog (40%)"])
def test_tags_that_carry_their_scores_are_no_classes(read, tmp_path, cell):
    with pytest.raises(UserError, match="carry scores"):
        read(f"file,tags\na.png,{cell}")
    for name in "abcdef":
        put(tmp_path / f"photos/{name}.txt", cell)
    with pytest.raises(UserError, match="carry scores"):
        read_dataset(tmp_path / "photos")


def test_words_that_keep_coming_together_are_one_tag(read):
    rows = ".5,traffic light\n" * 5 + ".7,traffic sign\n" * 5
    assert read("size,tags\n" + rows).classes == ("traffic light", "traffic sign")


@pytest.mark.parametrize("tagged", [1, 9, 10, 11, 19])
@pytest.mark.parametrize(("titles", "cell"), [("tags", "cat"), ("label_a,label_b", "x,")])
def test_empty_rows_are_never_guessed_from_their_share(read, tagged, titles, cell):
    text = f"size,{titles}\n" + "".join(f"{n}.5,{cell if 7 * n % 20 < tagged else ''}\n" for n in range(20))
    with pytest.raises(UserError, match=rf"(?s){20 - tagged} of its 20 rows.*empty_rows=unlabeled.*=negative"):
        read(text)
    assert read(text, empty_rows="unlabeled").summary()["labeled"] == tagged
    assert read(text, empty_rows="negative").summary()["labeled"] == 20


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.csv", "file,tags\na.png,cat\n\n,\nb.png,dog", "a: cat | b: dog"),
        ("t.csv", "file,tags\na.png,['cat']\nb.png,[]\nc.png,", "a: cat | b:"),
        ("t.json", '{"a.png": ["cat"], "b.png": ["dog"], "c.png": null}', "a: cat | b: dog"),
    ],
)
def test_a_file_that_says_what_empty_means_needs_no_question(read, name, text, expected):
    assert told(read(text, name)) == expected


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("file,mask,tags\na.png,b.png,cat", {"file_column": "mask"}, "b: cat"),
        ("file,tags,is_valid\na.png,cat,False\nb.png,dog,True", {"split_column": "is_valid"}, "a: cat"),
        ("a.png,1,0\nb.png,0,1", {"header_row": "none"}, "a: 0 | b: 1"),
        ("a.png,1,0\nb.png,0,1", {"named": {"cat": "", "dog": ""}}, "a: cat | b: dog"),
        ("file,labels\na.png,[0 1 1]", {"named": dict.fromkeys("xyz", "")}, "a: y z"),
        ("file,tags\na.png,\nb.png,", {"named": {"cat": ""}}, ""),
        ("size,cat,dog\n.5,1,1", {"named": {"dog": "", "cat": ""}}, "0: cat dog"),
        ("1,2,3\n.5,1,0\n.7,0,1", {"header_row": "1", "label_columns": "-2"}, "0: 2 | 1: 3"),
        ("file,tags\na.png,cat;dog\na.png,bird", {"table_shape": "long"}, "a: bird cat dog"),
        ("file,cat,dog\na.png,3,0\nb.png,0,2", {"marks": ">0=present", "label_columns": "cat,dog"}, "a: cat | b: dog"),
        ("file,tags\na.png,cat\nb.png,healthy", {"marks": "healthy=absent"}, "a: cat | b:"),
        ("file,tags\na.png,cat\nb.png,dog\nc.png,none", {"blank_cells": "unknown"}, "a: cat dog? | b: cat? dog | c:"),
        ("file~tags\na.png~cat,dog", {"delimiter": "~"}, "a: cat dog"),
        ("file,tags\na.png,ねこ".encode("cp932"), {"encoding": "cp932"}, "a: ねこ"),
    ],
)
def test_keys(read, text, keys, expected):
    assert told(read(text, **keys)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('file,tags\na.png,cat\nb.png,"cat, dog\nc.png,dog', "line 3.*quotation mark is left open"),
        ('file,tags\na.png,"cat\nb.png,dog\nc.png,"dog"', "line 2: 'b.png' is a picture's name"),
        ("file,tags,notes\na.png,cat,dog\nb.png,dog,", "line 2: the tag 'dog' stands under notes"),
        ("file,tags\na.png,\"['cat', 'dog'\"", "line 2.*not closed"),
        ("file,tags\na.png,[0 1 ... 1 0]", "items left out"),
        ("file,annotator,tag\na.png,1,cat\na.png,2,dog", "lines 2 and 3 disagree"),
        ("file,tag,value\na.png,cat,1\na.png,cat,0", "lines 2 and 3 disagree"),
    ],
)
def test_faults(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_the_layout_is_shown_and_recorded_and_its_keys_read_the_table_again(read):
    text = "Holiday\nphoto;date;tags;split\na.png;2024;Käse|dog?;train\nb.png;2024;none;test\nc.png;2025;dog;\n"
    dataset = read(text.encode("cp1252"))
    (recorded,) = json.loads(json.dumps([each.as_json() for each in dataset.schemas]))
    assert recorded["columns"] == {"file": ["photo"], "unused": ["date"], "tags": ["tags"], "split": ["split"]}
    assert recorded["first_rows"] == ["a.png: Käse (unknown: dog)", "b.png: no tags", "c.png: dog"]
    assert recorded["marks"] == {"none": "absent"}
    keys = {"header_row": "2", "table_shape": "wide", "tag_separator": "|", "delimiter": ";", "encoding": "cp1252"}
    assert keys.items() <= recorded.items()
    assert told(read(text.encode("cp1252"), **keys)) == told(dataset) == "a: Käse dog? | c: dog"
    shown = "\n".join(schema.describe(dataset.schemas))
    assert all(part in shown for part in ("unused: date", "tag_separator='|'", "a.png: Käse (unknown: dog)"))


def test_a_sheet_can_be_chosen(read, tmp_path):
    book = openpyxl.Workbook()
    for title, tags in {"Old": ["cat", "cat"], "New": ["dog"]}.items():
        sheet = book.create_sheet(title)
        for row in [["file", "tags"], *zip("ab", tags, strict=False)]:
            sheet.append(row)
    book.save(tmp_path / "book")
    data = (tmp_path / "book").read_bytes()
    with pytest.raises(UserError, match=r"(?s)sheet='Old'.*sheet='New'"):
        read(data, "t.xlsx")
    assert read(data, "t.xlsx", sheet="New").classes == ("dog",)


@pytest.mark.parametrize("other", [[["picture", "animal"], ["c.png", "cow"]], [["Tag each picture"], ["Thanks"]]])
def test_a_second_sheet_is_asked_about_if_it_may_hold_labels(read, tmp_path, other):
    book = openpyxl.Workbook()
    for title, rows in {"First": [["file", "tags"], ["a.png", "cat"], ["b.png", "dog"]], "Second": other}.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "book")
    if len(other[0]) == 1:
        assert told(read((tmp_path / "book").read_bytes(), "t.xlsx")) == "a: cat | b: dog"
    else:
        with pytest.raises(UserError, match=r"(?s)sheet='First'.*sheet='Second'"):
            read((tmp_path / "book").read_bytes(), "t.xlsx")


def test_a_number_beside_the_pictures_numbers_is_not_taken_for_them(read, tmp_path):
    draw(tmp_path / "photos", "12345")
    assert told(read("id,image,cat,dog\n1,4,1,0\n2,5,0,1\n3,4,1,0", "u.csv")) == "4: cat | 5: dog"
    patients = "ID,scan,cat,dog\n1,1,1,0\n1,2,1,0\n2,3,0,1"
    with pytest.raises(UserError, match=r"(?s)file_column='ID'.*file_column='scan'"):
        read(patients, "u.csv")
    assert told(read(patients, "u.csv", file_column="scan")) == "1: cat | 2: cat | 3: dog"
    assert told(read(patients, "u.csv", group_column="ID")) == "1: cat | 2: cat | 3: dog"


def test_a_missing_picture_is_not_taken_for_a_total(read):
    with pytest.raises(UserError, match=r"line 3.*summer"):
        read("file,tags\na.png,cat\nsummer,dog")


def test_names_that_tools_have_changed(read, tmp_path):
    draw(tmp_path / "photos", ["007", "id1_green", "id1_red"])
    assert told(read("file,cat\n7.0,1\n", "u.csv")) == "007: cat"
    with pytest.raises(UserError, match=r"_green, _red: set data\.name_suffix"):
        read("Id,Target\nid1,16 0\n", "u.csv")
    assert told(read("Id,Target\nid1,16 0\n", "u.csv", name_suffix="_green")) == "id1_green: 0 16"


def test_a_name_that_leads_out_of_the_folder_is_never_taken_in_silence(read, tmp_path, caplog):
    text = "file,tags\n../other/a.png,cat\n../photos/b.png,dog\n"
    assert told(read(text)) == "a: cat | b: dog"
    assert "1 names lead to other folders" in caplog.text
    put(tmp_path / "other/a.png", (tmp_path / "photos/c.png").read_bytes())
    with pytest.raises(UserError, match=r"line 2: \.\./other/a\.png lies outside"):
        read(text)


def test_index_and_row_are_features_unless_they_number_the_rows(read, caplog):
    assert read("index,row,label_a\n1.5,3,1\n0.2,3,0").columns == ("index", "row")
    assert read("index,size,label_a\n0,3,1\n1,3,0").columns == ("size",)
    assert "index numbers the rows" in caplog.text
    assert read("index,size,label_a\n0,3,1\n1,3,0", file_column="none").columns == ("index", "size")
