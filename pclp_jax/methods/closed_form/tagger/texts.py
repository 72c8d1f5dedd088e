"""Text embeddings of class names and descriptions, in SigLIP's space."""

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

_LONGEST_SYNONYM = 3  # A phrase of more words is a caption already, and gets no template.
_DESCRIPTION_WEIGHT = 2.0  # A description outweighs the name, which is often described because it says too little.


def captions_for(text: str, language_code: str = "en") -> list[str]:
    """Returns the captions for a name, a synonym or a description, in a language of `language.TEMPLATES`."""
    words = language.words(text)
    if len(words) > _LONGEST_SYNONYM:
        return [" ".join(words)]
    bare = " ".join(words[1:] if len(words) > 1 and words[0].lower() in ("a", "an", "the") else words)
    return [template.format(bare) for template in language.TEMPLATES[language_code]]


def class_vectors(embed: Embed, classes: Sequence[str], descriptions: Sequence[str] = ()) -> np.ndarray:
    """Returns (c, D) unit vectors of the classes, with 0 for one whose name is negated and not described otherwise.

    Args:
      embed: maps texts to unit vectors.
      classes: the names.
      descriptions: none, or one for each class, which may be empty. Its alternatives are separated by ";" or "|".
    """
    wordings = list(map(language.readable, classes, descriptions or [""] * len(classes)))
    language_code = language.detect(classes)
    texts = {text: captions_for(text, language_code) for each in wordings for text in each}
    captions = list(dict.fromkeys(caption for each in texts.values() for caption in each))
    vectors = embed(captions)
    embedded = dict(zip(captions, vectors, strict=True))

    def mean_vector(alternatives: Sequence[str]) -> np.ndarray:
        each = (unit(sum(embedded[caption] for caption in texts[text])) for text in alternatives)
        return unit(sum(each, np.zeros(vectors.shape[1])))

    def of_class(name: str, wording: Sequence[str]) -> np.ndarray:
        named = 1 if name in wording[:1] else 0
        return mean_vector(wording[:named]) + _DESCRIPTION_WEIGHT * mean_vector(wording[named:])

    return unit(np.array(list(map(of_class, classes, wordings)), np.float32))


def background_vectors(embed: Embed) -> np.ndarray:
    """Returns a unit vector for each background word."""
    return embed([language.TEMPLATES["en"][0].format(word) for word in BACKGROUND])
