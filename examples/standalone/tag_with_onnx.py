"""Tags pictures with a file from `pclp export`. It needs only onnxruntime, Pillow and NumPy.

python tag_with_onnx.py model.onnx a.jpg b.png
"""

import io
import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps


def prepare(path: str, resize: dict) -> np.ndarray:
    """Reads an 8-bit picture as the model does: upright, in sRGB, on white, and squashed to a square."""
    square = (resize["size"], resize["size"])
    with Image.open(path) as opened:
        opened.draft(None, square)  # A large JPEG is decoded at a smaller scale.
        image = ImageOps.exif_transpose(opened)
    alpha = image.convert("RGBA").getchannel("A")
    if (profile := image.info.get("icc_profile")) and b"sRGB" not in profile:
        colours = image.convert({b"GRAY": "L", b"CMYK": "CMYK"}.get(profile[16:20], "RGB"))
        to_srgb = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), colours.mode, "RGB")
        image = to_srgb.apply(colours)
    image = Image.composite(image.convert("RGB"), Image.new("RGB", image.size, "white"), alpha)
    return np.asarray(image.resize(square, Image.Resampling[resize["filter"].upper()]))


if __name__ == "__main__":
    model, *paths = sys.argv[1:]
    session = onnxruntime.InferenceSession(model)
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    pictures = np.stack([prepare(path, metadata["resize"]) for path in paths])
    probabilities = session.run(None, {"pictures": pictures})[0]
    for path, row in zip(paths, probabilities.tolist(), strict=True):
        classes = zip(metadata["classes"], row, metadata["thresholds"], strict=True)
        print(json.dumps({"file": path, "tags": {name: p for name, p, threshold in classes if p > threshold}}))
