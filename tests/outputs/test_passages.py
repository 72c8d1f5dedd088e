"""Which words of a text are marked, and which passage of a long one is shown."""

import re

import numpy as np

from pclp_jax.outputs.evidence import margins, passage


def weighed(text, **high):
    """The spans of a text's words, and for each tag logits that are 4 at the words given and -4 elsewhere."""
    words = list(re.finditer(r"\S+", text))
    weights = {
        tag: np.array([4.0 if word[0] in these.split() else -4.0 for word in words]) for tag, these in high.items()
    }
    return np.array([word.span() for word in words]), weights


def test_words_are_marked_for_their_own_tags_and_neighbours_join():
    text = "😀𝒳 my money back,\nand the parcel please"
    parts = passage(text, *weighed(text, refund="money back,", delivery="parcel", login=""))
    assert [(part.text, part.tags) for part in parts] == [
        ("😀𝒳 my ", ()),
        ("money back,", ("refund",)),
        ("\nand the ", ()),
        ("parcel", ("delivery",)),
        (" please", ()),
    ]


def test_a_word_that_speaks_less_than_the_rest_or_against_the_tag_is_not_marked():
    spans = np.array([[0, 1], [2, 3], [4, 5]])
    assert [part.text for part in passage("a b c", spans, {0: np.array([1.0, 2.0, 9.0])}) if part.tags] == ["c"]
    assert not any(part.tags for part in passage("a b c", spans, {0: np.array([-9.0, -8.0, -1.0])}))


def test_a_word_counts_from_its_tags_threshold_if_that_is_low():
    assert np.allclose(margins(np.array([0.0]), 0.2), np.log(4)) and margins(np.array([0.5]), 1.0) == 0.5


def test_a_long_text_is_cut_between_words_around_the_strongest():
    text = "alpha " * 300 + "refund " + "omega " * 300
    before, *_, after = parts = passage(text, *weighed(text, refund="refund"), length=100)
    assert re.fullmatch(r"… (alpha )+refund( omega)+ …", "".join(part.text for part in parts))
    assert 80 < sum(len(part.text) for part in parts) <= 104 and not before.tags and not after.tags
    assert [part.text for part in passage("漢" * 500, length=100)] == ["漢" * 100 + " …"]
    assert passage("") == []
