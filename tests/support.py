"""Small data, and ways to run the product, for all the tests."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util
from PIL import Image

from pclp_jax import config, main, pipeline
from pclp_jax.backbones import catalog
from pclp_jax.data import splits
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table
from pclp_jax.ops import init

ROOT = Path(__file__).parents[1]
NAN = np.nan
QUICK = {
    "train": {"warmup_epochs": 2, "epochs": 3, "folds": 0},
    "pclp": {"epochs": 2, "width": 4, "head_width": 16},
    "pard.epochs": 3,
}


def table(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    labels = (rng.random((rows + 200, 4)) < 0.3).astype(np.float32)
    x = rng.standard_normal((len(labels), 12)).astype(np.float32)
    x[:, :4] += 3 * labels
    everything = Split([str(row) for row in range(len(x))], Table(x), labels)
    return Dataset(tuple("abcd"), everything.take(np.arange(rows)), test=everything.take(np.arange(rows, len(x))))


def write_table(path, dataset=None):
    dataset = dataset or table()
    train, test = dataset.train, dataset.test
    np.savez(
        path,
        X=train.inputs.matrix,
        Y=train.labels,
        X_test=test.inputs.matrix,
        Y_test=test.labels,
        classes=dataset.classes,
    )
    return path


def settings(**changes):
    return config.resolve(config.updated(config.updated(config.base(), QUICK), changes))


def divide(dataset, chosen):
    return splits.divide(dataset, chosen.data, chosen.seed)


def flags(changes):
    return [f"--config.{key}={value}" for key, value in config.flatten(changes)]


def fit(dataset, folder=None, **changes):
    """The trained model, and its scores on the test rows."""
    chosen = settings(**changes)
    dataset = divide(dataset, chosen)
    sources = pipeline.open_sources(chosen, dataset)
    trained = pipeline.train(chosen, dataset, sources, folder)
    return trained, pipeline.score_test(trained, sources.test, dataset.test)


def pclp(capsys, *arguments, status=0):
    """Runs the command line in this process. Gives its JSON, or its message if it is to fail."""
    capsys.readouterr()
    got = main.main([str(argument) for argument in arguments])
    output = capsys.readouterr()
    assert got == status, output.err
    return json.loads(output.out) if status == 0 else output.err


def spawn(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
    return subprocess.Popen(command, env={**os.environ, **environment}, **options)


def finish(process, status=0):
    output, errors = process.communicate(timeout=900)
    assert process.returncode == status, errors[-3000:]
    return output


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def picture(path, colour=(200, 30, 30), size=(12, 10)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def photo(seed, size=(64, 48)):
    """Smooth patches of colour, which differ from seed to seed as photographs do."""
    patches = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC)


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def write_tiny_weights(path):
    tiny = catalog.lookup("tiny")
    variables = init.variables(tiny.module(), np.random.default_rng(0), np.zeros((1, 32, 32, 3)), False)
    tensors = {
        tiny.architecture.locate(place[1:], ()).name: np.ascontiguousarray(
            2 * x.transpose(3, 2, 0, 1) if x.ndim == 4 else x
        )
        for place, x in traverse_util.flatten_dict(variables).items()
    }
    safetensors.numpy.save_file(tensors, path)
    return path


def assert_trees_close(first, second, atol=0.0, rtol=0.0):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for (path, a), b in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(a, b, atol=atol, rtol=rtol, err_msg=jax.tree_util.keystr(path))
