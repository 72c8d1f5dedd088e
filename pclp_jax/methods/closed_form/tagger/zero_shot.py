"""Zero-shot scores: what the class names say about each picture. s is the size of the folds' sample."""

from typing import NamedTuple

import numpy as np

from pclp_jax.methods.base import Task
from pclp_jax.methods.closed_form import patches
from pclp_jax.methods.closed_form.readouts import Readout, blend, for_every_fit, linear_readout
from pclp_jax.methods.closed_form.tagger import presence, texts
from pclp_jax.methods.closed_form.tagger.head import unit_windows
from pclp_jax.methods.closed_form.tagger.presence import Presence
from pclp_jax.numerics.scaling import unit

# To rank, a picture's match with a class is measured from its match with the other classes, which share its context,
# and with the background words. Those count as this many classes, and the classes for no more than this share.
_BACKGROUND_CLASSES, _MOST_SHARE = 8, 0.5
_WINDOW_WEIGHT = 2.0  # The best window's weight, where the whole picture has 1.
_TIED = 1.0  # A class within this many of SigLIP's logits of a window's best name counts as its best.


class ZeroShot(NamedTuple):
    """The evidence that the class names give with no label.

    Attributes:
      kernel: (D, c), each class's text vector less what it is measured from.
      best_window: (s, c), the highest product of a picture's windows with `kernel`.
      presence: how common the classes are, which `readout` cannot tell, since it is relative to other pictures.
      lacks_text: (c,), the classes that have no wording to go by.
    """

    kernel: np.ndarray
    best_window: np.ndarray
    presence: Presence
    lacks_text: np.ndarray

    def readout(self, rows: np.ndarray, fits: int) -> Readout:
        """Returns the standardised readout of the sample's scaled vectors (s, d), whose first columns are SigLIP's."""
        padded = np.pad(self.kernel, ((0, rows.shape[1] - len(self.kernel)), (0, 0)))
        ones = np.ones((1, self.kernel.shape[1]), np.float32)
        window = Readout(self.best_window[None], {"name_mix": ones, "bias": 0 * ones}).standardized()
        both = blend([linear_readout(rows, padded[None]), window], (1, _WINDOW_WEIGHT))
        output = {name: for_every_fit(value[0], fits) for name, value in both.output.items()}
        return Readout(for_every_fit(both.scores[0], fits), output).sharing(name_kernel=self.kernel)


def match_names(task: Task, rows: np.ndarray) -> ZeroShot:
    """Matches these s training pictures against the task's class names and descriptions."""
    # The text tower is loaded only for texts that the cache lacks, and is let go on return.
    tower = task.encoder.text_tower() if task.encoder else None
    assert tower is not None
    classes = texts.class_vectors(tower.embed, task.classes, task.descriptions)
    background, read = texts.background_vectors(tower.embed), patches.reader(task.source, unit_windows)
    lacks_text, usual = np.linalg.norm(classes, axis=1) == 0, background.mean(axis=0)
    classes = np.where(lacks_text[:, None], usual, classes)
    share = min(len(classes) / (len(classes) + _BACKGROUND_CLASSES), _MOST_SHARE)
    kernel = (classes - share * classes.mean(axis=0) - (1 - share) * usual).T * ~lacks_text

    def best_windows(some: np.ndarray) -> np.ndarray:
        """Returns (3, rows, c) best matches: the one to rank by, that over the usual one, and that over any name's."""
        windows = read(some)
        with_classes, with_background = windows @ classes.T, windows @ background.T
        rivals = with_background.mean(axis=2), np.maximum(with_classes.max(axis=2), with_background.max(axis=2))
        return np.array([windows @ kernel, *(with_classes - rival[..., None] for rival in rivals)]).max(axis=2)

    ranked, over_usual, over_best = np.concatenate([best_windows(some) for some in patches.batches(rows)], axis=1)
    vectors = unit(np.asarray(task.source.vectors())[rows])
    margins = tower.logit_scale * (vectors @ (classes - usual).T + over_usual) / 2
    return ZeroShot(kernel, ranked, presence.estimate(margins, tower.logit_scale * over_best > -_TIED), lacks_text)
