"""A trained model: saving it, loading it, and predicting with it.

Its folder holds model.json and weights.safetensors, the backbone's weights included. No pickle is used.
"""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
import scipy.sparse
from flax import traverse_util

from pclp_jax import files, frozen
from pclp_jax.calibration import Calibration
from pclp_jax.data import cache, pictures, stream
from pclp_jax.data.dataset import Matrix, PictureFiles, Pictures, feature_matrix
from pclp_jax.data.sources import Vectors
from pclp_jax.errors import UserError
from pclp_jax.maps import Maps
from pclp_jax.nets import conv
from pclp_jax.nets.network import Network, Trunk, Variables
from pclp_jax.training import scoring
from pclp_jax.training.devices import Devices

FORMAT = 1
_NETWORK_FIELDS = ("scaling", "head", "width", "size")


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a model takes: pictures for `backbone`, squashed to `image_size`; or `width` features."""

    backbone: str | None = None
    image_size: int | None = None
    width: int | None = None
    columns: tuple[str, ...] | None = None


@dataclasses.dataclass(frozen=True)
class Model:
    """`frozen` holds the variables of a frozen backbone. One that was trained is part of the network."""

    method: str
    classes: tuple[str, ...]
    inputs: Inputs
    network: Network = dataclasses.field(repr=False)
    variables: Variables = dataclasses.field(repr=False)
    calibration: Calibration = dataclasses.field(repr=False)
    frozen: Variables | None = dataclasses.field(default=None, repr=False)

    @property
    def thresholds(self) -> np.ndarray:
        return self.calibration.thresholds

    def predict_proba(self, x: Any) -> np.ndarray:
        """(n, classes). `x` is picture paths; or for a model of a table, an array, sparse matrix or data frame."""
        if self.inputs.backbone:
            paths = [x] if isinstance(x, str | os.PathLike) else list(x)
            if not all(isinstance(path, str | os.PathLike) for path in paths):
                raise UserError("This model takes the paths of pictures.")
            x = PictureFiles([os.fspath(path) for path in paths])
        else:
            x = self._table(x)
        rows = list(self.stream(x))
        for index, row in enumerate(rows):
            if isinstance(row, str):
                raise pictures.BrokenPicture(f"{x.paths[index]}: {row}.")
        return np.array(rows).reshape(len(rows), len(self.classes))

    def predict(self, x: Any) -> np.ndarray:
        return (self.predict_proba(x) > self.thresholds).astype(int)

    def stream(self, source: Pictures | Matrix) -> Iterator[np.ndarray | str]:
        """For each row in turn its probabilities, or why its picture cannot be read."""
        if isinstance(source, Pictures):
            yield from self._stream_pictures(source)
            return
        device = Devices(tuple(jax.local_devices()[:1]))
        for block in stream.blocks(source.shape[0], 2**14):
            rows = np.arange(block.start, block.stop)
            yield from self.calibration.probabilities(
                scoring.score(self.network, self.variables, Vectors(source), rows, device)
            )

    def _stream_pictures(self, source: Pictures) -> Iterator[np.ndarray | str]:
        name, size, batch = self.inputs.backbone, self.inputs.image_size, 2 if conv.on_cpu() else 32
        assert name and size
        run = scoring.compiled(self.network, "logits")
        variables, trunk = jax.device_put((self.variables, self.frozen))

        def work(block: slice) -> list[np.ndarray | str]:
            inputs: Any = np.zeros((batch, size, size, 3), np.uint8)
            faults = {}
            for place, row in enumerate(range(block.start, block.stop)):
                try:
                    inputs[place] = pictures.squash(pictures.read(source, row), size)
                except pictures.BrokenPicture as error:
                    faults[place] = str(error)
            if trunk is not None:
                inputs = Maps(
                    *(part.astype(np.float32) for part in cache.rounded(frozen.compiled(name)(trunk, inputs)))
                )
            probabilities = self.calibration.probabilities(run(variables, inputs))
            return [faults.get(place, probabilities[place]) for place in range(block.stop - block.start)]

        for rows in stream.ahead(work, stream.blocks(len(source), batch)):
            yield from rows

    def _table(self, x: Any) -> Matrix:
        if self.inputs.columns and hasattr(x, "columns"):
            position = {str(name): j for j, name in enumerate(x.columns)}
            if missing := [name for name in self.inputs.columns if name not in position]:
                raise UserError(f"The data frame lacks columns that the model was trained on: {missing[:8]}.")
            x = np.asarray(x)[:, [position[name] for name in self.inputs.columns]]
        x = x if scipy.sparse.issparse(x) else np.asarray(x, np.float32)
        if x.ndim != 2 or x.shape[1] != self.inputs.width:
            raise UserError(f"The model takes rows of {self.inputs.width} features, and got the shape {x.shape}.")
        return feature_matrix(x, "The input")

    def save(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        if path.exists() and not (path / "model.json").exists() and (path.is_file() or any(path.iterdir())):
            raise UserError(f"{path} exists and is not a model, so it is not replaced.")
        tree = {"network": self.variables, "frozen": self.frozen or {}, "calibration": self.calibration._asdict()}
        flat = traverse_util.flatten_dict(tree, sep="/")
        weights = safetensors.numpy.save({name: np.array(value, order="C") for name, value in flat.items()})
        about = {
            "format": FORMAT,
            "method": self.method,
            "classes": self.classes,
            "inputs": dataclasses.asdict(self.inputs),
            "network": {name: getattr(self.network, name) for name in _NETWORK_FIELDS},
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
        }
        with files.atomic(path) as scratch:
            scratch.mkdir()
            (scratch / "weights.safetensors").write_bytes(weights)
            files.write_json(scratch / "model.json", about)
            # Whatever else the user keeps in the folder stays.
            for other in path.glob("*"):
                if not (scratch / other.name).exists():
                    files.copy(other, scratch / other.name)


def load(path: str | os.PathLike[str]) -> Model:
    """Opens a model folder, or the workdir that holds one."""
    folder = Path(path).expanduser()
    folder = folder / "model" if (folder / "model" / "model.json").exists() else folder
    for name in ("model.json", "weights.safetensors"):
        if not (folder / name).is_file():
            raise UserError(f"{folder} is not a model: it has no {name}. A finished run leaves one in WORKDIR/model.")
    about, weights = (
        files.read_versioned(folder / "model.json", FORMAT),
        (folder / "weights.safetensors").read_bytes(),
    )
    if hashlib.sha256(weights).hexdigest() != about.get("weights_sha256"):
        raise UserError(f"{folder / 'weights.safetensors'} is damaged or belongs to another model. Copy it again.")
    tree = traverse_util.unflatten_dict(safetensors.numpy.load(weights), sep="/")
    try:
        columns: Sequence[str] | None = about["inputs"]["columns"]
        inputs, classes = (
            Inputs(**{**about["inputs"], "columns": columns and tuple(columns)}),
            tuple(about["classes"]),
        )
        trunk = Trunk(inputs.backbone) if inputs.backbone and "frozen" not in tree else None
        network = Network(len(classes), trunk=trunk, **about["network"])
        return Model(
            about["method"],
            classes,
            inputs,
            network,
            tree["network"],
            Calibration(**tree["calibration"]),
            tree.get("frozen"),
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / 'model.json'} is damaged ({error!r}).") from error
