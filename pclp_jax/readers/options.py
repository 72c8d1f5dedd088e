"""The options of a reading, and the errors by which a reader says that it has nothing to give."""

import dataclasses
import logging
from collections.abc import Mapping

from pclp_jax.data.inputs import Inputs
from pclp_jax.data.settings import ReadingSettings
from pclp_jax.data.texts import Texts
from pclp_jax.errors import UserError

log = logging.getLogger("pclp_jax")


class NothingToRead(UserError):
    """A label file that is empty, names none of the examples, or holds only a model's guesses."""


class UnknownFormat(UserError):
    """A `data.path` that no reader can read. `read_dataset` adds the list of formats to the message."""


@dataclasses.dataclass(frozen=True)
class Options(ReadingSettings):
    """The keys of `config.data` that bear on reading, and what the caller knows besides.

    Attributes:
      named: the classes of `data.classes`, each with its description.
      classes_file: where those came from, so that it is not taken for a label file.
      answers: a run's own lists, oldest first, whose answers are laid over the training rows.
      classes, columns, width: the classes, feature names and number of features of the model that is to take the data.
      takes: the kind of input that the backbone or the model takes. None is pictures or a table, as the data has it.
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
    takes: type[Inputs] | None = None
    needs_labels: bool = True
    keeps_order: bool = False
    check_pictures: bool = True

    @property
    def reads_texts(self) -> bool:
        """Whether the examples are read as texts."""
        return self.takes is Texts

    @property
    def expected_classes(self) -> tuple[str, ...]:
        """The class names that are known before any label is read."""
        return self.classes or tuple(self.named)
