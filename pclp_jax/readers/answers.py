"""Labels that come after the data set: a person's answers, and label files beside a table of features."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.pictures import Pictures
from pclp_jax.errors import format_list
from pclp_jax.readers import joining, label_sources, page
from pclp_jax.readers.annotations import Annotations, all_classes
from pclp_jax.readers.names import Index
from pclp_jax.readers.options import NothingToRead, Options, log
from pclp_jax.readers.reader import ReadingContext, WithAnswers

# The keys that apply to a label file as well as to the data set beside it.
_CELL_KEYS = (
    *("tag_separator", "marks", "empty_rows", "blank_cells", "tag_lists", "late_tags"),
    *("table_shape", "encoding", "skip_bad"),
)


def apply(dataset: Dataset, named: Sequence[Annotations], source: ReadingContext) -> Dataset:
    """Lays answers over the training rows; a later one wins.

    Args:
      dataset: what was read from `source`.
      named: the answers in `data.labels`. A name among them that fits no example is reported.
      source: the context of `data.path`. Its `options.answers` are lists of runs, or the page's file. They may be older
        than the data, so a name in them that fits no example is only a warning.
    """
    options = source.options
    if not named and not options.answers:
        return dataset
    stale: list[str] = []
    # The page's file is read again, since its merges join its answers with the data set's labels.
    of_page = [Path(file.schema.source) for file in named if file.schema.format == page.READER.name]
    of_page += [path for path in map(Path, options.answers) if path.suffix == ".sqlite"]
    folder = source.path if source.path.is_dir() else source.path.parent
    pages, page_answers = {path: page.Page(path, folder, options.classes) for path in of_page}, {}
    for path, each in pages.items():
        has_labels = dataset.train.labeled.any() or any(file.from_run for file in named)
        dataset, page_answers[path] = each.follow(dataset, uses_copy=not has_labels)

    def as_on_page(file: Annotations) -> Annotations:
        for each in pages.values():
            file = each.translated(file)
        return file

    index = _index_of(dataset, source)
    files = [(page_answers.get(Path(file.schema.source)) or as_on_page(file), source.report) for file in named]
    for path in map(Path, options.answers):
        if path in page_answers:
            files.append((page_answers[path], stale.append))
            continue
        classes = all_classes([dataset.classes, *(file.classes for file, _ in files)])
        try:
            # The keys describe the user's own table, not ours. But their spreadsheet saves both in one encoding.
            keys = Options(classes=classes, encoding=options.encoding, skip_bad=True)
            read = label_sources.read(source.at(path, index=index, options=keys))
        except NothingToRead as error:
            log.warning("%s is not used. %s", path, error)
            continue
        files += [(as_on_page(file), stale.append) for file in read if file.overrides and not file.from_run]
    dataset = joining.lay_over(dataset, index, files)
    if stale:
        log.warning("%d answers are not used: %s.", len(stale), format_list(stale, 3))
    return dataset


def _index_of(dataset: Dataset, source: ReadingContext) -> Index:
    """Indexes the training rows and then the others, so that an answer about a test row is known as that."""
    training = set(dataset.train.names)
    held_out = [split for split in (dataset.val, dataset.test) if split]
    others = [split.take(np.flatnonzero([name not in training for name in split.names])) for split in held_out]
    names = [name for split in (dataset.train, *others) for name in split.names]
    texts = [text for split in (dataset.train, *others) for text in split.inputs.all_texts()]
    options = source.options
    are_files = source.path.is_dir() if options.reads_texts else isinstance(dataset.train.inputs, Pictures)
    folder = source.path if are_files else None
    return Index(names, folder, options.name_suffix, options.exclude, options.reads_texts, texts)


def with_label_files(dataset: Dataset, source: ReadingContext) -> WithAnswers:
    """Reads `data.labels` for a format that has labels of its own, over which those files are laid."""
    options = source.options
    paths = label_sources.label_files(options.labels)
    paths = [each for each in paths if not (source.ending == ".arff" and each.suffix.lower() == ".xml")]
    if not paths:
        return WithAnswers(dataset)
    # The keys that name columns are the feature table's.
    keys = Options(named=options.named, classes=options.classes, **{key: getattr(options, key) for key in _CELL_KEYS})
    if dataset.train.groups is None:
        keys = dataclasses.replace(keys, group_column=options.group_column)
    source = source.at(source.path, index=_index_of(dataset, source), options=keys)
    files = label_sources.read_all(paths, source)
    if dataset.classes or dataset.val or dataset.test:
        return WithAnswers(dataset, files)
    joined, answers = joining.join(dataset.train, source, files)
    schemas = (*dataset.schemas, *joined.schemas)
    joined = dataclasses.replace(joined, columns=dataset.columns, index_base=dataset.index_base, schemas=schemas)
    return WithAnswers(joined, answers)
