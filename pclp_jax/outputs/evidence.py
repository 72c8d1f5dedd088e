"""Showing what `Model.explain` gives: on a picture the evidence is outlined, and in a text its words are marked."""

import re
from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageEnhance
from scipy.ndimage import minimum_filter
from scipy.special import expit, logit

_DIMMED_BRIGHTNESS, _DIMMED_COLOUR = 0.33, 0.3  # What is left where there is no evidence.
_FLOOR_QUANTILE = 0.1
_LEAST_RISE = 2.0  # A map is taken to rise at least this many logits from its floor, so that noise is not blown up.
_LIT_BETWEEN = (0.3, 0.7)  # Over these shares of the rise, a place goes from dimmed to lit.
# On a dark picture, dimming alone hardly shows.
_OUTLINE_COLOUR, _OUTLINE_SHARE = (255, 214, 64), 1 / 300

CARD_LENGTH = 240
"""The characters of a text that a card or a tile holds."""
_MARKED_FROM = 0.7  # A word is marked from this share of the rise, from the text's floor to its strongest word.
_LOWEST_THRESHOLD = 0.01
_LONGEST_WORD = 30  # A passage is cut at a space if one is this near. Some scripts have none.
_SPACE = re.compile(r"\s+")

Tag = TypeVar("Tag")


class Part(NamedTuple, Generic[Tag]):
    """A stretch of a text. It speaks for the `tags`, and has the strongest word of those in `strongest`."""

    text: str
    tags: tuple[Tag, ...] = ()
    strongest: tuple[Tag, ...] = ()


def overlay(picture: Image.Image, evidence: np.ndarray) -> Image.Image:
    """Returns an RGB copy of an upright picture, with the evidence outlined and all else dimmed.

    A place is lit as far as it stands out from the rest of the map and its logit speaks for the class. So a flat map
    leaves the whole picture dim, and one that is nowhere above 0 has no outline.

    Args:
      picture: the picture, at any size.
      evidence: one class's (rows, columns) map of logits, from `Model.explain`.
    """
    lit = _lighting(np.asarray(evidence, np.float32), picture.size)
    picture = picture.convert("RGB")
    dimmed = ImageEnhance.Brightness(ImageEnhance.Color(picture).enhance(_DIMMED_COLOUR)).enhance(_DIMMED_BRIGHTNESS)
    shown = Image.composite(picture, dimmed, Image.fromarray(np.rint(255 * lit).astype(np.uint8)))
    inside, thickness = lit > 0.5, max(1, round(_OUTLINE_SHARE * max(picture.size)))
    shown.paste(_OUTLINE_COLOUR, mask=Image.fromarray(inside & ~minimum_filter(inside, 2 * thickness + 1)))
    return shown


def _lighting(evidence: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Returns how far each pixel of a picture of `size` is lit, from 0 to 1."""
    floor, peak = np.quantile(evidence, _FLOOR_QUANTILE), evidence.max()
    fine = np.asarray(Image.fromarray(evidence).resize(size, Image.Resampling.BICUBIC)).clip(max=peak)
    return np.interp((fine - floor) / max(peak - floor, _LEAST_RISE), _LIT_BETWEEN, (0, 1)) * expit(fine)


def passage(
    text: str,
    spans: np.ndarray | None = None,
    weights: Mapping[Tag, np.ndarray] | None = None,
    length: int | None = None,
) -> list[Part[Tag]]:
    """Divides a text into the words that speak for some tags, and the stretches between them.

    Args:
      text: the whole text.
      spans: the (w, 2) offsets of its words in code points, from `Model.explain`.
      weights: the (w,) `margins` of those words for each tag that is to be marked.
      length: if given, only about this many characters are kept, around the strongest word or else from the start.
        An ellipsis stands for the rest, and spacing is reduced.
    """
    words = [] if spans is None else np.asarray(spans).tolist()
    weights = weights if weights and words else {}
    centre = words[np.max(list(weights.values()), axis=0).argmax()][0] if weights else 0
    start, stop = _window(text, centre, length or len(text))
    deciding = {tag: _is_deciding(each) for tag, each in weights.items()}
    peaks = {tag: each.argmax() for tag, each in weights.items()}

    parts: list[Part[Tag]] = [Part("… ")] if start else []
    done = start
    for word in np.flatnonzero(np.any(list(deciding.values()), axis=0)).tolist():
        begin, end = max(words[word][0], done), min(words[word][1], stop)
        if begin >= end:
            continue
        tags = tuple(tag for tag in weights if deciding[tag][word])
        strongest = tuple(tag for tag in tags if peaks[tag] == word)
        gap = text[done:begin]
        if parts and parts[-1].tags == tags and gap in ("", " "):
            parts[-1] = Part(parts[-1].text + text[done:end], tags, parts[-1].strongest + strongest)
        else:
            parts += [Part(gap), Part(text[begin:end], tags, strongest)]
        done = end
    parts.append(Part(text[done:stop] + (" …" if stop < len(text) else "")))
    return [part._replace(text=_compact(part.text)) if length else part for part in parts if part.text]


def margins(weights: np.ndarray, threshold: float) -> np.ndarray:
    """Returns words' logits less that of a class's threshold, so that a word which alone earns the tag is above 0.

    A threshold above one half counts as one half, since a withheld class has evidence too.
    """
    return np.asarray(weights - logit(np.clip(threshold, _LOWEST_THRESHOLD, 0.5)))


def _compact(text: str) -> str:
    """Returns a text with one line break between paragraphs, and one space for any other spacing."""
    return _SPACE.sub(lambda space: "\n" if space[0].count("\n") > 1 else " ", text)


def _is_deciding(weights: np.ndarray) -> np.ndarray:
    """Whether each word speaks for the class, and stands out from the rest of its text."""
    floor, peak = np.quantile(weights, _FLOOR_QUANTILE), weights.max()
    return (weights > 0) & (weights >= floor + _MARKED_FROM * (peak - floor))


def _window(text: str, centre: int, length: int) -> tuple[int, int]:
    """Returns the ends of at most `length` characters that have `centre` in their first half, where the text allows."""
    start = max(0, min(centre - length // 3, len(text) - length))
    stop = min(start + length, len(text))
    if start and (space := _SPACE.search(text, start - 1, min(start + _LONGEST_WORD, centre))):
        start = space.end()
    if stop < len(text) and (spaces := list(_SPACE.finditer(text, max(stop - _LONGEST_WORD, centre), stop + 1))):
        stop = spaces[-1].start()
    return start, stop
