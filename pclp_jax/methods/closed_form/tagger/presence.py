"""How common each class is, by its name alone, and whether the name can tell at all.

A margin is a picture's match with a name over its match with the background words, in SigLIP's logits. In a mixed
archive it is about the same for most names: low without the class, and high with it. In an archive of one subject,
every name of that subject has a high margin in every picture, and only its rise above its own floor tells anything.
The figures are from the training rows of four picture sets, and from parts of them that have one subject.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

_USUAL_ABSENT, _USUAL_PRESENT = 1.5, 8.5  # The mean margin in pictures without and with the class.
_USUAL_ROWS = 10.0  # The pictures that those are worth against a data set's own.
_HIGHEST_ABSENT, _LOWEST_PRESENT = 3.5, 6.0
_FIRST_BOUNDARY = 6.5  # It starts high, since pictures of related things make a shoulder below the class's own.
_STEEPNESS = 2.0
_RAREST = 0.01  # The class's frequency moves the boundary, but no further than this frequency would.
_MIXTURE_STEPS = 15

# A name's floor is the lower quartile of its margins. It fits the subject, from not at all to wholly, over these
# ranges: of its floor averaged with the other names' median one, or of its own floor alone.
_SHARED_FLOORS, _OWN_FLOORS = (3.3, 4.8), (5.0, 6.0)
_RISE, _RISE_STEEPNESS = 4.2, 1.5  # This far above its floor, such a name is as likely present as not.
_FLAT = 3.5  # Margins that rise less than this have no second hump.
_NOISE_RISE = 1.4  # What normal noise rises from its floor to its 95th percentile, over its median's rise from the 5th.
_FEWEST_ROWS = 3  # Fewer pictures than this have no floor.
# A class that is in nearly every picture is the best name for some window in this share of them, and its floor is
# this far above the other names'.
_WINS, _LEAD = 0.85, 2.0
_LEAST_IN_DOUBT = 0.1  # A class that cannot be told is not taken to be rarer than this.


class Presence(NamedTuple):
    """What the names say of each class's prevalence. Each field is (c,).

    Attributes:
      frequencies: the prevalence, inside (0, 1). A class in no picture gets too little to reach any threshold.
      fits_subject: from 0 to 1, how far the name matches pictures for their subject, with the class or without.
      in_doubt: whether the name matches nearly all pictures alike, so that all of them may have the class, or none.
    """

    frequencies: np.ndarray
    fits_subject: np.ndarray
    in_doubt: np.ndarray


def estimate(margins: np.ndarray, wins: np.ndarray) -> Presence:
    """Estimates from (s, c) `margins`, and from `wins`: whether the class is about the best name for some window."""
    low, floor, median, high, highest = np.quantile(margins, [0.05, 0.25, 0.5, 0.95, 0.99], axis=0)
    others, noise = _median_of_others(floor), _NOISE_RISE * _median_of_others(median - low)
    is_flat = high - floor < np.maximum(_FLAT, noise)
    is_everywhere = (wins.mean(axis=0) >= _WINS) & is_flat & (floor - others > _LEAD)
    ramps = np.interp((floor + others) / 2, _SHARED_FLOORS, (0, 1)), np.interp(floor, _OWN_FLOORS, (0, 1))
    fits_subject = np.maximum(*ramps) * ~is_everywhere * (len(margins) >= _FEWEST_ROWS)

    by_level, by_rise = _frequency(_mixture(margins)), _frequency(expit(_RISE_STEEPNESS * (margins - floor - _RISE)))
    frequencies = by_level + fits_subject * np.minimum(by_rise - by_level, 0)
    in_doubt = (fits_subject > 0.5) & (by_level > 0.5) & (highest - floor < _FLAT)
    return Presence(np.maximum(frequencies, _LEAST_IN_DOUBT * in_doubt), fits_subject, in_doubt)


def _median_of_others(values: np.ndarray) -> np.ndarray:
    """Returns for each class the median of the other classes' values. A lone class has only its own."""
    if len(values) == 1:
        return values
    return np.array([np.median(np.delete(values, j)) for j in range(len(values))])


def _frequency(present: np.ndarray) -> np.ndarray:
    return (present.sum(axis=0, dtype=float) + 0.1) / (len(present) + 0.2)


def _mixture(margins: np.ndarray) -> np.ndarray:
    """Returns the (s, c) probability that each class is present, in a mixed archive.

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
    return present
