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

from pclp_jax._progress import ProgressMeter
from pclp_jax.errors import Unreachable, UserError

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"  # It names the shards of a large model.

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?")
_FILE_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".npz")
_LOG_IN = "log in with `hf auth login` or HF_TOKEN"
_FLOATS = ("F64", "F32", "F16", "BF16")
# A network that was saved beside a text tower, or by transformers' wrapper of timm, has one of these before its names.
_WRAPPERS = ("vision_model", "timm_model")

Shapes = dict[str, tuple[int, ...]]


def is_hub_name(text: str) -> bool:
    """Whether `text` has the form owner/model or owner/model@revision."""
    return bool(_HUB_NAME.fullmatch(text)) and not text.endswith(_FILE_ENDINGS)


class Tensors:
    """The floating-point tensors of some safetensors files, each read only when it is asked for.

    Attributes:
      origin: the path that messages name.
      shapes: the shape of each tensor, by its name without any of the `prefixes`.
    """

    def __init__(self, paths: Sequence[Path], prefixes: Sequence[str]) -> None:
        self.origin = paths[0] if len(paths) == 1 else paths[0].parent
        self.shapes: Shapes = {}
        self._locations: dict[str, tuple[Path, str]] = {}
        for path in paths:
            with _open(path) as file:
                for stored in file.keys():  # noqa: SIM118  It is not a mapping.
                    if (view := file.get_slice(stored)).get_dtype() in _FLOATS:
                        prefix, _, rest = stored.partition(".")
                        name = rest if prefix in prefixes else stored
                        self.shapes[name], self._locations[name] = tuple(view.get_shape()), (path, stored)

    def read(self, name: str, rows: Sequence[int] | None = None) -> np.ndarray:
        """Reads a tensor in float32, or only these `rows` of it."""
        path, stored = self._locations[name]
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
      revision: the commit to fetch from the hub, unless `source` names one itself.
    """

    source: str
    revision: str | None = None

    def file(self, name: str) -> Path | None:
        """Returns the path of one of the files, fetched if need be, or None if there is no such file."""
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

    def json(self, name: str, kind: type = dict) -> Any:
        """Returns the content of one of the JSON files as a `kind`, or None if there is no such file."""
        if (path := self.file(name)) is None:
            return None
        try:
            return kind(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged or is not a model's JSON file ({error}).") from error

    def weight_files(self) -> list[Path]:
        """Returns the paths of the one safetensors file, or of its shards."""
        path = Path(self.source).expanduser()
        if path.is_file():
            return [path]
        if whole := self.file(WEIGHTS_FILE):
            return [whole]
        if index := self.json(INDEX_FILE):
            shards = {name: self.file(name) for name in sorted(set(index.get("weight_map", {}).values()))}
            if not shards or None in shards.values():
                raise UserError(f"{self.source} lacks some of the files that its {INDEX_FILE} lists.")
            return [shard for shard in shards.values() if shard]
        found = sorted(path.glob("*.safetensors"))
        if not found:
            raise UserError(
                f"{self.source} holds no .safetensors file. PyTorch's own files are pickles and are never "
                "loaded: convert them first."
            )
        if len(found) > 1:
            raise UserError(f"{path} holds {len(found)} .safetensors files. Set backbone.weights to one.")
        return found

    def tensors(self, model_types: Sequence[str] = ()) -> Tensors:
        """Opens the weights. Inside a classifier of transformers, their names begin with one of the `model_types`."""
        return Tensors(self.weight_files(), (*_WRAPPERS, *model_types))

    def _download(self, name: str) -> Path | None:
        import huggingface_hub
        from huggingface_hub.errors import (
            EntryNotFoundError,
            GatedRepoError,
            LocalEntryNotFoundError,
            RepositoryNotFoundError,
        )

        repository, _, chosen = self.source.partition("@")
        revision = chosen or self.revision
        try:
            cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
            if cached is not None:  # A path, or the cache's note that the model has no such file.
                return Path(cached) if isinstance(cached, str) else None
            _require_an_answer(huggingface_hub.hf_hub_url(repository, name, revision=revision))
            return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision, tqdm_class=ProgressMeter))
        # The hub's client raises its HTTP library's own errors too, and changes that library between releases.
        except Exception as error:
            if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
                return None
            if _is_plain_not_found(error.__cause__):
                return None
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            kind: type[UserError] = UserError
            if isinstance(error, GatedRepoError):
                remedy = f"The model is gated. Ask for access at https://huggingface.co/{repository} and {_LOG_IN}"
            elif isinstance(error, RepositoryNotFoundError):
                remedy = f"Check the name. If the model is private or gated, {_LOG_IN}"
            else:
                kind, remedy = Unreachable, "Check the name, the connection and the free disk space"
            raise kind(
                f"{self.source} is not a folder here, and its {name} could not be fetched from the Hugging Face hub "
                f"({reason}). {remedy}, or fetch the model elsewhere and set backbone.name or backbone.weights to "
                "its folder."
            ) from error


def _is_plain_not_found(error: BaseException | None) -> bool:
    """Whether a mirror of the hub has answered 404, without the header by which the hub's client knows the reason."""
    return getattr(getattr(error, "response", None), "status_code", None) == 404


def _require_an_answer(url: str) -> None:
    """Asks the hub once about a file. A download would ask a silent hub again and again, for six minutes.

    Raises:
      TimeoutError: it says nothing in time. Any other fault is left for the download to meet.
    """
    import huggingface_hub

    timeout = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=timeout)
    except Exception as error:
        if "Timeout" in type(error).__name__:
            raise TimeoutError(f"it gave no answer in {timeout} s; HF_HUB_ETAG_TIMEOUT sets that limit") from error
