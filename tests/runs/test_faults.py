"""Runs that are killed, starved or spread over processes."""

import errno
import json
import os
import random
import shutil
import signal
import socket
import time

import filelock
import jax
import numpy as np
import pytest

import pclp_jax
from pclp_jax import _files
from pclp_jax.training import checkpoints, dispatch
from tests.support import (
    QUICK,
    ROOT,
    assert_trees_close,
    finish,
    flags,
    pclp,
    read_csv,
    spawn,
    table,
    write,
    write_table,
)


@pytest.fixture
def arguments(tmp_path):
    changes = {"method": "cap", "data": {"path": write_table(tmp_path / "t.npz"), "labeled_fraction": 0.3}}
    return ["--config=fast", *flags({**QUICK, **changes, "train.checkpoint_seconds": 0})]


def weights(folder):
    return pclp_jax.load(folder).variables


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not condition() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_run_killed_again_and_again_ends_with_the_weights_of_an_unbroken_one(scenes, tiny_weights, tmp_path, capsys):
    changes = {
        "method": "pclp",
        "data": {"path": scenes, "labeled_fraction": 0.5},
        "backbone": {"name": "tiny", "weights": tiny_weights, "image_size": 44},
        "train": {"warmup_epochs": 3, "epochs": 6, "checkpoint_seconds": 0},
        "pclp": {"epochs": 6, "width": 4, "head_width": 16},
    }
    run, cache = tmp_path / "run", _files.cache_root()
    command = ["-m", "pclp_jax.main", "--config=fast", *flags(changes), f"--workdir={run}"]
    # Each wait ends when something new appears, be it a finished file or the start of a save.
    moments = [
        (cache, "features-*/*squash44/*/*"),
        *((run / "checkpoints", f"{stage}/*") for stage in ("warmup", "adversarial", "predictor")),
    ]
    rng, kills = random.Random(0), int(os.environ.get("PCLP_KILLS", 4))
    for folder, pattern in (moments[i * len(moments) // kills] for i in range(kills)):
        before, process = set(folder.glob(pattern)), spawn(*command)
        wait_for(lambda: set(folder.glob(pattern)) - before, process)  # noqa: B023
        time.sleep(rng.uniform(0, 0.15))
        process.kill()
        finish(process, -signal.SIGKILL)
    pclp(capsys, *command[2:])
    assert not list(run.glob(".*partial*"))
    pclp(capsys, *command[2:-1], f"--workdir={tmp_path}/unbroken")
    assert_trees_close(weights(run), weights(tmp_path / "unbroken"))


def after_dispatch(monkeypatch, number, action):
    """Lets `action` tamper with the result of that dispatch."""
    compiled, calls = dispatch.compiled, []

    def wrapped(*arguments, **options):
        real = compiled(*arguments, **options)

        def program(*inputs):
            calls.append(1)
            result = real(*inputs)
            return action(result) if len(calls) == number else result

        return program

    monkeypatch.setattr(dispatch, "compiled", wrapped)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_save_and_leave_cleanly(number, arguments, tmp_path, capsys, monkeypatch):
    arguments += ["--config.train.checkpoint_seconds=1000", f"--workdir={tmp_path}/run"]
    after_dispatch(monkeypatch, 3, lambda result: signal.raise_signal(number) or result)
    assert "Stopped" in pclp(capsys, *arguments, status=128 + number)
    assert [path.name for path in (tmp_path / "run/checkpoints/train").iterdir()] == ["6"]
    assert pclp(capsys, *arguments)["test"]["mAP"] > 90


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_checkpoint(
    arguments, tmp_path, capsys, monkeypatch
):
    after_dispatch(monkeypatch, 4, lambda result: (result[0], {**result[1], "loss": np.float32("nan")}))
    assert "step 6 is kept" in pclp(capsys, *arguments, f"--workdir={tmp_path}/run", status=2)
    assert [path.name for path in (tmp_path / "run/checkpoints/train").iterdir()] == ["6"]
    assert not (tmp_path / "run/model").exists()


def damage(folder):
    """Zeroes every data file, since orbax leaves some that it has superseded and never reads."""
    for path in (folder / "state").rglob("d/*"):
        path.write_bytes(bytes(path.stat().st_size))


def test_a_damaged_checkpoint_gives_way_to_the_one_before(arguments, tmp_path, capsys, caplog):
    arguments.append(f"--workdir={tmp_path}/run")
    first, stage = pclp(capsys, *arguments)["test"], tmp_path / "run/checkpoints/train"
    damage(stage / "18")
    write(tmp_path / "run/checkpoints/start.npz", "damaged")
    assert pclp(capsys, *arguments)["test"] == first
    assert "18 is damaged" in caplog.text
    for step in ("12", "18"):
        damage(stage / step)
    assert "Every checkpoint" in pclp(capsys, *arguments, status=2)


def test_a_checkpoint_that_the_machine_fails_to_read_is_not_called_damaged(arguments, tmp_path, capsys, caplog):
    import orbax.checkpoint as ocp

    arguments.append(f"--workdir={tmp_path}/run")
    first, restore = pclp(capsys, *arguments)["test"], ocp.CheckpointManager.restore
    wrapped = Exception("Encountered error while reading array index")
    wrapped.__cause__ = MemoryError()
    faults = [
        (MemoryError(), "machine ran out of memory"),
        (wrapped, "machine ran out of memory"),
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Failed to allocate 4 GiB"), "device ran out of memory"),
        (PermissionError(errno.EACCES, "Permission denied"), "Permission denied"),
        (OSError(errno.EIO, "Input/output error"), "Input/output error"),
        (ValueError("UNKNOWN: Too many open files [os_error_code='24']"), "Too many open files"),
    ]
    for fault, cause in faults:

        def failing(manager, step, fault=fault, **options):
            if step == 18:  # The one before it could be read, and must not take its place.
                raise fault
            return restore(manager, step, **options)

        with pytest.MonkeyPatch.context() as patched:
            patched.setattr(ocp.CheckpointManager, "restore", failing)
            message = pclp(capsys, *arguments, status=2)
        assert cause in message
        # asyncio may log what an earlier test left behind, with that test's name in a path.
        ours = [record.getMessage() for record in caplog.records if record.name == "pclp_jax"]
        assert "damaged" not in " ".join([message, *ours])
        assert sorted(path.name for path in (tmp_path / "run/checkpoints/train").iterdir()) == ["12", "18"]
    assert pclp(capsys, *arguments)["test"] == first


def test_a_stopped_refit_with_checkpoints_leaves_the_old_run_and_resumes(arguments, tmp_path, capsys, caplog):
    run = tmp_path / "run"
    arguments.append(f"--workdir={run}")
    pclp(capsys, *arguments)
    shutil.rmtree(run / "checkpoints")
    before = {name: (run / name).read_bytes() for name in ("config.json", "results.json", "model/model.json")}
    write_table(tmp_path / "t.npz", table(seed=1))
    with pytest.MonkeyPatch.context() as patched:
        after_dispatch(patched, 3, lambda result: signal.raise_signal(signal.SIGINT) or result)
        pclp(capsys, *arguments, status=130)
    assert {name: (run / name).read_bytes() for name in before} == before

    write_table(tmp_path / "t.npz")
    assert "training rows" in pclp(capsys, *arguments, status=2)
    write_table(tmp_path / "t.npz", table(seed=1))
    caplog.set_level("INFO", "pclp_jax")
    pclp(capsys, *arguments)
    assert "Resuming train at step 6" in caplog.text
    assert all((run / name).read_bytes() != content for name, content in before.items())
    assert not (run / "next_config.json").exists()


def test_a_newer_checkpoint_is_refused(arguments, tmp_path, capsys, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(checkpoints, "FORMAT", 99)
        pclp(capsys, *arguments, f"--workdir={tmp_path}/run")
    assert "Upgrade" in pclp(capsys, *arguments, f"--workdir={tmp_path}/run", status=2)


def test_a_full_disk_loses_nothing(arguments, tmp_path, capsys, monkeypatch):
    arguments.append(f"--workdir={tmp_path}/run")
    pclp(capsys, *arguments)
    before = weights(tmp_path / "run")

    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    assert "No space left" in pclp(capsys, *arguments, status=2)
    assert_trees_close(weights(tmp_path / "run"), before)
    assert not list((tmp_path / "run").glob("*partial*"))


def test_a_kill_between_the_renames_of_a_model_folder_loses_nothing(arguments, tmp_path, capsys):
    run = tmp_path / "run"
    pclp(capsys, *arguments, f"--workdir={run}")
    write(run / "model/notes.txt", "mine")
    (run / "model").rename(run / ".0123abcd.partial.model.old")
    write(run / ".0123abcd.partial.model/model.json", "{")
    write(run / ".4567abcd.partial.report.html", "<")
    pclp(capsys, *arguments, f"--workdir={run}")
    assert (run / "model/notes.txt").read_text() == "mine"
    assert not list(run.glob(".*partial*"))


def test_a_workdir_in_use_or_with_the_users_files_is_refused(arguments, tmp_path, capsys):
    with filelock.FileLock(tmp_path / ".lock"):
        assert "Another run" in pclp(capsys, *arguments, f"--workdir={tmp_path}", status=2)
    mine = write(tmp_path / "results.json", "mine")
    assert "would replace" in pclp(capsys, *arguments, f"--workdir={tmp_path}", status=2)
    assert mine.read_text() == "mine"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_sigterm_stops_a_process_that_waits_for_the_rest_of_its_job(arguments, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    cluster = [f"--coordinator=127.0.0.1:{address[1]}", "--processes=2", "--rank=0"]
    process = spawn("-m", "pclp_jax.main", *arguments, f"--workdir={tmp_path}/run", *cluster, JAX_PLATFORMS="cpu")
    try:
        wait_for(is_listening, process)
        process.terminate()
        process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_sigterm_stops_predict_in_a_job_that_has_joined(tmp_path):
    """Each process is held where it reads its input."""
    script = (
        "import sys, time, pathlib; from pclp_jax import main; from pclp_jax.runs import predict\n"
        "mark = pathlib.Path(sys.argv.pop())\n"
        "predict.predict = lambda *_, **__: (mark.touch(), time.sleep(600)); main.run()"
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
    command = ["-c", script, "predict", "--model=model", "--input=rows.csv", "--output=out.csv", *cluster]
    job = [spawn(*command, f"--rank={rank}", tmp_path / str(rank), JAX_PLATFORMS="cpu") for rank in (0, 1)]
    try:
        wait_for(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists(), job[1])
        job[1].terminate()  # The other has no signal, and never comes to the job's last meeting.
        job[1].communicate(timeout=60)
    finally:
        for process in job:
            process.kill()
            process.communicate()
    assert job[1].returncode == 128 + signal.SIGTERM


def in_two_processes(*arguments, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
    command = ["-m", "pclp_jax.main", *arguments, *cluster]
    environment |= {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    for process in [spawn(*command, f"--rank={rank}", **environment) for rank in (0, 1)]:
        finish(process)


def test_two_processes_predict_what_one_does(scenes, tmp_path, capsys):
    shutil.unpack_archive(ROOT / "tests/released/format1/picture_model.zip", tmp_path / "model")
    predict = ["predict", f"--model={tmp_path}/model", f"--input={scenes}"]
    in_two_processes(*predict, f"--output={tmp_path}/two.csv", PCLP_CACHE=str(tmp_path / "cache"))
    pclp(capsys, *predict, f"--output={tmp_path}/one.csv")
    one, two = ([list(row.values()) for row in read_csv(tmp_path / name)] for name in ("one.csv", "two.csv"))
    assert [row[0] for row in two] == sorted(path.name for path in scenes.glob("*.png"))
    np.testing.assert_allclose(*(np.array([row[1:-2] for row in rows], float) for rows in (one, two)), atol=5e-3)


def test_two_processes_match_one_and_their_checkpoint_resumes_on_one_device(arguments, tmp_path, capsys):
    two, one = tmp_path / "two", tmp_path / "one"
    in_two_processes(*arguments, f"--workdir={two}")
    alone = pclp(capsys, *arguments, f"--workdir={one}")
    assert json.loads((two / "results.json").read_text())["test"]["mAP"] == pytest.approx(
        alone["test"]["mAP"], abs=0.01
    )
    assert_trees_close(weights(two), weights(one), atol=1e-5)
    pseudo = (np.loadtxt(run / "pseudo_labels.csv", delimiter=",", skiprows=1, usecols=range(5)) for run in (one, two))
    np.testing.assert_allclose(*pseudo, atol=1e-4)

    (two / "checkpoints/train/18").rename(tmp_path / "dropped")
    pclp(capsys, *arguments, f"--workdir={two}")
    assert_trees_close(weights(two), weights(one), atol=1e-5)
