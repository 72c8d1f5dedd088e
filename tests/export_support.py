"""What the tests of exports share."""

import json
import re
import shlex

import numpy as np
import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import options_from, read_dataset
from tests.label_writers import put


def said(folder, **keys):
    """The labelled training rows, as in "a: cat dog? | b:", where dog is unknown and b has no tags."""
    dataset = read_dataset(folder, options_from(keys))
    rows = []
    for name, labels in zip(dataset.train.names, dataset.train.labels, strict=True):
        tags = [tag if value == 1 else f"{tag}?" for tag, value in zip(dataset.classes, labels, strict=True) if value]
        if not np.isnan(labels).all():
            rows.append(" ".join([name.rpartition(".")[0] + ":", *sorted(tags)]))
    return " | ".join(rows)


def offered(folder, **keys):
    """What each key gives that the refusal of an ambiguous folder shows."""
    with pytest.raises(UserError, match="more than one way") as refusal:
        said(folder, **keys)
    settings = (shlex.split(line)[0].split("=", 1) for line in re.findall(r"--config\.data\.(.+)", str(refusal.value)))
    return {said(folder, **keys | {key: value}) for key, value in settings}


def put_json(path, *documents):
    """One document, or JSON Lines."""
    return put(path, "\n".join(map(json.dumps, documents)))
