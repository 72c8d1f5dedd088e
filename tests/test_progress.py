"""Progress at a terminal and in a log."""

import logging
import re
import sys
import time

import pytest

from pclp_jax import _progress
from pclp_jax._progress import ProgressMeter, heartbeat
from pclp_jax.training.progress import ProgressBar


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(_progress, "SILENCE_SECONDS", 0.02)


def step(bar):
    time.sleep(0.03)
    bar.update()


def test_a_log_gets_whole_lines_and_no_bar(capsys):
    with ProgressMeter(desc="features", total=3) as known, ProgressMeter(desc="predicting") as unknown:
        step(known)
        step(unknown)
    with ProgressBar("warmup", first=5, total=9, shown=True, at_once=True) as stage:
        stage.compiled()
        stage.set_postfix(loss="0.5", refresh=False)
        step(stage)
    assert re.sub(r"\d\d:\d\d", "T", capsys.readouterr().err) == (
        "features: 1 of 3 after T, with T to go\n"
        "predicting: 1 after T\n"
        "warmup: 6 of 9 after T, with T to go, loss=0.5\n"
    )


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with ProgressMeter(desc="features", total=4, delay=0, mininterval=0) as bar:
        step(bar)
    assert "\rfeatures:  25%|" in capsys.readouterr().err


def test_silent_work_says_that_it_goes_on_until_it_is_over(capsys):
    said, deadline = "", time.monotonic() + 60
    with heartbeat():
        while said.count("\n") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
            said += capsys.readouterr().err
    assert re.match(r"(Still working, after \d\d:\d\d\.\n){2}", said)
    capsys.readouterr()
    time.sleep(0.1)
    assert capsys.readouterr().err == ""


def test_work_that_logs_gets_no_heartbeat(capsys, caplog, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(_progress, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    caplog.set_level("INFO", "pclp_jax")
    with heartbeat():
        for _ in range(10):
            clock[0] += 0.01
            logging.getLogger("pclp_jax").info("Reading.")
            time.sleep(0.005)
    assert capsys.readouterr().err == ""
