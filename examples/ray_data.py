"""A saved model under Ray Data, which spreads the pictures over a cluster. It needs `pip install "ray[data]"`.

python examples/ray_data.py MODEL PICTURES OUTPUT    # On a running cluster, all of whose nodes see these folders
python examples/ray_data.py                          # A trial on this machine, with generated pictures
"""

import os
import site
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import pclp_jax


class Tagger:
    """Tags batches of files. Ray makes one in each worker, which loads the model once."""

    def __init__(self, model: str) -> None:
        self.model = pclp_jax.load(model)

    def __call__(self, batch: dict[str, np.ndarray]) -> pa.Table:
        """Returns a row for each file. One that cannot be read has the reason in place of its tags."""
        model, rows = self.model, []
        for path, result in zip(batch["path"], model.stream(batch["bytes"]), strict=True):
            if isinstance(result, str):
                rows.append({"file": path, "error": result})
            else:
                tags = np.compress(model.prior.tags(result[None], model.thresholds)[0], model.classes)
                rows.append({"file": path, "tags": tags.tolist(), "probabilities": result.tolist()})
        columns = {"file": pa.string(), "tags": pa.list_(pa.string()), "probabilities": pa.list_(pa.float64())}
        return pa.Table.from_pylist(rows, pa.schema(columns | {"error": pa.string()}))


def tag(model: str, pictures: str, output: str, workers: int) -> None:
    """Writes the tags of a folder's pictures as Parquet files, by up to that many workers of one core each."""
    import ray

    files = ray.data.read_binary_files(pictures, include_paths=True, file_extensions=["jpg", "jpeg", "png", "webp"])
    pool = ray.data.ActorPoolStrategy(min_size=1, max_size=workers)
    tagged = files.map_batches(Tagger, fn_constructor_args=[model], batch_size=64, compute=pool, num_cpus=1)
    tagged.write_parquet(output)


def trial(folder: Path) -> None:
    """Trains a small model, and checks that a cluster of this machine alone gives the same tags."""
    truth = np.random.default_rng(0).random((40, 3)) < 0.5
    paths = [folder / f"{row:02}.png" for row in range(len(truth))]
    for path, channels in zip(paths, truth, strict=True):
        Image.new("RGB", (16, 16), tuple(200 * channels)).save(path)
    (folder / "broken.png").write_text("not a picture")
    settings = {"backbone.name": "tiny", "backbone.frozen": False, "backbone.image_size": 16, "train.epochs": 5}
    classifier = pclp_jax.MultiLabelClassifier("bce", settings=settings).fit(paths, truth)
    classifier.save(folder / "model")

    # Even with its usage statistics off, Ray asks cloud providers where it runs, unless its home has this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ.update(HOME=str(folder), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
    tag(str(folder / "model"), str(folder), str(folder / "tags"), workers=1)
    ray.shutdown()

    *rows, broken = pq.read_table(folder / "tags").sort_by("file").to_pylist()
    np.testing.assert_allclose([row["probabilities"] for row in rows], classifier.predict_proba(paths), atol=1e-4)
    expected = [np.compress(flags, classifier.model_.classes).tolist() for flags in classifier.predict(paths)]
    assert [row["tags"] for row in rows] == expected
    assert any(expected)
    print(f"{len(rows)} pictures have the model's tags. {Path(broken['file']).name} has none: {broken['error']}.")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        with tempfile.TemporaryDirectory() as scratch:
            trial(Path(scratch))
    else:
        import ray

        ray.init("auto")
        model, pictures, output = (str(Path(each).absolute()) for each in sys.argv[1:])
        # A quarter of the cores is left to the tasks that read and write.
        tag(model, pictures, output, workers=max(1, int(0.75 * ray.cluster_resources()["CPU"])))
