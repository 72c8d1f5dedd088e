"""Reading files into a `Dataset`, with a `Reader` for each format.

A new format is a module that defines a `Reader`, and a line in `registry.READERS`. A data set goes in this folder, and
a tool's export of labels in `exports/`, where `findings` keeps a model's guesses out. Matching names, joining files and
reporting faults are done for it. Then add a writer to tests/label_writers.py, so that the round-trip test covers it.

Another habit in tables is no new format. It is a part of `TableSchema`, with a key in `ReadingSettings`.
"""

from pclp_jax.readers.classes import options_from
from pclp_jax.readers.label_sources import label_files
from pclp_jax.readers.loading import read_dataset
from pclp_jax.readers.options import Options
from pclp_jax.readers.reader import Reader, ReadingContext
from pclp_jax.readers.registry import register

__all__ = ["Options", "Reader", "ReadingContext", "label_files", "options_from", "read_dataset", "register"]
