"""Compiling a later stage while an earlier one runs."""

import threading
import types

import jax
import numpy as np
import pytest

from pclp_jax.ops.devices import Devices
from pclp_jax.training import dispatch
from pclp_jax.training.ahead import CompilerAhead
from pclp_jax.training.loop import Loop
from pclp_jax.training.settings import TrainSettings
from tests.support import fit, table

SHORT_PCLP = {"method": "pclp", "data.labeled_fraction": 0.3, "train.quick_compile": 1000, "pclp.width": 4}


@pytest.fixture
def compiling_threads():
    """Lists the thread of each compilation of a stage's step."""
    threads = []

    def note(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration") and "run_steps" in fun_name:
            threads.append(threading.current_thread())

    dispatch._jitted.cache_clear()
    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(note)
    yield threads
    jax.monitoring.unregister_event_duration_listener(note)


def test_pclp_s_stages_are_compiled_once_and_aside_and_give_the_same_scores(compiling_threads, monkeypatch):
    _, scores = fit(table(), **SHORT_PCLP)
    aside = [thread is not threading.main_thread() for thread in compiling_threads]
    assert sorted(aside) == [False, True, True]  # The warm-up, which comes first, and the two later stages.
    monkeypatch.setattr(Loop, "compile_ahead", lambda *_: None)
    np.testing.assert_array_equal(fit(table(), **SHORT_PCLP)[1], scores)


def test_a_run_that_stops_does_not_wait_for_stages_that_it_will_never_reach():
    ahead, release, built = CompilerAhead(TrainSettings(quick_compile=1), Devices()), threading.Event(), []

    def long_stage(name):
        release.wait()
        built.append(name)
        return types.SimpleNamespace(epochs=1, batches=types.SimpleNamespace(steps=lambda _: 2))

    for name in ("first", "second"):
        ahead.start(name, lambda name=name: long_stage(name))
    ahead.cancel()
    release.set()
    ahead.start("third", lambda: long_stage("third"))
    ahead.wait("third")
    assert "second" not in built and built[-1] == "third"
