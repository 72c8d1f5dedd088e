"""A model's folder: model.json says what it is, and weights.safetensors holds every array. No pickle is used."""

import contextlib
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

from pclp_jax import _files
from pclp_jax.encoders.base import InputSpec
from pclp_jax.errors import UserError
from pclp_jax.store import commits
from pclp_jax.store.migrations.models import upgrade_model

FORMAT = 2
RECORD, WEIGHTS = "model.json", "weights.safetensors"

_RETRY_SECONDS = (0.0, 0.0, 0.01, 0.02, 0.05)  # The pauses between readings of a model that may be changing.
_T = TypeVar("_T")


class _ChecksumMismatch(UserError):
    """The weights are not those that model.json names."""


class NetworkRecord(pydantic.BaseModel):
    """The stored network. `head` is a key of `HEADS` or package.module:Class; `fields` omit its number of classes."""

    scaling: Literal["root", "unit", "tamed", "columns", "rows", "none"]
    head: str
    fields: dict[str, Any]


class Record(pydantic.BaseModel):
    """The contents of model.json. `encoder_kind` is an encoder's `stored_as`, and `encoder` its `record()`."""

    format: int = FORMAT
    method: str
    classes: Annotated[tuple[str, ...], pydantic.Field(min_length=1)]
    inputs: InputSpec
    network: NetworkRecord
    encoder_kind: str
    encoder: dict[str, Any] | None = None
    weights_sha256: str = ""


def write(path: str | os.PathLike[str], record: Record, arrays: dict[str, Any]) -> None:
    """Replaces the model at `path` as a whole, and nothing but a model. Other files in its folder stay."""
    folder = Path(path).expanduser().resolve()
    if folder.exists() and not _is_model(folder) and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{path} exists and is not a model, so it is not replaced.")
    flat = traverse_util.flatten_dict(arrays, sep="/")
    weights = safetensors.numpy.save({name: np.asarray(value, order="C") for name, value in flat.items()})
    contents = record.model_dump(mode="json") | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
    with contextlib.ExitStack() as stack:
        if _is_model(folder):
            stack.enter_context(_files.folder_lock(folder, wait=True))
            staged = stack.enter_context(commits.together(folder))
        else:
            staged = stack.enter_context(_files.atomic(folder))
            staged.mkdir()
        (staged / WEIGHTS).write_bytes(weights)
        _files.write_json(staged / RECORD, contents)


def _is_model(folder: Path) -> bool:
    """Whether the folder holds one of our models. Other programs write a model.json too."""
    return _has(folder, RECORD) and b'"weights_sha256"' in _with_retries(
        lambda: commits.visible(folder / RECORD).read_bytes()
    )


def _has(folder: Path, name: str) -> bool:
    """Whether the folder has the file. During a save it is a link, whose target may move at any moment."""
    return os.path.lexists(commits.visible(folder / name)) or os.path.lexists(folder / name)


def _with_retries(attempt: Callable[[], _T]) -> _T:
    """Reads again if a save got in the way. A fault that is still there at the last reading is the files' own."""
    for pause in _RETRY_SECONDS:
        with contextlib.suppress(OSError, _ChecksumMismatch):
            return attempt()
        time.sleep(pause)
    return attempt()


def find(path: str | os.PathLike[str]) -> Path:
    """Returns the model folder at `path`, which may be the workdir that holds it."""
    folder = Path(path).expanduser()
    folder = folder / "model" if _has(folder / "model", RECORD) else folder
    for name in (RECORD, WEIGHTS):
        if not _has(folder, name):
            raise _not_a_model(folder, name)
    return folder


def digest(path: str | os.PathLike[str]) -> str:
    """Returns a hash of the whole model at `path`. Its record holds that of its weights."""
    return _with_retries(lambda: _files.digest(commits.visible(find(path) / RECORD)))


def _not_a_model(folder: Path, missing: str) -> UserError:
    return UserError(f"{folder} is not a model: it has no {missing}. A finished run leaves one in WORKDIR/model.")


def _matching_pair(folder: Path) -> tuple[dict[str, Any], bytes]:
    """Reads the record and its weights. Both are opened first, which leaves a save little time to come between."""
    record_path, weights_path = (commits.visible(folder / name) for name in (RECORD, WEIGHTS))
    with record_path.open("rb") as record, weights_path.open("rb") as stream:
        contents, weights = _files.parse_versioned(record.read(), folder / RECORD, FORMAT), stream.read()
    if hashlib.sha256(weights).hexdigest() != contents.get("weights_sha256"):
        raise _ChecksumMismatch(f"{folder / WEIGHTS} is damaged or belongs to another model. Copy it again.")
    return contents, weights


def read(folder: Path) -> tuple[Record, dict[str, Any]]:
    """Returns the record in today's format, and the nested dict of arrays. The model may be saved anew meanwhile."""
    try:
        contents, weights = _with_retries(lambda: _matching_pair(folder))
    except FileNotFoundError as error:
        raise _not_a_model(folder, Path(error.filename).name) from error
    arrays = traverse_util.unflatten_dict(safetensors.numpy.load(weights), sep="/")
    return Record.model_validate(upgrade_model(contents, arrays)), arrays
