"""A tag that was taken up late is unknown in the earlier rows, and no other tag loses its noes."""

import numpy as np
import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset
from tests.support import write


def random_tags(count, seed=0, tags=("cat", "dog", "owl")):
    rng = np.random.default_rng(seed)
    return [[tag for tag in tags if rng.random() < 0.4] for _ in range(count)]


def lines(rows, start=0):
    return "row,tags\n" + "".join(f"{number},{';'.join(tags) or 'none'}\n" for number, tags in enumerate(rows, start))


@pytest.fixture
def unknown(tmp_path):
    """Reads label files, given by name, for a table of features. Gives each class's unknown rows among the named."""

    def read(files, **keys):
        count = sum(map(len, files.values()))
        write(tmp_path / "x.csv", "size,weight\n" + "".join(f"{n}.5,{n}.25\n" for n in range(count)))
        starts = np.cumsum([0, *map(len, files.values())])
        paths = [
            write(tmp_path / f"{name}.csv", lines(files[name], at)) for name, at in zip(files, starts, strict=False)
        ]
        options = Options(labels=",".join(map(str, paths)), label_columns="none", **keys)
        dataset = read_dataset(tmp_path / "x.csv", options)
        blanks = dict(zip(dataset.classes, np.isnan(dataset.train.labels).T, strict=True))
        return {
            name: [dataset.train.names[row] for row in np.flatnonzero(rows)]
            for name, rows in blanks.items()
            if rows.any()
        }

    return read


def first(count):
    return [str(row) for row in range(count)]


def with_boat(rows, where):
    return [[*tags, "boat"] if where(number) else tags for number, tags in enumerate(rows)]


def test_a_tag_that_starts_late_in_one_file(unknown):
    rows = with_boat(random_tags(100), lambda n: n >= 50 and n % 3 == 0)
    assert unknown({"tags": rows}) == {"boat": first(51)}
    assert unknown({"tags": rows}, late_tags="none") == {}


@pytest.mark.parametrize("seed", range(3))
def test_rare_tags_sorted_tables_copies_and_bursts_keep_their_noes(unknown, seed):
    rows = random_tags(120, seed)
    tables = [
        with_boat(rows, lambda n: n in (100, 110)),
        with_boat(rows, lambda n: 60 <= n < 80 and n % 4 > 0),
        sorted(rows),
        sorted(rows, key=lambda tags: tags[:1]),
        [[main, *tags] for main, tags in zip(sorted(["sea", "town"] * 60), rows, strict=True)],
        [tags for tags in with_boat(rows[:24], lambda n: n in (18, 21, 23)) for _ in range(5)],
    ]
    for table in tables:
        assert unknown({"tags": table}) == {}


def test_a_tag_on_all_the_last_rows_may_be_late_or_sorted(unknown):
    rows = with_boat(random_tags(100), lambda n: n >= 70)
    with pytest.raises(UserError, match=r"(?s)boat \(line 72\).*late_tags='boat'.*late_tags='none'"):
        unknown({"tags": rows})
    assert unknown({"tags": rows}, late_tags="boat") == {"boat": first(70)}
    assert unknown({"tags": rows}, late_tags="none") == {}


@pytest.mark.parametrize("names", [("round1", "round2"), ("tags", "round2"), ("labels", "labels_new")])
def test_a_tag_that_is_first_used_in_a_later_round(unknown, names):
    rounds = [["cat"], ["dog", "owl"]], [["cat", "boat"], ["dog"]]
    assert unknown(dict(zip(names, rounds, strict=True))) == {"boat": first(2)}


def test_rounds_go_by_their_numbers(unknown):
    assert unknown({"round10": [["cat", "boat"]], "round2": [["cat"]]}) == {"boat": ["1"]}


@pytest.mark.parametrize("names", [("ann", "bob"), ("annotator1", "annotator2"), ("train", "test")])
def test_files_of_one_vocabulary_keep_their_noes(unknown, names):
    files = random_tags(40), with_boat(random_tags(40, 1), lambda n: n in (3, 30))
    assert unknown(dict(zip(names, files, strict=True))) == {}


def test_a_common_tag_that_one_annotator_never_used_is_unknown_in_their_rows(unknown):
    assert unknown({"ann": random_tags(40), "bob": with_boat(random_tags(40, 1), lambda n: n % 2)}) == {
        "boat": first(40)
    }
