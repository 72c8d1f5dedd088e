"""What a prior has learned and gained, in words for the report. They hold class names: escape them in a page."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax.joint.folds import FEWEST_ROWS
from pclp_jax.joint.groups import Group

_LINKS_OF_A_KIND = 5
_WORTH_SAYING = np.log(2)  # A link that at least doubles or halves the odds.
_RULES_QUOTED = 10


class Link(NamedTuple):
    """With x and the other parents fixed, having `first` multiplies the odds of `second` by `odds_ratio`."""

    first: str
    second: str
    odds_ratio: float


def strongest_links(groups: Iterable[Group], classes: Sequence[str]) -> list[Link]:
    """A few of the strongest edges that raise a label, then of those that lower one."""
    links = [
        Link(classes[columns[i]], classes[columns[j]], float(np.exp(chain.adjacency[i, j])))
        for columns, chain in groups
        for i, j in np.argwhere(np.abs(chain.adjacency) >= _WORTH_SAYING)
    ]
    links.sort(key=lambda link: -abs(np.log(link.odds_ratio)))
    raising = [link for link in links if link.odds_ratio > 1]
    lowering = [link for link in links if link.odds_ratio < 1]
    return raising[:_LINKS_OF_A_KIND] + lowering[:_LINKS_OF_A_KIND]


def why_no_links(held_out_rows: int) -> str:
    """The cause of a prior with no edges, which was fitted to this many rows."""
    if held_out_rows < FEWEST_ROWS:
        return (
            f"The prior adds no links between labels. It needs prior=scm, and held-out scores for {FEWEST_ROWS} or "
            "more labelled rows. A backbone with random weights gets those from data.val_fraction."
        )
    return (
        f"The prior adds no links between labels, since none helped on {held_out_rows} held-out rows: the model "
        "already foresees how the labels go together, or the rows are too few to show more."
    )


def of_links(links: Sequence[Link]) -> list[str]:
    """What the edges say."""
    if not links:
        return ["The prior found only weak links between labels: none doubles or halves the odds of another."]
    said = []
    if raising := [f"{a} and {b} ({ratio:.1f} times the odds)" for a, b, ratio in links if ratio > 1]:
        said.append(f"These go together more than the model alone foresees: {'; '.join(raising)}.")
    if lowering := [f"{a} and {b} ({ratio:.2g} times the odds)" for a, b, ratio in links if ratio < 1]:
        said.append(f"These avoid each other: {'; '.join(lowering)}.")
    return said


def of_gains(gains: Mapping[str, tuple[float, float]], stand_in: bool) -> list[str]:
    """What the edges gained. The arguments are the attributes of `LabelPrior`."""
    said = []
    if pair := gains.get("mAP_given_half"):
        said.append(
            f"On held-out labelled rows, given half of a row's labels, the mAP of the other half is {pair[1]:.1f} "
            f"with the prior and {pair[0]:.1f} without."
        )
    if pair := gains.get("exact_set_accuracy"):
        said.append(
            f"The likeliest set of tags is wholly right for {pair[1]:.1f}% of the held-out rows; "
            f"the tags from thresholds, for {pair[0]:.1f}%."
        )
    if pair := gains.get("joint_log_loss"):
        said.append(f"The joint log-loss, where less is better, is {pair[1]:.2f} with it and {pair[0]:.2f} without.")
    if gains and stand_in:
        said.append("These figures are for ridge regression on the same rows: this method has no held-out scores.")
    return said


def of_rules(rules: Sequence[str]) -> list[str]:
    """The first few of the user's rules."""
    more = f"; and {len(rules) - _RULES_QUOTED} more" if len(rules) > _RULES_QUOTED else ""
    return [f"Your rules hold in every output: {'; '.join(rules[:_RULES_QUOTED])}{more}."] if rules else []
