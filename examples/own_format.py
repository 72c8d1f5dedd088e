"""A file format of your own. Each line of a .notes file has numbers, a bar, and the row's tags.

Any command reads it with --config.data.reader=examples.own_format:NOTES, `pclp predict` and `evaluate` included.
"""

import tempfile
from pathlib import Path

import numpy as np

from pclp_jax import readers
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table


def read(file: readers.ReadingContext) -> Dataset:
    names, features, tags = [], [], []
    for number, line in file.lines():
        try:
            numbers, words = line.split("|")
            features.append([float(each) for each in numbers.split()])
        except ValueError:
            file.report(f"{file.path}, line {number}: expected numbers, a bar and tags")
            continue
        names.append(f"line {number}")
        tags.append(words.lower().split())
    classes = tuple(sorted({tag for row in tags for tag in row}))
    labels = np.array([[name in row for name in classes] for row in tags])
    return Dataset(classes, Split(names, Table(np.array(features)), labels))


NOTES = readers.Reader("notes", lambda file: file.ending == ".notes", read, help="lines such as 0.5 1.2 | cat dog")
if __name__ == "__main__":
    readers.register(NOTES)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pets.notes").write_text("0.5 1.2 | cat dog\n0.1 -3 | dog\n")
        dataset = readers.read_dataset(Path(folder, "pets.notes"))
    print(dataset.summary())
    assert dataset.train.labels.tolist() == [[1, 1], [0, 1]]
