"""Rules that a user states between classes: reading them, and holding every output to them."""

import itertools

import numpy as np
import pytest

from pclp_jax.errors import UserError
from pclp_jax.joint import Constraints, LabelPrior
from pclp_jax.readers.rules import read_rules

NAN = np.nan
CLASSES = ["ship", "water", "day", "night", "dusk", "tall ship", "bus, coach", "café", "age > 50"]
RULES = read_rules("water > ship > tall ship; at most one of day, night, dusk; ship excludes night", CLASSES)


def obeyed(tags):
    ship, water, day, night, dusk, tall = tags.T[:6]
    return (tall <= ship) & (ship <= water) & (day + night + dusk <= 1 + 1e-9) & (ship + night <= 1 + 1e-9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("Ship IMPLIES  Water ;day excludes night;", ["ship implies water", "day excludes night"]),
        ("ship -> water, day  # Why not; really", ["ship implies water", "ship implies day"]),
        ("ship,implies,water", ["ship implies water"]),
        (
            "water > ship > tall  ship, cafe\u0301",
            ["ship implies water", "tall ship implies ship", "café implies ship"],
        ),
        (
            "water\n\tship\n\t\ttall ship\n\tcafé\nday",
            ["ship implies water", "tall ship implies ship", "café implies water"],
        ),
        ('"bus, coach" excludes “age > 50”', ["bus, coach excludes age > 50"]),
        ("At most one of: day, night, dusk", ["day excludes night", "day excludes dusk", "night excludes dusk"]),
    ],
)
def test_rules_are_read_as_people_write_them(text, expected):
    assert read_rules(text, CLASSES).describe(CLASSES) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rules; mine.txt", '# Mine\r\n\r\ncafé implies day\r\n"bus, coach" implies day'),
        ("rules.csv", '"café";"implies";"day"\r\n"bus, coach";"implies";"day"\r\n'),
        ("column.csv", 'café implies day\r\n"""bus, coach"" implies day"\r\n'),
        ("outline.csv", 'day,\r\n,café\r\n,"bus, coach"\r\n'),
    ],
)
@pytest.mark.parametrize(("saved_as", "setting"), [("utf-8-sig", "auto"), ("mac_roman",) * 2, ("utf-8", "mac_roman")])
def test_files_from_windows_and_spreadsheets_give_the_same_rules(tmp_path, name, text, saved_as, setting):
    (tmp_path / name).write_bytes(text.encode(saved_as))
    assert read_rules(str(tmp_path / name), CLASSES, encoding=setting) == Constraints(implies=((7, 2), (6, 2)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rules.txt", "neither a file nor a rule"),
        ("day excludes night\nshipp implies water", "line 2 .*no class 'shipp'. Did you mean 'ship'"),
        ("ship implies", "not a rule"),
        ("ship implies water excludes day", "not a rule"),
        ("ship, day implies water", "only one class"),
        ("ship, water", "how they are related"),
        ("ship\nwater", "states no rule"),
        ("day excludes day", "cannot all hold"),
        (
            "ship implies water, day; dusk implies night; day excludes water",
            "has ship: ship implies water; ship implies day; day ex",
        ),
    ],
)
def test_bad_rules_are_refused_with_their_cause(text, message):
    with pytest.raises(UserError, match=message):
        read_rules(text, CLASSES)


def test_what_is_said_of_classes_still_to_come_can_be_skipped():
    assert read_rules("ship implies boat, water; fog excludes day", CLASSES, skip_unknown=True) == Constraints(
        ((0, 1),)
    )


def test_breaches_are_listed_even_through_unknown_entries():
    labels = np.full((4, len(CLASSES)), NAN)
    labels[0, [0, 1]], labels[1, [5, 1]], labels[2, [2, 3]], labels[3, [0, 2]] = (1, 1), (1, 0), (1, 1), (1, 0)
    assert RULES.breaches(labels, CLASSES) == [(1, "tall ship implies water"), (2, "day excludes night")]


def test_known_entries_settle_exactly_what_follows_from_them():
    sets = np.array(list(itertools.product([0, 1], repeat=6)))
    sets = sets[obeyed(sets)]
    for known in map(np.array, itertools.product([0, 1, NAN], repeat=6)):
        possible = sets[(np.isnan(known) | (sets == known)).all(axis=1)]
        assert RULES.broken(known[None])[0] == (len(possible) == 0)
        if len(possible):
            expected = np.where(np.ptp(possible, axis=0) == 0, possible[0], NAN)
            np.testing.assert_array_equal(RULES.deduce(known[None])[0], expected)


@pytest.mark.parametrize("prior", [LabelPrior(rules=RULES), LabelPrior.independent(len(CLASSES), RULES)])
def test_rules_hold_in_probabilities_and_tags_whatever_is_known(prior):
    rng = np.random.default_rng(0)
    probabilities, thresholds = rng.random((2000, len(CLASSES))), rng.random(len(CLASSES))
    given = rng.choice([0, 1, NAN, NAN], probabilities.shape)
    kept = ~np.isnan(given) & ~RULES.broken(given)[:, None]
    for known in (None, given):
        conditioned = prior.condition(probabilities, known)
        for output in (conditioned, prior.tags(conditioned, thresholds, known), prior.likeliest(probabilities, known)):
            assert obeyed(output).all()
            assert known is None or (output[kept] == given[kept]).all()
    fine = obeyed(probabilities)
    np.testing.assert_array_equal(prior.condition(probabilities)[fine], probabilities[fine])


def test_a_breach_is_mended_towards_the_tag_that_was_given_or_the_likelier_one():
    prior = LabelPrior(rules=Constraints(implies=((0, 1),), excludes=((2, 3),)))
    probabilities = np.array([[0.1, 0.2, 0.6, 0.9]])
    np.testing.assert_allclose(prior.condition(probabilities, [[1, 0, 1, 1]]), [[1, 1, 0.4, 0.6]])
    assert prior.tags(np.array([[0.3, 0.3, 0.4, 0.6]]), np.array([0.2, 0.9, 0.2, 0.2])).tolist() == [[1, 1, 0, 1]]
