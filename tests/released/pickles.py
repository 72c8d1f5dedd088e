"""The pickles that each release wrote, with what they predicted. Nothing here loads one.

Those named `own_*` refer to the classes in `examples`, and those that end in .joblib were written by `joblib.dump`.
"""

from pathlib import Path

import numpy as np

from tests.released.make_runs import unpack

ARCHIVES = sorted(Path(__file__).parent.glob("format*/pickles.zip"))


def _unpacked(folder):
    for archive in ARCHIVES:
        yield (place := folder / archive.parent.name), unpack(archive, place)


def fitted(folder):
    """Unpacks them in `folder`. Yields each one's path, its inputs, and what `predict_proba` gave for those."""
    import pandas as pd

    for place, about in _unpacked(folder):
        rows = np.load(place / "rows.npy")
        inputs = {
            "table": rows,
            "frame": pd.DataFrame(rows, columns=about["columns"]),
            "pictures": sorted((place / "pictures").iterdir()),
        }
        for name, kind in about["fitted"].items():
            yield place / name, inputs[kind], _stored(place / name, "probabilities")


def decisions(path):
    """What `predict` gave, for a path from `fitted`. The `thresholds_` of frame_estimator had been changed."""
    return _stored(path, "decisions")


def unfitted(folder):
    """Unpacks them in `folder`. Yields the path of each estimator that was never fitted, and its `get_params()`."""
    for place, about in _unpacked(folder):
        for name, parameters in about["unfitted"].items():
            yield place / name, parameters


def _stored(path, part):
    with np.load(path.with_suffix(".npz")) as arrays:
        return arrays[part]
