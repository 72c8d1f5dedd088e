"""Labels that come after the data set: a person's answers, and label files beside a table of features."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.pictures import Pictures
from pclp_jax.errors import format_list
from pclp_jax.readers import joining, label_sources, text
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.names import Index
from pclp_jax.readers.options import NothingToRead, Options, log

_OF_CELLS = (
    *("tag_separator", "marks", "empty_rows", "blank_cells", "tag_lists", "late_tags"),
    *("table_shape", "encoding", "skip_bad"),
)


def apply(
    dataset: Dataset, named: Sequence[Annotations], place: Path, options: Options, problems: list[str]
) -> Dataset:
    """Lays answers over the training rows; a later one wins.

    Args:
      dataset: as read from `place`.
      named: those from `data.labels`. A name among them that fits no example joins `problems`.
      place: `data.path`.
      options: its `answers` are lists of runs, or the page's file. They may be older than the data, so such a name is
        a warning.
      problems: as in `joining.join`.
    """
    if not named and not options.answers:
        return dataset
    index = index_of(dataset, place, options)
    stale: list[str] = []
    files = [(file, problems) for file in named]
    has_labels = dataset.train.labeled.any() or any(file.names for file in named)
    classes = tuple(dict.fromkeys([*dataset.classes, *(name for file in named for name in file.classes)]))
    for path in map(Path, options.answers):
        if path.suffix == ".sqlite":
            files.append((label_sources.page_answers(path, index, classes if has_labels else ()), stale))
            continue
        try:
            # The keys describe the user's own table, not ours. But their spreadsheet saves both in one encoding.
            read = label_sources.read(path, index, Options(classes=classes, encoding=options.encoding, skip_bad=True))
        except NothingToRead as error:
            log.warning("%s is not used. %s", path, error)
            continue
        files += [(file, stale) for file in read if file.overrides and not file.from_run]
        classes = tuple(dict.fromkeys([*classes, *(name for file in read for name in file.classes)]))
    dataset = joining.lay_over(dataset, index, files)
    if stale:
        log.warning("%d answers are not used: %s.", len(stale), format_list(stale, 3))
    return dataset


def index_of(dataset: Dataset, place: Path, options: Options) -> Index:
    """Of the training rows, and after them the others, so that an answer about a test row is known as that."""
    training = set(dataset.train.names)
    others = [name for split in (dataset.val, dataset.test) if split for name in split.names if name not in training]
    folder = place if isinstance(dataset.train.inputs, Pictures) else None
    return Index([*dataset.train.names, *others], folder, options.name_suffix, options.exclude)


def beside_table(
    dataset: Dataset, path: Path, options: Options, problems: list[str]
) -> tuple[Dataset, list[Annotations]]:
    """Reads `data.labels` for a table of features. Labels are laid over those that the table has itself."""
    paths = label_sources.label_files(options.labels)
    paths = [each for each in paths if not (text.ending(path) == ".arff" and each.suffix.lower() == ".xml")]
    if not paths:
        return dataset, []
    index = index_of(dataset, path, options)
    # The keys that name columns are the feature table's.
    keys = Options(named=options.named, classes=options.classes, **{key: getattr(options, key) for key in _OF_CELLS})
    if dataset.train.groups is None:
        keys = dataclasses.replace(keys, group_column=options.group_column)
    files = [file for each in paths for file in label_sources.read(each, index, keys)]
    if dataset.classes or dataset.val or dataset.test:
        return dataset, files
    joined = joining.join(
        dataset.train, index, [file for file in files if not file.overrides], problems, options.classes
    )
    schemas = (*dataset.schemas, *joined.schemas)
    joined = dataclasses.replace(joined, columns=dataset.columns, index_base=dataset.index_base, schemas=schemas)
    return joined, [file for file in files if file.overrides]
