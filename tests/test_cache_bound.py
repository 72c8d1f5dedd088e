"""The cache's bound and `pclp cache`, on entries that are only files of the right names."""

import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import pytest

from pclp_jax._cache import claims, contents, eviction
from tests.support import ROOT, finish, pclp, spawn, write

BACKBONE = f"features-1/tiny-{'a' * 24}-squash16"
HOLDER = """
import sys
from pathlib import Path
from pclp_jax._cache import claims
claim = claims.Claim(Path(sys.argv[1]), Path(sys.argv[2]))
claim.add(sys.argv[3:])
print("claimed", flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """A cache with room for ten entries."""
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PCLP_CACHE_GB", "0.00001")
    return tmp_path / "cache"


def key(number):
    return f"{number % 3:02x}{number:030x}"


def aged(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)
    return path


def store(root, numbers):
    """Writes entries of 1,000 bytes. The higher its number, the more recently one was used."""
    return [aged(write(root / BACKBONE / key(n)[:2] / key(n), "x" * 1000), 10_000 - n) for n in numbers]


def left(root):
    return sorted(int(path.name[2:], 16) for path in root.glob("features-1/*/*/[0-9]*"))


def claimed(root, numbers):
    claim = claims.Claim(root, root / BACKBONE)
    claim.add(map(key, numbers))
    return claim


def test_the_oldest_entries_of_any_kind_go_until_a_tenth_is_free(root):
    store(root, range(10))
    old = aged(write(root / "texts-1" / ("b" * 24) / "00" / key(0), "x" * 1000), 20_000)
    new = write(root / "compiled" / f"jit_step-{'c' * 64}-cache", "x" * 1000)
    eviction.Budget(root).record(1000)
    assert (left(root), old.parents[1].exists(), new.exists()) == ([2, 3, 4, 5, 6, 7, 8, 9], False, True)
    eviction.Budget(root).reserve(4000)
    assert left(root) == [6, 7, 8, 9]


def test_entries_of_one_age_do_not_all_go_together(root):
    for path in store(root, range(12)):
        os.utime(path, (1e9, 1e9))
    eviction.Budget(root).record(1000)
    assert len(left(root)) == 9


def test_entries_are_listed_only_when_the_total_asks_for_it(root, monkeypatch):
    store(root, range(5))
    budget, listings, folders = eviction.Budget(root), [], contents.folders
    budget.record(1000)
    monkeypatch.setattr(contents, "folders", lambda *where: listings.append(1) or folders(*where))
    for number in range(5, 10):
        store(root, [number])
        budget.record(1000)
    assert not listings
    store(root, [10])
    budget.record(1000)
    assert left(root) == list(range(2, 11))


@pytest.mark.parametrize("total", ["", "[1]", '{"bytes": 0, "counted": 1000}'])
def test_a_damaged_or_old_total_is_counted_again(root, total):
    store(root, range(12))
    write(root / ".jobs/total.json", total)
    eviction.Budget(root).record(1)
    assert left(root) == list(range(3, 12))


def test_another_process_keeps_its_entries_until_it_is_killed(root, capsys):
    store(root, range(14))
    command = [sys.executable, "-c", HOLDER, root, root / BACKBONE, key(0), key(1)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as holder:
        assert holder.stdout.readline().strip() == b"claimed"
        aged(next(root.glob(".jobs/*.claim")), 10**6)  # As if it had been suspended.
        eviction.Budget(root).record(1000)
        assert left(root) == [0, 1, *range(7, 14)]
        listing = pclp(capsys, "cache", "--clear")
        assert (left(root), listing["in_use"]["files"], listing["cleared"]["files"]) == ([0, 1], 2, 7)
        holder.send_signal(signal.SIGKILL)
    assert pclp(capsys, "cache", "--clear")["cleared"]["files"] == 2
    assert (list(root.glob("features-1/*")), list(root.glob(".jobs/*-*"))) == ([], [])


def test_a_claim_that_comes_during_an_eviction_holds(root, monkeypatch):
    store(root, range(6))
    late, entries = [], contents.entries
    monkeypatch.setattr(contents, "entries", lambda *where: late.append(claimed(root, [0, 4])) or entries(*where))
    eviction.clear(root)
    assert left(root) == [0, 4]


def test_a_copy_for_a_worker_does_not_end_the_claim(root):
    store(root, range(2))
    claim = claimed(root, [0])
    pickle.loads(pickle.dumps(claim)).add([key(1)])
    assert eviction.clear(root).files == 0
    del claim
    assert eviction.clear(root).files == 2


@pytest.mark.parametrize("case", ["no locks", "another host"])
def test_where_locks_say_nothing_a_claim_stands_while_it_is_renewed(root, monkeypatch, case):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    store(root, range(3))
    with monkeypatch.context() as patch:
        patch.setattr(claims, "_RENEWAL_SECONDS", 0.01)
        if case == "no locks":
            monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
        else:
            patch.setattr(claims, "_HOST", "0" * 8)
        claim = claimed(root, [1])
        file = aged(next(root.glob(".jobs/*.claim")), 7200)
        deadline = time.monotonic() + 30
        while file.stat().st_mtime < time.time() - 60 and time.monotonic() < deadline:
            time.sleep(0.01)
    content = file.read_text()
    claim.close()
    killed = write(file.with_name(f"{file.name[:9]}{'0' * 32}.claim"), content)
    assert time.monotonic() < deadline
    eviction.clear(root)
    assert left(root) == [1]
    aged(killed, 7200)
    eviction.clear(root)
    assert left(root) == []


def test_only_the_scratch_files_of_killed_jobs_are_swept(root):
    dead = aged(write(root / BACKBONE / "00" / f".0123abcd.partial.{key(0)}", "half"), 1)
    writer = claimed(root, [0])
    live = write(dead.with_name(f".4567abcd.partial.{key(0)}"), "half")
    eviction.sweep(root, root / BACKBONE)
    eviction.clear(root)
    assert (dead.exists(), live.exists()) == (False, True)
    writer.close()
    eviction.clear(root)
    assert not live.exists()


def test_clearing_deletes_only_what_is_ours_and_can_be_computed_again(root, tmp_path, capsys):
    ours = [*store(root, [0]), write(root / "checked" / ("d" * 64), "")]
    outside = tmp_path / "outside"
    names = [
        "thesis.txt",
        f"{BACKBONE}/00/notes.txt",
        f"features-1/mine/00/{key(3)}",
        f"features-2/tiny-{'a' * 24}-squash16/00/{key(3)}",
        "compiled/main.o",
        f"checked/{'e' * 64}",
        ".jobs/mine.claim",
        "data/voc2012/a.jpg",
        f"predictions/{'f' * 64}",
        "scenes/labels.csv",
    ]
    others = [write(root / name, "mine") for name in names] + store(outside, [1])
    others += [write(outside / ("b" * 24) / "00" / name, "mine") for name in (key(0), f".0123abcd.partial.{key(0)}")]
    links = {
        "texts-1": outside,
        f"{BACKBONE}0": outside / BACKBONE,
        f"{BACKBONE}/01": outside / BACKBONE / "01",
        f"{BACKBONE}/00/{key(6)}": root / "thesis.txt",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    eviction.sweep(root, root / "texts-1" / ("b" * 24))
    listing = pclp(capsys, "cache", "--clear")
    assert [path for path in ours + others if path.exists()] == others
    assert all((root / name).is_symlink() for name in links)
    kept = {name: each["files"] for name, each in listing["never_dropped"].items()}
    assert (kept, listing["cleared"]["files"]) == ({"data": 1, "predictions": 1, "scenes": 1}, 2)


def test_a_read_only_cache_is_listed_and_says_that_it_cannot_be_cleared(root, capsys, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    store(root, range(12))
    with monkeypatch.context() as patch:
        for name in ("open", "utime", "unlink", "mkdir", "rmdir", "replace"):
            patch.setattr(os, name, refuse)
        claimed(root, [0])
        eviction.Budget(root).record(1000)
        assert contents.touch(root / BACKBONE / "00" / key(0))
        assert pclp(capsys, "cache")["entries"]["features"]["files"] == 12
        assert "read-only" in pclp(capsys, "cache", "--clear", status=2)


def test_the_listing_gives_sizes_and_needs_no_jax(root, monkeypatch):
    monkeypatch.delenv("PCLP_CACHE_GB")
    store(root, [0])[0].write_bytes(bytes(1_500_000))
    code = "import sys; from pclp_jax import main; main.main(['cache']); assert 'jax' not in sys.modules"
    listing = json.loads(finish(spawn("-c", code)))
    assert (Path(listing["folder"]), listing["bound_gb"], listing["used_gb"]) == (root, 20, 0.0015)
    assert listing["entries"]["features"] == {"files": 1, "gb": 0.0015}


@pytest.mark.parametrize("value", ["20GB", "-1", "nan", "inf", "1,5"])
@pytest.mark.parametrize("command", ["cache", "keys"])
def test_a_mistaken_bound_is_refused(command, value, capsys, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE_GB", value)
    assert f"PCLP_CACHE_GB is '{value}'" in pclp(capsys, command, status=2)


def test_a_compiled_program_that_is_read_stays_and_one_that_is_added_makes_room(root):
    code = """
import sys, jax
from pclp_jax import runtime
runtime.prepare()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for name in sys.argv[1:]:
    jax.jit(getattr(jax.lax, name))(1.0)
"""
    finish(spawn("-c", code, "sin", "cos", PCLP_CACHE_GB="1"))
    for program in root.glob("compiled/*"):
        aged(program, 1000)
    finish(spawn("-c", code, "sin", "exp", PCLP_CACHE_GB="0"))
    assert sorted(path.name.partition("-")[0] for path in root.glob("compiled/*-cache")) == ["jit_exp", "jit_sin"]
