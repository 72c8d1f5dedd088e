"""The command line, from files to files."""

import functools
import json
import shutil

import numpy as np
import pytest

import pclp_jax
from pclp_jax import _parallel, config, config_files
from pclp_jax.backbones import catalog
from pclp_jax.data.batches import Batches
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.data.sources import Pixels
from pclp_jax.encoders import extractor
from pclp_jax.runs import cost
from pclp_jax.training import dispatch
from tests.support import QUICK, assert_trees_close, finish, flags, pclp, picture, read_csv, spawn, write, write_table


def frozen_flags(folder, tiny_weights):
    return [
        "--config=fast",
        *flags({"data.path": folder, "backbone": {"name": "tiny", "weights": tiny_weights, "image_size": 40}}),
    ]


def test_the_demo_trains_both_stages_on_pixels_and_its_model_stands_alone(tmp_path, capsys):
    run = tmp_path / "run"
    results = json.loads(
        finish(spawn("-m", "pclp_jax.main", "--config=configs/demo.py", f"--workdir={run}", XLA_FLAGS=""))
    )
    assert results["test"]["mAP"] > 80
    # The start knows nothing, and a stage that made no step would repeat the score before it.
    start, warm, adversarial, final = results["stages"].values()
    assert start < 40 < 70 < warm != adversarial < final
    assert np.mean(list(results["data"]["positives"].values())) / results["data"]["labeled"] < 0.35
    assert results == json.loads((run / "results.json").read_text())
    assert {json.loads(line)["stage"] for line in (run / "metrics.jsonl").read_text().splitlines()} == {
        "warmup",
        "adversarial",
        "predictor",
    }
    assert len(read_csv(run / "pseudo_labels.csv")) == results["data"]["unlabeled"]
    assert list(run.glob("events.out.tfevents.*"))
    assert "Generated samples" in (run / "report.html").read_text()

    shutil.move(run / "model", tmp_path / "elsewhere")
    scores = pclp(capsys, "evaluate", f"--model={tmp_path / 'elsewhere'}", f"--input={run / 'scenes'}")
    assert scores["mAP"] == pytest.approx(results["test"]["mAP"], abs=0.01)


@pytest.mark.parametrize("method", ["pclp_direct", "d2l", "pard"])
def test_frozen_features_from_training_to_prediction(method, scenes, tiny_weights, tmp_path, capsys):
    arguments = [*frozen_flags(scenes, tiny_weights), *flags({**QUICK, "method": method, "data.labeled_fraction": 0.5})]
    results = pclp(capsys, *arguments, f"--workdir={tmp_path}")
    assert results["data"] == pclp(capsys, "check", *arguments)
    scores = pclp(capsys, "evaluate", f"--model={tmp_path}/model", f"--input={scenes}", f"--labels={scenes}/labels.csv")
    assert scores["mAP"] == pytest.approx(results["test"]["mAP"], abs=0.01)
    assert (tmp_path / "cleaned_labels.csv").exists() == (method == "pard")

    pseudo = read_csv(tmp_path / "pseudo_labels.csv")[0]
    (tmp_path / "new").mkdir()
    shutil.copy(scenes / pseudo["file"], tmp_path / "new" / "z.png")
    write(tmp_path / "new" / "broken.jpg", "no picture")
    done = pclp(capsys, "predict", f"--model={tmp_path}", f"--input={tmp_path}/new", f"--output={tmp_path}/out.csv")
    (row,) = read_csv(tmp_path / "out.csv")
    assert (done["skipped"], list(row)) == (
        ["broken.jpg"],
        ["file", *results["data"]["classes"], "labels", "as_written"],
    )
    assert float(row["sun"]) == pytest.approx(float(pseudo["sun"]), abs=1e-3)


@pytest.mark.parametrize("method", ["cap", "d2l", "dicap", "drml", "pard"])
def test_other_methods_train_a_backbone(method, scenes, tiny_weights, tmp_path, capsys):
    changes = {
        "method": method,
        "data": {"path": scenes, "labeled_fraction": 0.5},
        "backbone": {"weights": tiny_weights, "image_size": 16, "frozen_stages": 3},
        "train": {"warmup_epochs": 0, "epochs": 1},
        "pard.epochs": 1,
    }
    pclp(capsys, "--config=demo", *flags(changes), f"--workdir={tmp_path}")
    trunk = pclp_jax.load(tmp_path).variables["params"]["trunk"]
    before = catalog.lookup("tiny", str(tiny_weights)).pretrained_variables()["params"]
    assert_trees_close(trunk["stage3"], before["stage3"])
    assert (trunk["stage4"]["block0"]["conv2"]["kernel"] != before["stage4"]["block0"]["conv2"]["kernel"]).any()


def test_twenty_tagged_pictures_of_220_and_names_that_look_like_code(tiny_weights, tmp_path, capsys):
    rng, photos = np.random.default_rng(0), tmp_path / "photos"
    for i in range(220):
        picture(photos / f"=<b>{i}.png", (int(rng.integers(50)) + 200 * (i % 2), int(rng.integers(255)), 0))
    table = write(
        tmp_path / "tags.csv",
        "file,tags\n" + "".join(f"=<b>{i}.png,{'<i>$red^$' if i % 2 else '@dark'}\n" for i in range(20)),
    )
    results = pclp(
        capsys, *frozen_flags(photos, tiny_weights), f"--config.data.labels={table}", f"--workdir={tmp_path}/run"
    )
    assert (results["data"]["unlabeled"], results["test"]) == (200, None)
    assert results["cross_validation"]["mAP"] > 90
    page = (tmp_path / "run/report.html").read_text()
    assert "cross-validated" in page
    assert "&lt;i&gt;$red^$" in page
    assert not any(code in page for code in ("<i>$", "=<b>", 'src="http', "<link"))
    row = read_csv(tmp_path / "run/pseudo_labels.csv")[0]
    assert row["file"].startswith("'=")
    assert "'@dark" in row
    assert read_csv(tmp_path / "run/label_next.csv")


def test_a_wrong_label_is_listed(table, tmp_path, capsys):
    path = write_table(tmp_path / "t.npz")
    arrays = dict(np.load(path))
    row = int(np.argmax(arrays["X"][:, 0]))
    arrays["Y"][row, 0] = 0
    np.savez(path, **arrays)
    pclp(capsys, "--config=fast", f"--config.data.path={path}", f"--workdir={tmp_path}/run")
    assert (str(row), "a") in [
        (entry["row"], entry["class"]) for entry in read_csv(tmp_path / "run/likely_mistakes.csv")[:3]
    ]


def test_features_are_computed_once_and_damage_is_mended(scenes, tiny_weights, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    shutil.copytree(scenes, tmp_path / "photos")
    calls, compiled = [], extractor.compiled
    monkeypatch.setattr(extractor, "compiled", lambda name: lambda *inputs: calls.append(1) or compiled(name)(*inputs))
    arguments = [*frozen_flags(tmp_path / "photos", tiny_weights), f"--workdir={tmp_path}/run"]
    first = pclp(capsys, *arguments)["test"]
    calls.clear()
    entries = sorted(path for path in (tmp_path / "cache").glob("features-*/*/*/*"))
    entries[0].unlink()
    entries[1].write_bytes(bytes(entries[1].stat().st_size))
    assert (pclp(capsys, *arguments)["test"], len(calls)) == (first, 2)
    picture(tmp_path / "photos" / "new.png")
    assert (pclp(capsys, *arguments)["data"]["unlabeled"], len(calls)) == (1, 3)


def test_a_run_repeats_from_its_config_and_refuses_another(tmp_path, capsys):
    path = write_table(tmp_path / "t.npz")
    arguments = ["--config=fast", *flags({**QUICK, "method": "cap", "data": {"path": path, "labeled_fraction": 0.3}})]
    first = pclp(capsys, *arguments, f"--workdir={tmp_path}/a")
    assert pclp(capsys, f"--config={tmp_path}/a/config.json", f"--workdir={tmp_path}/b")["test"] == first["test"]
    assert "seed: 1 -> 2" in pclp(capsys, *arguments, "--config.seed", "2", f"--workdir={tmp_path}/a", status=2)
    arrays = dict(np.load(path))
    np.savez(path, **{**arrays, "Y": 1 - arrays["Y"]})
    assert "their labels" in pclp(capsys, *arguments, f"--workdir={tmp_path}/a", status=2)


def test_selection_uses_validation_rows_and_best_on_test_changes_nothing(tmp_path, capsys):
    changes = {**QUICK, "method": "asl", "data": {"path": write_table(tmp_path / "t.npz"), "val_fraction": 0.3}}
    arguments = ["--config=fast", *flags(changes), "--config.train.head_rate=30"]  # So high that training does harm.
    final = pclp(capsys, *arguments, f"--workdir={tmp_path}/a")
    watched = pclp(capsys, *arguments, "--config.train.best_on_test", f"--workdir={tmp_path}/b")
    assert watched["test"] == final["test"]
    assert watched["best_on_test"]["mAP"] >= final["test"]["mAP"]
    selected = pclp(capsys, *arguments, "--config.train.select=mAP", f"--workdir={tmp_path}/c")
    assert selected["test"]["mAP"] > final["test"]["mAP"] + 1
    assert ("kept" in final, selected["kept"]["warmup"]["step"]) == (False, 0)
    assert "the weights that it started with" in (tmp_path / "c/report.html").read_text()


def test_a_table_model_matches_columns_by_name(table, tmp_path, capsys):
    import pandas as pd

    frame = (
        pd.DataFrame(table.train.inputs.matrix)
        .add_prefix("f")
        .join(pd.DataFrame(table.train.labels, columns=table.classes))
    )
    frame.to_csv(tmp_path / "train.csv")
    results = pclp(capsys, "--config=pard", f"--config.data.path={tmp_path}/train.csv", f"--workdir={tmp_path}/run")
    assert results["cross_validation"]["average_precision"] > 0.9
    frame.iloc[:5, 11::-1].to_csv(tmp_path / "new.csv", index=False)
    predict = ["predict", f"--model={tmp_path}/run/model", f"--input={tmp_path}/new.csv"]
    pclp(capsys, *predict, f"--output={tmp_path}/out.csv")
    expected = pclp_jax.load(tmp_path / "run").predict_proba(table.train.inputs.matrix[:5])[:, 0]
    assert [float(row["a"]) for row in read_csv(tmp_path / "out.csv")] == pytest.approx(expected, abs=1e-4)
    for taken in ("new.csv", "train.csv"):
        assert "not replaced" in pclp(capsys, *predict, f"--output={tmp_path}/{taken}", status=2)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config=nothing", "one of coco, demo"),
        ("--config.data.pth=x", "Did you mean data.path"),
        ("--config.seed=1.5", "whole number"),
        ("--config.method=magic", "not one of pclp"),
        ("--config.data.labeled_fraction=10", "must be from"),
        ("--config.pclp.order=random", "pclp.order must be one of"),
        ("--config.data.path=nowhere", "nowhere does not exist"),
    ],
)
def test_mistakes_get_a_message_and_status_2(argument, message, capsys):
    assert message in pclp(capsys, "check", "--config=voc", argument, status=2)


def test_a_full_size_config_says_what_it_costs_on_a_cpu(caplog, monkeypatch):
    monkeypatch.setattr(cost.backend, "on_cpu", lambda: True)
    monkeypatch.setattr(cost, "_gflop_per_second", lambda: 150)
    cost.warn_if_long(config.resolve(config_files.load("voc_cpu")), (250, 2250))
    assert not caplog.text
    cost.warn_if_long(config.resolve(config.updated(config_files.load("voc"), {})), (250, 2250))
    assert all(word in caplog.text for word in ("hours", "voc_cpu", "fast"))


def test_batches_are_the_same_from_worker_processes_and_in_shares(scenes):
    rows = np.arange(20)
    source = Pixels(PictureFiles(sorted(map(str, scenes.glob("*.png")))), 16)
    batches = Batches(source, np.zeros((20, 1)), ((rows[:3], 2), (rows[3:], 6)), 1, weak=True, cutout=0.5)
    steps, loader = [range(i, i + 1) for i in range(3)], functools.partial(dispatch.load, batches, slice(None))
    made = list(_parallel.prefetch(loader, steps, processes=2))
    assert_trees_close(made, list(map(loader, steps)))
    assert set(np.concatenate([batch.rows[0, 2:] for batch in made])) == set(rows[3:])
    np.testing.assert_array_equal(batches.at(1, slice(4, 8)).strong, made[1].strong[0, 4:])
