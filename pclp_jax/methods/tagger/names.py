"""What the class names say about each picture, with no label. s is the size of the folds' sample."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from pclp_jax.methods.pclp import patches
from pclp_jax.methods.pclp.readouts import Readout, blend, for_every_fit, of_kernels
from pclp_jax.numerics.scaling import unit

# To rank, a picture's match with a class is measured from its match with the other classes, which share its context,
# and with the background words, which count as this many classes.
_BACKGROUND_CLASSES = 8
_WINDOW_WEIGHT = 2.0  # Of the best window against the whole picture.

# To decide, it is measured from the background words alone, in SigLIP's logits. That margin is about the same for
# most names. The figures are from the training rows of VOC and UC Merced.
_USUAL_ABSENT, _USUAL_PRESENT = 1.5, 8.5  # Its mean in pictures without and with the class.
_USUAL_ROWS = 10.0  # The pictures that those are worth against a data set's own.
_HIGHEST_ABSENT, _LOWEST_PRESENT = 3.5, 6.0
_FIRST_BOUNDARY = 6.5  # It starts high, since pictures of related things make a shoulder below the class's own.
_STEEPNESS = 2.0
_RAREST = 0.01  # The class's frequency moves the boundary, but no further than this frequency would.
_MIXTURE_STEPS = 15


class Names(NamedTuple):
    """The names' evidence.

    Attributes:
      kernel: (D, c), each class's text vector less what it is measured from.
      best_window: (s, c), the highest product of a picture's windows with it.
      probabilities: (s, c), that a picture has a class. They rank less well than `readout`, but are not relative to
        other pictures, so they can tell that a class is in none of them, or in all.
    """

    kernel: np.ndarray
    best_window: np.ndarray
    probabilities: np.ndarray

    @property
    def frequencies(self) -> np.ndarray:
        """(c,), inside (0, 1). A class in no picture expects too little of one to reach any threshold."""
        return (self.probabilities.sum(axis=0, dtype=float) + 0.1) / (len(self.probabilities) + 0.2)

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
      background: (D,), from `texts.background_vector`.
      logit_scale: SigLIP's.
      vectors: (n, D), SigLIP's, unscaled, of all training rows.
      read: a `patches.reader` of their unit windows.
      rows: the s rows to match.
    """
    share = len(classes) / (len(classes) + _BACKGROUND_CLASSES)
    to_rank = (classes - share * classes.mean(axis=0) - (1 - share) * background).T
    to_decide = (classes - background).T
    both = np.hstack([to_rank, to_decide])
    best = np.concatenate([(read(some) @ both).max(axis=1) for some in patches.batches(rows)])
    ranked, decided = np.hsplit(best, 2)
    margins = logit_scale * (unit(vectors[rows]) @ to_decide + decided) / 2
    return Names(to_rank, ranked, presence(margins))


def presence(margins: np.ndarray) -> np.ndarray:
    """From margins over the background, (s, c), to the probabilities that each class is present.

    Each class's margins are a mixture of "absent" and "present", whose means and frequency are fitted by EM. Bounds
    keep the one mean low and the other high, so a class that is in no picture, or in all, is not split in two.
    """

    def mean(weights: np.ndarray, usual: float) -> np.ndarray:
        return ((weights * margins).sum(axis=0) + _USUAL_ROWS * usual) / (weights.sum(axis=0) + _USUAL_ROWS)

    present = expit(_STEEPNESS * (margins - _FIRST_BOUNDARY))
    for _ in range(_MIXTURE_STEPS):
        low = np.minimum(mean(1 - present, _USUAL_ABSENT), _HIGHEST_ABSENT)
        high = np.maximum(mean(present, _USUAL_PRESENT), _LOWEST_PRESENT)
        frequency = present.mean(axis=0).clip(_RAREST, 1 - _RAREST)
        present = expit(_STEEPNESS * (margins - (low + high) / 2) + logit(frequency))
    return present.astype(np.float32)
