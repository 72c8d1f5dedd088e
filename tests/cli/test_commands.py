"""The words of the command line, and finding a config."""

import errno
import sys

import jax
import pytest

from pclp_jax import config, config_files, main
from pclp_jax.cli import flags
from pclp_jax.errors import UserError
from pclp_jax.runs import train
from tests.support import pclp, write, write_table

WITH_VARIANTS = """
def get_config(variant="plain"):
    return {"seed": {"plain": 3, "other": 4}[variant]}
"""


@pytest.mark.parametrize(
    ("words", "command", "workdir"),
    [
        ("--config=fast", "train", None),
        ("--config fast --workdir check", "train", "check"),
        ("--config fast check --workdir=run", "check", "run"),
        ("--config.seed 2 --noconfig.data.skip_bad --config=fast train", "train", None),
        ("--model m --input i --xmp predict", "predict", None),
    ],
)
def test_the_command_may_stand_anywhere_or_be_left_out(words, command, workdir):
    parsed, _ = flags.parse(words.split())
    assert (parsed.command, parsed.workdir) == (command, workdir)


@pytest.mark.parametrize("command", ["train", "check", "label"])
def test_short_flags_set_the_keys_that_they_stand_for(command):
    words = ["--json", command, "--config=tagger", "--data", "label", "--labels=t.csv", "--classes=dog, beach"]
    _, changes = flags.parse([*words, "--method=ridge", "--backbone=resnet18", "--seed=2", "--config.seed=2"])
    assert changes == {
        "data.path": "label",
        "data.labels": "t.csv",
        "data.classes": "dog, beach",
        "method": "ridge",
        "backbone.name": "resnet18",
        "seed": "2",
    }


def test_the_short_and_the_long_form_are_one_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "t.npz")
    pclp(capsys, "--config=fast", "--data=t.npz", "--method=ridge")
    pclp(capsys, "--config=fast", "--config.method=ridge", "--config.data.path=t.npz")
    assert len(list(tmp_path.glob("runs/*"))) == 1


@pytest.mark.parametrize(
    "words",
    [
        "",
        "chek --config=fast",
        "predict --model=m --input=i",
        "check --config=a --port=1",
        "--config=fast --data=a --config.data.path=b",
    ],
)
def test_wrong_words_end_with_status_2(words):
    with pytest.raises(SystemExit, match="2"):
        flags.parse(words.split())


def test_each_command_has_its_own_help(capsys):
    for command in flags.COMMANDS:
        with pytest.raises(SystemExit, match="0"):
            main.main([command, "--help"])
        page = capsys.readouterr().out
        assert page.startswith(f"usage: pclp {command}")
        assert ("--xmp" in page) == (command == "predict")
        assert ("runs the code" in page) == (command == "migrate")


def test_keys_lists_every_key_with_its_default_and_meaning(capsys):
    assert main.main(["keys"]) == 0
    page = capsys.readouterr().out
    listed = {line.partition(" = ")[0] for line in page.splitlines() if not line.startswith(" ")}
    assert listed == dict(config.flatten(config.base())).keys()
    assert "data.download = True\n    Whether a shipped config's data" in page
    assert main.main(["keys", "method", "--config=pard"]) == 0
    assert capsys.readouterr().out.startswith("method = pard  (default pclp)")


@pytest.mark.parametrize(("ok", "status"), [(True, 0), (False, 1)])
def test_the_doctors_verdict_is_the_exit_status(ok, status, monkeypatch, capsys):
    monkeypatch.setattr("pclp_jax.diagnostics.doctor.run", lambda: {"ok": ok})
    assert main.main(["doctor"]) == status
    assert f'"ok": {str(ok).lower()}' in capsys.readouterr().out


def test_a_variant_reaches_get_config(tmp_path):
    path = write(tmp_path / "mine.py", WITH_VARIANTS)
    assert [config_files.load(f"{path}{variant}").seed for variant in ("", ":other")] == [3, 4]
    with pytest.raises(UserError, match="has no variant 'third'"):
        config_files.load(f"{path}:third")
    with pytest.raises(UserError, match="has no variants"):
        config_files.load("fast:other")


@pytest.mark.skipif(sys.platform == "win32", reason="makes files that are named like Windows paths")
@pytest.mark.parametrize("name", ["C:\\configs\\mine.py", "C:mine.py"])
def test_a_drive_letter_is_no_variant(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / name, WITH_VARIANTS)
    assert [config_files.load(name + variant).seed for variant in ("", ":other")] == [3, 4]


def test_only_a_py_file_is_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("fast", "notes.txt"):
        write(tmp_path / name, "open('ran', 'w').close()")
    assert config_files.load("fast").method == "pclp_direct"
    with pytest.raises(UserError, match=r"neither a \.py"):
        config_files.load("notes.txt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (MemoryError("Unable to allocate 9 GiB"), "Close other programs"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "Close other programs"),
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes."), "train.accumulate"),
    ],
)
def test_a_lack_of_memory_gets_a_remedy(error, remedy, monkeypatch, capsys):
    def fail(*_):
        raise error

    monkeypatch.setattr(train, "check", fail)
    assert remedy in pclp(capsys, "check", "--config=fast", status=2)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_gets_a_warning_and_a_model(number, tmp_path, monkeypatch, capsys, caplog):
    def flock(*_):
        raise OSError(number, "No locks")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    path = write_table(tmp_path / "t.npz")
    pclp(capsys, "--config=fast", "--config.method=ridge", f"--config.data.path={path}", f"--workdir={tmp_path}/run")
    assert "has no locks" in caplog.text
    assert (tmp_path / "run/model/model.json").exists()
