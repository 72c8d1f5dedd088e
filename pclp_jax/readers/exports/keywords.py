"""Keywords as photo managers keep them: in an XMP sidecar, or in the picture itself."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import annotations, embedded, encodings, sidecars, xmp
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.embedded import Embedded
from pclp_jax.readers.exports import tag_folders
from pclp_jax.readers.hierarchy import Hierarchy
from pclp_jax.readers.options import log
from pclp_jax.readers.reader import ReadingContext, Report


def read(source: ReadingContext, names: Sequence[str], asked: bool) -> Annotations:
    """Reads the keywords that people gave. A picture with none is unlabelled, unless `data.empty_rows` says otherwise.

    Args:
      source: the folder. If `data.classes` is set, other keywords are left out, since a photo library has many.
      names: the pictures below it.
      asked: `data.labels` says xmp. Otherwise the labels may lie elsewhere.

    Raises:
      UserError: labels are needed from here, and all the keywords are a model's.
    """
    folder, options = source.path, source.options
    found = _of_pictures(folder, names, options.encoding, source.report)
    if options.guesses == "confirmed":
        found = [xmp.Keywords([*each.given, *each.guessed], [], []) for each in found]
    if guessed := sum(bool(each.guessed) for each in found):
        advice = "If you have checked them all, set data.guesses=confirmed."
        is_only_source = asked or not (options.expected_classes or tag_folders.recognizes(names, options))
        if options.needs_labels and is_only_source and not any(each.given for each in found):
            raise UserError(f"The only keywords in {folder} are a model's guesses. {advice}")
        log.info("%d pictures have keywords that a model added, which are not labels. %s", guessed, advice)

    hierarchy = Hierarchy((keyword for each in found for keyword in each.given), options.expected_classes)
    in_use = {tag for each in found for keyword in each.given for tag in hierarchy.classes(keyword)[0]}
    wanted = set(map(normalize_name, options.named))
    left_out = {tag for tag in in_use if wanted and normalize_name(tag) not in wanted}
    if left_out:
        log.info("These keywords are not in data.classes, and are no classes: %s.", format_list(sorted(left_out)))
    classes = set(map(normalize_name, in_use - left_out))
    untagged: dict[str, float] | None = {} if options.empty_rows == "negative" else None
    examples = [_labels(each, hierarchy, classes) if each.given else untagged for each in found]
    schema = TableSchema(str(folder), "pictures with keywords")
    read = annotations.from_tags(schema, names, examples, options)
    # Keywords of which none is a class are a list like any other, and no `none`.
    has_keywords = np.array([bool(each.given) for each in found], bool)
    return dataclasses.replace(read, from_list=has_keywords[:, None] & ~np.isnan(read.labels))


def _labels(keywords: xmp.Keywords, hierarchy: Hierarchy, classes: set[str]) -> dict[str, float]:
    """Returns the entries of one picture that are present or unknown, among the normalised `classes`."""
    present = [tag for keyword in keywords.given for tag in hierarchy.classes(keyword)[0]]
    unknown = [tag for keyword in keywords.given for tag in hierarchy.classes(keyword)[1]]
    unknown += [tag for keyword in keywords.doubtful for tags in hierarchy.classes(keyword) for tag in tags]
    entries = [*((tag, np.nan) for tag in unknown), *((tag, 1.0) for tag in present)]
    return dict(
        {normalize_name(tag): (tag, value) for tag, value in entries if normalize_name(tag) in classes}.values()
    )


def _of_pictures(folder: Path, names: Sequence[str], encoding: str, report: Report) -> list[xmp.Keywords]:
    found = []
    for name in names:
        try:
            found.append(_of_picture(folder / name))
        except (ValueError, OSError) as error:
            report(f"the XMP of {folder / name} cannot be read: {error}")
            found.append(Embedded({}))
    # The words of all the pictures together tell an encoding better than one picture's do.
    if undeclared := b"\n".join(keyword for each in found for keyword in each.undeclared):
        encoding = encodings.detect(f"The IPTC text in {folder}", undeclared, encoding)
    try:
        return [xmp.interpret(each.decoded(encoding)) for each in found]
    except (LookupError, UnicodeError) as error:
        raise UserError(f"The IPTC keywords in {folder} are not in {encoding}. Set data.encoding.") from error


def _of_picture(picture: Path) -> Embedded:
    """Reads one picture's keywords. A sidecar with a person's keywords replaces its own, and any other adds to them."""
    sidecar = sidecars.to_read(picture)
    beside = xmp.lists_in(sidecar.read_bytes() if sidecar else b"")
    if xmp.interpret(beside).given:
        return Embedded(beside)
    own = embedded.read(picture)
    return own._replace(lists={name: [*own.lists.get(name, ()), *entries] for name, entries in beside.items()})
