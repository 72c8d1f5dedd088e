"""What the tagger reads of the training pictures. None of it depends on a label, so a session prepares it once."""

import dataclasses
import functools
import logging
import math

import numpy as np

from pclp_jax.data.sources import Source
from pclp_jax.encoders.base import Encoder
from pclp_jax.errors import UserError
from pclp_jax.methods.base import Task
from pclp_jax.methods.closed_form import patches
from pclp_jax.methods.closed_form.patches import Patches
from pclp_jax.methods.closed_form.selection import ModelSelection
from pclp_jax.methods.closed_form.spaces import PcaSpace
from pclp_jax.methods.closed_form.tagger import head, texts, zero_shot
from pclp_jax.numerics import scaling

_VECTOR_LEVEL, _PATCH_LEVEL = 20, 40  # As in `Space.of`. They are `pclp_direct`'s defaults.
_FEWEST_PICTURES = 15  # On VOC, thresholds from this many lose 3 points of macro F1, and from three, 30.

log = logging.getLogger("pclp_jax")


def check(task: Task) -> None:
    """Raises `UserError` unless the task has pictures, and words or labels to go by."""
    if task.encoder is None or not task.source.patch_count:
        raise UserError("The tagger matches class names with pictures, and this data is a table. Use the config fast.")
    if not len(task.labeled) and not any(map(str.isalpha, "".join((*task.classes, *task.descriptions)))):
        raise UserError(
            "With no labels the tagger has only the class names, and these are no words: "
            f"{', '.join(task.classes[:5])}. Name or describe the classes in data.classes."
        )
    if len(task.labels) < _FEWEST_PICTURES:
        log.warning(
            "%d training picture(s) are too few to set thresholds that suit other pictures. Give it %d or more; they "
            "need no labels.",
            len(task.labels),
            _FEWEST_PICTURES,
        )


@dataclasses.dataclass(frozen=True)
class TaggerFeatures:
    """The features of a task that has passed `check`, on the sample of `search`."""

    search: ModelSelection

    @property
    def _encoder(self) -> Encoder:
        assert self.search.task.encoder is not None
        return self.search.task.encoder

    @property
    def _source(self) -> Source:
        return self.search.task.source

    @functools.cached_property
    def head(self) -> head.TaggerHead:
        """The head that reads the same features of a new picture."""
        classes = self.search.task.network.classes
        if self._encoder.second is None or self._source.second is None:
            return head.TaggerHead(classes)
        return head.TaggerHead(classes, self._encoder.second.scaling, patches.pool_for(self._source.second.patch_count))

    @property
    def vectors(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """All training rows' scaled vectors of both backbones, side by side, and the head's parameters for that."""
        task, second = self.search.task, self._source.second

        def both() -> tuple[np.ndarray, dict[str, np.ndarray]]:
            if second is None:
                return task.scaled[1], {}
            raw = second.vectors()
            statistics = scaling.fit(self.head.second, raw)
            scaled = scaling.apply_to_all(self.head.second, statistics, raw)
            return np.hstack([task.scaled[1], scaled]) / math.sqrt(2), {"second_shift": statistics["shift"]}

        return task.once("tagger's vectors", both)

    @property
    def space(self) -> PcaSpace:
        """Of the sample's `vectors`."""
        sample = self.search.folds.sample
        return self.search.once("both vectors", lambda: PcaSpace.of(self.vectors[0][sample], _VECTOR_LEVEL, damping=2))

    @property
    def patches(self) -> dict[str, Patches]:
        """SigLIP's windows and the second backbone's regions, by the names of the head's terms."""

        def read_all() -> dict[str, Patches]:
            readers = {"window": patches.reader(self._source, head.unit_windows)}
            if self._source.second is not None:
                regions = functools.partial(patches.regions, root=self.head.second == "root", pool=self.head.pool)
                readers["region"] = patches.reader(self._source.second, regions)
            return {name: Patches.of(read, self.search.folds.sample, _PATCH_LEVEL) for name, read in readers.items()}

        return self.search.once("windows and regions", read_all)

    @property
    def names(self) -> zero_shot.Names:
        """What the class names say of the sample."""
        task, sample = self.search.task, self.search.folds.sample

        def match() -> zero_shot.Names:
            # The text tower is loaded only for texts that the cache lacks, and is let go on return.
            tower = self._encoder.text_tower()
            assert tower is not None
            classes = texts.class_vectors(tower.embed, task.classes, task.descriptions)
            background, read = texts.background_vectors(tower.embed), patches.reader(self._source, head.unit_windows)
            return zero_shot.match(
                classes, background, tower.logit_scale, np.asarray(task.source.vectors()), read, sample
            )

        return self.search.once(f"names {task.classes} {task.descriptions}", match)
