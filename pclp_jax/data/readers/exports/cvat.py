"""CVAT for images: annotations.xml, with an <image> for each picture. CVAT's VOC export is read by `voc`."""

from pathlib import Path
from xml.etree.ElementTree import Element

from pclp_jax.data.layout import Layout
from pclp_jax.data.readers import annotations, assemble
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.options import Options


def recognizes(root: Element) -> bool:
    """Whether parsed XML has this structure."""
    return root.tag == "annotations" and root.find("image") is not None


def read(path: Path, root: Element, options: Options) -> Annotations:
    """A picture has the class of each of its tags, boxes and other shapes. A project's subsets are its splits."""
    images = root.findall("image")
    # The points of a skeleton are labels too, each with a parent.
    declared = [label for label in root.findall("meta/*/labels/label") if label.find("parent") is None]
    return annotations.from_tags(
        Layout(str(path), "a CVAT export"),
        [image.get("name", "") for image in images],
        [[label for shape in image if (label := shape.get("label"))] for image in images],
        options,
        listed=list(dict.fromkeys(filter(None, (label.findtext("name") for label in declared)))),
        roles=[assemble.role_in(image.get("subset", "")) or "train" for image in images],
    )
