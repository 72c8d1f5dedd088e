"""From class names and descriptions to vectors in SigLIP's space."""

from collections.abc import Callable, Sequence

import numpy as np

from pclp_jax.methods.closed_form.tagger import language
from pclp_jax.numerics.scaling import unit

Embed = Callable[[Sequence[str]], np.ndarray]

# What a picture matches "in general". A class's score is measured from there, so it means something by itself.
BACKGROUND = """
    wall floor ceiling door window room kitchen office shop street road bridge fence tower house city village park
    garden farm forest mountain hill desert rock snow river coast sky cloud night ground mud leaf flower wood metal
    plastic glass paper fabric brick concrete food fruit drink dish clothes shoe bag box book sign text drawing map toy
    tool machine lamp shelf bed wheel cable pipe pole ball instrument insect fish fur skin shadow light fire smoke
    pattern texture blur background
""".split()  # noqa: SIM905

_LONGEST_SYNONYM = 3  # In words. A longer phrase is a caption already, and gets no template.
_DESCRIPTION_WEIGHT = 2.0  # Against the name, which is often described because it says too little.


def phrases(text: str, spoken: str = "en") -> list[str]:
    """The captions that stand for a name, a synonym or a description, in a language of `language.TEMPLATES`."""
    words = language.words(text)
    if len(words) > _LONGEST_SYNONYM:
        return [" ".join(words)]
    bare = " ".join(words[1:] if len(words) > 1 and words[0].lower() in ("a", "an", "the") else words)
    return [template.format(bare) for template in language.TEMPLATES[spoken]]


def class_vectors(embed: Embed, classes: Sequence[str], descriptions: Sequence[str] = ()) -> np.ndarray:
    """A unit vector for each class, (c, D). It is 0 for one whose name is negated and not described otherwise.

    Args:
      embed: from texts to unit vectors.
      classes: the names.
      descriptions: none, or one for each class, which may be empty. Its alternatives are separated by ";" or "|".
    """
    wordings = list(map(language.readable, classes, descriptions or [""] * len(classes)))
    spoken = language.of(classes)
    texts = {text: phrases(text, spoken) for each in wordings for text in each}
    captions = list(dict.fromkeys(caption for each in texts.values() for caption in each))
    vectors = embed(captions)
    embedded = dict(zip(captions, vectors, strict=True))

    def meaning(alternatives: Sequence[str]) -> np.ndarray:
        each = (unit(sum(embedded[caption] for caption in texts[text])) for text in alternatives)
        return unit(sum(each, np.zeros(vectors.shape[1])))

    def of_class(name: str, wording: Sequence[str]) -> np.ndarray:
        named = int(name in wording[:1])
        return meaning(wording[:named]) + _DESCRIPTION_WEIGHT * meaning(wording[named:])

    return unit(np.array(list(map(of_class, classes, wordings)), np.float32))


def background_vectors(embed: Embed) -> np.ndarray:
    """A unit vector for each background word."""
    return embed([language.TEMPLATES["en"][0].format(word) for word in BACKGROUND])
