"""From class names and descriptions to vectors in SigLIP's space."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from pclp_jax.numerics.scaling import unit

Embed = Callable[[Sequence[str]], np.ndarray]

# More templates gained nothing on development splits, and each costs a pass of the text tower for every class.
TEMPLATES = ("a photo of a {}", "a picture with {} in it", "there is a {} in the scene")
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
_JOINTS = re.compile(r"[-_/|]+|(?<=[a-z])(?=[A-Z])")


def phrases(text: str) -> list[str]:
    """The captions that stand for a name, a synonym or a description. `bare-soil` and `BareSoil` are two words."""
    words = _JOINTS.sub(" ", text).split()
    if len(words) > _LONGEST_SYNONYM:
        return [" ".join(words)]
    bare = " ".join(words[1:] if len(words) > 1 and words[0].lower() in ("a", "an", "the") else words)
    return [template.format(bare) for template in TEMPLATES]


def class_vectors(embed: Embed, classes: Sequence[str], descriptions: Sequence[str] = ()) -> np.ndarray:
    """A unit vector for each class, (c, D).

    Args:
      embed: from texts to unit vectors.
      classes: the names.
      descriptions: none, or one for each class, which may be empty. Its alternatives are separated by ";" or "|".
    """
    described = [
        [part for part in re.split("[;|]", text) if part.strip()] for text in descriptions or [""] * len(classes)
    ]
    texts = {text: phrases(text) for name, parts in zip(classes, described, strict=True) for text in (name, *parts)}
    captions = list(dict.fromkeys(caption for each in texts.values() for caption in each))
    embedded = dict(zip(captions, embed(captions), strict=True))

    def meaning(alternatives: Sequence[str]) -> np.ndarray:
        return unit(sum(unit(sum(embedded[caption] for caption in texts[text])) for text in alternatives))

    vectors = [
        meaning([name]) + (_DESCRIPTION_WEIGHT * meaning(parts) if parts else 0)
        for name, parts in zip(classes, described, strict=True)
    ]
    return unit(np.array(vectors, np.float32))


def background_vector(embed: Embed) -> np.ndarray:
    """(D,): its product with a unit vector is the mean cosine to the background words."""
    return embed([TEMPLATES[0].format(word) for word in BACKGROUND]).mean(axis=0)
