"""Questions about a picture, each with its choices: Label Studio's controls, VIA's attributes, ClassLabel columns.

A question that is answered by yes or no is a class. Of any other, each choice is a class.
"""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence

from pclp_jax.data.schema import VALUES, Meaning
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import columns, marks

_WORDS: dict[str, Meaning] = {
    **dict.fromkeys(("positive", "pos"), "present"),
    **dict.fromkeys(("negative", "neg", "not present"), "absent"),
    **dict.fromkeys(("maybe", "unsure", "not sure", "uncertain", "unclear", "can't tell", "don't know"), "unknown"),
}


def pick(source: object, names: Iterable[str], options: Options, key: str = "label_columns") -> list[str]:
    """Returns those of the names that `data.<key>` picks, which are none if it is not set."""
    titles = dict(enumerate(names))
    return [titles[position] for position in columns.choose(source, key, titles, getattr(options, key))]


def warn_unused(source: object, noun: str, unused: Sequence[str]) -> None:
    """Warns of the attributes or columns that were passed over, if there are any."""
    if unused:
        names = format_list(unused)
        log.warning("%s: these %s are not read as labels: %s. See data.label_columns.", source, noun, names)


class Questions:
    """The classes that a project's questions stand for.

    Args:
      source: the export, for messages.
      asked: each question with the choices that it offers, or that were ever made.
      options: `marks` adds to the words for yes, no and unknown.

    Attributes:
      yes_no: the questions that are classes themselves.
    """

    def __init__(self, source: object, asked: Mapping[str, Iterable[str]], options: Options) -> None:
        self._marks = marks.with_given(options.marks, marks.Marks(marks.USUAL.rules | _WORDS))
        self._asked = {question: list(dict.fromkeys(choices)) for question, choices in asked.items()}
        self.yes_no = [question for question in self._asked if self._is_yes_no(source, question)]
        others = (choices for question, choices in self._asked.items() if question not in self.yes_no)
        self._offered = collections.Counter(
            choice for choices in others for choice in set(map(normalize_name, choices))
        )

    def classes(self, question: str) -> list[str]:
        """Returns the classes that one question is about."""
        return [question] if question in self.yes_no else [self._name(question, each) for each in self._asked[question]]

    def answered(self, question: str, choices: Iterable[str]) -> list[Finding]:
        """Returns the findings that these choices for a question amount to."""
        if question in self.yes_no:
            return [Finding(question, VALUES[self._marks.meaning(choice) or "unknown"]) for choice in choices]
        return [Finding(self._name(question, choice)) for choice in choices]

    def left_open(self, questions: Iterable[str]) -> list[Finding]:
        """Returns the classes of these questions as unknown findings."""
        return [Finding(name, math.nan) for question in questions for name in self.classes(question)]

    def _name(self, question: str, choice: str) -> str:
        """Returns the class of a choice. One that several questions offer means something else in each."""
        return f"{question}/{choice}" if self._offered[normalize_name(choice)] > 1 else choice

    def _is_yes_no(self, source: object, question: str) -> bool:
        choices = self._asked[question]
        others = [choice for choice in choices if choice not in self._marks]
        in_words = {self._marks.meaning(choice) for choice in choices if len(choice) > 1 and choice.isalpha()}
        if others and in_words.issuperset({"present", "absent"}):
            raise UserError(
                f"{source}: {question} is answered by yes and no, and also by {format_list(others)}. "
                "Say what that means, as "
                f"in --config.data.marks='{others[0]}=unknown', or leave {question} out of data.label_columns."
            )
        return not others and any(self._marks.meaning(choice) != "unknown" for choice in choices)
