"""The largest inputs that are read. They lie far above real use, so that a wrong file fails quickly."""

from pclp_jax.data import memory
from pclp_jax.errors import UserError

PIXELS = 250_000_000
CLASSES = 20_000
ROWS = 20_000_000
FEATURES = 5_000_000
CELLS = 2_000_000_000  # The cells of a dense matrix of features: 8 GB as float32.
LABEL_ENTRIES = 500_000_000  # Labels are always dense, and training holds several matrices of their size.
TEXT_BYTES = 4_000_000_000
UNPACKED_BYTES = 500_000_000  # The size of a workbook or of compressed text shows only as it is unpacked.
SHEET_ROWS = 1_048_576  # The limit of Excel and LibreOffice, header included.
SHEET_CELLS = 50_000_000

_LABEL_BYTES = 12  # What an entry takes while it is read: a float32, one copy of it, and a few masks.


def check(source: object, what: str, count: int, limit: int) -> None:
    """Refuses `source` if it has more than `limit` of `what`."""
    if count > limit:
        raise UserError(f"{source} has {count:,} {what}, and the limit is {limit:,}. Is it the right file?")


def check_labels(source: object, rows: int, classes: int) -> None:
    """Refuses a label matrix that is too large. Call it before the matrix is made."""
    check(source, "rows", rows, ROWS)
    check(source, "classes", classes, CLASSES)
    check(source, "label entries", rows * classes, LABEL_ENTRIES)
    memory.require(_LABEL_BYTES * rows * classes, f"Reading the labels of {source}", "Use fewer rows or classes.")


def check_features(source: object, rows: int, width: int, dense: bool) -> None:
    """Refuses a feature matrix that is too large. Call it before the matrix is made."""
    check(source, "rows", rows, ROWS)
    check(source, "features", width, FEATURES)
    if dense:
        check(source, "numbers", rows * width, CELLS)
        memory.require(4 * rows * width, f"Reading {source}", "Use fewer rows or features, or a sparse format.")
