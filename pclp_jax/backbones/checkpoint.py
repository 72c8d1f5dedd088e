"""A published model's files, on the Hugging Face hub or on disk, read without PyTorch."""

import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, in which some weights are stored.
import numpy as np
import safetensors

from pclp_jax.errors import UserError

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"  # It names the parts of a large model.

REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}
"""The commits of the shipped backbones, so that a publisher's update cannot change a result."""

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?")
_FILE_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".npz")
_LOG_IN = "log in with `hf auth login` or HF_TOKEN"
_FLOATS = ("F64", "F32", "F16", "BF16")
# A network that was saved inside a classifier, or beside a text tower, has one of these before its names.
_WRAPPER = re.compile(r"^(dinov2|dinov2_with_registers|vit|resnet|vision_model|timm_model)\.")


def is_hub_name(text: str) -> bool:
    """Whether `text` has the form owner/model or owner/model@revision."""
    return bool(_HUB_NAME.fullmatch(text)) and not text.endswith(_FILE_ENDINGS)


class Tensors:
    """The floating-point tensors of some safetensors files, each read only when it is asked for.

    Attributes:
      origin: the path that messages name.
      shapes: of each tensor, by its name without a wrapper's prefix.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.origin = paths[0] if len(paths) == 1 else paths[0].parent
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._places: dict[str, tuple[Path, str]] = {}
        for path in paths:
            with _open(path) as file:
                for stored in file.keys():  # noqa: SIM118  It is not a mapping.
                    if (view := file.get_slice(stored)).get_dtype() in _FLOATS:
                        name = _WRAPPER.sub("", stored)
                        self.shapes[name], self._places[name] = tuple(view.get_shape()), (path, stored)

    def read(self, name: str, rows: Sequence[int] | None = None) -> np.ndarray:
        """A tensor in float32, or only these `rows` of it."""
        path, stored = self._places[name]
        # Opened for each tensor, because the pages of a mapped file count as memory until it is closed.
        with _open(path) as file:
            if rows is None:
                values = file.get_tensor(stored)
            else:
                view = file.get_slice(stored)
                values = np.concatenate([view[row : row + 1] for row in rows])
        values = np.asarray(values, np.float32)
        if not np.isfinite(values).all():
            raise UserError(f"{path} is damaged: {name} holds values that are not finite. Fetch it again.")
        return values


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, "numpy")
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error}).") from error
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is damaged or is not a safetensors file ({error}). Delete it and fetch it again. "
            "PyTorch's own files are pickles and are never loaded: convert them first."
        ) from error


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The files of one model. The hub is contacted only for a file that its local cache lacks.

    Attributes:
      source: a .safetensors file, a folder, or a hub name.
    """

    source: str

    def file(self, name: str) -> Path | None:
        """The path of one of its files, fetched if need be; None if it has no such file."""
        path = Path(self.source).expanduser()
        if path.exists():
            found = (path if path.is_dir() else path.parent) / name
            return found if found.is_file() else None
        if not is_hub_name(self.source):
            raise UserError(
                f"backbone.weights: {self.source} does not exist. Give a .safetensors file, its folder, "
                "or a hub name such as timm/resnet50.a1_in1k."
            )
        return self._download(name)

    def json(self, name: str) -> dict[str, Any] | None:
        """The content of one of its JSON files; None if it has no such file."""
        if (path := self.file(name)) is None:
            return None
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged or is not a model's JSON file ({error}).") from error

    def weight_files(self) -> list[Path]:
        """Its one safetensors file, or the parts of it."""
        path = Path(self.source).expanduser()
        if path.is_file():
            return [path]
        if whole := self.file(WEIGHTS_FILE):
            return [whole]
        if index := self.json(INDEX_FILE):
            parts = {name: self.file(name) for name in sorted(set(index.get("weight_map", {}).values()))}
            if not parts or None in parts.values():
                raise UserError(f"{self.source} lacks some of the files that its {INDEX_FILE} lists.")
            return [part for part in parts.values() if part]
        found = sorted(path.glob("*.safetensors"))
        if not found:
            raise UserError(
                f"{self.source} holds no .safetensors file. PyTorch's own files are pickles and are never "
                "loaded: convert them first."
            )
        if len(found) > 1:
            raise UserError(f"{path} holds {len(found)} .safetensors files. Set backbone.weights to one.")
        return found

    def tensors(self) -> Tensors:
        """Its weights, not yet read."""
        return Tensors(self.weight_files())

    def _download(self, name: str) -> Path | None:
        import huggingface_hub
        from huggingface_hub.errors import (
            EntryNotFoundError,
            GatedRepoError,
            LocalEntryNotFoundError,
            RepositoryNotFoundError,
        )

        repository, _, chosen = self.source.partition("@")
        revision = chosen or REVISIONS.get(repository)
        try:
            cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
            if cached is not None:  # A path, or the cache's note that the model has no such file.
                return Path(cached) if isinstance(cached, str) else None
            _require_an_answer(huggingface_hub.hf_hub_url(repository, name, revision=revision))
            return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
        # The hub's client raises its HTTP library's own errors too, and changes that library between releases.
        except Exception as error:
            if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
                return None
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            remedy = "Check the name, the connection and the free disk space"
            if isinstance(error, GatedRepoError):
                remedy = f"The model is gated. Ask for access at https://huggingface.co/{repository} and {_LOG_IN}"
            elif isinstance(error, RepositoryNotFoundError):
                remedy = f"Check the name. If the model is private or gated, {_LOG_IN}"
            raise UserError(
                f"{self.source} is not a folder here, and its {name} could not be fetched from the Hugging Face hub "
                f"({reason}). {remedy}, or fetch the model elsewhere and set backbone.name or backbone.weights to "
                "its folder."
            ) from error


def _require_an_answer(url: str) -> None:
    """Asks the hub once about a file. A download would ask a silent hub again and again, for six minutes.

    Raises:
      TimeoutError: it says nothing in time. Any other fault is left for the download to meet.
    """
    import huggingface_hub

    patience = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=patience)
    except Exception as error:
        if "Timeout" in type(error).__name__:
            raise TimeoutError(f"it gave no answer in {patience} s; HF_HUB_ETAG_TIMEOUT sets that limit") from error
