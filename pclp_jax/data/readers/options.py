"""What the user tells the readers, and what the readers have to tell the user."""

import dataclasses
import logging
from collections.abc import Sequence

from pclp_jax.errors import UserError

log = logging.getLogger("pclp_jax")

SHOWN = 200


@dataclasses.dataclass(frozen=True)
class Options:
    """The keys of `config.data` that bear on reading; `config.py` explains them.

    `classes`, `columns` and `width` come from a saved model, whose input this is to be.
    """

    labels: str = ""
    skip_bad: bool = False
    empty_rows: str = "auto"
    blank_cells: str = "auto"
    label_columns: str = ""
    difficult: str = "absent"
    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    width: int | None = None
    needs_labels: bool = True


def some(names: Sequence[object], count: int = 8) -> str:
    more = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(map(str, names[:count])) + more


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
