"""The interface of a kind of input. `table`, `pictures` and `texts` have the library's own kinds."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from pclp_jax.errors import UserError

if TYPE_CHECKING:
    from PIL import Image


class Inputs(abc.ABC):
    """The inputs of n examples, without their labels. An `Encoder` brings them to a network.

    Attributes:
      kind: what messages call them, such as "pictures".
      name_column: the title of the column that names each example in a table of predictions.
      paths: the file of each example; empty if they are not files.
    """

    kind: ClassVar[str]
    name_column: ClassVar[str] = "row"
    paths: Sequence[str] = ()

    @staticmethod
    @abc.abstractmethod
    def recognizes(x: Any) -> bool:
        """Whether the `X` of a Python caller is of this kind."""

    @staticmethod
    @abc.abstractmethod
    def coerce(x: Any) -> "Inputs":
        """Converts the `X` of a Python caller to inputs of this kind. Raises a `UserError` if it is something else."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def take(self, rows: np.ndarray) -> Self:
        """Returns the examples with these indices, in this order."""

    @abc.abstractmethod
    def fingerprints(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the hashes and sketches by which copies of these examples, called `names`, are recognised.

        Returns:
          (n,) uint64 hashes, which are equal for copies, and 0 where there is none; and (n, k) float32 sketches, which
          are near each other for copies. A kind that has only exact copies gives k = 0.
        """

    def signature(self) -> list[np.ndarray]:
        """Returns arrays that change if the inputs do. A workdir hashes them to recognise its data."""
        return []

    def versions(self) -> list[bytes]:
        """Returns for each example a few bytes that change whenever it does, or b"" if it has none.

        A prediction that was stopped knows by them which examples it has already scored.
        """
        return [b""] * len(self)

    @property
    def is_empty(self) -> np.ndarray:
        """The (n,) mask of the examples that hold nothing. They are not learned from, and get no tags."""
        return np.zeros(len(self), bool)

    def text(self, row: int) -> str | None:
        """Returns one example as words for a person to read, or None if it has none."""
        return None

    @property
    def has_texts(self) -> bool:
        """Whether there are examples, and each has a `text`."""
        return len(self) > 0 and self.text(0) is not None

    def all_texts(self) -> list[str]:
        """Returns the `text` of every example, or an empty list if they have none."""
        return [self.text(row) or "" for row in range(len(self))] if self.has_texts else []

    def preview(self, row: int, side: int) -> "Image.Image | None":
        """Returns a picture of one example for the report, at least `side` pixels wide, or None if it has none."""
        return None

    def unreadable(self, row: int, reason: str) -> UserError:
        """Returns the error to raise for an example that cannot be read."""
        return UserError(f"The example at index {row}: {reason}.")

    def check_readable(self) -> None:  # noqa: B027, since inputs that are in memory have nothing to check.
        """Raises `unreadable` for the first example that cannot be read."""
