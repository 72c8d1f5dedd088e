"""Writing tags as keywords in XMP sidecars, which photo managers read. A picture is never written to.

Each manager reads its own choice of three lists, so every keyword goes into all of them. Lists of our own, which
`readers.xmp` describes, record who gave each keyword.
"""

import dataclasses
import itertools
import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax import _files
from pclp_jax.errors import UserError
from pclp_jax.joint import Constraints
from pclp_jax.model import Model
from pclp_jax.outputs.predictions import Tagged
from pclp_jax.outputs.xmp_document import XmpDocument
from pclp_jax.readers import embedded, encodings, sidecars, xmp
from pclp_jax.readers.xmp import ADDED, HIERARCHIES, PREDICTED, SUBJECT, SYNCED, UNANSWERED, UNLISTED, WITHDRAWN

_FAILURES_LISTED = 100

log = logging.getLogger("pclp_jax")


@dataclasses.dataclass(frozen=True)
class Update:
    """What a picture's sidecar is to say. Letter case does not count in any name.

    Attributes:
      given: the tags that a person gave.
      guessed: the tags that the model gave. One that a person has removed from the sidecar is not added again.
      judged: the classes that the model was asked about. An earlier guess of one goes, unless it is `guessed` again.
        Guesses of other classes stay, since they may be another model's.
      retracted: the names that a person denied or gave up. They go if we wrote them, as a guess or as a label.
      unanswered: the classes that no person answered for. They stay unknown when the given tags are read back.
      unsure: the classes that a person could not decide.
      rules: what a guess must obey, beside the sidecar's keywords and the guesses that a person removed.
      classes: all the classes, in the order of the columns that `rules` speak of.
      rewrite: whether `guessed` replaces the guesses of every model, and is written even where it was removed.
    """

    given: Sequence[str] = ()
    guessed: Sequence[str] = ()
    judged: Collection[str] = ()
    retracted: Collection[str] = ()
    unanswered: Sequence[str] = ()
    unsure: Sequence[str] = ()
    rules: Constraints | None = None
    classes: Sequence[str] = ()
    rewrite: bool = False


@dataclasses.dataclass
class SidecarWriter:
    """Writes a model's tags beside pictures. One sidecar that cannot be written does not stop the rest.

    Writing a picture again changes nothing, and several processes may write different pictures of one folder.

    Attributes:
      model: the model whose tags are written.
      rewrite: see `Update.rewrite`.
      written: the number of sidecars that were made or changed.
      failed: the number of pictures whose sidecars could not be written. Each is named in the log.
      first_failures: the names of the first of those.
    """

    model: Model
    rewrite: bool = False
    written: int = 0
    failed: int = 0
    first_failures: list[str] = dataclasses.field(default_factory=list)

    def add(self, picture: Path, example: Tagged) -> Tagged:
        """Brings the picture's sidecar up to date with its tags, and hands the example on."""
        classes = self.model.classes
        update = Update(
            given=[tag for tag in example.tags if tag in example.given],
            guessed=[tag for tag in example.tags if tag not in example.given],
            judged=classes,
            retracted=list(itertools.compress(classes, example.probabilities == 0)),  # No guess is exactly 0.
            unanswered=example.unanswered,
            rules=self.model.prior.rules,
            classes=classes,
            rewrite=self.rewrite,
        )
        try:
            if write(picture, update):
                self.written += 1
        except UserError as error:
            log.warning("%s gets no keywords: %s", example.name, error)
            self.failed += 1
            if self.failed <= _FAILURES_LISTED:
                self.first_failures.append(example.name)
        return example

    def summary(self) -> dict[str, Any]:
        """Returns the counts, under the keys that `pclp predict` prints."""
        return {"sidecars": self.written, "sidecars_failed": self.failed, "sidecars_skipped": self.first_failures}


def write(picture: Path, update: Update) -> Path | None:
    """Brings a picture's sidecar up to date, in one atomic write. No keyword that a person put there is removed.

    Returns:
      The sidecar, or None if nothing had to change.

    Raises:
      UserError: the sidecar cannot be read or written, or would hide keywords. It is left as it is.
    """
    source = sidecars.to_read(picture)
    try:
        document = XmpDocument(source)
        if update.given or update.guessed or document.keys(PREDICTED, ADDED, SYNCED):
            _complete_lists(document, picture)
            _update_keywords(document, update)
        if source or document.is_changed:
            listed = document.keys(SUBJECT)
            document.add(UNANSWERED, [name for name in update.unsure if _key(name) not in listed])
        if not document.is_changed:
            return None
        document.save(sidecar := sidecars.to_write(picture))
    except OSError as error:
        raise UserError(f"Its sidecar cannot be written ({error.strerror or error}).") from error
    return sidecar


def _complete_lists(document: XmpDocument, picture: Path) -> None:
    """Puts the keywords of the picture and of the sidecar in all three lists, unless that was done before."""
    if not xmp.interpret(document.lists).given:  # The sidecar's lists are shown in place of the picture's own.
        own, settled = _embedded_lists(picture), document.keys(SYNCED, PREDICTED, WITHDRAWN)
        for name in (PREDICTED, WITHDRAWN, UNLISTED, UNANSWERED):
            document.add(name, [entry for entry in own.get(name, ()) if xmp.key(entry) not in settled])
        _put(document, [keyword for keyword in xmp.shown(own) if xmp.key(*keyword) not in settled])
    elif not document.keys(SYNCED, *HIERARCHIES):
        # So far Immich has shown the picture's own keywords. It must go on doing so, though they are no labels.
        flat, own = document.keys(SUBJECT), _embedded_lists(picture)
        given = xmp.interpret(own).given
        keywords = [keyword for keyword in xmp.shown(own) if keyword in given]
        left_out = [keyword for keyword in keywords if xmp.key(keyword[-1]) not in flat]
        _put(document, [keyword for keyword in keywords if keyword not in left_out])
        _put(document, xmp.shown(document.lists))
        for name, divider in (*HIERARCHIES.items(), (SYNCED, "|"), (UNLISTED, "|")):
            document.add(name, map(divider.join, left_out))
    settled = document.keys(SYNCED, WITHDRAWN) | _removed_guesses(document)
    _put(document, [keyword for keyword in xmp.shown(document.lists) if xmp.key(*keyword) not in settled])


def _update_keywords(document: XmpDocument, update: Update) -> None:
    """Takes back what no longer holds, and adds the labels and the guesses."""
    given, earlier = _keys(update.given), document.keys(PREDICTED)
    removed = set() if update.rewrite else _removed_guesses(document)
    guessed = _keys(update.guessed)
    if update.rules:
        retracted = document.keys(ADDED) & _keys(update.retracted)
        present = (_names(xmp.interpret(document.lists).given) - retracted) | given
        guessed -= _ruled_out(update.rules, update.classes, present, removed) - removed
    outdated = (earlier if update.rewrite else earlier & _keys(update.judged)) - guessed
    outdated |= document.keys(PREDICTED, ADDED) & _keys(update.retracted)
    _take_back(document, outdated - given, removed)

    theirs = xmp.interpret(document.lists).given
    taken = _names([*theirs, *xmp.shown(document.lists)]) | document.keys(SUBJECT, SYNCED)
    new = [tag for tag in update.guessed if _key(tag) in guessed - taken - earlier]
    renewed = set(earlier) if update.rewrite else set()
    renewed |= document.keys(WITHDRAWN) - document.keys(SYNCED)  # A manager restored it, in its own lists only.
    again = [tag for tag in update.guessed if _key(tag) in guessed & renewed]
    document.add(ADDED, [tag for tag in update.given if _key(tag) not in taken or _key(tag) in earlier])
    for name in (PREDICTED, UNLISTED, WITHDRAWN):
        document.remove(name, given)
    document.remove(WITHDRAWN, _keys(new))
    document.add(PREDICTED, new)
    _put(document, [keyword for tag in (*update.given, *new, *again) for keyword in _keywords_for(document, tag)])

    if given:
        document.remove(UNANSWERED, (given | _keys(update.classes)) - _keys([*update.unanswered, *update.unsure]))
    if theirs:
        document.add(UNLISTED, new)
    elif given:
        document.add(UNANSWERED, update.unanswered)


def _take_back(document: XmpDocument, outdated: set[str], removed: set[str]) -> None:
    """Takes keywords of ours out of the three lists. One that a person filed under another keyword stays there.

    The guesses that a person had `removed` stay marked as predicted, so that no later model adds them again.
    """
    entries = [entry for name in HIERARCHIES for entry in document.remove(name, outdated)]
    copies = outdated | {xmp.key(level) for entry in entries for level in xmp.levels(entry)}
    left = [xmp.levels(entry, divider) for name, divider in HIERARCHIES.items() for entry in document.lists[name]]
    document.remove(SUBJECT, copies - _names(left))
    for name in (PREDICTED, ADDED):
        document.add(WITHDRAWN, document.remove(name, outdated - removed))
    for name in (UNLISTED, SYNCED):
        document.remove(name, outdated - removed)


def _put(document: XmpDocument, keywords: Iterable[xmp.Keyword]) -> None:
    """Adds each keyword to those of the three lists that lack it. The flat list gets its last level."""
    for keyword in keywords:
        if xmp.key(*keyword) not in document.keys(SUBJECT):
            document.add(SUBJECT, [keyword[-1]])
        for name, divider in (*HIERARCHIES.items(), (SYNCED, "|")):
            document.add(name, [divider.join(keyword)])


def _keywords_for(document: XmpDocument, tag: str) -> list[xmp.Keyword]:
    """Returns the keywords to write for a tag: a new one, unless the sidecar has it at some place in its hierarchy."""
    own = [keyword for keyword in xmp.shown(document.lists) if not xmp.is_foreign_guess(keyword)]
    if _key(tag) in _names(own):
        return [keyword for keyword in own if _key(tag) in xmp.endings(keyword)]
    return [xmp.levels(_files.xml_text(tag)) or (tag,)]


def _removed_guesses(document: XmpDocument) -> set[str]:
    """Returns the guesses that are gone from a list which had them."""
    never_synced = document.keys(PREDICTED) - document.keys(SYNCED)
    listed = document.keys(SUBJECT) | _names(each for each in xmp.shown(document.lists) if len(each) > 1)
    return (document.keys(PREDICTED) & xmp.dropped(document.lists)) | (never_synced - listed)


def _ruled_out(rules: Constraints, classes: Sequence[str], present: set[str], removed: set[str]) -> set[str]:
    """Returns the classes that a `present` keyword excludes, or that imply a `removed` one."""
    names = list(map(_key, classes))
    known = np.array([[1 if name in present else 0 if name in removed else np.nan for name in names]])
    return {names[j] for j in np.flatnonzero(rules.deduce(known)[0] == 0)}


def _embedded_lists(picture: Path) -> xmp.Lists:
    own = embedded.read(picture, skip_bad_xmp=True)
    try:
        return own.decoded(encodings.detect(picture, b"\n".join(own.undeclared)) if own.undeclared else "utf-8")
    except (UserError, UnicodeError) as error:
        raise UserError(
            f"The IPTC keywords of {picture} do not name their encoding, and a sidecar would hide them. "
            "Have a photo manager save them as XMP."
        ) from error


def _names(keywords: Iterable[xmp.Keyword]) -> set[str]:
    return {name for keyword in keywords for name in xmp.names_in(*keyword)}


def _key(tag: str) -> str:
    return xmp.key(_files.xml_text(tag))


def _keys(tags: Iterable[str]) -> set[str]:
    return set(map(_key, tags))
