"""A run or a model is replaced whole, reaches the disk, and is refused early where it could not be written."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import sys
import threading
import types
from pathlib import Path, PureWindowsPath

import jax
import numpy as np
import pytest

import pclp_jax
from pclp_jax import _files, config, pipeline, runtime
from pclp_jax.answers import store
from pclp_jax.errors import UserError
from pclp_jax.runs import workdir
from tests.support import fit, pclp, table, write, write_table

RIDGE = ("--config=fast", "--config.method=ridge", "--config.data.path=t.npz", "--config.train.folds=0")
OPERATIONS = ("rename", "replace", "unlink", "rmdir", "mkdir", "symlink", "link", "fsync")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["links", "no links"])
def has_links(request, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)
    return request.param == "links" and os.name != "nt"


@pytest.fixture(scope="module")
def models():
    return [fit(table(rows=40, seed=seed), method="ridge")[0].model for seed in (0, 1)]


@contextlib.contextmanager
def around_each_operation(action):
    """Calls `action` before and after each change to the file system, but for those that it makes itself."""
    busy = threading.Lock()

    def act():
        if busy.acquire(blocking=False):
            try:
                action()
            finally:
                busy.release()

    def watched(operation):
        def call(*arguments, **options):
            act()
            result = operation(*arguments, **options)
            act()
            return result

        return call

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(os, "fsync", lambda _: None)  # It is slow, and no power is cut here.
        for name in OPERATIONS:
            patched.setattr(os, name, watched(getattr(os, name)))
        yield


def states_after_a_kill(folder, work):
    """Copies of the folder in every state that it passes through during `work`."""
    copies, last = [], None

    def copy():
        nonlocal last
        if (now := {(path, path.lstat().st_ino) for path in folder.rglob("*")}) != last:
            last = now
            copies.append(shutil.copytree(folder, Path(f"killed/{len(copies)}"), symlinks=True))

    with around_each_operation(copy):
        work()
    return copies


def contents(folder, hidden=False):
    """What a person finds by opening each file, but for what a refit records about itself as it begins."""
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    shown = [path for path in paths if hidden or not any(part.startswith(".") for part in path.parts)]
    outputs = [path for path in shown if path.stem != "next_config" and path.parent.name != "answers"]
    return {path.as_posix(): (folder / path).read_bytes() for path in outputs}


def thresholds(model):
    return np.asarray(model.thresholds).tolist(), np.asarray(model.variables["scaling"]["shift"]).tolist()


def test_a_refit_that_is_killed_at_any_point_leaves_the_old_run_or_the_new(has_links, capsys):
    run, partly = Path("run"), table(rows=40)
    partly.train.labels[:5, 0] = np.nan  # So that the old run has a table that the new one lacks.
    write_table("t.npz", partly)
    pclp(capsys, *RIDGE, "--workdir=run")
    write(run / "model/notes.txt", "mine")
    write(run / "label_next.csv", (run / "label_next.csv").read_text() + "\n")
    old, old_model = contents(run, hidden=True), thresholds(pclp_jax.load(run))
    old_shown = contents(run)
    write_table("t.npz", table(rows=60, seed=1))
    killed = states_after_a_kill(run, lambda: pclp(capsys, *RIDGE, "--workdir=run"))
    new, new_shown, new_model = contents(run, hidden=True), contents(run), thresholds(pclp_jax.load(run))
    assert old.keys() - new.keys() >= {"completed_labels.csv"}
    assert (new["model/notes.txt"], new["edited/label_next.1.csv"]) == (b"mine", old["label_next.csv"])
    assert not [path for path in run.rglob("*") if path.is_symlink()]

    became_new = []
    for folder in killed:
        shown, model = contents(folder), thresholds(pclp_jax.load(folder))
        became_new.append(model == new_model)
        assert model in (old_model, new_model)
        assert not has_links or shown == (new_shown if became_new[-1] else old_shown)
        with workdir.locked(folder, config.resolve(config.base())):
            assert contents(folder, hidden=True) == (new if became_new[-1] else old)
    assert became_new == sorted(became_new)
    assert set(became_new) == {False, True}


def test_a_first_run_that_is_killed_at_any_point_has_all_its_outputs_or_none(capsys):
    run = Path("run")
    write_table("t.npz", table(rows=40))
    run.mkdir()
    killed = states_after_a_kill(run, lambda: pclp(capsys, *RIDGE, "--workdir=run"))
    unfinished = [folder for folder in killed if contents(folder) != contents(run)]
    assert all(contents(folder).keys() <= {"config.json", "metrics.jsonl"} for folder in unfinished)
    with pytest.raises(UserError, match="not a model"):
        pclp_jax.load(unfinished[-1])
    pclp(capsys, *RIDGE, f"--workdir={unfinished[-1]}")
    assert contents(unfinished[-1], hidden=True).keys() == contents(run, hidden=True).keys()


def test_a_list_that_is_saved_after_a_kill_is_not_replaced(has_links, capsys):
    write_table("t.npz", table(rows=40))
    pclp(capsys, *RIDGE, "--workdir=run")
    write_table("t.npz", table(rows=60))
    for folder in states_after_a_kill(Path("run"), lambda: pclp(capsys, *RIDGE, "--workdir=run")):
        write(folder / "saving.tmp", "typed").replace(folder / "label_next.csv")
        with workdir.locked(folder, config.resolve(config.base())):
            assert (folder / "label_next.csv").read_text() == "typed"


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.EIO, "Input/output error")], ids=repr)
def test_a_save_that_fails_at_any_point_leaves_the_old_model_or_the_new(fault, has_links, models):
    whole = []
    for name, model in zip(("old", "new"), models, strict=True):
        model.save(name)
        write(Path(name, "notes.txt"), "mine")
        whole.append(contents(Path(name)))
    for failing in itertools.count():
        folder, calls = shutil.copytree("old", Path(str(failing))), itertools.count()

        def fail(calls=calls, failing=failing):
            if next(calls) == failing:
                raise fault

        with contextlib.suppress(type(fault)), around_each_operation(fail):
            models[1].save(folder)
        assert contents(folder) in whole
        assert not [path for path in folder.iterdir() if path.is_symlink()]
        if next(calls) <= failing:
            break
    assert contents(folder) == whole[1]


def test_a_save_that_is_killed_at_any_point_leaves_a_model_that_opens_and_can_be_replaced(has_links, models):
    models[0].save("model")
    for folder in states_after_a_kill(Path("model"), lambda: models[1].save("model")):
        assert thresholds(pclp_jax.load(folder)) in map(thresholds, models)
        models[1].save(folder)
        assert contents(folder, hidden=True) == contents(Path("model"), hidden=True)


def test_a_model_opens_when_it_is_replaced_between_the_readings_of_its_files(models, monkeypatch):
    models[0].save("model")
    real, waiting = Path.open, [models[1]]

    def opening(path, *arguments, **options):
        if path.name == "weights.safetensors" and waiting:
            waiting.pop().save("model")
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", opening)
    assert thresholds(pclp_jax.load("model")) == thresholds(models[1])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems sync in other ways")
def test_a_file_is_on_the_disk_before_it_takes_its_name_and_its_name_after(monkeypatch):
    synced, path = [], Path("out/a.xmp")
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    _files.write_text(path, "text")
    assert synced == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


def test_on_macos_the_drive_is_asked_to_empty_its_cache(monkeypatch):
    asked = []
    fcntl = types.SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, request: asked.append(request))
    with monkeypatch.context() as patched:
        patched.setitem(sys.modules, "fcntl", fcntl)
        patched.setattr(sys, "platform", "darwin")
        _files.write_text(Path("a.xmp"), "text")
    assert set(asked) == {51}
    with contextlib.closing(store.AnswerStore(Path("answers.sqlite"), create=True)) as answers:
        assert answers._value("PRAGMA fullfsync") == 1


def test_answers_open_on_a_windows_share_and_under_any_name():
    assert store.file_uri(PureWindowsPath(r"\\server\my share\a.sqlite")) == "file:////server/my%20share/a.sqlite"
    assert store.file_uri(PureWindowsPath(r"C:\run\a.sqlite")) == "file:///C:/run/a.sqlite"
    store.AnswerStore(Path("50% é #1.sqlite"), create=True).close()
    assert [path.name for path in Path().iterdir()] == ["50% é #1.sqlite"]


@pytest.fixture
def finished(capsys, monkeypatch):
    """A workdir, after which any fit fails the test."""
    write_table("t.npz", table(rows=40))
    pclp(capsys, *RIDGE, "--workdir=run")
    monkeypatch.setattr(pipeline, "train", lambda *_: pytest.fail("The fit began."))
    return Path("run")


def test_a_list_that_is_open_in_a_spreadsheet_is_refused_before_the_fit(finished, capsys, monkeypatch):
    for owner in ("~$label_next.csv", ".~lock.label_next.csv#"):
        write(finished / owner, "someone")
        assert "label_next.csv is open" in pclp(capsys, *RIDGE, "--workdir=run", status=2)
        (finished / owner).unlink()
    real = Path.open

    def as_windows(path, mode="r", *arguments, **options):
        if path.name == "all_labels.csv" and mode not in ("r", "rb"):
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        return real(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", as_windows)
    assert "all_labels.csv is open" in pclp(capsys, *RIDGE, "--workdir=run", status=2)


def test_a_full_or_read_only_workdir_is_refused_before_the_fit(finished, capsys, monkeypatch):
    usage, real = shutil.disk_usage(finished), os.open
    with monkeypatch.context() as patched:
        patched.setattr(shutil, "disk_usage", lambda path: usage._replace(free=100) if path == finished else usage)
        assert "MB free" in pclp(capsys, *RIDGE, "--workdir=run", status=2)

    def read_only(path, flags, *arguments, **options):
        if flags & (os.O_WRONLY | os.O_RDWR) and Path(path).resolve().is_relative_to(finished.resolve()):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", read_only)
    message = pclp(capsys, *RIDGE, "--workdir=run", status=2)
    assert all(words in message for words in ("Read-only", "--workdir"))


def test_a_cache_that_cannot_be_written_is_named_and_compiling_goes_on_without_it(monkeypatch, caplog):
    monkeypatch.setenv("PCLP_CACHE", str(write(Path("a_file"), "")))
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        runtime.prepare()
        assert jax.config.values["jax_compilation_cache_dir"] is None
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
    assert "PCLP_CACHE" in caplog.text


def test_json_that_is_nested_too_deeply_is_refused(finished, capsys):
    commands = {
        "config.json": ["--config=run/config.json"],
        "results.json": [*RIDGE, "--workdir=run"],
        "model/model.json": ["predict", "--model=run", "--input=t.npz", "--output=out.csv"],
    }
    for (name, command), depth in itertools.product(commands.items(), (600, 100_000)):
        text = (finished / name).read_text()
        deep = '{"a":' * depth + "1" + "}" * depth
        write(finished / name, json.dumps(json.loads(text) | {"config": "DEEP"}).replace('"DEEP"', deep))
        assert "nested too deeply" in pclp(capsys, *command, status=2)
        write(finished / name, text)
