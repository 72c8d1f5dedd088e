"""The estimate as results.json and the labelling page show it, with its history and an answer to "can I stop?"."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.errors import format_list
from pclp_jax.numerics.estimate import LEVEL, Estimate, Interval

# With fewer examples, or fewer counter-examples, a tag's figures are mostly borrowed from the other tags.
FEW_EXAMPLES = 5
# Below this many labelled rows the estimate has not been shown to hold, so nobody is told to stop.
ENOUGH_LABELS = 60
# A model whose interval lies above this mAP leaves little to gain.
_GOOD = 90.0
# Progress is judged against the latest round that had at most this share of today's labels.
_EARLIER_SHARE = 2 / 3
# A smaller gain in mAP since then is a plateau, provided that the interval is no wider than this.
_SMALL_GAIN, _NARROW = 1.0, 10.0
NAMED = 4  # The advice names this many of the tags that have too few examples.


class Verdict(NamedTuple):
    """Whether labelling can stop; why, in a word for programs; and a sentence or two for people."""

    stop: bool
    reason: str
    advice: str


def describe(
    estimate: Estimate,
    labels: np.ndarray,
    classes: Sequence[str],
    history: Sequence[Mapping[str, Any]] = (),
    remaining: int | None = None,
) -> dict[str, Any]:
    """Returns the `estimate` object of results.json. A figure that does not exist is None.

    Args:
      estimate: the present model's estimated scores.
      labels: (n, c), the labels that it was fitted to.
      classes: the names of the label columns.
      history: the `history` of the previous such object. Its rounds with as many answers as now, or more, are dropped.
      remaining: how many examples are left to answer. By default those with an unknown entry in `labels`.
    """
    known = ~np.isnan(labels)
    labeled, answers = int(known.any(axis=1).sum()), int(known.sum())
    mean_ap, low, high = _figures(estimate.mean_average_precision).values()
    now = {"labeled": labeled, "answers": answers, "mAP": mean_ap, "low": low, "high": high}
    positives, negatives = (labels == 1).sum(axis=0), (labels == 0).sum(axis=0)
    tags = {
        name: {
            "positives": int(positives[j]),
            "negatives": int(negatives[j]),
            "AP": _figures(estimate.average_precision, j),
            "precision": _figures(estimate.precision, j),
            "recall": _figures(estimate.recall, j),
        }
        for j, name in enumerate(classes)
    }
    earlier = [dict(past) for past in history if past["answers"] < answers and past["mAP"] is not None]
    scarce = [name for j, name in enumerate(classes) if min(positives[j], negatives[j]) < FEW_EXAMPLES]
    verdict = can_stop(now, earlier, scarce, int((~known.all(axis=1)).sum()) if remaining is None else remaining)
    return {**now, "level": LEVEL, **verdict._asdict(), "scarce": scarce, "classes": tags, "history": [*earlier, now]}


def can_stop(
    now: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]], scarce: Sequence[str], remaining: int
) -> Verdict:
    """Weighs the present round against earlier ones. `scarce` names the tags that have too few examples.

    Figures are made whole by `round`, as they are wherever the estimate is shown beside the advice.
    """
    labeled = now["labeled"]
    if not remaining:
        return Verdict(True, "finished", "Everything is labelled. Only a look at the likely mistakes is left.")
    if labeled < ENOUGH_LABELS or now["mAP"] is None:
        advice = f"Not yet. The estimate is rough below {ENOUGH_LABELS} labelled examples, and you have {labeled}."
        return Verdict(False, "too_early", advice)
    if scarce:
        names = format_list(scarce, NAMED)
        advice = f"Not yet. A tag needs {FEW_EXAMPLES} examples with it and {FEW_EXAMPLES} without. Too few: {names}."
        return Verdict(False, "scarce_tags", advice)
    if now["low"] >= _GOOD:
        advice = f"Yes. The mAP is very probably above {_GOOD:.0f}, so more labels have little to add."
        return Verdict(True, "good", advice)

    comparable = [past for past in earlier if past["answers"] <= _EARLIER_SHARE * now["answers"]]
    if not comparable:
        more = min(labeled // 2, remaining)
        advice = f"Too soon to say. Label about {more} more, to see whether the estimate still rises."
        return Verdict(False, "no_history", advice)
    gain, since = now["mAP"] - comparable[-1]["mAP"], f"since {comparable[-1]['labeled']} labelled examples"
    if gain >= _SMALL_GAIN:
        span = f"from {comparable[-1]['mAP']:.0f} to {now['mAP']:.0f}"
        return Verdict(False, "rising", f"Not yet. The estimate has risen {span} {since}, so labels still pay.")
    if now["high"] - now["low"] > _NARROW:
        span = f"{now['low']:.0f} to {now['high']:.0f}"
        return Verdict(False, "uncertain", f"Not yet. The mAP may be anywhere from {span}; labels will narrow that.")
    advice = f"Yes, if {now['mAP']:.0f} mAP is enough. It has stopped rising {since}, so more would gain only slowly."
    return Verdict(True, "plateau", advice)


def _figures(interval: Interval, column: int | tuple[()] = ()) -> dict[str, float | None]:
    ends = {name: float(np.asarray(values)[column]) for name, values in interval._asdict().items()}
    return {name: None if np.isnan(value) else round(value, 2) for name, value in ends.items()}
