"""Finding the texts that a backbone for English cannot read. It would give them tags by the look of their words."""

import collections
import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from pclp_jax.backbones.text.backbone import TextBackbone
from pclp_jax.backbones.text.published import MULTILINGUAL
from pclp_jax.errors import UserError, format_list

# A vocabulary that is too small for many languages, and has most of these words whole, is an English one.
_MOST_ENGLISH_TOKENS = 60_000
_ENGLISH_WORDS = "yesterday the neighbours thought that their children would rather travel through the mountains"
_MOST_TOKENS_A_WORD = 1.2

_LIKE_ENGLISH = ("pcm", "sco", "zxx")  # Pidgin, Scots and "no language", for which terse English is taken.
# A text is foreign if another language is likelier by this many nats, in all and for each letter. Sentences of three
# words in twenty languages pass 20 and 1. In the training rows of four English sets, only names and shorthand pass.
_LEAST_LEAD, _LEAST_LEAD_A_LETTER = 15, 0.4
_CHARACTERS = 600  # This many are looked at, from a text's start, its middle and its end.
_MOST_FOREIGN_SHARE, _SAMPLE = 0.1, 2000

log = logging.getLogger("pclp_jax")


def unread_languages(backbone: TextBackbone, texts: Sequence[str]) -> list[str]:
    """Returns for each text the code of its language if the backbone cannot read that, and otherwise ""."""
    return list(map(_foreign_language, texts)) if reads_only_english(backbone) else [""] * len(texts)


def check_collection(backbone: TextBackbone, texts: Sequence[str]) -> None:
    """Refuses training texts of which more than a few are in languages that the backbone cannot read."""
    sample = texts[:: 1 + len(texts) // _SAMPLE]
    foreign = list(filter(None, unread_languages(backbone, sample)))
    if len(foreign) > _MOST_FOREIGN_SHARE * len(sample):
        raise UserError(
            f"{backbone.name} reads only English, and {len(foreign) / len(sample):.0%} of the texts are in other "
            f"languages ({_listed(foreign)}). Set backbone.name={MULTILINGUAL}."
        )


def mark_unread(backbone: TextBackbone, texts: Sequence[str]) -> np.ndarray:
    """Returns the (n,) mask of the texts that the backbone cannot read, with a warning if there are any."""
    languages = unread_languages(backbone, texts)
    if foreign := list(filter(None, languages)):
        log.warning(
            "%d of %d text(s) get no tags, since they seem to be in other languages (%s), and %s reads only English. "
            "Train with backbone.name=%s to tag them.",
            *(len(foreign), len(texts), _listed(foreign), backbone.name, MULTILINGUAL),
        )
    return np.array(list(map(bool, languages)), bool)


def _listed(languages: Sequence[str]) -> str:
    return format_list([language for language, _ in collections.Counter(languages).most_common()], 3)


def reads_only_english(backbone: TextBackbone) -> bool:
    """Whether the backbone was made for English alone, as its vocabulary shows."""
    tokens_a_word = len(backbone.tokenize([_ENGLISH_WORDS])[0]) / len(_ENGLISH_WORDS.split())
    return backbone.config.vocabulary <= _MOST_ENGLISH_TOKENS and tokens_a_word <= _MOST_TOKENS_A_WORD


def _foreign_language(text: str) -> str:
    if len(text) > _CHARACTERS:
        third, middle = _CHARACTERS // 3, len(text) // 2
        text = " ".join((text[:third], text[middle : middle + third], text[-third:]))
    # Addresses are in no language, and capitals are rare in what the identifier learned from.
    words = " ".join(word for word in text.lower().split() if "://" not in word and "@" not in word)
    words, letters = words.encode(errors="replace").decode(), sum(map(str.isalpha, words))
    language, likelihood = _identifier().classify(words)
    if language == "en" or not letters:
        return ""
    lead = likelihood - dict(_identifier().rank(words))["en"]
    return language if lead > max(_LEAST_LEAD, _LEAST_LEAD_A_LETTER * letters) else ""


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    identifier.set_languages([language for language in identifier.labels if language not in _LIKE_ENGLISH])
    return identifier
