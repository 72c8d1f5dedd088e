"""A model's folder: model.json says what it is, and weights.safetensors holds every array. No pickle is used."""

import contextlib
import dataclasses
import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import pydantic
import safetensors.numpy
from flax import traverse_util

from pclp_jax import commits, files, outside, schema
from pclp_jax.errors import UserError
from pclp_jax.methods import HEADS
from pclp_jax.nets.heads import Head

FORMAT = 2
RECORD, WEIGHTS = "model.json", "weights.safetensors"

# Format 1 has two numbers for any head, and these are the fields that they fill.
_FORMAT_1_FIELDS = {
    "readouts": {"top": "size"},
    "relation": {"width": "width"},
    "embeddings": {"width": "width"},
    "votes": {"width": "width"},
}
_NOT_STORED = ("classes", "parent", "name")  # Of a head's fields. The last two are Flax's.
_PAUSES = (0.0, 0.0, 0.01, 0.02, 0.05)  # Seconds between readings of a model that may be changing.
_T = TypeVar("_T")


class _Mismatch(UserError):
    """The weights are not those that model.json names."""


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a model takes: pictures, or rows of features.

    Attributes:
      backbone: the name of the network that reads the pictures.
      image_size: the side to which they are squashed.
      width: the number of features.
      columns: their names, if they have any.
      index_base: how the features of a libsvm file are numbered. The default is the order of format 1.
    """

    backbone: str | None = None
    image_size: Annotated[int, pydantic.Field(ge=16, le=2048)] | None = None
    width: pydantic.PositiveInt | None = None
    columns: tuple[str, ...] | None = None
    index_base: Annotated[str, pydantic.Field(pattern="^(auto|0|1|zero_last)$")] = "zero_last"


class NetworkRecord(pydantic.BaseModel):
    """`head` is a key of `HEADS`, or package.module:Class. `fields` are its own, besides the number of classes."""

    scaling: Literal["root", "unit", "tamed", "columns", "rows", "none"]
    head: str
    fields: dict[str, Any]


class Record(pydantic.BaseModel):
    """The contents of model.json. `encoder` describes the backbone of a model of pictures."""

    format: int = FORMAT
    method: str
    classes: Annotated[tuple[str, ...], pydantic.Field(min_length=1)]
    inputs: Inputs
    network: NetworkRecord
    encoder: dict[str, Any] | None = None
    weights_sha256: str = ""

    @pydantic.model_validator(mode="after")
    def _check_inputs(self) -> "Record":
        inputs = self.inputs
        if bool(inputs.backbone and inputs.image_size) == bool(inputs.width):
            raise ValueError("inputs must have either a backbone and an image size, or a width")
        if inputs.columns and len(inputs.columns) != inputs.width:
            raise ValueError(f"it names {len(inputs.columns)} columns for {inputs.width} features")
        return self


def describe_head(head: Head, scaling: str) -> NetworkRecord:
    """The record from which `rebuild_head` makes an equal head."""
    name = head.stored_as if type(head) in HEADS.values() else outside.name_of(head)
    fields = {}
    for field in dataclasses.fields(head):
        value = getattr(head, field.name)
        if field.name in _NOT_STORED or (value is field.default and not schema.is_plain(value)):
            continue  # Such as a dtype or an activation that was left as the class has it.
        if not schema.is_plain(value):
            raise UserError(f"The head {name} cannot be saved: {field.name} must be a number, text or a tuple of them.")
        fields[field.name] = value
    return NetworkRecord.model_validate({"scaling": scaling, "head": name, "fields": fields})


def rebuild_head(record: NetworkRecord, classes: int, allow: outside.Allowed = ()) -> Head:
    """Raises a `ValueError` or a `TypeError` for fields that the head does not take."""
    if outside.is_name(record.head):
        kind = outside.permitted(record.head, allow, "head")
    elif (kind := HEADS.get(record.head)) is None:
        raise ValueError(f"this version of pclp-jax has no head {record.head!r}")
    return kind(classes, **{name: _hashable(value) for name, value in record.fields.items()})


def _hashable(value: Any) -> Any:
    """JSON has no tuples, and a module with a list in it could not be compiled."""
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def network_of_format_1(stored: dict[str, Any]) -> NetworkRecord:
    """From "scaling", "head", "width" and "size"."""
    fields = {field: stored[name] for field, name in _FORMAT_1_FIELDS.get(stored["head"], {}).items()}
    return NetworkRecord(scaling=stored["scaling"], head=stored["head"], fields=fields)


def encoder_of_format_1(inputs: Inputs) -> dict[str, Any] | None:
    """That format knows a backbone by its name alone."""
    return {"name": inputs.backbone, "image_size": inputs.image_size} if inputs.backbone else None


def write(path: str | os.PathLike[str], record: Record, arrays: dict[str, Any]) -> None:
    """Replaces the model at `path` as a whole, and nothing but a model. Other files in its folder stay.

    `arrays` is a nested dict.
    """
    folder = Path(path).expanduser().resolve()
    if folder.exists() and not _is_model(folder) and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{path} exists and is not a model, so it is not replaced.")
    flat = traverse_util.flatten_dict(arrays, sep="/")
    weights = safetensors.numpy.save({name: np.asarray(value, order="C") for name, value in flat.items()})
    about = record.model_dump(mode="json") | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
    with contextlib.ExitStack() as stack:
        if _is_model(folder):
            stack.enter_context(files.exclusive(folder, wait=True))
            staged = stack.enter_context(commits.together(folder))
        else:
            staged = stack.enter_context(files.atomic(folder))
            staged.mkdir()
        (staged / WEIGHTS).write_bytes(weights)
        files.write_json(staged / RECORD, about)


def _is_model(folder: Path) -> bool:
    """Other programs write a model.json too."""
    return _has(folder, RECORD) and b'"weights_sha256"' in _retried(lambda: _contents(folder / RECORD))


def _has(folder: Path, name: str) -> bool:
    """During a save the file is a link, and what that leads to may move at any moment."""
    return os.path.lexists(commits.visible(folder / name)) or os.path.lexists(folder / name)


def _contents(path: Path) -> bytes:
    return commits.visible(path).read_bytes()


def _retried(attempt: Callable[[], _T]) -> _T:
    """Reads again if a save got in the way. A fault that is still there at the last reading is the files' own."""
    for pause in _PAUSES:
        with contextlib.suppress(OSError, _Mismatch):
            return attempt()
        time.sleep(pause)
    return attempt()


def find(path: str | os.PathLike[str]) -> Path:
    """The model folder at `path`, which may be the workdir that holds it."""
    folder = Path(path).expanduser()
    folder = folder / "model" if _has(folder / "model", RECORD) else folder
    for name in (RECORD, WEIGHTS):
        if not _has(folder, name):
            raise _not_a_model(folder, name)
    return folder


def _not_a_model(folder: Path, missing: str) -> UserError:
    return UserError(f"{folder} is not a model: it has no {missing}. A finished run leaves one in WORKDIR/model.")


def _matching_pair(folder: Path) -> tuple[dict[str, Any], bytes]:
    """Both files are opened before either is read, which leaves a save next to no time to come between them."""
    record_path, weights_path = (commits.visible(folder / name) for name in (RECORD, WEIGHTS))
    with record_path.open("rb") as record, weights_path.open("rb") as stream:
        about, weights = files.parse_versioned(record.read(), folder / RECORD, FORMAT), stream.read()
    if hashlib.sha256(weights).hexdigest() != about.get("weights_sha256"):
        raise _Mismatch(f"{folder / WEIGHTS} is damaged or belongs to another model. Copy it again.")
    return about, weights


def read(folder: Path) -> tuple[Record, dict[str, Any]]:
    """The record in today's format, and the nested dict of arrays. The model may be saved anew meanwhile."""
    try:
        about, weights = _retried(lambda: _matching_pair(folder))
    except FileNotFoundError as error:
        raise _not_a_model(folder, Path(error.filename).name) from error
    if about["format"] == 1:
        about["network"] = network_of_format_1(about["network"])
    record = Record.model_validate(about)
    if record.format == 1:
        record.encoder = encoder_of_format_1(record.inputs)
    return record, traverse_util.unflatten_dict(safetensors.numpy.load(weights), sep="/")


def reason(error: Exception) -> str:
    """Why a record was not accepted, in a line."""
    if isinstance(error, pydantic.ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, "))))
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
