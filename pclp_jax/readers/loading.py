"""Reading `data.path` by the reader that recognises it, and then the steps that all formats share."""

from pathlib import Path

import numpy as np

from pclp_jax.data import discovery
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.data.schema import TableSchema, two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import answers, assemble, broken, classes, label_sources, registry, tfds
from pclp_jax.readers.options import Options, UnknownFormat, log
from pclp_jax.readers.reader import Reader, ReadingContext, Report, WithAnswers
from pclp_jax.readers.shards import ParquetPictures
from pclp_jax.readers.tables import features, prose, text_rows

_SHOWN_PROBLEMS = 200


def read_dataset(path: str | Path, options: Options | None = None) -> Dataset:
    """Reads a value of `data.path` in any format, and checks every picture, so that no fault waits for training.

    Raises:
      UserError: it names every faulty row and picture at once, or the key that settles an ambiguous file.
    """
    options = options or Options()
    check_keys(options)
    if missing := [file for file in label_sources.label_files(options.labels) if not file.exists()]:
        raise UserError(f"The labels {missing[0]} do not exist.")
    problems: list[str] = []
    source = context(path, options, problems.append)
    try:
        if not str(path):
            raise UnknownFormat("data.path is not set. Name your data with --data=PATH.")
        dataset, later = _read_or_advise(source)
        if options.named:
            _ask_about_other_labels(dataset, source)
            dataset = classes.apply(dataset, dict(options.named))
        dataset = answers.apply(dataset, later, source)
    except UnknownFormat as error:
        listed = (each for each in source.registry if each.kind == "dataset")
        formats = "".join(f"\n  {each.name:25}  {each.help}".rstrip() for each in listed)
        raise UserError(f"{error} data.path takes one of these:{formats}") from None
    except OSError as error:
        raise UserError(f"{error.filename or path} cannot be read: {error.strerror or error}.") from error
    if options.needs_labels and not dataset.classes:
        _show(problems, options.skip_bad)
        advice = " Only its column `answer` is read, and that is empty." if later else ""
        if unused := options.reads_texts and dataset.columns_for("unused"):
            advice += f" If the labels are among {format_list(unused)}, name their columns in data.label_columns."
        raise UserError(f"No class is named in {options.labels or path}.{advice} Add labels, or set data.classes.")
    assemble.check_groups(dataset, options)
    if isinstance(dataset.train.inputs, PictureFiles | ParquetPictures) and options.check_pictures:
        dataset = dataset.map(lambda split: broken.without(split, source.report))
    _show(problems, options.skip_bad)
    return dataset


def check_keys(options: Options) -> None:
    """Refuses keys that are meant for another kind of input than the one that is read."""
    if options.text_column and not options.reads_texts:
        raise UserError(f"data.text_column is set, and the backbone reads no texts. {prose.ADVICE}")
    if options.reads_texts and "xmp" in label_sources.words_in(options.labels):
        raise UserError("The labels `xmp` are the keywords of pictures. For texts, name a label file.")


def context(path: str | Path, options: Options, report: Report) -> ReadingContext:
    """Returns the context in which a value of `data.path` is read."""
    return ReadingContext(Path(path).expanduser(), options, report, registry.in_order(options))


def reader_of(source: ReadingContext, for_pictures: bool = False) -> Reader | None:
    """Returns the reader of `data.path`. `for_pictures` asks only the readers that have that flag."""
    if not source.path.exists():
        return tfds.READER if tfds.READER.recognizes(source) else None
    return next(source.readers("dataset", lambda each: each.for_pictures or not for_pictures), None)


def _read_or_advise(source: ReadingContext) -> WithAnswers:
    """Reads `data.path`. Where that fails since it holds texts, the error says which backbone reads them."""
    try:
        return _read(source)
    except UserError as error:
        if source.options.takes or not (found := _texts_in(source)):
            raise
        cause = "" if isinstance(error, UnknownFormat) else f"{error}\n"
        raise UserError(
            f"{cause}{source.path} holds {found}, and the backbone reads no texts. {prose.ADVICE}"
        ) from error


def _ask_about_other_labels(dataset: Dataset, source: ReadingContext) -> None:
    """Asks whether a column beside texts holds labels, if it has none of the named classes, as a `category` may not."""
    options, own = source.options, [each for each in dataset.schemas if each.having("text")]
    titles = [column.name for schema in own for column in schema.having("tags", "class")]
    is_related = not set(map(normalize_name, dataset.classes)).isdisjoint(map(normalize_name, options.named))
    if titles and not (options.label_columns or is_related or all(map(str.isdecimal, dataset.classes))):
        readings = {
            "label_columns=none": "the texts are not labelled",
            f"label_columns={','.join(titles)!r}": f"{format_list(dataset.classes, 3)} are classes too",
        }
        raise two_readings(source.path, f"{format_list(titles, 3)} holds none of data.classes", readings)


def _texts_in(source: ReadingContext) -> str:
    """Says where a file or a folder with no pictures has texts, or returns ""."""
    if source.path.is_dir():
        scan = discovery.scan(source.path)
        has_texts = any(name.lower().endswith(discovery.TEXT_ENDINGS) for name in scan.files)
        return "text files" if has_texts and not scan.pictures and not scan.unread else ""
    try:
        is_table = source.ending in text_rows.ENDINGS and source.path.is_file()
        titles = features.prose_titles(source.path, source.options) if is_table else []
    except UserError:
        return ""
    return f"prose, in {format_list(titles)}" if titles else ""


def _read(source: ReadingContext) -> WithAnswers:
    path = source.path
    if (reader := reader_of(source)) is None:
        raise UnknownFormat(f"The format of {path} is not known." if path.exists() else f"{path} does not exist.")
    found = reader.read(source)
    if isinstance(found, WithAnswers):
        return found
    dataset = found.map(lambda split: _not_excluded(split, source))
    index_base = "" if dataset.index_base == "auto" else dataset.index_base
    schemas = dataset.schemas or [TableSchema(str(path), reader.name, index_base=index_base)]
    # A table's reader has shown its own first rows.
    return answers.with_label_files(dataset if schemas[0].columns else assemble.described(dataset, schemas[0]), source)


def _not_excluded(split: Split, source: ReadingContext) -> Split:
    """Applies `data.exclude` to a format that lists its own pictures."""
    if not source.options.exclude or not isinstance(split.inputs, PictureFiles):
        return split
    folder = source.path if source.path.is_dir() else source.path.parent
    exclusions = discovery.Exclusions(source.options.exclude, folder)
    names = (discovery.name_below(folder, path) for path in split.inputs.paths)
    kept = np.flatnonzero([not exclusions.fitting(name) for name in names])
    if len(kept) < len(split):
        log.info("Left out %d picture(s) by data.exclude.", len(split) - len(kept))
    return split.take(kept)


def _show(problems: list[str], skip: bool) -> None:
    """Names every faulty row at once: as an error, or as a warning if they are to be skipped."""
    if not problems:
        return
    lines = "".join(f"\n  {problem}" for problem in problems[:_SHOWN_PROBLEMS])
    if len(problems) > _SHOWN_PROBLEMS:
        lines += f"\n  and {len(problems) - _SHOWN_PROBLEMS} more"
    if not skip:
        raise UserError(
            f"The data has {len(problems)} problem(s):{lines}\n"
            "Mend them, or leave those rows out with --config.data.skip_bad=True."
        )
    log.warning("Skipped %d faulty row(s) or picture(s):%s", len(problems), lines)
