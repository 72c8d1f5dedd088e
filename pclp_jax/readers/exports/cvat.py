"""CVAT for images: annotations.xml, with an <image> for each picture. CVAT's VOC export is read by `voc`."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import assemble
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import choices, findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.options import Options
from pclp_jax.readers.reader import Reader, ReadingContext

# Attributes that come with an import from another format, and describe the box and not the picture.
_BOX_ATTRIBUTES = {"difficult", "truncated", "occluded", "is_crowd", "iscrowd", "score", "confidence", "track_id"}


def _recognizes(file: ReadingContext) -> bool:
    return file.ending == ".xml" and file.xml.tag == "annotations" and file.xml.find("image") is not None


def _read(file: ReadingContext) -> Annotations:
    """Reads the export. A picture has the class of each of its tags and shapes, and of each ticked checkbox on one.

    Source "auto" is a model's. "semi-auto" is one that a person changed, and "file" was imported, so it is a guess
    only if it has a score. CVAT lists every picture, so one with nothing on it may or may not have been looked at.
    `data.label_columns` picks the attributes. A project's subsets are its splits.
    """
    path, root, options = file.path, file.xml, file.options
    images = root.findall("image")
    shapes = [[shape for shape in image if shape.get("label")] for image in images]
    # The points of a skeleton are labels too, each with a parent.
    declared = [label for label in root.findall("meta/*/labels/label") if label.find("parent") is None]
    questions, used = _questions(path, declared, [shape for each in shapes for shape in each], options)
    carriers = _carriers(shapes, used)

    def of_shape(shape: Element) -> Iterator[Finding]:
        label, attributes = shape.get("label", ""), _attributes(shape)
        found = [] if label in carriers else [Finding(label)]
        found += [
            each for name in used if attributes.get(name) for each in questions.answered(name, [attributes[name]])
        ]
        score = findings.score_in(attributes) if shape.get("source", "file") == "file" else None
        return (each._replace(by_model=shape.get("source") == "auto", score=score) for each in found)

    labels = [name for label in declared if (name := label.findtext("name")) and name not in carriers]
    labels += [name for each in used for name in questions.classes(each)]
    listed = {normalize_name(name): name for name in labels}
    roles = [assemble.role_in(image.get("subset", "")) for image in images]
    return findings.annotations_of(
        file.schema,
        [image.get("name", "") for image in images],
        [[finding for shape in each for finding in of_shape(shape)] for each in shapes],
        options,
        listed=list(listed.values()),
        empty_is_explicit=False,
        roles=[role or "train" for role in roles] if any(roles) else (),
    )


def _attributes(shape: Element) -> dict[str, str]:
    return {
        each.get("name", ""): (each.text or "").strip()
        for each in shape.findall("attribute")
        if each.text != "__undefined__"
    }


def _questions(
    path: Path, declared: Sequence[Element], shapes: Sequence[Element], options: Options
) -> tuple[choices.Questions, list[str]]:
    """Returns the attributes that are read: those of `data.label_columns`, or else those that say yes or no."""
    values: dict[str, list[str]] = collections.defaultdict(list)
    for attribute in (each for label in declared for each in label.findall("attributes/attribute")):
        if attribute.findtext("input_type") == "checkbox":
            values[attribute.findtext("name", "")] += ["true", "false"]
    for name, value in (pair for shape in shapes for pair in _attributes(shape).items()):
        if value:
            values[name].append(value)
    used = choices.pick(path, values, options)
    if not options.label_columns:
        own = [name for name in values if normalize_name(name) not in _BOX_ATTRIBUTES]
        used = [
            name for name in own if {"true", "false", "yes", "no"}.issuperset(map(normalize_name, set(values[name])))
        ]
        choices.warn_unused(path, "attributes", [name for name in own if name not in used])
    return choices.Questions(path, {name: values[name] for name in used}, options), used


def _carriers(shapes: Sequence[Sequence[Element]], used: Sequence[str]) -> set[str]:
    """Returns the tags that are on every labelled picture, and are there only to hold attributes."""
    holders = [
        {
            shape.get("label", "")
            for shape in each
            if shape.tag == "tag" and not _attributes(shape).keys().isdisjoint(used)
        }
        for each in shapes
        if each
    ]
    return set.intersection(*holders) if holders else set()


READER = Reader("a CVAT export", _recognizes, _read, "labels")
