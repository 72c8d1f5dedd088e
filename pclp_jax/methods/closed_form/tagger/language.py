"""What the wording of class names needs beyond SigLIP: captions in the names' own language, and an eye for negation."""

import functools
import re
from collections.abc import Sequence
from typing import Any

# In an English caption the German "Boot" is footwear, and the French "chat" a conversation. Other scripts have no such
# false friends, and do as well in English captions. More of those gained nothing on development splits, and each costs
# a pass of the text tower for every class.
TEMPLATES = {
    "en": ("a photo of a {}", "a picture with {} in it", "there is a {} in the scene"),
    "de": ("ein Foto von {}",),
    "es": ("una foto de {}",),
    "fr": ("une photo de {}",),
    "it": ("una foto di {}",),
    "nl": ("een foto van {}",),
    "pt": ("uma foto de {}",),
}
_ODDS_AGAINST_ENGLISH = 10.0  # A few words say little, and most lists are English.

_NEGATION = re.compile(
    r"^(no|not|non|none|kein\w*|nicht|pas|aucune?|sin|sem|não|geen|niet|nessun\w*|не|нет) (?!\d)"
    r"|\b(without|with no|free of|ohne|sans|senza|zonder|без) "
    r"|^(没有|沒有|无人|無人|不含)|(なし|無し|없음)$| free$",
    re.IGNORECASE,
)
_WORD_BREAKS = re.compile(r"[-_/|]+|(?<=[a-z])(?=[A-Z])")


def words(text: str) -> list[str]:
    """Splits a name into words. `bare-soil` and `BareSoil` are two each."""
    return _WORD_BREAKS.sub(" ", text).split()


def readable(name: str, description: str) -> list[str]:
    """Returns a class's name and descriptions, less any that is negated: SigLIP reads "no people" as "people"."""
    alternatives = [part for part in re.split("[;|]", description) if part.strip()]
    return [text for text in (name, *alternatives) if not _NEGATION.search(" ".join(words(text)))]


def detect(texts: Sequence[str]) -> str:
    """Returns the language of a list of names, as a key of `TEMPLATES`."""
    probabilities = dict(_identifier().rank(" ".join(word for text in texts for word in words(text)).lower()))
    likeliest = max(probabilities, key=probabilities.__getitem__)
    return likeliest if probabilities[likeliest] > _ODDS_AGAINST_ENGLISH * probabilities["en"] else "en"


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    identifier.set_languages(list(TEMPLATES))
    return identifier
