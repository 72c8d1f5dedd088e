"""A folder of .txt and .md files, each of which is one text, with its labels in a file or in its folders' names."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pclp_jax.data import discovery
from pclp_jax.data.dataset import unlabeled
from pclp_jax.data.schema import TableSchema, two_readings
from pclp_jax.data.texts import Texts
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import joining, label_search, label_sources, names, split_folders, text
from pclp_jax.readers.exports import tag_folders
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.reader import Reader, ReadingContext, WithAnswers
from pclp_jax.readers.tables import text_rows

_CLASS_LISTS = ("classes.txt", "class_names.txt")


def among(files: Sequence[str], folder: object, options: Options) -> list[str]:
    """Returns the texts among the names of a folder's files, sorted. The files of classes and labels are none.

    Raises:
      UserError: there are none, or they are only the notes beside pictures.
    """
    others = [Path(options.classes_file).expanduser(), *label_sources.label_files(options.labels)]
    left_out = {*_CLASS_LISTS, *(discovery.name_below(Path(str(folder)), str(path)) for path in others)}
    found = sorted(name for name in files if name.lower().endswith(discovery.TEXT_ENDINGS) and name not in left_out)
    pictures = discovery.FolderScan(list(files)).pictures
    if pictures and len(pictures) >= len(found):
        beside = " For the texts beside them, leave the pictures out with data.exclude." if found else ""
        raise UserError(
            f"{folder} holds pictures, and the backbone reads texts. For pictures use --config=tagger, or a model of "
            f"pictures.{beside}"
        )
    if not found:
        tables = [name for name in files if text.ending(Path(name)) in text_rows.ENDINGS and name not in left_out]
        advice = f"If the texts are in a table, name that file: {format_list(tables, 3)}." if tables else ""
        raise UserError(f"There are no .txt or .md files in {folder} or below it. {advice or 'Check the path.'}")
    return found


def find(folder: Path, options: Options) -> list[str]:
    """Returns the texts below a folder, as sorted relative names. What is left out is counted in the log."""
    scan = discovery.scan(folder, options.exclude)
    found = among(scan.files, folder, options)
    if scan.excluded:
        log.info("Left out by data.exclude: %s.", format_list(scan.excluded, 3))
    elif options.exclude:
        log.warning("Nothing in %s fits data.exclude=%s.", folder, options.exclude)
    for name, reason in scan.unlistable.items():
        log.warning("%s is left out: %s.", name, reason)
    return found


def read_text(path: Path, encoding: str) -> str:
    """Returns the text of one file. Raises a `UserError` that names it, if it cannot be read."""
    try:
        return text.read(path, encoding).strip()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}.") from error


def _read(source: ReadingContext) -> WithAnswers:
    folder, options = source.path, source.options
    texts = source.parse_each(find(folder, options), lambda name: read_text(folder / name, options.encoding))
    found = list(texts)
    examples = unlabeled(found, Texts(list(texts.values())))
    index = names.Index(found, folder, options.name_suffix, options.exclude, of_texts=True, texts=list(texts.values()))
    source = source.at(folder, index=index)
    words = label_sources.words_in(options.labels)
    paths = label_sources.label_files(options.labels) if options.labels else label_search.find(source)
    files = label_sources.read_all(paths, source)
    if "folders" in words or (not options.labels and not paths and _folders_are_tags(folder, found, options)):
        return WithAnswers(tag_folders.read(folder, examples, options), files)
    dataset, answers = joining.join(examples, source, files)
    dataset = split_folders.apply(dataset, options)
    schemas = (TableSchema(str(folder), READER.name), *dataset.schemas)
    return WithAnswers(dataclasses.replace(dataset, schemas=schemas), answers)


def _folders_are_tags(folder: Path, found: Sequence[str], options: Options) -> bool:
    """Whether the folders' names are the labels, where no label file is. It asks, if only some name classes."""
    is_on_page = not options.needs_labels or any(path.endswith(".sqlite") for path in options.answers)
    if is_on_page and not options.named:
        return False
    if tag_folders.recognizes(found, options):
        if not options.named:
            log.warning("%s has no label file, so the names of its folders are read as tags.", folder)
        return True
    if named := tag_folders.named_among(found, options):
        readings = {"labels=folders": "each folder's name is a tag", "labels=none": "the texts are unlabelled"}
        raise two_readings(folder, f"only some of its folders are named for classes ({format_list(named)})", readings)
    return False


READER = Reader(
    "a folder of texts",
    lambda source: source.path.is_dir(),
    _read,
    help="a folder of .txt or .md files, with data.labels set to a table, to folders or to none",
)
