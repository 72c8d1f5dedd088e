"""Pretrained weights: safetensors files in PyTorch's names and layouts, read without PyTorch."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
from flax import traverse_util

from pclp_jax.errors import UserError
from pclp_jax.nets import backbones, vit

FILE_NAME = "model.safetensors"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".npz")
_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jax.numpy.bfloat16}
_NORM_LEAVES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_VIT_MODULES = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "output": "attention.output.dense",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
    "scale1": "layer_scale1.lambda1",
    "scale2": "layer_scale2.lambda1",
}

# A tensor's name in the file, and the function that brings it to our layout.
Origin = tuple[str, Callable[[np.ndarray], np.ndarray]]


class Weights(NamedTuple):
    """Attributes:
    variables: float32 NumPy arrays in the trunk's tree: `params`, and `batch_stats` for a ResNet.
    identity: a hash of those values, the same wherever they were read from.
    """

    variables: dict[str, Any]
    identity: str


def identify(variables: dict[str, Any]) -> Weights:
    """Hashes a trunk's variables, such as those of a saved model."""
    digest = hashlib.sha256()
    for path, leaf in sorted(traverse_util.flatten_dict(variables, sep="/").items()):
        digest.update(f"{path}{leaf.shape}".encode())
        digest.update(np.ascontiguousarray(leaf, np.float32).data)
    return Weights(variables, digest.hexdigest())


def load(name: str, source: str = "") -> Weights:
    """Reads weights for the backbone `name`.

    `source` is a .safetensors file, a folder that holds one, a hub name, or "" for the default.
    The hub is contacted only if its local cache lacks the file.
    """
    backbone = backbones.describe(name)
    if not (source or backbone.hub):
        raise UserError(f"The backbone {name} has no pretrained weights. Train it, or choose another.")
    path = _locate(source or backbone.hub)
    tensors = _read(path)

    pixels = jax.ShapeDtypeStruct((1, 32, 32, 3), np.uint8)
    shapes = jax.eval_shape(lambda x: backbones.trunk(name).init(jax.random.key(0), x, False), pixels)
    variables, used = {}, set()
    mismatch = f"{path} does not hold {name} weights"
    remedy = "Set backbone.name to the architecture of the file, or leave backbone.weights empty."
    for place, wanted in traverse_util.flatten_dict(shapes).items():
        if isinstance(backbone.layout, vit.Layout):
            key, convert = _vit_origin(place[1:], backbone.layout)
        else:
            key, convert = _resnet_origin(place[1:])
        if key not in tensors:
            raise UserError(f"{mismatch}: it lacks {key}. {remedy}")
        try:
            value = convert(tensors[key])
        except (ValueError, IndexError):
            value = None
        if value is None or value.shape != wanted.shape:
            raise UserError(f"{mismatch}: {key} has the shape {tensors[key].shape}. {remedy}")
        if not np.isfinite(value).all():
            raise UserError(f"{path} is damaged: {key} holds values that are not finite. Fetch it again.")
        variables[place] = np.ascontiguousarray(value, np.float32)
        used.add(key)
    # A deeper network of the same family has every tensor that we ask for, and more.
    body = ("layer", "encoder.", "embeddings.register")
    if extra := sorted(key for key in tensors.keys() - used if key.startswith(body)):
        raise UserError(f"{mismatch}: it also has {extra[0]}. {remedy}")
    return identify(traverse_util.unflatten_dict(variables))


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if path.is_dir():
        found = [path / FILE_NAME] if (path / FILE_NAME).is_file() else sorted(path.glob("*.safetensors"))
        if len(found) != 1:
            raise UserError(f"{path} holds {len(found)} .safetensors files. Set backbone.weights to one.")
        return found[0]
    if path.exists():
        return path
    if source.endswith(_FILE_ENDINGS) or not _HUB_NAME.fullmatch(source):
        raise UserError(
            f"backbone.weights: {source} does not exist. Give a .safetensors file, its folder, "
            "or a hub name such as timm/resnet50.a1_in1k."
        )
    return _download(source)


def _download(repository: str) -> Path:
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, FILE_NAME)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repository, FILE_NAME))
    # The hub's client raises its HTTP library's own errors too, and changes that library between releases.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"Could not fetch {FILE_NAME} of {repository} from the Hugging Face hub ({reason}). Check the "
            "name, the connection and the free disk space, or fetch the file elsewhere and set "
            "backbone.weights to its path."
        ) from error


def _read(path: Path) -> dict[str, np.ndarray]:
    """The file's floating-point tensors. The others are counters, which we do not need."""
    try:
        tensors = safetensors.deserialize(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check backbone.weights.") from error
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is damaged or is not a safetensors file ({error}). Delete it and fetch it again. "
            "PyTorch's own files are pickles and are never loaded: convert them first."
        ) from error
    return {
        # A DINOv2 saved with a classifier has this prefix.
        key.removeprefix("dinov2."): np.frombuffer(view["data"], _DTYPES[view["dtype"]]).reshape(view["shape"])
        for key, view in tensors
        if view["dtype"] in _DTYPES
    }


def _resnet_origin(place: tuple[str, ...]) -> Origin:
    *modules, leaf = place
    conv, norm = "conv1", "bn1"
    if modules != ["stem"]:
        stage, block, unit = modules
        prefix = f"layer{stage.removeprefix('stage')}.{block.removeprefix('block')}"
        if unit == "shortcut":
            conv, norm = f"{prefix}.downsample.0", f"{prefix}.downsample.1"
        else:
            conv, norm = f"{prefix}.{unit}", f"{prefix}.{unit.replace('conv', 'bn')}"
    if leaf == "kernel":
        return f"{conv}.weight", lambda x: x.transpose(2, 3, 1, 0)
    return f"{norm}.{_NORM_LEAVES[leaf]}", np.asarray


def _vit_origin(place: tuple[str, ...], layout: vit.Layout) -> Origin:
    positions, projection = "embeddings.position_embeddings", "embeddings.patch_embeddings.projection"
    if place[0] == "stem":
        stem: dict[str, Origin] = {
            "token": ("embeddings.cls_token", np.ravel),
            "token_position": (positions, lambda x: x[0, 0]),
            "positions": (positions, lambda x: x[0, 1:].reshape(layout.grid, layout.grid, -1)),
            "kernel": (f"{projection}.weight", lambda x: x.transpose(2, 3, 1, 0).reshape(-1, len(x))),
            "bias": (f"{projection}.bias", np.asarray),
        }
        return stem[place[-1]]
    leaf = "bias" if place[-1] == "bias" else "weight"
    if place[0] == "norm":
        return f"layernorm.{leaf}", np.asarray
    stage, block = int(place[0].removeprefix("stage")), int(place[1].removeprefix("block"))
    layer = (stage - 1) * layout.depth // vit.STAGES + block
    module = f"encoder.layer.{layer}.{_VIT_MODULES.get(place[2], place[2])}"
    return (module if len(place) == 3 else f"{module}.{leaf}"), np.transpose
