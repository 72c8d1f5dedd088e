"""Exports whose classes are questions, and those of SageMaker, Vertex AI and VIA."""

import json

import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import read_dataset
from tests.export_support import offered, put_json, said
from tests.label_writers import as_csv, draw, put


@pytest.fixture
def folder(tmp_path):
    draw(tmp_path, "abcd")
    return tmp_path


def label_studio(folder, key="choices", **answers):
    def task(stem, chosen):
        result = [{"from_name": control, "value": {key: [choice]}} for control, choice in chosen.items()]
        return {"data": {"image": f"{stem}.png"}, "annotations": [{"result": result}]}

    put_json(folder / "export.json", list(map(task, answers, answers.values())))


def test_label_studios_yes_no_controls_are_classes(folder):
    label_studio(
        folder, a={"dog": "Yes", "cat": "No", "place": "sea"}, b={"dog": "No"}, c={"dog": "Unsure", "cat": "Yes"}
    )
    assert said(folder) == "a: dog sea | b: cat? | c: cat dog?"


def test_a_third_answer_beside_yes_and_no_must_be_explained(folder):
    label_studio(folder, a={"dog": "Yes"}, b={"dog": "No"}, c={"dog": "Partly"})
    with pytest.raises(UserError, match="marks='Partly=unknown'"):
        said(folder)
    assert said(folder, marks="Partly=unknown") == "a: dog | b:"


def test_label_studios_json_min_with_yes_no_controls(folder):
    common = {"annotator": 1, "annotation_id": 1, "lead_time": 2.5}
    rows = [{"image": "a.png", "dog": "Yes", "cat": "No"}, {"image": "b.png", "dog": "No", "cat": "Yes"}]
    put_json(folder / "export.json", [row | common for row in (*rows, {"image": "c.png", "dog": "Yes"})])
    assert said(folder, classes="dog, cat") == "a: dog | b: cat | c: cat? dog"


def test_one_choice_under_two_controls_is_two_classes(folder):
    label_studio(folder, a={"fruit": "orange"}, b={"colour": "orange"})
    assert said(folder) == "a: fruit/orange | b: colour/orange"


def test_every_level_of_a_taxonomy_counts(folder):
    label_studio(folder, "taxonomy", a={"kind": ["Dog", "Poodle"]}, b={"kind": ["Dog"]})
    assert said(folder) == "a: Dog Poodle | b: Dog"


def cvat(folder, **shapes):
    images = "".join(f'<image name="{stem}.png">{body}</image>' for stem, body in shapes.items())
    put(folder / "annotations.xml", f"<annotations>{images}</annotations>")


def shape(kind, label, **attributes):
    body = "".join(f'<attribute name="{name}">{value}</attribute>' for name, value in attributes.items())
    return f'<{kind} label="{label}" source="manual">{body}</{kind}>'


def test_cvats_checkboxes_are_classes_and_the_tag_that_holds_them_is_not(folder):
    cvat(folder, a=shape("tag", "all", dog="true", cat="false"), b=shape("tag", "all", dog="false", cat="true"))
    assert said(folder) == "a: dog | b: cat"
    cars = shape("box", "car", parked="true", difficult="true") + shape("box", "car", parked="false", colour="red")
    cvat(folder, a=cars, b=shape("box", "bus"))
    assert said(folder) == "a: car parked | b: bus"
    assert said(folder, label_columns="colour") == "a: car red | b: bus"


def test_a_picture_with_nothing_on_it_in_cvat_is_asked_about(folder):
    cvat(folder, a=shape("tag", "cat"), b="", c=shape("tag", "dog"))
    assert offered(folder) == {"a: cat | c: dog", "a: cat | b: | c: dog"}


def test_sagemaker(folder):
    def line(stem, value, **about):
        return {"source-ref": f"s3://bucket/a set/{stem}.png", "job": value, "job-metadata": about}

    put_json(
        folder / "output.manifest",
        line("a", [1, 0], **{"class-map": {"0": "cat", "1": "dog"}, "confidence-map": {"0": 0.2, "1": 0.9}}),
        line("b", {"annotations": [{"class_id": 1}]}, **{"class-map": {"1": "dog"}, "human-annotated": "yes"}),
        line("c", [], **{"class-map": {}, "human-annotated": "yes"}),
        line("d", None, **{"failure-reason": "expired", "human-annotated": "true"}),
    )
    assert said(folder) == "a: cat dog | b: dog | c:"
    put_json(folder / "output.manifest", {"source-ref": "s3://bucket/a.png"})
    with pytest.raises(UserError, match="SageMaker manifest with no classification"):
        said(folder)


def vertex_line(stem, use, *tags):
    return {
        "imageGcsUri": f"gs://bucket/remote/{stem}.png",
        "classificationAnnotations": [{"displayName": tag} for tag in tags],
        "dataItemResourceLabels": {"aiplatform.googleapis.com/ml_use": use},
    }


VERTEX = [("a", "training", "cat", "dog"), ("b", "", "None_of_the_above"), ("c", "training"), ("d", "test", "dog")]
VERTEX_FILES = {
    "data.jsonl": "\n".join(json.dumps(vertex_line(*row)) for row in VERTEX),
    "data.csv": as_csv([use, f"gs://bucket/remote/{stem}.png", *tags] for stem, use, *tags in VERTEX),
    "boxes.csv": as_csv(
        [use.upper(), f"gs://bucket/{stem}.png", *box]
        for stem, use, *tags in VERTEX
        for box in [[tag, 0.1, 0.1, "", "", 1, 0.9, "", ""] for tag in tags] or [[]]
    ),
}


@pytest.mark.parametrize("name", VERTEX_FILES)
def test_vertex(tmp_path, name):
    draw(tmp_path / "local", "abcd")
    put(tmp_path / name, VERTEX_FILES[name])
    assert said(tmp_path) == "local/a: cat dog | local/b:"
    test = read_dataset(tmp_path).test
    assert (test.names, test.labels.tolist()) == (["local/d.png"], [[0, 1]])


VIA = {
    "a.png": ({"pets": {"cat": True, "dog": True}, "caption": "two pets"}, []),
    "b.png": ({}, [{"kind": "owl"}, {"kind": "owl"}]),
    "c.png": ({"pets": {}}, []),
}
VIA_2 = {
    f"{name}99": {
        "filename": name,
        "file_attributes": own,
        "regions": [{"region_attributes": each} for each in regions],
    }
    for name, (own, regions) in VIA.items()
}
VIA_3 = {
    "attribute": {
        "1": {"aname": "pets", "type": 2, "options": {"0": "cat", "1": "dog"}},
        "2": {"aname": "kind", "type": 3, "options": {"0": "owl"}},
    },
    "file": {str(number): {"fname": name} for number, name in enumerate(VIA)},
    "view": {str(number): {"fid_list": [number]} for number in range(3)},
    "metadata": {"0_x": {"vid": "0", "av": {"1": "0,1"}}, "1_x": {"vid": "1", "av": {"2": "0"}}},
}
VIA_FILES = {
    "export.json": json.dumps(VIA_2),
    "project.json": json.dumps({"_via_settings": {}, "_via_img_metadata": VIA_2}),
    "version3.json": json.dumps(VIA_3),
    "export.csv": "#filename,file_size,file_attributes,region_count,region_id,"
    "region_shape_attributes,region_attributes\n"
    + as_csv(
        [name, 99, json.dumps(own), len(regions), 0, "{}", json.dumps(region)]
        for name, (own, regions) in VIA.items()
        for region in regions or [{}]
    ),
}


@pytest.mark.parametrize("name", VIA_FILES)
def test_via(folder, name):
    put(folder / name, VIA_FILES[name])
    assert offered(folder) == {"a: cat dog | b: owl", "a: cat dog | b: owl | c:"}


def test_an_export_in_a_code_page_is_read_with_the_key(folder):
    put(folder / "tags.json", json.dumps({"a.png": ["ねこ"], "b.png": ["いぬ"]}, ensure_ascii=False).encode("cp932"))
    assert said(folder, encoding="cp932") == "a: ねこ | b: いぬ"
