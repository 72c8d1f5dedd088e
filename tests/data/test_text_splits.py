"""Empty texts are not learned from, and copies of a text stay on one side of every split."""

import numpy as np
import pytest

from pclp_jax.data import copies, splits
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.settings import DataSettings
from pclp_jax.data.texts import Texts
from pclp_jax.errors import UserError


def rows(texts, prefix=""):
    labels = np.eye(2, dtype=np.float32)[np.arange(len(texts)) % 2]
    return Split([f"{prefix}{n}" for n in range(len(texts))], Texts(texts), labels)


def test_empty_texts_leave_training_and_validation_and_stay_in_the_test(caplog):
    whole = Dataset(
        ("a", "b"), rows(["one", "", "two", " \n\u200b"]), rows(["", "three"], "v"), rows(["", "four"], "t")
    )
    divided = splits.divide(whole, DataSettings(), seed=0)
    assert (divided.train.names, divided.val.names, divided.test.names) == (["0", "2"], ["v1"], ["t0", "t1"])
    assert divided.empty == (("1", "train"), ("3", "train"), ("v0", "val"))
    assert {"labeled": 2, "test": 2, "empty": 3, "empty_test": 1}.items() <= divided.summary().items()
    assert "The data has 3, 3 of them labelled: 1, 3, v0" in caplog.text
    with pytest.raises(UserError, match="All 2 training texts are empty"):
        splits.divide(Dataset(("a", "b"), rows(["", " "])), DataSettings(), seed=0)


COPIES = [
    form.format(n)
    for form in ("My order {} is late", "MY ORDER {} IS LATE", " my  order\n{} is late")
    for n in range(30)
]


def orders(names):
    return {int(name) % 30 for name in names}


@pytest.mark.parametrize("seed", range(3))
def test_copies_stay_on_one_side(seed):
    whole = Dataset(("a", "b"), rows(COPIES))
    divided = splits.divide(whole, DataSettings(test_fraction=0.3, val_fraction=0.3), seed)
    sides = [orders(split.names) for split in (divided.train, divided.val, divided.test)]
    assert all(sides)
    assert sum(map(len, sides)) == 30


def test_copies_are_one_group_for_the_folds():
    assert copies.groups_of_labeled(rows(COPIES)).tolist() == list(range(30)) * 3


def test_a_files_own_validation_rows_lose_their_copies():
    whole = Dataset(("a", "b"), rows(["It is late", "Thanks"]), rows(["it  is LATE", "It is early"], "v"))
    assert splits.divide(whole, DataSettings(), seed=0).val.names == ["v1"]
