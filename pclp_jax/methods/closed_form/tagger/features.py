"""What the tagger reads of the training pictures. None of it depends on a label, so a session prepares it once."""

import functools
import logging
import math

import numpy as np

from pclp_jax.errors import UserError
from pclp_jax.methods.base import Task
from pclp_jax.methods.closed_form.patches import Patches, pool_for, regions
from pclp_jax.methods.closed_form.selection import ModelSelection
from pclp_jax.methods.closed_form.self_training import read_patches, whitened_space
from pclp_jax.methods.closed_form.spaces import PcaSpace
from pclp_jax.methods.closed_form.tagger.head import TaggerHead, unit_windows
from pclp_jax.methods.closed_form.tagger.zero_shot import match_names
from pclp_jax.numerics import scaling

_FEWEST_PICTURES = 15  # On VOC, thresholds from this many lose 3 points of macro F1, and from three, 30.

log = logging.getLogger("pclp_jax")


def check_task(task: Task) -> None:
    """Raises `UserError` unless the task has pictures or texts, and words or labels to go by."""
    if task.encoder is None or (not task.source.patch_count and task.source.tokens is None):
        raise UserError(
            "The tagger matches class names with pictures or texts, and this data is a table. Use the config fast, or "
            "for a column of prose the config text."
        )
    if not len(task.labeled) and not any(map(str.isalpha, "".join((*task.classes, *task.descriptions)))):
        raise UserError(
            "With no labels the tagger has only the class names, and these are no words: "
            f"{', '.join(task.classes[:5])}. Name or describe the classes in data.classes."
        )
    if len(task.labels) < _FEWEST_PICTURES:
        log.warning(
            "%d training %s are too few to set thresholds that suit others. Give it %d or more; they need no labels.",
            len(task.labels),
            task.encoder.takes.kind,
            _FEWEST_PICTURES,
        )


class TaggerFeatures:
    """The features of a task that has passed `check_task`.

    Attributes:
      head: the head that reads the same features of a new picture.
      vectors: (n, d), the training rows' scaled vectors of both backbones, side by side.
      head_params: the parameters by which `head` scales the second backbone's vectors.
      zero_shot: what the class names say of the folds' sample.
    """

    def __init__(self, selection: ModelSelection) -> None:
        task, second = selection.task, selection.task.source.second
        assert task.encoder is not None
        self._selection, self._task = selection, task
        self.head = TaggerHead(task.network.classes)
        if task.encoder.second is not None and second is not None:
            self.head = TaggerHead(task.network.classes, task.encoder.second.scaling, pool_for(second.patch_count))
        self.vectors, self.head_params = task.once("tagger's vectors", self._scale_vectors)
        wording = f"names {task.classes} {task.descriptions}"
        self.zero_shot = selection.cached(wording, lambda: match_names(task, selection.folds.sample))

    def space(self) -> PcaSpace:
        """Returns the whitened space of the sample's `vectors`."""
        return whitened_space(self._selection, "both vectors", self.vectors)

    def patches(self) -> dict[str, Patches]:
        """Returns SigLIP's windows and the second backbone's regions, under the names of the head's terms."""
        source = self._task.source
        patches = {"window": read_patches(self._selection, "windows", source, unit_windows)}
        if source.second is not None:
            prepare = functools.partial(regions, root=self.head.second == "root", pool=self.head.pool)
            patches["region"] = read_patches(self._selection, "regions", source.second, prepare)
        return patches

    def _scale_vectors(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        first, second = self._task.scaled[1], self._task.source.second
        if second is None:
            return first, {}
        raw = second.vectors()
        statistics = scaling.fit(self.head.second, raw)
        scaled = scaling.apply_to_all(self.head.second, statistics, raw)
        return np.hstack([first, scaled]) / math.sqrt(2), {"second_shift": statistics["shift"]}
