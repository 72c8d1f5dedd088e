"""The label prior alone, around a predictor of your own: only its held-out logits are needed."""

import jax
import numpy as np

from pclp_jax import metrics, scm

rng = np.random.default_rng(0)


def harbour(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Logits and labels for water, ship and day. The predictor sees only the time of day, and that dimly."""
    logits = np.column_stack([np.zeros(count), np.full(count, -0.6), rng.normal(0, 2, count)])
    water = rng.random(count) < 0.5
    ship = water & (rng.random(count) < 0.7)
    day = logits[:, 2] + rng.logistic(size=count) > 0
    return logits, np.column_stack([water, ship, day]).astype(float)


chain = scm.fit_given_x(*harbour(300))
logits, labels = harbour(1000)

for name, each in {"independent": scm.independent(3), "with the prior": chain}.items():
    print(f"Joint log-loss, {name}: {-scm.log_prob_given_x(each, logits, labels).mean():.2f}")

# Someone has said whether there is a ship. The same functions take JAX arrays, under `jit`.
known = np.where([False, True, False], labels, np.nan)
given_ship = jax.jit(scm.condition)(chain, logits, known)
before, after = (metrics.mean_average_precision(labels[:, 0], scores[:, 0]) for scores in (logits, given_ship))
print(f"AP of water: {before:.1f} from x alone, {after:.1f} given ship")
print("Likeliest sets:", scm.likeliest(chain, logits[:3], known[:3]).tolist())
print("Drawn sets:", scm.sample_given_x(chain, jax.random.key(0), logits[:3]).tolist())

assert after > before + 20
