"""The parts of the loop: input, checkpoints, curves, and joining a cluster."""

import multiprocessing
import shutil
import socket
import types

import numpy as np
import pytest

from pclp_jax import _parallel, runtime
from pclp_jax.data.pixel_store import PixelStore
from pclp_jax.errors import UserError
from pclp_jax.ops import backend
from pclp_jax.ops.devices import Devices
from pclp_jax.training import dispatch
from pclp_jax.training.checkpoints import Checkpoints
from pclp_jax.training.metrics_log import MetricsLog
from tests.support import fit, table


def test_a_picture_is_decoded_once_and_a_full_disk_only_costs_time(monkeypatch):
    calls = []

    def get(store, row):
        return store.get(row, lambda: calls.append(row) or np.full((2, 3), row, np.uint8)).tolist()

    store = PixelStore((2, 3))
    assert [get(store, row) for row in (7, 3, 7, 3)] == [[[row] * 3] * 2 for row in (7, 3, 7, 3)]
    assert calls == [7, 3]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 10}))
    store = PixelStore((2, 3))
    assert [get(store, row)[0][0] for row in (1, 2, 1, 2)] == [1, 2, 1, 2]
    assert calls[2:] == [1, 2, 2]


def test_work_goes_on_when_a_signal_has_ended_the_workers():
    results = _parallel.prefetch(abs, range(-9, 0), processes=2)
    first = next(results)
    workers = multiprocessing.active_children()
    assert workers
    for worker in workers:
        worker.terminate()
        worker.join()
    assert [first, *results] == list(range(9, 0, -1))


def test_damage_to_any_file_of_a_checkpoint_is_noticed_or_harmless(tmp_path):
    """Orbax leaves files that it never reads again, so not every damage can be noticed."""
    state, noticed = {"w": np.random.default_rng(0).normal(size=2000).astype(np.float32)}, 0
    store = Checkpoints(tmp_path, Devices())
    store.save(1, state)
    for path in [path for path in (tmp_path / "1/state").rglob("d/*") if path.is_file()]:
        whole = path.read_bytes()
        path.write_bytes(bytes(len(whole)))
        try:
            np.testing.assert_array_equal(store.restore(state)[1]["w"], state["w"])
        except UserError as error:
            assert "damaged" in str(error)
            noticed += 1
        path.write_bytes(whole)
    assert noticed


def test_a_checkpoint_of_another_state_is_not_called_damaged(tmp_path):
    store = Checkpoints(tmp_path, Devices())
    store.save(1, {"w": np.ones(2, "f"), "unused": np.ones(1, "f")})
    assert store.restore({"w": np.zeros(2)})[1]["w"].tolist() == [1, 1]
    with pytest.raises(UserError, match=r"is whole.*v is missing"):
        store.restore({"v": np.zeros(2)})
    with pytest.raises(UserError, match=r"w has the shape \(2,\) and not \(3,\)"):
        store.restore({"w": np.zeros(3)})


def test_events_files_are_never_replaced_and_hold_each_step_once(tmp_path):
    def files():
        return {path.name: path.read_bytes() for path in sorted(tmp_path.glob("events.*"))}

    curves = MetricsLog(tmp_path)
    curves.add("train", 1, {"loss": 1.0})
    curves.export()
    first = files()
    curves.add("train", 2, {"loss": 0.5})
    curves.export()
    assert [data.count(b"train/loss") for data in files().values()] == [1, 1]
    assert first.items() < files().items()
    resumed = MetricsLog(tmp_path)
    resumed.rewind("train", 1)
    resumed.add("train", 2, {"loss": 0.4})
    resumed.export()
    ((name, data),) = files().items()
    assert name > max(first)
    assert data.count(b"train/loss") == 2


def test_a_run_says_its_devices_precision_and_real_batch(tmp_path, caplog, monkeypatch):
    caplog.set_level("INFO", "pclp_jax")
    monkeypatch.setattr("pclp_jax.training.loop.Loop.devices", 5)
    fit(table(), tmp_path, method="asl")
    assert "warmup: 24 steps of 35 rows, in float32, on 1 x " in caplog.text
    assert "32 rows were asked for where there are now 35" in caplog.text


def test_only_short_stages_are_compiled_quickly(monkeypatch):
    levels = []

    def noted(*arguments):
        levels.append((options := real(*arguments)).get("xla_backend_optimization_level"))
        return options

    real = backend.compiler_options
    monkeypatch.setattr(dispatch, "backend", types.SimpleNamespace(compiler_options=noted, on_cpu=backend.on_cpu))
    monkeypatch.setattr(dispatch, "_jitted", dispatch._jitted.__wrapped__)
    data = table(64)
    data.train.labels[32:] = np.nan
    sizes = {"warmup_epochs": 3, "warmup_batch": 32, "epochs": 1, "unlabeled_batch": 8}  # 3 steps, and then 4.
    for most in (0, 3):
        fit(data, method="cap", train={**sizes, "quick_compile": most})
    assert levels == [None, None, 1 if backend.on_cpu() else None, None]


@pytest.mark.parametrize(
    ("tasks", "place", "visible", "more", "expected"),
    [
        (2, 0, 8, {}, list(range(8))),
        (4, 1, 8, {}, [4, 5, 6, 7]),
        (16, 3, 8, {}, [3]),
        (16, 3, 1, {}, [0]),
        (4, 1, 4, {"SLURM_GPUS_PER_TASK": "4"}, [0, 1, 2, 3]),
        (2, 0, 0, {}, None),
    ],
)
def test_slurm_tasks_on_two_nodes_share_all_gpus(tasks, place, visible, more, expected):
    environment = {"SLURM_NTASKS": str(tasks), "SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": str(place), **more}
    assert runtime.slurm_devices({**environment, "CUDA_VISIBLE_DEVICES": ",".join("01234567"[:visible])}) == expected


def test_a_host_name_that_points_at_the_loopback_is_not_bound_there(monkeypatch):
    monkeypatch.setattr(
        socket, "gethostbyname", lambda host: {"debian": "127.0.1.1", "node": "10.0.0.2"}.get(host, host)
    )
    assert runtime.bind_address("debian:1234") == "[::]:1234"
    for kept in ("node:1234", "127.0.0.1:1234", "localhost:1234", "[::1]:1234"):
        assert runtime.bind_address(kept) == kept
