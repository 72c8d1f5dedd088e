"""The report's sentences on what a prior has learned and gained. They hold class names: escape them in a page."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax.joint.folds import FEWEST_ROWS
from pclp_jax.joint.groups import Group

_LINKS_OF_A_KIND = 5
_NOTABLE_LOG_ODDS = np.log(2)  # A link that at least doubles or halves the odds.
_RULES_QUOTED = 10


class Link(NamedTuple):
    """An edge of the prior: with all else fixed, having `first` multiplies the odds of `second` by `odds_ratio`."""

    first: str
    second: str
    odds_ratio: float


def strongest_links(groups: Iterable[Group], classes: Sequence[str]) -> list[Link]:
    """Returns a few of the strongest edges that raise a label, then of those that lower one."""
    links = [
        Link(classes[columns[i]], classes[columns[j]], float(np.exp(chain.adjacency[i, j])))
        for columns, chain in groups
        for i, j in np.argwhere(np.abs(chain.adjacency) >= _NOTABLE_LOG_ODDS)
    ]
    links.sort(key=lambda link: -abs(np.log(link.odds_ratio)))
    raising = [link for link in links if link.odds_ratio > 1]
    lowering = [link for link in links if link.odds_ratio < 1]
    return raising[:_LINKS_OF_A_KIND] + lowering[:_LINKS_OF_A_KIND]


def why_no_links(held_out_rows: int) -> str:
    """Explains why a prior that was fitted to this many rows has no edges."""
    if held_out_rows < FEWEST_ROWS:
        return (
            f"The prior adds no links between labels. It needs links=True, and held-out scores for {FEWEST_ROWS} or "
            "more labelled rows. A backbone with random weights gets those from data.val_fraction."
        )
    return (
        f"The prior adds no links between labels, since none helped on {held_out_rows} held-out rows: the model "
        "already foresees how the labels go together, or the rows are too few to show more."
    )


def of_links(links: Sequence[Link]) -> list[str]:
    """Returns sentences on the strongest edges."""
    if not links:
        return ["The prior found only weak links between labels: none doubles or halves the odds of another."]
    sentences = []
    if raising := [f"{a} and {b} ({ratio:.1f} times the odds)" for a, b, ratio in links if ratio > 1]:
        sentences.append(f"These go together more than the model alone foresees: {'; '.join(raising)}.")
    if lowering := [f"{a} and {b} ({ratio:.2g} times the odds)" for a, b, ratio in links if ratio < 1]:
        sentences.append(f"These avoid each other: {'; '.join(lowering)}.")
    return sentences


def of_gains(gains: Mapping[str, tuple[float, float]], stand_in: bool) -> list[str]:
    """Returns sentences on what the edges gained. The arguments are the attributes of `LabelPrior`."""
    sentences = []
    if pair := gains.get("mAP_given_half"):
        sentences.append(
            f"On held-out labelled rows, given half of a row's labels, the mAP of the other half is {pair[1]:.1f} "
            f"with the prior and {pair[0]:.1f} without."
        )
    if pair := gains.get("exact_set_accuracy"):
        sentences.append(
            f"The likeliest set of tags is wholly right for {pair[1]:.1f}% of the held-out rows; "
            f"the tags from thresholds, for {pair[0]:.1f}%."
        )
    if pair := gains.get("joint_log_loss"):
        before, after = pair
        sentences.append(f"The joint log-loss, where less is better, is {after:.2f} with it and {before:.2f} without.")
    if gains and stand_in:
        sentences.append("These figures are for ridge regression on the same rows: this method has no held-out scores.")
    return sentences


def of_rules(rules: Sequence[str]) -> list[str]:
    """Returns a sentence that quotes the first few of the user's rules, if there are any."""
    more = f"; and {len(rules) - _RULES_QUOTED} more" if len(rules) > _RULES_QUOTED else ""
    return [f"Your rules hold in every output: {'; '.join(rules[:_RULES_QUOTED])}{more}."] if rules else []
