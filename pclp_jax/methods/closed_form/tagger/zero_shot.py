"""What the class names say about each picture, with no label. s is the size of the folds' sample."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pclp_jax.methods.closed_form import patches
from pclp_jax.methods.closed_form.readouts import Readout, blend, for_every_fit, of_kernels
from pclp_jax.methods.closed_form.tagger import presence
from pclp_jax.methods.closed_form.tagger.presence import Presence
from pclp_jax.numerics.scaling import unit

# To rank, a picture's match with a class is measured from its match with the other classes, which share its context,
# and with the background words. Those count as this many classes, and the classes for no more than this share.
_BACKGROUND_CLASSES, _MOST_SHARE = 8, 0.5
_WINDOW_WEIGHT = 2.0  # Of the best window against the whole picture.
_TIED = 1.0  # In SigLIP's logits. A class this near to a window's best name counts as its best.


class Names(NamedTuple):
    """The names' evidence.

    Attributes:
      kernel: (D, c), each class's text vector less what it is measured from.
      best_window: (s, c), the highest product of a picture's windows with it.
      presence: how common the classes are, which `readout` cannot tell, since it is relative to other pictures.
      is_silent: (c,), the classes that have no wording to go by.
    """

    kernel: np.ndarray
    best_window: np.ndarray
    presence: Presence
    is_silent: np.ndarray

    def readout(self, rows: np.ndarray, fits: int) -> Readout:
        """The standardised scores, for the sample's scaled vectors (s, d), of which SigLIP's are the first columns."""
        padded = np.pad(self.kernel, ((0, rows.shape[1] - len(self.kernel)), (0, 0)))
        ones = np.ones((1, self.kernel.shape[1]), np.float32)
        window = Readout(self.best_window[None], {"name_mix": ones, "bias": 0 * ones}).standardized()
        both = blend([of_kernels(rows, padded[None]), window], (1, _WINDOW_WEIGHT))
        outer = {name: for_every_fit(value[0], fits) for name, value in both.outer.items()}
        return Readout(for_every_fit(both.scores[0], fits), outer, {"name_kernel": for_every_fit(self.kernel, fits)})


def match(
    classes: np.ndarray,
    background: np.ndarray,
    logit_scale: float,
    vectors: np.ndarray,
    read: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
) -> Names:
    """Matches some pictures against the classes.

    Args:
      classes: (c, D), from `texts.class_vectors`.
      background: (words, D), from `texts.background_vectors`.
      logit_scale: SigLIP's.
      vectors: (n, D), SigLIP's, unscaled, of all training rows.
      read: a `patches.reader` of their unit windows.
      rows: the s rows to match.
    """
    is_silent, usual = np.linalg.norm(classes, axis=1) == 0, background.mean(axis=0)
    classes = np.where(is_silent[:, None], usual, classes)
    share = min(len(classes) / (len(classes) + _BACKGROUND_CLASSES), _MOST_SHARE)
    to_rank = (classes - share * classes.mean(axis=0) - (1 - share) * usual).T * ~is_silent

    def best_windows(some: np.ndarray) -> np.ndarray:
        """(3, rows, c): the best match to rank by, over the usual one, and over the best of all names."""
        windows = read(some)
        with_classes, with_background = windows @ classes.T, windows @ background.T
        rivals = with_background.mean(axis=2), np.maximum(with_classes.max(axis=2), with_background.max(axis=2))
        return np.array([windows @ to_rank, *(with_classes - rival[..., None] for rival in rivals)]).max(axis=2)

    ranked, over_usual, over_best = np.concatenate([best_windows(some) for some in patches.batches(rows)], axis=1)
    margins = logit_scale * (unit(vectors[rows]) @ (classes - usual).T + over_usual) / 2
    return Names(to_rank, ranked, presence.judge(margins, logit_scale * over_best > -_TIED), is_silent)
