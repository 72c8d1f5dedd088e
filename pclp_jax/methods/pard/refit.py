"""The step after PARD's training, which the slides lack: a kernel regression to the cleaned labels."""

import math
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from pclp_jax.data.table import dense
from pclp_jax.features import Features
from pclp_jax.methods.base import Task
from pclp_jax.nets.heads import GAIN, Head, Outputs
from pclp_jax.nets.network import Variables
from pclp_jax.numerics import kernel

_BEND = 0.01  # An estimate this near to 0 or 1, or beyond, is bent back into (0, 1).
_FEWEST_LANDMARKS = 16
_MOST_LANDMARKS = 6000  # Factorising their kernel takes seconds, and grows with the cube.
_MOST_STORED = 2**25  # Numbers in the landmarks, which the saved model holds: 130 MB.
_MOST_WORK = 2e11  # Rows times the square of the landmarks: again some seconds.


class Blend(Head):
    """PARD's head after its refit: a share of the linear head's probabilities, plus a kernel regression.

    Its parameters are solved for, by `Refit`, so it has no initialiser.
    """

    stored_as: ClassVar[str] = "blend"

    def __call__(self, x: Features, train: bool) -> Outputs:
        params = self.variables["params"]
        linear = nn.sigmoid(GAIN * x.vector @ params["kernel"] + params["bias"])
        regression = kernel.rbf_kernel(x.vector, params["landmarks"], params["gamma"], jnp) @ params["landmark_mix"]
        estimate = params["share"] * linear + params["base"] + regression
        # A regression can leave (0, 1). A smooth max(., 0) on each side bends it back, and keeps its order.
        present, absent = (side + jnp.hypot(side, _BEND) for side in (estimate, 1 - estimate))
        return {"logits": jnp.log(present + 1e-9) - jnp.log(absent + 1e-9)}


class Refit:
    """Kernel ridge regression from the labelled rows to their cleaned labels. Further penalties cost little.

    Args:
      cleaned: (n, c), the cleaned labels of all training rows.
      sharpness: two typical rows have an RBF kernel value of exp(-sharpness).

    Attributes:
      base: (c,), the mean cleaned label, from which the regression departs.
    """

    def __init__(self, task: Task, cleaned: np.ndarray, sharpness: float) -> None:
        x, cleaned = task.scaled[1][task.labeled], cleaned[task.labeled]
        is_candidate = task.labels[task.labeled] == 1
        self._true_share = float((cleaned[is_candidate].sum() + 1) / (is_candidate.sum() + 1))

        rows, width = x.shape
        affordable = min(_MOST_LANDMARKS, _MOST_STORED // width, int(math.sqrt(_MOST_WORK / rows)))
        chosen = task.rng(2).permutation(rows)[: max(_FEWEST_LANDMARKS, affordable)]
        self._space = kernel.nystrom(dense(x[chosen]), sharpness, "float32")
        self.base = cleaned.mean(axis=0)
        self._moments = self._space.moments(x, cleaned - self.base)

    def landmark_kernel(self, scaled: np.ndarray) -> np.ndarray:
        """The (n, k) RBF kernel between scaled rows (n, d) and the landmarks."""
        return kernel.rbf_kernel(scaled, self._space.landmarks, self._space.gamma)

    def mix(self, penalty: float) -> np.ndarray:
        """Returns the (k, c) weights with which `base + landmark_kernel(scaled) @ mix` estimates the cleaned labels.

        The fewer of the candidates seem true, the noisier these labels are, and the more the penalty is raised.
        """
        return self._space.mix(kernel.ridge_weights(*self._moments, penalty / self._true_share**2))

    def blend(self, linear: Variables, penalty: float, share: float) -> Variables:
        """The parameters of a `Blend` that takes `share` from the regression, and the rest from a linear head."""
        params = {
            **linear,
            "share": 1 - share,
            "base": share * self.base,
            "landmarks": self._space.landmarks,
            "gamma": self._space.gamma,
            "landmark_mix": share * self.mix(penalty),
        }
        return {name: np.asarray(value, np.float32) for name, value in params.items()}
