"""What the user tells the readers, and what the readers have to tell the user."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

from pclp_jax.data.settings import ReadingSettings
from pclp_jax.errors import UserError

__all__ = ["NothingToRead", "Options", "log", "settle"]

log = logging.getLogger("pclp_jax")

SHOWN = 200


class NothingToRead(UserError):
    """A label file that is empty, names none of the examples, or holds only a model's guesses."""


@dataclasses.dataclass(frozen=True)
class Options(ReadingSettings):
    """The keys of `config.data` that bear on reading, and what the caller knows besides.

    Attributes:
      named: the classes of `data.classes`, each with its description.
      classes_file: where those came from, so that it is not taken for a label file.
      answers: a run's own lists, oldest first, whose answers are laid over the training rows.
      classes, columns, width: those of a saved model, whose input this is to be.
      needs_labels: False to read examples that may have no labels and no classes.
      keeps_order: True to leave the rows of a table of features together, whatever its split column says.
      check_pictures: False to leave broken pictures to be found when they are used.
    """

    named: Mapping[str, str] = dataclasses.field(default_factory=dict)
    classes_file: str = ""
    answers: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    width: int | None = None
    needs_labels: bool = True
    keeps_order: bool = False
    check_pictures: bool = True

    @property
    def expected_classes(self) -> tuple[str, ...]:
        """The class names that are known before any label is read."""
        return self.classes or tuple(self.named)


def settle(problems: Sequence[str], skip: bool) -> None:
    """Names every faulty row at once: as an error, or as a warning if they are to be skipped."""
    if not problems:
        return
    lines = "".join(f"\n  {problem}" for problem in problems[:SHOWN])
    if len(problems) > SHOWN:
        lines += f"\n  and {len(problems) - SHOWN} more"
    if not skip:
        raise UserError(
            f"The data has {len(problems)} problem(s):{lines}\n"
            "Mend them, or leave those rows out with --config.data.skip_bad=True."
        )
    log.warning("Skipped %d faulty row(s) or picture(s):%s", len(problems), lines)
