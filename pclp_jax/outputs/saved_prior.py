"""The causal prior F that PCLP's adversarial stage trained, as a run keeps it in prior.safetensors."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from pclp_jax import _files, scm
from pclp_jax.errors import UserError
from pclp_jax.outputs.report import plots
from pclp_jax.store import commits

NAME = "prior.safetensors"
FORMAT = 1

_TOGETHER, _APART = "#2166ac", "#b2182b"


@dataclasses.dataclass(frozen=True)
class SavedPrior:
    """The prior F over label logits, Eq. 7.

    Attributes:
      classes: the labels, in the order of the graph.
      params: the parameters that the functions of `pclp_jax.scm` take.
      loss: "bce" or "asl", the loss whose logits these are. `jax.nn.sigmoid` or `losses.asymmetric_probability` makes
        probabilities of them.
    """

    classes: tuple[str, ...]
    params: scm.Params = dataclasses.field(repr=False)
    loss: str

    @property
    def adjacency(self) -> np.ndarray:
        """The (c, c) graph. Entry [i, j] is the edge from label i to the later label j."""
        return np.asarray(scm.adjacency(self.params))

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        """Draws (count, c) label logits."""
        return np.asarray(scm.sample(self.params, jax.random.key(seed), count))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the strongest edges, in the format that the file's ending names, such as .png, .pdf or .svg."""
        from matplotlib.figure import Figure

        if not self.adjacency.any():
            raise UserError("This prior is factorised, so it has no edges to draw.")
        graph = plots.graph(self.adjacency)
        figure = Figure((6, 6), layout="constrained")
        axes = figure.add_subplot(xlim=(-1.6, 1.6), ylim=(1.6, -1.6), aspect=1)
        axes.set_axis_off()
        axes.set_title("Blue labels go together, and red ones avoid each other", fontsize="medium")
        for name, (x, y) in zip(self.classes, graph.places, strict=True):
            axes.plot(x, y, "o", color="0.3", markersize=4)
            outward: dict[str, Any] = {
                "rotation": np.degrees(np.arctan(-y / x)) if x else 90,
                "rotation_mode": "anchor",
            }
            axes.text(
                1.06 * x, 1.06 * y, name, ha="left" if x >= 0 else "right", va="center", parse_math=False, **outward
            )
        for start, end, strength in graph.edges:
            style = {"arrowstyle": "->", "color": _TOGETHER if strength > 0 else _APART, "linewidth": 3 * abs(strength)}
            axes.annotate("", end, start, arrowprops=style)
        figure.savefig(Path(path).expanduser())

    def save(self, path: Path) -> None:
        """Writes the file, whose header has the classes."""
        arrays = {
            name: np.asarray(value, order="C")
            for name, value in traverse_util.flatten_dict(self.params, sep="/").items()
        }
        record = json.dumps({"format": FORMAT, "classes": self.classes, "loss": self.loss})
        path.write_bytes(safetensors.numpy.save(arrays, {"pclp": record}))


def load_prior(path: str | os.PathLike[str]) -> SavedPrior:
    """Opens the prior F of a run of `pclp`, from the run's workdir or from the file itself."""
    given = Path(path).expanduser()
    file = given if given.is_file() else commits.visible(given / NAME)
    if not file.is_file():
        raise UserError(f"{given} has no {NAME}. A finished run of the method pclp leaves one, unless prior=none.")
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            record = _files.parse_versioned(stored.metadata()["pclp"].encode(), file, FORMAT)
            params = traverse_util.unflatten_dict({name: stored.get_tensor(name) for name in stored.keys()}, sep="/")  # noqa: SIM118
        return SavedPrior(tuple(record["classes"]), params, record["loss"])
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged, or is not the prior of a run ({error}).") from error
