"""The feature pass: its cache, its devices and its processes."""

import errno
import hashlib
import os
import shutil
import socket
import threading
from pathlib import Path

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image

from pclp_jax._cache import eviction
from pclp_jax.backbones import catalog
from pclp_jax.data.pictures import PictureFiles, Pictures
from pclp_jax.encoders import cache_files, data_parallel, extractor
from pclp_jax.encoders.embedding import embed
from pclp_jax.errors import UserError
from pclp_jax.ops import backend, init
from tests import feature_job, tiny_backbones
from tests.support import assert_trees_close, finish, spawn


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two small backbones, and 21 pictures, of which the fourth is damaged and the last repeats the first."""
    folder, rng = tmp_path_factory.mktemp("features"), np.random.default_rng(0)
    tiny_backbones.write_siglip(folder / "first")
    tiny_backbones.write_siglip(folder / "second", seed=1)
    for number in range(20):
        Image.fromarray(rng.integers(256, size=(9, 12, 3), dtype=np.uint8)).save(folder / f"{number:02}.png")
    (folder / "03.png").write_text("not a picture")
    (folder / "20.png").write_bytes((folder / "00.png").read_bytes())
    return folder


@pytest.fixture(autouse=True)
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def narrow_module():
    return nn.Sequential([nn.Conv(16, (3, 3)), nn.relu, nn.Conv(16, (3, 3))])


@pytest.mark.skipif(not backend.on_cpu(), reason="only a CPU promises the same bits")
@pytest.mark.parametrize(("name", "size"), [("tiny", 40), (f"{__name__}:narrow_module", 14), ("resnet18", 44)])
def test_features_do_not_depend_on_a_pictures_place_in_its_batch(name, size):
    """Otherwise an entry that is computed again differs in its last bits, and a run does not repeat."""
    backbone, rng = catalog.lookup(name), np.random.default_rng(0)
    pixels = rng.integers(256, size=(4, size, size, 3), dtype=np.uint8)
    variables = init.variables(backbone.module(), rng, pixels, False)
    source, of_backbone = Pictures.coerce(pixels), extractor.Extractor(backbone, variables, size)
    forwards, backwards, alone = (
        list(data_parallel.map_features(source, rows, of_backbone, exact=True))
        for rows in ([0, 1, 2, 3], [3, 2, 1, 0], [2])
    )
    assert_trees_close([*forwards, forwards[2]], [*backwards[::-1], *alone])
    expected = backbone.module().apply(variables, pixels, False).vector
    np.testing.assert_allclose([each.vector[0] for each in forwards], expected, atol=1e-4 * np.abs(expected).max())


def test_filling_reports_stops_skips_and_goes_on(folder):
    source = PictureFiles([*feature_job.pictures(folder).paths, str(folder / "gone.png")])
    cache, stop, reports = feature_job.encoder(folder, second=False).cache(source), threading.Event(), []
    cache.fill([9, 8, 7], progress=lambda done, _: done == 2 and stop.set(), stop=stop)
    assert np.flatnonzero(cache.done).tolist() == [8, 9]

    cache.fill(progress=lambda *report: reports.append(report), skip_broken=True)
    assert reports == [(done, 19) for done in range(1, 20)]
    assert np.flatnonzero(~cache.done).tolist() == sorted(cache.broken) == [3, 21]
    assert cache.broken[21] == "it is missing"
    alone = embed([source.paths[9]], folder / "first", image_size=feature_job.SIZE)
    assert (cache.take([1, 9]).read([1], "vector") == alone).all()
    with pytest.raises(UserError, match=r"03\.png: it is not a picture"):
        embed(source.paths, folder / "first", image_size=feature_job.SIZE)


def test_a_file_that_appears_late_is_not_stored_under_a_made_up_key(folder, cache_root, tmp_path):
    cache = feature_job.encoder(folder, second=False).cache(PictureFiles([str(tmp_path / "late.png")]))
    (tmp_path / "late.png").write_bytes((folder / "00.png").read_bytes())
    cache.fill(skip_broken=True)
    assert (cache.broken, list(cache_root.glob("features-*/*/*/*"))) == ({0: "it is missing"}, [])


def test_what_a_killed_run_left_is_cleared(folder, cache_root):
    embed(folder / "00.png", folder / "first", image_size=feature_job.SIZE)
    (entry,) = cache_root.glob("features-*/*/*/*")
    entry.rename(entry.with_name(f".0123abcd.partial.{entry.name}"))
    embed(folder / "00.png", folder / "first", image_size=feature_job.SIZE)
    assert list(entry.parent.iterdir()) == [entry]


def test_a_job_over_the_bound_keeps_its_entries_and_a_later_one_drops_the_least_used(folder, cache_root, monkeypatch):
    def stored():
        names = {entry.name for entry in cache_root.glob("features-*/*/*/*")}
        return [number for number, name in enumerate(keys) if name in names]

    paths, encoder = feature_job.pictures(folder).paths[4:20], feature_job.encoder(folder, second=False)
    keys = [hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32] for path in paths]
    encoder.source(PictureFiles(paths[:1]))
    size = next(cache_root.glob("features-*/*/*/*")).stat().st_size
    monkeypatch.setenv("PCLP_CACHE_GB", str(5 * size / 1e9))
    running = encoder.source(PictureFiles(paths[1:9]))
    assert stored() == list(range(1, 9))
    encoder.source(PictureFiles(paths[9:11]))
    assert stored() == list(range(1, 11))

    for entry in cache_root.glob("features-*/*/*/*"):
        os.utime(entry, (1e9, 1e9))
    running.cache.read([0], "patches")
    del running
    encoder.cache(PictureFiles(paths[5:6]))
    encoder.source(PictureFiles(paths[11:13]))
    assert stored() == [1, 5, 11, 12]


def test_a_picture_that_is_replaced_or_comes_late_is_claimed_too(folder, cache_root, tmp_path):
    paths = [shutil.copy(folder / "00.png", tmp_path / "replaced.png"), tmp_path / "late.png"]
    cache = feature_job.encoder(folder).cache(PictureFiles(list(map(str, paths))))
    shutil.copy(folder / "01.png", paths[0])
    shutil.copy(folder / "02.png", paths[1])
    cache.retry([1])
    cache.fill()
    assert eviction.clear(cache_root).files == 0
    del cache
    assert eviction.clear(cache_root).files == 4


def test_texts_are_under_the_bound(folder, cache_root, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE_GB", "0")
    tower = feature_job.encoder(folder, second=False).text_tower()
    tower.embed(["cat", "dog"])
    tower.embed(["dog", "bird", "cow"])
    expected = {hashlib.sha256(text).hexdigest()[:32] for text in (b"dog", b"bird", b"cow")}
    assert {entry.name for entry in cache_root.glob("texts-*/*/*/*")} == expected


def test_prediction_is_the_same_where_the_cache_cannot_be_written(folder, cache_root):
    cache_root.write_text("A file lies where the cache should be.")
    without = feature_job.logits(folder)
    cache_root.unlink()
    np.testing.assert_allclose(feature_job.logits(folder), without, atol=1e-5)
    assert len(list(cache_root.glob("features-*/*/*/*"))) == 2 * 19
    assert np.isnan(without).any(axis=1).tolist() == [row == 3 for row in range(21)]


def test_prediction_stores_nothing_and_uses_what_is_stored(folder, cache_root, monkeypatch):
    computed = feature_job.logits(folder, keep=False)
    assert list(cache_root.glob("features-*/*/*/*")) == []
    feature_job.encoder(folder).keep_features(feature_job.pictures(folder))
    next(cache_root.glob("features-*/*/*/*")).write_bytes(b"damaged")
    calls, features = [], extractor.Extractor.features
    monkeypatch.setattr(extractor.Extractor, "features", lambda *given: calls.append(1) or features(*given))
    np.testing.assert_allclose(feature_job.logits(folder, keep=False), computed, atol=1e-5)
    assert len(calls) in (2, 4)  # Both backbones, for the damaged entry's picture and any copy of it.


def test_a_picture_replaced_after_hashing_is_stored_under_its_new_bytes(folder, cache_root, tmp_path):
    red, blue = ((folder / name).read_bytes() for name in ("00.png", "01.png"))
    paths = [tmp_path / "replaced.png", tmp_path / "copy.png"]
    for path in paths:
        path.write_bytes(red)
    cache = feature_job.encoder(folder, second=False).cache(PictureFiles(list(map(str, paths))))
    paths[0].write_bytes(blue)
    cache.fill([0])
    assert [entry.name for entry in cache_root.glob("features-*/*/*/*")] == [hashlib.sha256(blue).hexdigest()[:32]]
    vectors = cache.read([0, 1], "vector")
    shutil.rmtree(cache_root)
    np.testing.assert_allclose(vectors, embed([blue, red], folder / "first", image_size=feature_job.SIZE), atol=1e-5)


def test_an_entry_of_a_deep_picture_under_its_plain_hash_is_not_used(folder, cache_root, tmp_path):
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(grey * 16).save(tmp_path / "deep.png")
    pictures = [folder / "00.png", tmp_path / "deep.png"]
    embed(pictures[0], folder / "first", image_size=feature_job.SIZE)
    (plain,) = cache_root.glob("features-*/*/*/*")
    assert plain.name == hashlib.sha256(pictures[0].read_bytes()).hexdigest()[:32]
    stale = hashlib.sha256(pictures[1].read_bytes()).hexdigest()[:32]
    (plain.parents[1] / stale[:2]).mkdir(exist_ok=True)
    shutil.copy(plain, plain.parents[1] / stale[:2] / stale)
    cache = feature_job.encoder(folder, second=False).cache(PictureFiles(list(map(str, pictures))))
    assert cache.done.tolist() == [True, False]


@pytest.mark.parametrize("fault", ["read-only", "full"])
def test_training_says_before_the_work_that_the_cache_cannot_be_written(folder, cache_root, monkeypatch, fault):
    encoder, usage = feature_job.encoder(folder), shutil.disk_usage(folder)
    if fault == "full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    else:
        cache_root.write_text("A file lies where the cache should be.")
    monkeypatch.setattr(extractor.Extractor, "features", lambda *_: pytest.fail("The work began."))
    with pytest.raises(UserError, match="PCLP_CACHE"):
        encoder.source(feature_job.pictures(folder))


def test_a_cache_that_fills_up_stops_training_clearly_and_not_prediction(folder, cache_root, monkeypatch):
    expected, write = feature_job.logits(folder), cache_files.write
    shutil.rmtree(cache_root)

    def until_full(entry, content):
        if len(list(cache_root.glob("features-*/*/*/*"))) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(entry, content)

    monkeypatch.setattr(cache_files, "write", until_full)
    np.testing.assert_allclose(feature_job.logits(folder), expected, atol=1e-5)
    with pytest.raises(UserError, match=r"No space left.*PCLP_CACHE"):
        feature_job.encoder(folder).source(feature_job.pictures(folder))


def test_two_processes_of_two_devices_share_the_work_and_match_one(folder, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    devices = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    jobs = [
        spawn("-m", "tests.feature_job", folder, coordinator, rank, PCLP_CACHE=str(tmp_path / str(rank)), **devices)
        for rank in (0, 1)
    ]
    for job in jobs:
        finish(job)
    expected = feature_job.logits(folder)
    for rank in (0, 1):
        got = np.load(folder / f"{rank}.npz")
        np.testing.assert_allclose(got["cached"], expected, atol=1e-5)
        np.testing.assert_allclose(got["uncached"], expected, atol=1e-5)
        # Half of 20 pictures, for each of two backbones. The second process has the damaged one.
        assert (len(got["devices"]), len(set(got["devices"]))) == (2 * (10 - rank), 2)
