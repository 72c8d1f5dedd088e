"""The `omission` object of results.json: how much the lists of tags leave out, in figures and in sentences."""

from typing import Any

import numpy as np

from pclp_jax.data.dataset import Dataset
from pclp_jax.numerics.omission import Omission

_MIN_LISTED = 5  # A class that is listed less often is not named as an extreme.
_NEGLIGIBLE = 0.03


def describe(omission: Omission, dataset: Dataset) -> dict[str, Any]:
    """Returns the `omission` object. A share is from 0 to 1, and None for a class that is in no list."""
    by_class, overall = omission.left_out()
    listed = omission.lists.listed.sum(axis=0)
    shares = {name: round(float(by_class[j]), 2) if listed[j] else None for j, name in enumerate(dataset.classes)}
    sentences = _incomplete(overall, by_class, listed, dataset) if omission.is_clear else _unclear(overall)
    return {"incomplete": omission.is_clear, "left_out": round(overall, 2), "classes": shares, "sentences": sentences}


def _unclear(overall: float) -> list[str]:
    if overall < _NEGLIGIBLE:
        return ["The lists of tags look complete, so a class that one leaves out counts as absent."]
    return [
        f"The lists may leave out about {overall:.0%} of the true tags, but complete lists can look like that, so a "
        "class that one leaves out counts as absent.",
        "To settle it, answer some of missing_tags.csv, or set data.tag_lists to complete or incomplete.",
    ]


def _incomplete(overall: float, by_class: np.ndarray, listed: np.ndarray, dataset: Dataset) -> list[str]:
    columns = np.flatnonzero(listed >= _MIN_LISTED)
    extremes = ""
    if len(columns) > 1:
        ends = columns[by_class[columns].argsort()[[0, -1]]]
        least, most = (f"{by_class[j]:.0%} for {dataset.classes[j]}" for j in ends)
        extremes = f", from {least} to {most}"
    sentences = [
        f"The labels seem to leave out about {overall:.0%} of the true tags{extremes}.",
        "The model allows for that, and missing_tags.csv lists the likeliest.",
    ]
    if dataset.train.is_from_list.any():
        sentences.append("If the lists leave nothing out, set data.tag_lists=complete.")
    if dataset.test and dataset.test.is_from_list.any():
        sentences.append("The test examples have such lists too, so their scores count a tag left out as an error.")
    return sentences
