"""Keywords in XMP, as photo managers keep them: in a sidecar, or in the picture itself."""

import os
from collections.abc import Sequence
from pathlib import Path

from pclp_jax.data import pictures
from pclp_jax.data.layout import Layout
from pclp_jax.data.readers import annotations, xmp
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.data.tags import fold
from pclp_jax.errors import UserError


def read(folder: Path, names: Sequence[str], options: Options, problems: list[str], asked: bool) -> Annotations:
    """A picture with no keyword is unlabelled, unless `data.empty_rows` says otherwise.

    Args:
      folder, names: the pictures.
      options: with `named`, other keywords are left out, since a photo library has many.
      problems: gains a line for each sidecar that cannot be read.
      asked: `data.labels` says xmp. Only then are the keywords that `predict --xmp` added taken as labels.
    """
    examples: list[list[str] | None] = []
    guessed, left_out, wanted = 0, set(), set(map(fold, options.named))
    for name in names:
        try:
            found, predicted = _of_picture(folder / name)
        except ValueError as error:
            problems.append(f"the XMP of {folder / name} cannot be read: {error}")
            found, predicted = [], set()
        guessed += any(fold(tag) in predicted for tag in found)
        found = [tag for tag in found if asked or fold(tag) not in predicted]
        kept = [tag for tag in found if not wanted or fold(tag) in wanted]
        left_out.update(set(found) - set(kept))
        examples.append(kept if found or options.empty_rows == "negative" else None)
    if guessed:
        taken = "They are taken as checked" if asked else "They are left out; data.labels=xmp takes them as checked"
        log.warning("%d pictures have keywords that a model added. %s.", guessed, taken)
        if not asked and not any(examples):
            raise UserError(f"The only keywords in {folder} are a model's. If you checked them, set data.labels=xmp.")
    if left_out:
        log.warning("These keywords are not in data.classes, and are not used: %s.", some(sorted(left_out)))
    layout = Layout(str(folder), "pictures with XMP keywords")
    return annotations.from_tags(layout, names, examples, options, empty_is_explicit=True)


def _of_picture(picture: Path) -> tuple[list[str], set[str]]:
    """A picture's keywords, and the folded ones that a model added.

    A manager's sidecar replaces what the picture holds. One that `predict --xmp` began adds to it.
    """
    sidecar = next(filter(os.path.isfile, xmp.sidecars(picture)), None)
    packet = sidecar.read_bytes() if sidecar else b""
    found, predicted = xmp.keywords(packet), set(map(fold, xmp.predicted(packet)))
    if not predicted.issuperset(map(fold, found)):
        return found, predicted
    try:
        embedded = pictures.embedded_xmp(picture.read_bytes())
    except Exception:  # A broken picture is named when the pictures are checked.
        embedded = b""
    own = xmp.keywords(embedded)
    return own + found, predicted - set(map(fold, own))
