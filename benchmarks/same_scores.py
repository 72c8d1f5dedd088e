"""Every method's probabilities for a fixed seed on a small table, to show that a change of the code changes none.

    PYTHONPATH=OLD_TREE python benchmarks/same_scores.py before.npz
    python benchmarks/same_scores.py after.npz --against before.npz

It uses only the estimator, so one copy of it runs against any release.
"""

import argparse

import numpy as np

import pclp_jax
from pclp_jax import metrics, runtime
from pclp_jax.methods import METHODS

SHORT = {"train.warmup_epochs": 2, "train.epochs": 3, "pard.epochs": 3}
SHORT |= {"pclp.epochs": 2, "pclp.width": 4, "pclp.head_width": 16}
TRAINING_ROWS, LABELED_ROWS = 400, 120


def table() -> tuple[np.ndarray, np.ndarray]:
    """600 rows of 12 features, of which the first four each tell of one label."""
    rng = np.random.default_rng(0)
    labels = (rng.random((600, 4)) < 0.3).astype(np.float32)
    x = rng.standard_normal((600, 12)).astype(np.float32)
    x[:, :4] += 2 * labels
    return x, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", help="the .npz file to write")
    parser.add_argument("--against", help="an earlier output; only its methods are run")
    parser.add_argument("--methods", nargs="+")
    flags = parser.parse_args()
    runtime.prepare()
    before = dict(np.load(flags.against)) if flags.against else {}
    x, labels = table()
    given = labels[:TRAINING_ROWS].copy()
    given[LABELED_ROWS:] = np.nan

    found = {}
    for method in flags.methods or before or METHODS:
        fitted = pclp_jax.MultiLabelClassifier(method, seed=1, settings=SHORT).fit(x[:TRAINING_ROWS], given)
        found[method] = fitted.predict_proba(x[TRAINING_ROWS:])
        line = f"{method:14} mAP {metrics.mean_average_precision(labels[TRAINING_ROWS:], found[method]):7.3f}"
        if method in before:
            line += f"   largest change in a probability {np.abs(found[method] - before[method]).max():.1e}"
        print(line, flush=True)
        np.savez(flags.output, allow_pickle=False, **found)


if __name__ == "__main__":
    main()
