"""Writes the pickles, caches, workdirs and answers that later versions must open. Run it with the released code:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make_runs.py tests/released/formatN [CASE ...]

Each case is a zip of a working directory, inputs included. `about.json` has the command and what it gave. In JSON
files, `HERE` stands for the directory's absolute path, which `unpack` puts back. An existing zip is never written
again. The first release needs `grain` to read pictures.
"""

import contextlib
import csv
import dataclasses
import functools
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from unittest import mock

import numpy as np
import safetensors.numpy
from PIL import Image

import pclp_jax
from pclp_jax import main
from tests import support

HERE = "@HERE@"
IS_FIRST_RELEASE = not hasattr(pclp_jax, "embed")
TINY = {"backbone.name": "tiny", "backbone.weights": "tiny.safetensors", "backbone.image_size": 16}
SIGLIP = {"backbone.name": "siglip", "backbone.second": "", "backbone.image_size": 16}
PICTURES = {"data.path": "pictures", "data.labels": "tags.csv"}
TABLE = {"data.path": "table.npz", "data.labeled_fraction": 0.5}
CAP = {**TABLE, "method": "cap", "train.warmup_epochs": 2, "train.epochs": 3, "train.folds": 0}


def unpack(archive, folder):
    """Gives the contents of about.json."""
    shutil.unpack_archive(archive, folder)
    _replace_in_json(folder, HERE, str(folder.resolve()))
    return json.loads((folder / "about.json").read_text())


def _replace_in_json(folder, old, new):
    old, new = (json.dumps(text)[1:-1].encode() for text in (old, new))
    for path in folder.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(old, new))


def command(config, settings, *more):
    return [f"--config={config}", *support.flags(settings), *more]


def run(*arguments, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main.main(list(arguments)) == status
    return json.loads(output.getvalue()) if status == 0 else None


def write_table():
    """Gives the training rows, and eight others, which are also in rows.npy and rows.npz."""
    table = support.table(rows=160)
    support.write_table(Path("table.npz"), dataclasses.replace(table, test=table.test.take(np.arange(40))))
    rows = table.test.inputs.matrix[:8]
    np.save("rows.npy", rows)
    np.savez("rows.npz", X=rows)
    return table.train.inputs.matrix, table.train.labels, rows


def write_pictures(count=24):
    """Noise, with a red corner, a green one, both or neither; and tiny weights. The last third has no labels."""
    rng, lines, paths = np.random.default_rng(0), ["file,red,green"], []
    labels = np.array([[number % 2, number // 2 % 2] for number in range(count)], float)
    Path("pictures").mkdir()
    for number, (red, green) in enumerate(labels.astype(int)):
        pixels = rng.integers(64, 192, (8, 8, 3), np.uint8)
        pixels[:4, :4, 0], pixels[4:, 4:, 1] = 255 * red, 255 * green
        paths.append(f"pictures/{number:02}.bmp")
        Image.fromarray(pixels).save(paths[-1])
        lines += [f"{number:02}.bmp,{red},{green}"] * (number < 2 * count // 3)
    Path("tags.csv").write_text("\n".join(lines))
    labels[2 * count // 3 :] = np.nan
    # Each array keeps its signs and its mean size, so that it packs small.
    arrays = safetensors.numpy.load_file(support.write_tiny_weights(Path("tiny.safetensors")))
    signs = {name: np.sign(array) * np.abs(array).mean() for name, array in arrays.items()}
    safetensors.numpy.save_file(signs, "tiny.safetensors")
    return paths, labels


def write_siglip():
    from tests import tiny_backbones  # The first release lacks it.

    tiny_backbones.write_siglip(Path("siglip"))


def remove(*names):
    for path in map(Path, names):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


class Pickles:
    """Writes NAME.pickle or NAME.joblib, with what it predicts in NAME.npz, and notes which inputs that is for."""

    def __init__(self, inputs):
        self.inputs, self.index = inputs, {}

    def add(self, file, thing, inputs, compress=0):
        import joblib

        x = self.inputs[inputs]
        np.savez(Path(file).with_suffix(".npz"), probabilities=thing.predict_proba(x), decisions=thing.predict(x))
        if file.endswith(".joblib"):
            joblib.dump(thing, file, compress=compress)
        else:
            Path(file).write_bytes(pickle.dumps(thing))
        self.index[file] = inputs

    def add_both(self, name, estimator, inputs, **loading):
        """The estimator, and its model as `load` gives it."""
        self.add(f"{name}_estimator.pickle", estimator, inputs)
        estimator.save("saved")
        self.add(f"{name}_model.pickle", pclp_jax.load("saved", **loading), inputs)
        remove("saved")


def pickles():
    import pandas as pd

    x, y, rows = write_table()
    paths, tags = write_pictures()
    columns = [f"x{number}" for number in range(x.shape[1])]
    stored = Pickles({"table": rows, "frame": pd.DataFrame(rows, columns=columns), "pictures": paths[:4]})
    _pickle_tables(stored, x, y, columns)
    _pickle_pictures(stored, paths, tags)
    unfitted = pclp_jax.MultiLabelClassifier("cap", seed=3, prior="none", alpha=0.5, settings={"train.epochs": 2})
    Path("unfitted_estimator.pickle").write_bytes(pickle.dumps(unfitted))
    remove("table.npz", "rows.npz", "tags.csv", "tiny.safetensors", "siglip", *paths[4:])
    return {
        "fitted": stored.index,
        "columns": columns,
        "unfitted": {"unfitted_estimator.pickle": unfitted.get_params()},
    }


def _pickle_tables(stored, x, y, columns):
    import pandas as pd
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    new, quick = pclp_jax.MultiLabelClassifier, support.QUICK
    some = np.where(np.arange(len(y))[:, None] < 80, y, np.nan)
    stored.add_both("linear", new("bce", settings=quick).fit(x, some), "table")
    stored.add_both("direct", direct := new("pclp_direct").fit(x, some), "table")
    stored.add("joblib_estimator.joblib", direct, "table")
    stored.add("compressed_model.joblib", direct.model_, "table", compress=3)
    candidates = np.maximum(y, np.random.default_rng(0).random(y.shape) < 0.2)
    stored.add_both("pard", new("pard", settings=quick).fit(x, candidates), "table")
    stored.add("pipeline.pickle", make_pipeline(StandardScaler(), new("ridge")).fit(x, some), "table")

    # The features tell nothing of c and d, which agree, so the prior has something to learn.
    linked = y.copy()
    linked[:, 2:] = np.random.default_rng(0).random((len(y), 1)) < 0.5
    linked[:, 1] *= 1 - linked[:, 0]
    framed = new("ridge", settings=None if IS_FIRST_RELEASE else {"rules": "a excludes b"})
    framed.fit(pd.DataFrame(x, columns=columns), pd.DataFrame(linked, columns=list("abcd")))
    before = framed.predict(stored.inputs["frame"])
    framed.thresholds_ = np.array([0.999, 0.001, 0.8, 0.2])
    assert (framed.predict(stored.inputs["frame"]) != before).any()
    stored.add_both("frame", framed, "frame")
    if IS_FIRST_RELEASE:
        return

    from examples import own_method
    from pclp_jax.methods import METHODS

    given_c = framed.predict_proba(stored.inputs["frame"], known=[[np.nan, np.nan, 1, np.nan]] * 8)
    assert given_c[:, 3].min() > 0.8, "the prior has learned nothing"
    stored.add("instance_estimator.pickle", new(METHODS["cap"](0.9), settings=quick).fit(x, some), "table")
    own = new(own_method.Confident(threshold=0.8, width=8), settings=quick).fit(x, some)
    stored.add_both("own_method", own, "table", allow=[own_method.Curved])


def _pickle_pictures(stored, paths, tags):
    new, frozen = pclp_jax.MultiLabelClassifier, {**TINY, "backbone.image_size": 64}
    # So small a rate changes only the last bits of the backbone, which then still packs small.
    trained = {**TINY, "backbone.frozen": False, "train.rate": 2e-8, "train.warmup_epochs": 1, "train.epochs": 0}
    trained |= {"train.folds": 0}
    if IS_FIRST_RELEASE:  # Its estimator takes only tables.
        for name, settings in (("frozen", frozen), ("trained", {**trained, "method": "bce"})):
            run(*command("fast", PICTURES | settings, "--workdir=run"))
            stored.add(f"{name}_model.pickle", pclp_jax.load("run/model"), "pictures")
            remove("run")
        return

    stored.add_both("frozen", new(settings=frozen).fit(paths, tags), "pictures")
    stored.add("trained_estimator.pickle", new("bce", settings=trained).fit(paths, tags), "pictures")
    write_siglip()
    tagger = new("tagger", settings={**SIGLIP, "backbone.second": "siglip"}, classes=["red", "green"])
    stored.add("tagger_estimator.pickle", tagger.fit(paths, tags), "pictures")
    own = new("ridge", settings={"backbone.name": "examples.own_backbone:small_net", "backbone.image_size": 16})
    stored.add("own_backbone_estimator.pickle", own.fit(paths, tags), "pictures")


def cache(config, backbone):
    paths, _ = write_pictures(12)
    if backbone is SIGLIP:
        write_siglip()
        remove("tiny.safetensors")
    arguments = command(config, PICTURES | backbone)
    with mock.patch.dict(os.environ, PCLP_CACHE="cache"):
        run(*arguments)
        embedding = {"backbone": backbone["backbone.name"], "weights": backbone.get("backbone.weights", "")}
        embedding["image_size"] = backbone["backbone.image_size"]
        if not IS_FIRST_RELEASE:
            np.save("vectors.npy", pclp_jax.embed(paths, **embedding))
    remove("runs", "cache/compiled")
    return {"command": arguments, "embed": embedding}


def finished(arguments, inputs):
    """predictions.csv is what `pclp predict` gave for the inputs."""
    results = run(*arguments)
    (workdir,) = (path.parent for path in Path().rglob("results.json"))
    run("predict", f"--model={workdir}/model", f"--input={inputs}", "--output=predictions.csv")
    return {"command": arguments, "workdir": workdir.as_posix(), "input": inputs, "results": results}


def finished_table(settings, *more):
    write_table()
    return finished(command("fast", settings, *more), "rows.npz")


def finished_pictures():
    """The first picture in its list to label is then answered."""
    write_pictures()
    about = finished(command("fast", PICTURES | TINY), "pictures")
    path = Path(about["workdir"], "label_next.csv")
    head, first, *rest = path.read_bytes().splitlines()
    path.write_bytes(b"\r\n".join([head, first + b"red;green", *rest, b""]))
    return about


def finished_texts():
    """Also keeps the cache, and a pickled estimator with what it gives for the texts in estimator.npy."""
    from tests import tiny_texts  # The first two releases lack it.

    texts, tags = tiny_texts.examples(40)
    with Path("tickets.csv").open("w", newline="") as stream:
        cells = [";".join(each) or "none" for each in tags[:24]] + ["?"] * 16
        csv.writer(stream).writerows([("text", "tags"), *zip(texts, cells, strict=True)])
    settings = {"data.path": "tickets.csv", "backbone.name": tiny_texts.backbone("bert"), "train.folds": 0}
    with mock.patch.dict(os.environ, PCLP_CACHE="cache"):
        about = finished(command("text", settings, "--workdir=run"), "tickets.csv")
    estimator = pclp_jax.MultiLabelClassifier("ridge").fit(*write_table()[:2])
    Path("estimator.pickle").write_bytes(pickle.dumps(estimator))
    np.save("estimator.npy", estimator.predict_proba(np.load("rows.npy")))
    remove("cache/compiled", "table.npz", "rows.npz", "run/report.html")
    return about


def comparison():
    write_table()
    arguments = ["compare", "--data=table.npz", "--methods=ridge,pclp_direct", "--shares=0.3", "--output=out"]
    run(*arguments)
    remove("out/plots", "rows.npy", "rows.npz")
    return {"command": arguments}


def prior():
    """Only the run's prior is kept. samples.npy is what it draws from seed 0."""
    write_table()
    run(*command("fast", {**TABLE, **support.QUICK, "method": "pclp"}, "--workdir=whole"))
    Path("run").mkdir()
    shutil.copy("whole/prior.safetensors", "run")
    saved = pclp_jax.load_prior("whole")
    np.save("samples.npy", saved.sample(8, seed=0))
    remove("whole", "table.npz", "rows.npy", "rows.npz")
    return {"classes": saved.classes, "adjacency": np.asarray(saved.adjacency).tolist()}


def stopped(config, settings, stage_name):
    """Stopped one epoch before that stage's end. expected.npy is what the whole run predicts for rows.npy."""
    from pclp_jax.training import loop  # No flag stops a run at a given step.

    rows, arguments, log = write_table()[2], command(config, settings), loop._StageRun._log

    def log_or_stop(progress, epoch_ended):
        loss, stage = log(progress, epoch_ended), progress.stage
        if stage.name == stage_name and progress.step == stage.batches.steps(stage.epochs - 1):
            progress._save()
            raise KeyboardInterrupt
        return loss

    run(*arguments, "--workdir=whole")
    np.save("expected.npy", pclp_jax.load("whole/model").predict_proba(rows))
    remove("whole", "rows.npz")
    with mock.patch.object(loop._StageRun, "_log", log_or_stop):
        run(*arguments, status=130)
    return {"command": arguments, "stage": stage_name}


class Page:
    """The JSON behind the page of a running `pclp label`."""

    def __init__(self, address):
        self._origin, self._query = address.strip().split("/?")

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        address, headers = f"{self._origin}/api/{path}?{self._query}", {"Content-Type": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(address, data, headers), timeout=120) as response:
            return json.load(response)

    def keys(self):
        return {each["name"]: each["key"] for each in self.ask("browse")["pictures"]}

    def shown(self):
        """All that the page shows of what was answered."""
        state, pictures = self.ask("state"), {}
        for name, key in self.keys().items():
            entries = self.ask(f"pictures/{key}")["entries"]
            pictures[name] = {tag: "unsure" if each["unsure"] else each["value"] for tag, each in entries.items()}
        return {
            "tags": [[tag[part] for part in ("id", "name", "description", "yes", "no")] for tag in state["tags"]],
            "removed": [[tag["name"], tag["action"]] for tag in state["removed"]],
            "skipped": self.ask("next")["skipped"],
            "pictures": pictures,
        }


@contextlib.contextmanager
def labelling(arguments):
    """Serves the page from the working directory, with the code that this process has."""
    program = [sys.executable, "-m", "pclp_jax.main", "label", *arguments, "--no-browser"]
    environment = {**os.environ, "PYTHONPATH": str(Path(pclp_jax.__file__).parents[1])}
    with subprocess.Popen(program, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline()
            assert address, "pclp label did not start"
            yield Page(address)
        finally:
            process.terminate()
            process.communicate(timeout=120)


def answers():
    """A table's copy, answers of each kind, an unsure one, a skip, an undo, a rename, a merge and a removal."""
    write_pictures(36)  # The page needs 20 labelled ones for an estimate.
    Path("pictures/sub").mkdir()
    Path("pictures/25.bmp").rename("pictures/sub/é.bmp")
    arguments = command("fast", PICTURES | TINY, "--workdir=page")
    with labelling(arguments) as page:

        def answer(kind, name, was=None, **values):
            marks = [{"picture": keys[name], "tag": ids[tag], "value": v, "was": was} for tag, v in values.items()]
            return page.ask("answers", {"kind": kind, "marks": marks})

        def wait_for_the_model():
            while not (model := page.ask("state")["model"])["current"] or model["fitting"] or not model["judges"]:
                assert not model["error"]
                time.sleep(0.2)

        wait_for_the_model()
        page.ask("tags", {"tags": [{"name": "Straße", "description": "a road"}, {"name": "lime"}, {"name": "junk"}]})
        keys, ids = page.keys(), {tag["name"]: tag["id"] for tag in page.ask("state")["tags"]}
        answer("label", "24.bmp", red=0, green=0, Straße=1, lime=0, junk=1)
        answer("label", "sub/é.bmp", red=1, green=0, Straße=None, lime=0, junk=0)
        answer("review", "26.bmp", lime=1)
        answer("review", "27.bmp", Straße=0)
        answer("check", "00.bmp", was=0, red=1)
        page.ask("skip", {"picture": keys["28.bmp"]})
        page.ask("undo", answer("label", "29.bmp", red=1, green=1))
        page.ask(f"tags/{ids['red']}", {"name": "crimson", "description": "a red corner"})
        page.ask(f"tags/{ids['lime']}/merge", {"into": ids["green"]})
        page.ask(f"tags/{ids['junk']}/remove", {})
        wait_for_the_model()
        shown = page.shown()
        assert len(shown["pictures"]) == 36
    training = command("fast", PICTURES | TINY | {"data.labels": "page/answers.sqlite"})
    return {"command": arguments, "shown": shown, "training": training, "counts": run("check", *training)}


CASES = {
    "pickles": pickles,
    "cache_tiny": functools.partial(cache, "fast", TINY),
    "finished_direct": functools.partial(finished_table, TABLE),
    "finished_cap": functools.partial(finished_table, CAP, "--workdir=run"),
    "stopped_fast": functools.partial(stopped, "fast", CAP, "train"),
    "stopped_demo": functools.partial(stopped, "demo", CAP, "train"),
}
if not IS_FIRST_RELEASE:
    CASES |= {
        "cache_siglip": functools.partial(cache, "tagger", SIGLIP),
        "finished_pictures": finished_pictures,
        "answers": answers,
    }
if hasattr(pclp_jax, "load_prior"):
    CASES |= {"finished_texts": finished_texts, "comparison": comparison, "prior": prior}


def make(name, archive):
    Path("about.json").write_text(json.dumps(CASES[name](), indent=1))
    _replace_in_json(Path(), str(Path.cwd()), HERE)
    shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    for case in sys.argv[2:] or CASES:
        if not (target := Path(sys.argv[1], f"{case}.zip").resolve()).exists():
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                make(case, target)
            print(target.name, "by", Path(pclp_jax.__file__).parent)
