"""What a program must know to use an exported model: the file's metadata, and the same in words."""

from typing import Any

from pclp_jax.errors import format_list
from pclp_jax.model import Model


def metadata(model: Model) -> dict[str, Any]:
    """Returns the JSON values that the file carries."""
    values: dict[str, Any] = {"classes": model.classes, "thresholds": model.thresholds.tolist()}
    if size := model.inputs.image_size:
        values["resize"] = {"size": size, "filter": model.encoder.backbones[0].preprocessing.resample, "crop": False}
    else:
        values["columns"] = model.inputs.columns
    return values | {"method": model.method, "input": describe_input(model), "not_carried": not_carried(model)}


def describe_input(model: Model) -> str:
    """Says how the graph's input must be prepared."""
    if size := model.inputs.image_size:
        resample = model.encoder.backbones[0].preprocessing.resample
        return (
            f"uint8 pictures (n, {size}, {size}, 3), not normalised. Turn each upright by its EXIF orientation, "
            f"convert it to sRGB with any transparency laid on white, and squash all of it to {size} x {size}, "
            f"with no crop, by Pillow's {resample} filter. "
            f"The model decodes a JPEG after Pillow's draft(None, ({size}, {size}))."
        )
    order = "the metadata's columns" if model.inputs.columns else "the features that the model was trained on"
    return (
        f"float32 rows (n, {model.inputs.width}), in the order of {order}, dense and not scaled, "
        "with NaN for a missing value and nothing infinite."
    )


def not_carried(model: Model) -> list[str]:
    """Says in a sentence each what the model does and the file does not."""
    sentences = ["Known labels and --joint: the file gives each class's own probability, from the input alone."]
    if rules := model.prior.rules.describe(model.classes):
        sentences.append(f"The rules, which the file's probabilities and tags may break: {format_list(rules)}.")
    backbones = model.encoder.backbones
    for backbone in backbones[1:]:
        own, shared = backbone.preprocessing.resample, backbones[0].preprocessing.resample
        if own != shared:
            sentences.append(
                f"A second resizing: the model resizes a picture again for {backbone.name}, by the {own} filter, while "
                f"the file gives the {shared} picture to both backbones. They agree on pictures that have the model's "
                "size already. On others the probabilities differ, and a tag near its threshold may change."
            )
    if any(backbone.precision != "float32" for backbone in backbones):
        sentences.append("bfloat16: the file computes in float32, and was checked against the model in float32.")
    return sentences
