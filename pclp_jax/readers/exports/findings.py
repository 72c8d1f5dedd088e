"""The findings of an export about each picture, with a model's guesses kept apart from a person's labels."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import annotations
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import NothingToRead, Options, log

_SCORE_KEYS = ("score", "confidence")
_CONFIRM = "If a person has checked them all, set data.guesses=confirmed."


class Finding(NamedTuple):
    """One tag, box or answer.

    Attributes:
      tag: the class that it is about.
      value: 1 for present, 0 for absent and NaN for unknown.
      by_model: the export marks it as a model's.
      score: a confidence, which only a model gives. Some converters write 1 for everything, and that does not count.
    """

    tag: str
    value: float = 1.0
    by_model: bool = False
    score: float | None = None


# The findings of one picture, or None if nobody has labelled it.
Findings: TypeAlias = Sequence[Finding] | None


def score_in(fields: Mapping[str, Any]) -> float | None:
    """Returns the score or confidence among the fields of a tag or a box."""
    for key in _SCORE_KEYS:
        try:
            return float(fields[key])
        except (KeyError, OverflowError, TypeError, ValueError):
            continue
    return None


def labels(
    source: object, examples: Sequence[Findings], options: Options, listed: Iterable[str] = ()
) -> list[dict[str, float] | None]:
    """Returns for each picture the value of each class that it mentions, or None if it is unlabelled.

    A picture with nothing but guesses is unlabelled. Beside a person's findings, a guessed class is unknown. Where
    all of an export is guessed, so is that a picture shows nothing.

    Args:
      source: the export, for messages.
      examples: the findings of each picture.
      options: `guesses` may say that a person confirmed them.
      listed: the classes that it declares. Any other must be present somewhere, or be named by the user.
    """
    every = [finding for example in examples for finding in example or ()]
    has_scores = any(finding.score not in (None, 1) for finding in every)

    def is_guess(finding: Finding) -> bool:
        return options.guesses != "confirmed" and (finding.by_model or (has_scores and finding.score is not None))

    present = {finding.tag for finding in every if finding.value == 1 and not is_guess(finding)}
    classes = set(map(normalize_name, [*listed, *options.expected_classes, *present]))
    kept = {tag for tag in {finding.tag for finding in every} if normalize_name(tag) in classes}
    guessed = sum(any(map(is_guess, example or ())) for example in examples)
    has_person = any(not is_guess(finding) and not math.isnan(finding.value) for finding in every)
    if guessed and not has_person and not classes:
        raise NothingToRead(f"{source} holds only a model's guesses, which are not labels. {_CONFIRM}")
    if guessed:
        log.warning("%s: a model's guesses on %d pictures are not read as labels. %s", source, guessed, _CONFIRM)

    def of_picture(example: Findings) -> dict[str, float] | None:
        if example is None or (guessed and not has_person):
            return None
        said = [finding for finding in example if not is_guess(finding)]
        if example and all(math.isnan(finding.value) for finding in said) and len(said) < len(example):
            return None
        # Later ones win: a guess leaves open only what no person settled, and one box is enough to be present.
        values = {finding.tag: math.nan for finding in example if is_guess(finding)}
        values |= {finding.tag: finding.value for finding in sorted(said, key=_strength)}
        return {tag: value for tag, value in values.items() if tag in kept}

    return list(map(of_picture, examples))


def _strength(finding: Finding) -> float:
    return 0.5 if math.isnan(finding.value) else finding.value


def annotations_of(
    schema: TableSchema,
    names: Sequence[str],
    examples: Sequence[Findings],
    options: Options,
    listed: Sequence[str] = (),
    empty_is_explicit: bool = True,
    roles: Sequence[str] = (),
) -> Annotations:
    """Calls `annotations.from_tags` for an export that may hold guesses."""
    values = labels(schema.source, examples, options, listed)
    return annotations.from_tags(schema, names, values, options, listed, empty_is_explicit, roles)
