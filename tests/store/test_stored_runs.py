"""Caches, workdirs and answers as each release wrote them, opened by the public surface alone.

`released/make_runs.py` says what the archives hold.
"""

import contextlib
import hashlib
import pickle
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import pclp_jax
from tests.released.make_runs import labelling, unpack
from tests.support import pclp, read_csv

RELEASED = Path(__file__).parents[1] / "released"


def stored(*patterns):
    archives = [sorted(RELEASED.glob(f"format*/{pattern}.zip")) for pattern in patterns]
    assert all(archives), patterns
    paths = [path for found in archives for path in found]
    return pytest.mark.parametrize("archive", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


@pytest.fixture
def about(archive, tmp_path, monkeypatch, caplog):
    """Makes the archive the working directory, and gives its about.json."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level("INFO", "pclp_jax")
    return unpack(archive, tmp_path)


def workdirs():
    return [path.parent for path in sorted(Path().glob("run*/**/config.json"))]


def cache_files(folder="cache"):
    """The identity and bytes of each picture's entry. The identity changes even if the same bytes are written again.

    Entries of texts are left out. Their folder is named for the place and time of the weights, which unpacking changes.
    """
    paths = (path for path in Path(folder).glob("features-*/**/*") if path.is_file())
    return {path.relative_to(folder): (path.stat().st_ino, path.read_bytes()) for path in paths}


@stored("cache_*")
def test_a_run_takes_every_feature_from_the_cache_and_learns_what_it_would_afresh(about, capsys, monkeypatch):
    before, pictures, tags = cache_files(), sorted(Path("pictures").iterdir()), {}
    for cache in ("cache", "empty"):
        monkeypatch.setenv("PCLP_CACHE", str(Path(cache).resolve()))
        pclp(capsys, *about["command"], f"--workdir=run_{cache}")
        tags[cache] = pclp_jax.load(f"run_{cache}").predict(pictures)
    assert cache_files() == before
    assert len(before) == len(pictures)
    assert cache_files("empty").keys() == before.keys()
    np.testing.assert_array_equal(tags["cache"], tags["empty"])

    # An entry is the vector in float32, then the quadrants and the patches in float16, each with 4 bytes of checksum.
    # Those are compared rather than the scores, which a fit on so few labels moves for one step of rounding.
    width = pclp_jax.embed(pictures[:1], **about["embed"]).shape[1]
    for entry in before:
        paths = Path("cache", entry), Path("empty", entry)
        np.testing.assert_allclose(*(np.fromfile(path, "<f4", width) for path in paths), atol=1e-4)
        then, now = (np.fromfile(path, "<f2", offset=4 * width + 4)[:-2] for path in paths)
        with np.errstate(all="ignore"):
            assert (~np.isclose(then, now, rtol=2e-3, atol=1e-4)).sum() <= 2  # The checksum between them.


@stored("cache_*")
def test_embed_gives_the_cached_vectors(about, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE", str(Path("cache").resolve()))
    before, pictures = cache_files(), sorted(Path("pictures").iterdir())
    vectors = pclp_jax.embed(pictures, **about["embed"])
    assert cache_files() == before
    if Path("vectors.npy").exists():  # The first release had no `embed`.
        np.testing.assert_array_equal(vectors, np.load("vectors.npy"))

    # An entry is named for its picture's bytes and starts with the vector. One put in another's place is believed.
    entries = [next(Path("cache").rglob(hashlib.sha256(path.read_bytes()).hexdigest()[:32])) for path in pictures]
    np.testing.assert_array_equal(vectors, [np.fromfile(path, "<f4", vectors.shape[1]) for path in entries])
    assert (vectors[0] != vectors[1]).any()
    shutil.copy(entries[1], entries[0])
    np.testing.assert_array_equal(pclp_jax.embed(pictures[:1], **about["embed"]), vectors[1:2])


def assert_predicts_as_it_did(about, capsys):
    pclp(capsys, "predict", f"--model={about['workdir']}", f"--input={about['input']}", "--output=today.csv")
    then, now = read_csv("predictions.csv"), read_csv("today.csv")
    classes, name = about["results"]["data"]["classes"], next(iter(then[0]))
    assert [(row[name], row["labels"]) for row in now] == [(row[name], row["labels"]) for row in then]
    tables = ([[float(row[each]) for each in classes] for row in rows] for rows in (now, then))
    np.testing.assert_allclose(*tables, atol=5e-3 if about["input"] == "pictures" else 2e-4)


def commands(about):
    return about["command"], [f"--config={about['workdir']}/config.json"]


@stored("finished_*")
def test_a_finished_workdir_predicts_what_it_did(about, capsys):
    assert_predicts_as_it_did(about, capsys)


@stored("finished_cap")
@pytest.mark.parametrize("first", [0, 1], ids=["command", "config_json"])
def test_a_finished_run_is_found_and_takes_no_step_again(about, first, capsys):
    curves = Path(about["workdir"], "metrics.jsonl").read_text()
    for arguments in commands(about)[first:]:
        results = pclp(capsys, *arguments)
        assert workdirs() == [Path(about["workdir"])]
        assert results["data"]["positives"] == about["results"]["data"]["positives"]
        assert results["test"]["mAP"] == pytest.approx(about["results"]["test"]["mAP"], abs=0.01)
        assert Path(about["workdir"], "metrics.jsonl").read_text() == curves
        assert_predicts_as_it_did(about, capsys)


@stored("finished_direct")
@pytest.mark.parametrize("first", [0, 1], ids=["command", "config_json"])
def test_a_run_with_no_steps_is_found_and_refitted_in_its_folder(about, first, capsys):
    for arguments in commands(about)[first:]:
        results = pclp(capsys, *arguments)
        assert workdirs() == [Path(about["workdir"])]
        for count in ("classes", "labeled", "unlabeled", "test"):
            assert results["data"][count] == about["results"]["data"][count]
        assert results["test"]["mAP"] > about["results"]["test"]["mAP"] - 3


@stored("finished_pictures")
@pytest.mark.parametrize("first", [0, 1], ids=["command", "config_json"])
def test_a_typed_answer_is_learned_and_kept(about, first, capsys):
    workdir, before = Path(about["workdir"]), about["results"]["data"]
    typed, answered = (workdir / "label_next.csv").read_bytes(), read_csv(workdir / "label_next.csv")[0]
    assert answered["answer"] == "red;green"
    for arguments in commands(about)[first:]:
        results = pclp(capsys, *arguments)
        assert workdirs() == [workdir]
        assert results["data"]["positives"] == {name: count + 1 for name, count in before["positives"].items()}
        history = [each["labeled"] for each in results["estimate"]["history"]]
        assert history == [before["labeled"], before["labeled"] + 1]
        assert [path.read_bytes() for path in (workdir / "edited").iterdir()] == [typed]
        assert answered["file"] not in [row["file"] for row in read_csv(workdir / "label_next.csv")]


@stored("finished_texts")
def test_a_model_of_texts_takes_its_features_from_the_stored_cache(about, capsys, monkeypatch):
    def entries():
        return {path: path.stat().st_ino for path in Path("cache").glob("tokens-*/**/*") if path.is_file()}

    monkeypatch.setenv("PCLP_CACHE", str(Path("cache").resolve()))
    before = entries()
    assert len(before) >= 40
    assert pclp(capsys, *about["command"])["data"] == about["results"]["data"]
    assert entries() == before


@stored("finished_texts")
def test_a_pickle_of_the_model_format_opens_with_no_migration(about):
    estimator = pickle.loads(Path("estimator.pickle").read_bytes())
    np.testing.assert_allclose(estimator.predict_proba(np.load("rows.npy")), np.load("estimator.npy"), atol=1e-4)


@stored("comparison")
def test_a_comparison_finds_its_runs_and_gives_the_same_table(about, capsys, caplog):
    table = Path("out/table.md").read_text()
    Path("out/table.md").unlink()
    assert pclp(capsys, *about["command"])["finished"] == 6
    assert "6 of 6 runs are finished already" in caplog.text
    assert Path("out/table.md").read_text() == table


@stored("prior")
def test_a_runs_prior_has_its_graph_and_draws_what_it_did(about):
    prior = pclp_jax.load_prior("run")
    assert list(prior.classes) == about["classes"]
    np.testing.assert_allclose(prior.adjacency, about["adjacency"], atol=1e-6)
    np.testing.assert_allclose(prior.sample(8, seed=0), np.load("samples.npy"), atol=1e-4)


@stored("stopped_*")
def test_the_same_command_resumes_a_run_in_its_default_workdir(about, capsys, caplog):
    (workdir,) = workdirs()
    pclp(capsys, *about["command"])
    assert workdirs() == [workdir]
    assert f"Resuming {about['stage']} at step" in caplog.text
    assert "damaged" not in caplog.text
    probabilities = pclp_jax.load(workdir).predict_proba(np.load("rows.npy"))
    np.testing.assert_allclose(probabilities, np.load("expected.npy"), atol=2e-3)


@stored("answers")
def test_the_pages_answers_are_trained_on(about, capsys):
    before = Path("page/answers.sqlite").read_bytes()
    counts = pclp(capsys, *about["training"])["data"]
    assert counts["positives"] == {name: yes for _, name, _, yes, _ in about["shown"]["tags"]}
    assert {name: counts[name] for name in about["counts"]} == about["counts"]
    assert Path("page/answers.sqlite").read_bytes() == before


def history():
    """What the page keeps and does not show: every action and answer, the undone ones too, and the rounds."""
    queries = (
        "SELECT id, kind, time, undone FROM actions",
        "SELECT action, picture, tag, value FROM answers",
        "SELECT answers, labeled, mAP FROM rounds",
    )
    with contextlib.closing(sqlite3.connect("page/answers.sqlite")) as database:
        return [database.execute(query).fetchall() for query in queries]


@stored("answers")
def test_the_page_shows_what_it_did_and_can_still_undo(about):
    before = history()
    assert all(before)
    with labelling(about["command"]) as page:
        assert page.shown() == about["shown"]
        assert history() == before
        page.ask("undo", {"action": dict(about["shown"]["removed"])["junk"]})
        assert [tag[3:] for tag in page.shown()["tags"] if tag[1] == "junk"] == [[1, 1]]
