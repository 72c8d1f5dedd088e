"""A random label matrix, written in any layout, reads back as itself or is refused."""

import os
from pathlib import Path

import numpy as np
import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset
from tests.label_writers import WRITERS, Truth

SEEDS = int(os.environ.get("PCLP_FUZZ", 8))
PLAIN = ["cat", "dog", "bird", "café", "кот", "Tree", "boat"]
# Each of these is also something else to a reader: a column's title, or two tags.
AWKWARD = ["note", "classical", "train", "value", "source", "date", "present", "traffic light", "men's wear"]


def random_truth(rng, words, unknowns, tagless, numbered):
    """Every class has a positive and a negative, since a list of tags cannot name a class that no row has.

    No two are alike: "cat dog" in each row that has either is the very file that a class of two words gives.
    """
    rows, count = rng.integers(4, 14), rng.integers(2, 6)
    while True:
        labels = (rng.random((rows, count)) < rng.uniform(0.2, 0.7)).astype(np.float32)
        if unknowns:
            labels[rng.random(labels.shape) < 0.15] = np.nan
        has_both = (labels == 1).any(axis=0).all() and (labels == 0).any(axis=0).all()
        differ = np.unique(labels == 1, axis=1).shape[1] == count
        if has_both and differ and (~np.isnan(labels) if tagless else labels == 1).any(axis=1).all():
            break
    classes = list(map(str, range(count) if numbered else rng.choice(words, count, replace=False)))
    return Truth(classes, [f"p{n:02d}" for n in range(rows)], labels)


def assert_reads_as(dataset, truth):
    assert sorted(dataset.classes) == sorted(truth.classes)
    assert (dataset.val, dataset.test) == (None, None)
    stems = [Path(name).stem for name in dataset.train.names]
    stems = [truth.stems[int(stem)] if stem.isdecimal() else stem for stem in stems]
    assert sorted(stems) == truth.stems
    order = np.ix_(np.argsort(stems), [dataset.classes.index(name) for name in truth.classes])
    np.testing.assert_array_equal(dataset.train.labels[order], truth.labels)


@pytest.mark.parametrize("layout", WRITERS)
def test_labels_read_back_the_same_or_are_refused(tmp_path, layout):
    write, *kinds = WRITERS[layout]
    # With spaces between tags, a name of two words is two tags to anyone.
    awkward = [word for word in AWKWARD if " " not in word or layout != "tags by ' '"]
    read = 0
    for seed in range(SEEDS):
        truth = random_truth(np.random.default_rng([seed, len(layout)]), PLAIN + awkward * (seed % 2), *kinds)
        path, labels = write(tmp_path / str(seed), truth)
        try:
            dataset = read_dataset(path, Options(labels=str(labels)))
        except UserError as error:
            assert "data." in str(error), "A refusal names the key that settles it."
        else:
            assert_reads_as(dataset, truth)
            read += 1
    assert read >= SEEDS / 2
