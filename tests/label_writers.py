"""Writes a label matrix as each supported layout has it, without any code of the readers.

A writer takes a folder and a `Truth`, makes the pictures and label files, and gives `data.path` and `data.labels`.
"""

import csv
import io
import json
import zipfile
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import openpyxl
import scipy.io
from PIL import Image

WRITERS = {}
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"


class Truth(NamedTuple):
    classes: list[str]
    stems: list[str]
    labels: np.ndarray

    def rows(self):
        """Each example's stem, file name, tags and marks."""
        for stem, row in zip(self.stems, self.labels, strict=True):
            tags = [name for name, value in zip(self.classes, row, strict=True) if value == 1]
            yield stem, f"{stem}.png", tags, [None if np.isnan(value) else int(value) for value in row]


def writer(name, unknowns=False, tagless=True, numbered=False):
    """Registers a writer. Its layout may hold `unknowns` and `tagless` rows, and may only have `numbered` classes."""

    def register(function):
        WRITERS[name] = function, unknowns, tagless, numbered
        return function

    return register


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def draw(folder, stems, ending=".png", **saving):
    for stem in stems:
        Image.frombytes("RGB", (4, 1), stem.encode().ljust(12)[:12]).save(put(folder / (stem + ending), b""), **saving)


def as_csv(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


def beside(folder, truth, name, content):
    draw(folder, truth.stems)
    return folder, put(folder / name, content)


def wide_rows(truth, yes=1, no=0, unknown="?"):
    spelled = {1: yes, 0: no, None: unknown}
    return [["file", *truth.classes], *([file, *map(spelled.get, marks)] for _, file, _, marks in truth.rows())]


def ods(rows):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{escape(value)}</text:p></table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    spaces = " ".join(
        f'xmlns:{each}="urn:oasis:names:tc:opendocument:xmlns:{each}:1.0"' for each in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    sheet = f'<office:spreadsheet><table:table table:name="Tags">{body}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body>{sheet}</office:body></office:document-content>",
        )
    return data.getvalue()


def xlsx(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def packet(**lists):
    """XMP with these lists, named as dc_subject is."""
    spaces = {
        "dc": "http://purl.org/dc/elements/1.1/",
        "lr": "http://ns.adobe.com/lightroom/1.0/",
        "digiKam": "http://www.digikam.org/ns/1.0/",
        "pclp": "urn:pclp-jax:xmp:1/",
    }
    body = ""
    for name, entries in lists.items():
        tag, items = name.replace("_", ":"), "".join(f"<rdf:li>{escape(entry)}</rdf:li>" for entry in entries)
        body += f"<{tag}><rdf:Bag>{items}</rdf:Bag></{tag}>"
    declared = " ".join(f'xmlns:{prefix}="{address}"' for prefix, address in spaces.items())
    description = f'<rdf:RDF xmlns:rdf="{RDF}"><rdf:Description {declared}>{body}</rdf:Description></rdf:RDF>'
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{description}</x:xmpmeta>'.encode()


def _table(name, rows_of, save=as_csv, file="t.csv", **kinds):
    writer(name, **kinds)(lambda folder, truth: beside(folder, truth, file, save(rows_of(truth))))


def _tags(name, cell, **kinds):
    _table(name, lambda truth: [["file", "tags"], *([file, cell(tags)] for _, file, tags, _ in truth.rows())], **kinds)


def _pairs(truth):
    for stem, _, _, marks in truth.rows():
        yield from ((stem, name, mark) for name, mark in zip(truth.classes, marks, strict=True) if mark is not None)


def _choice(tags):
    return tags[0] if len(tags) == 1 else json.dumps({"choices": tags})


_table("1 and 0", wide_rows, unknowns=True)
_table("words", lambda truth: wide_rows(truth, "Yes", "No", "NA"), lambda rows: as_csv(rows, ";"), unknowns=True)
_table("signs", lambda truth: wide_rows(truth, 1.0, -1.0, "nan"), lambda rows: as_csv(rows, "\t"), unknowns=True)
_table("ticks", lambda truth: wide_rows(truth, "x", ""), tagless=False)
_table("turned", lambda truth: zip(*wide_rows(truth), strict=True), unknowns=True)
_table("xlsx", wide_rows, xlsx, "t.xlsx", unknowns=True)
_table("ods", wide_rows, ods, "t.ods", unknowns=True)
for _separator in (", ", ";", "|", " ", "#"):
    _tags(f"tags by {_separator!r}", lambda tags, separator=_separator: separator.join(tags) or "none")
for _kind in (list, tuple, set, np.array, json.dumps):
    _tags(f"tags as {_kind.__name__}", lambda tags, kind=_kind: str(kind(tags)))
_table(
    "vectors",
    lambda truth: [["file", "labels"], *([file, str(np.array(marks))] for _, file, _, marks in truth.rows())],
    numbered=True,
)
_table(
    "a column a tag",
    lambda truth: [["file", *(f"tag{j + 1}" for j in range(6))], *([file, *tags] for _, file, tags, _ in truth.rows())],
    tagless=False,
)
_table(
    "long",
    lambda truth: [["file", "tag"], *([file, tag] for _, file, tags, _ in truth.rows() for tag in tags or ["none"])],
)
_table(
    "Open Images",
    lambda truth: [
        ["ImageID", "Source", "LabelName", "Confidence"],
        *([stem, "verification", name, mark] for stem, name, mark in _pairs(truth)),
    ],
    unknowns=True,
)
_table(
    "Label Studio CSV",
    lambda truth: [
        ["annotation_id", "annotator", "choice", "id", "image", "lead_time"],
        *(
            [n, 1, _choice(tags), n, f"/data/upload/1/0a1b2c3d-{file}", 2.5]
            for n, (_, file, tags, _) in enumerate(truth.rows())
        ),
    ],
    tagless=False,
)
_table(
    "Paddle",
    lambda truth: ([file, *np.flatnonzero(marks)] for _, file, _, marks in truth.rows()),
    lambda rows: as_csv(rows, " "),
    "list.txt",
    tagless=False,
    numbered=True,
)


@writer("Label Studio JSON")
def label_studio(folder, truth):
    def task(file, tags):
        skipped = {"was_cancelled": True, "result": [{"from_name": "c", "value": {"choices": truth.classes}}]}
        made = {"result": [{"from_name": "c", "value": {"choices": tags}}] if tags else []}
        return {
            "data": {"image": f"/data/upload/3/0a1b2c3d-{file}"},
            "annotations": [skipped, made],
            "predictions": [skipped],
        }

    return beside(folder, truth, "t.json", json.dumps([task(file, tags) for _, file, tags, _ in truth.rows()]))


@writer("CVAT", tagless=False)
def cvat(folder, truth):
    images = "".join(
        f'<image name="{file}">{"".join(f"<tag label={quoteattr(tag)}/>" for tag in tags)}</image>'
        for _, file, tags, _ in truth.rows()
    )
    return beside(folder, truth, "annotations.xml", f"<annotations>{images}</annotations>")[0], ""


@writer("FiftyOne", tagless=False)
def fiftyone(folder, truth):
    draw(folder / "data", truth.stems)
    labels = {stem: np.flatnonzero(marks).tolist() for stem, _, _, marks in truth.rows()}
    put(folder / "labels.json", json.dumps({"classes": truth.classes, "labels": labels}))
    return folder, ""


@writer("Hugging Face")
def hugging_face(folder, truth):
    lines = (json.dumps({"file_name": file, "labels": tags}) for _, file, tags, _ in truth.rows())
    beside(folder / "train", truth, "metadata.jsonl", "\n".join(lines))
    return folder, ""


@writer("Roboflow")
def roboflow(folder, truth):
    beside(folder / "train", truth, "_classes.csv", "\n".join(", ".join(map(str, row)) for row in wide_rows(truth)))
    return folder, ""


@writer("COCO", tagless=False)
def coco(folder, truth):
    document = {
        "images": [{"id": n, "file_name": f"{stem}.png"} for n, stem in enumerate(truth.stems)],
        "categories": [{"id": j + 1, "name": name} for j, name in enumerate(truth.classes)],
        "annotations": [{"image_id": n, "category_id": j + 1} for n, j in np.argwhere(truth.labels == 1).tolist()],
    }
    return beside(folder, truth, "t.json", json.dumps(document))


@writer("two files", unknowns=True)
def two_files(folder, truth):
    header, *rows = wide_rows(truth)
    _, first = beside(folder, truth, "ann.csv", as_csv([header, *rows[:2]]))
    return folder, f"{first},{put(folder / 'bob.csv', as_csv([header, *rows[1:]]))}"


@writer("YOLO")
def yolo(folder, truth):
    draw(folder / "images", truth.stems)
    for stem, _, _, marks in truth.rows():
        put(folder / "labels" / f"{stem}.txt", "".join(f"{j} .5 .5 .1 .1\n" for j in np.flatnonzero(marks)))
    return put(folder / "data.yaml", f"train: images\nnames: {json.dumps(truth.classes, ensure_ascii=False)}"), ""


@writer("VOC")
def voc(folder, truth):
    draw(folder / "JPEGImages", truth.stems)
    for name, column in zip(truth.classes, truth.labels.T, strict=True):
        lines = (f"{stem} {2 * value - 1:2.0f}\n" for stem, value in zip(truth.stems, column, strict=True))
        put(folder / "ImageSets/Main" / f"{name}_default.txt", "".join(lines))
    return folder, ""


@writer("LabelMe")
def labelme(folder, truth):
    draw(folder, truth.stems)
    for stem, _, tags, _ in truth.rows():
        put(
            folder / f"{stem}.json", json.dumps({"flags": {name: name in tags for name in truth.classes}, "shapes": []})
        )
    return folder, ""


@writer("text beside each picture")
def captions(folder, truth):
    draw(folder, truth.stems)
    for stem, _, tags, _ in truth.rows():
        put(folder / f"{stem}.txt", ", ".join(tags))
    return folder, ""


@writer("folders with copies")
def folders(folder, truth):
    for stem, _, tags, _ in truth.rows():
        for tag in tags or ["none"]:
            draw(folder / tag, [stem])
    return folder, "folders"


@writer("folders of several tags")
def joined_folders(folder, truth):
    for stem, _, tags, _ in truth.rows():
        draw(folder / (", ".join(tags) or "none"), [stem])
    return folder, "folders"


@writer("XMP sidecars", tagless=False)
def sidecars(folder, truth):
    draw(folder, truth.stems)
    for _, file, tags, _ in truth.rows():
        put(folder / f"{file}.xmp", packet(lr_hierarchicalSubject=[f"Things|{tag}" for tag in tags]))
    return folder, ""


@writer("embedded XMP", tagless=False)
def embedded(folder, truth):
    for stem, _, tags, _ in truth.rows():
        draw(folder, [stem], ".jpg", xmp=packet(dc_subject=tags))
    return folder, ""


@writer("answers")
def answers(folder, truth):
    rows = ([file, truth.classes[0], 0.5, ";".join(tags) or "none"] for _, file, tags, _ in truth.rows())
    return beside(folder, truth, "label_next.csv", as_csv([["file", "class", "probability", "answer"], *rows]))


@writer("features with a column a class", unknowns=True)
def features_wide(folder, truth):
    rows = (
        [stem, n + 0.5, *("?" if mark is None else mark for mark in marks)]
        for n, (stem, _, _, marks) in enumerate(truth.rows())
    )
    return put(folder / "t.csv", as_csv([["id", "f1", *truth.classes], *rows])), ""


@writer("features, long")
def features_long(folder, truth):
    rows = ([stem, n + 0.5, tag] for n, (stem, _, tags, _) in enumerate(truth.rows()) for tag in tags or ["none"])
    return put(folder / "t.csv", as_csv([["id", "size", "tag"], *rows])), ""


@writer("features beside labels", unknowns=True)
def features_apart(folder, truth):
    features = as_csv([["id", "size"], *([f"{stem}.png", n + 0.5] for n, stem in enumerate(truth.stems))])
    return put(folder / "x.csv", features), put(folder / "y.csv", as_csv(wide_rows(truth)))


@writer("npz", unknowns=True)
def npz(folder, truth):
    np.savez(put(folder / "t.npz", b""), X=np.ones((len(truth.stems), 1)), Y=truth.labels, classes=truth.classes)
    return folder / "t.npz", ""


@writer("mat", unknowns=True, numbered=True)
def mat(folder, truth):
    scipy.io.savemat(
        put(folder / "t.mat", b""), {"data": np.ones((len(truth.stems), 1)), "target": 2 * truth.labels - 1}
    )
    return folder / "t.mat", ""


@writer("ARFF", unknowns=True)
def arff(folder, truth):
    head = f"@relation 'r: -C {len(truth.classes)}'\n" + "".join(
        f'@attribute "{name}" {{0,1}}\n' for name in truth.classes
    )
    rows = ([*row[1:], 0.5] for row in wide_rows(truth)[1:])
    return put(folder / "t.arff", f"{head}@attribute size real\n@data\n{as_csv(rows)}"), ""


@writer("libsvm", numbered=True)
def libsvm(folder, truth):
    lines = (",".join(map(str, np.flatnonzero(marks))) + " 1:1\n" for _, _, _, marks in truth.rows())
    return put(folder / "t.svm", "".join(lines)), ""
