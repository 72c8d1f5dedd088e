"""The feature pass: its cache, its devices and its processes."""

import errno
import hashlib
import shutil
import socket
import threading

import flax.linen as nn
import numpy as np
import pytest
from PIL import Image

from pclp_jax.backbones import catalog
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.encoders import cache_files, extractor
from pclp_jax.encoders.embedding import embed
from pclp_jax.errors import UserError
from pclp_jax.ops import backend, init
from tests import feature_job, tiny_backbones
from tests.support import finish, spawn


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
    forwards, backwards = (extractor.compiled(backbone)(variables, batch) for batch in (pixels, pixels[::-1]))
    for first, second in zip(forwards[:3], backwards[:3], strict=True):
        np.testing.assert_array_equal(first, second[::-1])
    expected = backbone.module().apply(variables, pixels, False).vector
    np.testing.assert_allclose(forwards.vector, expected, atol=1e-4 * np.abs(expected).max())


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
        # Half of 20 pictures is three batches, for each of two backbones.
        assert (len(got["devices"]), len(set(got["devices"]))) == (6, 2)
