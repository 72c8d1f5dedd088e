"""The config section `data`."""

import dataclasses
from typing import Annotated, Literal

from pydantic import Field


@dataclasses.dataclass(frozen=True)
class ReadingSettings:
    """The keys that say how files are read. What is left at "auto" or empty is inferred from the file, and shown."""

    path: str = ""
    """The data to read: a folder or a file, or tfds:voc/2012, or generated:scenes or generated:tied_scenes."""
    labels: str = ""
    """The label files, with commas between them; or xmp, folders or none. If empty, the folder is searched."""
    exclude: str = ""
    """Folders and files to leave out: names or patterns, with commas between them."""
    label_columns: str = ""
    """The label columns of a table: names, patterns, or a count from the start (6) or the end (-6); or none."""
    text_column: str = ""
    """The column of a table that holds the texts, or several to be joined, with commas. It needs a text backbone."""
    file_column: str = ""
    """The column that names each picture or row; or none."""
    split_column: str = ""
    """The column that says train, val or test, or marks rows as is_valid does; or none."""
    group_column: str = ""
    """The column, such as a patient's, whose rows stay on one side of every split; or none."""
    value_column: str = ""
    """The column of a long table that says whether the row's tag is present; or none."""
    ignore_columns: str = ""
    """The columns that are not to be used: names or patterns."""
    header_row: Annotated[str, Field(pattern=r"^(auto|none|[1-9][0-9]{0,8})$")] = "auto"
    """The line that names a table's columns, counted from 1; or none."""
    table_shape: Literal["auto", "wide", "long"] = "auto"
    """The shape of a table: wide if a row says all about its example, or long if an example's rows add up."""
    tag_separator: str = "auto"
    """The separator of the tags in a cell: any of some characters; or `space`, `and`, `none` or `vector`."""
    marks: str = ""
    """The meanings of cell values, as in "-1=unknown, maybe=unknown, >0.5=present, healthy=absent"."""
    empty_rows: Literal["auto", "negative", "unlabeled"] = "auto"
    """The meaning of a row with no tag: negative or unlabeled. With auto, a file that does not say is refused."""
    blank_cells: Literal["auto", "negative", "unknown"] = "auto"
    """The meaning of a blank cell beside filled ones, and of a class that a long table or a list of tags omits."""
    tag_lists: Literal["auto", "complete", "incomplete"] = "auto"
    """Whether a list of tags names all that its example has. With auto, the run estimates how much is left out."""
    late_tags: str = ""
    """Tags that are unknown above their first use, beside those that are found to be; `none` finds no others."""
    name_suffix: str = ""
    """The suffix, such as _green, that the pictures' names have and the names in the labels lack."""
    delimiter: str = "auto"
    """The delimiter between the cells of a text table: one character, tab or space; or none, for a column of texts."""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """The decimal mark in a table of features."""
    encoding: str = "auto"
    """Python's name for the encoding of text that is neither Unicode nor Western European, such as cp932."""
    sheet: str = ""
    """The sheet of a workbook to read. If empty, the one that holds the table is taken."""
    index_base: Literal["auto", "0", "1", "zero_last"] = "auto"
    """The index of a libsvm file's first feature. zero_last is how models of format 1 were trained."""
    difficult: Literal["absent", "unknown", "present"] = "absent"
    """The label of a VOC class that a picture has only as difficult objects: absent, unknown or present."""
    guesses: Literal["unknown", "confirmed"] = "unknown"
    """The meaning of what an export marks as a model's, or scores: unknown; or confirmed, if a person checked it."""
    skip_bad: bool = False
    """Whether to leave out missing or broken pictures and contradictory rows, with a count, instead of stopping."""
    reader: str = ""
    """Readers of your own file formats, each as package.module:name, with commas between them."""


@dataclasses.dataclass(frozen=True)
class DataSettings(ReadingSettings):
    """The keys that say where the data is, how it is read and how it is split."""

    classes: str = ""
    """The class names, with commas, or a file of them, each with an optional description and synonyms."""
    download: bool = True
    """Whether a shipped config's data set may be fetched if it is absent."""
    labeled_fraction: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The share of the training rows that keep their labels, for benchmarks. The other labels are hidden."""
    papers_fraction: Annotated[float, Field(ge=0, le=1)] = 1.0
    """A shipped config's own labeled_fraction, which hides labels only of the papers' data sets."""
    single_positive: bool = False
    """Whether each labelled row keeps one of its positives and nothing else, for benchmarks."""
    known_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the labelled rows' entries that stay known, for benchmarks."""
    false_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the labelled rows' negatives that become false candidates, for benchmarks."""
    unknown_as_absent: bool = False
    """Whether to train as if a labelled row lacked every class that it leaves unknown, for positive-only labels."""
    test_fraction: Annotated[float, Field(ge=0, le=0.95)] = 0.0
    """The share of the labelled rows that is set aside for testing, where the data has no test rows."""
    val_fraction: Annotated[float, Field(ge=0, le=0.95)] = 0.0
    """The share of the labelled rows set aside for selection and calibration, if the data has no validation rows."""
    clean_val: bool = False
    """Whether validation rows get their true labels, where a file has both candidates and truth."""
    workers: Annotated[int, Field(ge=0, le=1024)] = 0
    """The number of processes that decode and augment pictures. 0 uses threads."""
