"""The largest inputs that are read. They lie far above real use, so that a wrong file fails quickly."""

from pclp_jax.errors import UserError

PIXELS = 250_000_000
CLASSES = 20_000
ROWS = 20_000_000
FEATURES = 5_000_000
CELLS = 2_000_000_000  # Of a dense matrix, features or labels: 8 GB as float32.
TEXT_BYTES = 4_000_000_000  # Of a text file, or of a spreadsheet once unpacked.


def check(source: object, what: str, count: int, limit: int) -> None:
    if count > limit:
        raise UserError(f"{source} has {count:,} {what}, and the limit is {limit:,}. Is it the right file?")


def check_labels(source: object, rows: int, classes: int) -> None:
    check(source, "rows", rows, ROWS)
    check(source, "classes", classes, CLASSES)
    check(source, "label entries", rows * classes, CELLS)
