"""The config section `data`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field


@dataclasses.dataclass(frozen=True)
class ReadingSettings:
    """How files are read. What is left at "auto" or empty is worked out from the file, and shown."""

    path: str = ""
    """A folder or a file; or tfds:voc/2012; or generated:scenes."""
    labels: str = ""
    """Label files, with commas between them; or xmp, folders or none. Empty: what the folder holds."""
    exclude: str = ""
    """Folders and files to leave out: names or patterns, with commas between them."""
    label_columns: str = ""
    """A table's labels: names, patterns, or a count from the start (6) or the end (-6); or none."""
    file_column: str = ""
    """The column that names each picture or row; or none."""
    split_column: str = ""
    """The column that says train, val or test, or marks rows as is_valid does; or none."""
    group_column: str = ""
    """The column, such as a patient's, whose rows stay on one side of every split; or none."""
    value_column: str = ""
    """In a long table, the column that says whether the row's tag is present; or none."""
    ignore_columns: str = ""
    """Columns that are not to be used: names or patterns."""
    header_row: Annotated[str, Field(pattern=r"^(auto|none|[1-9][0-9]{0,8})$")] = "auto"
    """The line that names a table's columns, counted from 1; or none."""
    table_shape: Literal["auto", "wide", "long"] = "auto"
    """wide: a row says all about its example. long: an example's rows add up."""
    tag_separator: str = "auto"
    """What stands between the tags of a cell: any of some characters; or `space`, `and`, `none` or `vector`."""
    marks: str = ""
    """What cells mean, as in "-1=unknown, maybe=unknown, >0.5=present, healthy=absent"."""
    empty_rows: Literal["auto", "negative", "unlabeled"] = "auto"
    """A row with no tag at all: negative or unlabeled. With auto, a file that does not say which is refused."""
    blank_cells: Literal["auto", "negative", "unknown"] = "auto"
    """A blank cell in a row that has others filled, and a class that a long table or a list of tags leaves out."""
    tag_lists: Literal["auto", "complete", "incomplete"] = "auto"
    """Whether a list of tags names all that its example has. With auto, the run estimates how much is left out."""
    late_tags: str = ""
    """Tags that are unknown above their first use, beside those that are found to be; `none` finds no others."""
    name_suffix: str = ""
    """What the pictures' names have after the names in the labels, such as _green."""
    delimiter: str = "auto"
    """What stands between the cells of a text table: one character, tab or space."""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """The decimal mark in a table of features."""
    encoding: str = "auto"
    """Python's name for the encoding of text that is neither Unicode nor Western European, such as cp932."""
    sheet: str = ""
    """Of a workbook. Empty: the one that holds the table."""
    index_base: Literal["auto", "0", "1", "zero_last"] = "auto"
    """The index of a libsvm file's first feature. zero_last is how models of format 1 were trained."""
    difficult: Literal["absent", "unknown", "present"] = "absent"
    """A VOC class with only difficult objects: absent, unknown or present."""
    guesses: Literal["unknown", "confirmed"] = "unknown"
    """What an export marks as a model's, or gives a score: unknown; or confirmed, if a person has checked it all."""
    skip_bad: bool = False
    """Leave out missing or broken pictures and contradictory rows, with a count."""


@dataclasses.dataclass(frozen=True)
class DataSettings(ReadingSettings):
    """Where the rows are, how they are read and how they are divided."""

    classes: str = ""
    """Class names with commas, or a file of them, each with an optional description and synonyms."""
    download: bool = True
    """False forbids fetching a data set that is absent."""
    labeled_fraction: Annotated[float, Field(ge=0, le=1)] = 1.0
    """For benchmarks: hide the other training labels."""
    papers_fraction: Annotated[float, Field(ge=0, le=1)] = 1.0
    """A shipped config's own labeled_fraction, which hides labels only of the papers' data sets."""
    unknown_as_absent: bool = False
    """For labels that are only positives: train as if a labelled row lacked every class that it leaves unknown."""
    test_fraction: Annotated[float, Field(ge=0, le=0.95)] = 0.0
    """Where the data has no test rows: set this share of the labelled ones aside."""
    val_fraction: Annotated[float, Field(ge=0, le=0.95)] = 0.0
    """The same for validation rows, which serve selection and calibration."""
    clean_val: bool = False
    """Where a file has candidates and truth: validation rows get their true labels."""
    workers: Annotated[int, Field(ge=0, le=1024)] = 0
    """Processes that decode and augment pictures. 0 uses threads."""
