"""Today's pickles, which name only stable paths, and the migration of those that each release wrote."""

import copy
import dataclasses
import gzip
import pickle
import pickletools
import shutil
import sys
from pathlib import Path
from typing import Any

import flax.linen as nn
import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import pclp_jax
from examples import own_backbone, own_method
from pclp_jax.errors import UserError
from pclp_jax.methods import HEADS, METHODS
from pclp_jax.nets.heads import Head
from pclp_jax.nets.network import Network
from pclp_jax.store.migrations import pickles as migration
from pclp_jax.store.migrations.workdirs import upgrade_checkpoint
from tests.released import make_runs, pickles
from tests.support import QUICK, assert_trees_close, pclp, write

RELEASED = Path(__file__).parents[1] / "released"
FIRST = RELEASED / "format1/estimator.pickle"
STABLE = {"pclp_jax.model", "pclp_jax.estimator"}


def inner_paths(content):
    """The modules of the library, of JAX and of Flax that a pickle names, apart from the stable ones."""
    texts = {argument for _, argument, _ in pickletools.genops(content) if isinstance(argument, str)}
    return {text.split()[0] for text in texts if text.startswith(("pclp_jax.", "jax.", "flax."))} - STABLE


def copies(thing, folder):
    content = pickle.dumps(thing)
    assert inner_paths(content) == set()
    joblib.dump(thing, folder / "copy.joblib", compress=1)
    return pickle.loads(content), joblib.load(folder / "copy.joblib"), copy.deepcopy(thing), copy.copy(thing)


def assert_round_trips(estimator, x, folder):
    model, probabilities = estimator.model_, estimator.predict_proba(x)
    for again in copies(estimator, folder):
        np.testing.assert_array_equal(again.predict_proba(x), probabilities)
        np.testing.assert_array_equal(again.predict(x), estimator.predict(x))
        assert clone(again).get_params() == estimator.get_params()
        assert again.model_.inputs == model.inputs
        assert_trees_close(again.model_.seen.arrays(), model.seen.arrays())
        assert_trees_close(again.model_.prior.arrays(), model.prior.arrays())
        assert_trees_close(again.model_.precision_curves, model.precision_curves)


@pytest.fixture(scope="module")
def rows(table):
    return table.train.inputs.matrix[:120], table.train.labels[:120]


@pytest.fixture(scope="module")
def fitted(rows):
    return pclp_jax.MultiLabelClassifier(settings={"rules": "0 implies 1"}).fit(*rows)


def test_an_estimator_of_a_table_keeps_its_thresholds_rules_and_records(fitted, rows, tmp_path):
    estimator = copy.copy(fitted)
    estimator.thresholds_ = np.array([0.999, 0.001, 0.8, 0.2])
    assert_round_trips(estimator, rows[0], tmp_path)
    strict = fitted.model_.at_precision(0.8)
    for model in copies(strict, tmp_path):
        np.testing.assert_array_equal(model.thresholds, strict.thresholds)
        np.testing.assert_array_equal(model.at_precision(0.6).thresholds, strict.at_precision(0.6).thresholds)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_serves(fitted, rows, protocol):
    again = pickle.loads(pickle.dumps(fitted, protocol))
    np.testing.assert_array_equal(again.predict(rows[0]), fitted.predict(rows[0]))


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("ridge", make_runs.TINY),
        ("bce", make_runs.TINY | {"backbone.frozen": False, "train": {"warmup_epochs": 0, "epochs": 0, "folds": 0}}),
        ("tagger", make_runs.SIGLIP | {"backbone.second": "siglip"}),
        ("ridge", {"backbone.name": f"{__name__}:alias", "backbone.image_size": 16}),
    ],
    ids=["frozen", "trained", "tagger", "own_backbone"],
)
def test_an_estimator_of_pictures_needs_no_file_of_weights(method, settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths, labels = make_runs.write_pictures()
    make_runs.write_siglip()
    estimator = pclp_jax.MultiLabelClassifier(method, settings=settings, classes=["red", "green"]).fit(paths, labels)
    make_runs.remove("siglip", "tiny.safetensors")
    assert_round_trips(estimator, paths[:4], tmp_path)


alias = own_backbone.small_net  # The model knows the function by a name that is not its own.


def double(x):
    return 2 * x


class Activated(Head):
    activation: Any = nn.relu

    @nn.compact
    def __call__(self, x, train):
        return {"logits": self.activation(self.linear(x.vector))}


class OwnNetwork(Network):
    pass


def test_an_own_method_and_its_head_need_no_permission(rows, tmp_path):
    estimator = pclp_jax.MultiLabelClassifier(own_method.Confident(0.8, 8), settings=QUICK).fit(*rows)
    assert_round_trips(estimator, rows[0], tmp_path)


def test_what_a_folder_cannot_hold_is_still_pickled(rows, tmp_path):
    linear = pclp_jax.MultiLabelClassifier("ridge").fit(*rows).model_

    def with_network(kind, activation):
        return dataclasses.replace(linear, network=kind(Activated(4, activation), linear.network.scaling))

    model = with_network(Network, double)
    with pytest.raises(UserError, match="cannot be saved: activation"):
        model.save(tmp_path / "model")
    subclassed = pickle.loads(pickle.dumps(with_network(OwnNetwork, double)))
    assert type(subclassed.network) is OwnNetwork
    for again in (*copies(model, tmp_path), subclassed, copy.deepcopy(with_network(Network, lambda x: x + x))):
        np.testing.assert_allclose(again.scores(rows[0]), 2 * linear.scores(rows[0]), atol=1e-5)


def test_the_librarys_methods_and_folds_are_pickled_by_stable_names(tmp_path):
    for method in (*(kind() for kind in METHODS.values()), METHODS["cap"](0.9), METHODS["cap"]):
        estimator = pclp_jax.MultiLabelClassifier(method, settings={"method": method})
        for again in copies(GridSearchCV(estimator, {}, cv=pclp_jax.LabeledKFold(3)), tmp_path):
            assert again.estimator.method == again.estimator.settings["method"] == method
            assert again.cv.n_splits == 3
        assert estimator.method is estimator.settings["method"] is method


def test_a_pickle_of_a_newer_format_is_refused(fitted, monkeypatch):
    content = pickle.dumps(fitted)
    monkeypatch.setattr("pclp_jax.store.model_files.FORMAT", 1)
    with pytest.raises(UserError, match="Upgrade"):
        pickle.loads(content)


def migrated(path, capsys):
    before, target = path.read_bytes(), path.with_name(f"new_{path.name}")
    assert pclp(capsys, "migrate", f"--input={path}", f"--output={target}") == {"output": str(target)}
    assert path.read_bytes() == before
    return target


def opened(path):
    if path.suffix == ".joblib":
        return joblib.load(path)
    assert inner_paths(path.read_bytes()) == set()
    return pickle.loads(path.read_bytes())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_every_released_pickle_predicts_what_it_did(tmp_path, capsys):
    finders, found = list(sys.meta_path), list(pickles.fitted(tmp_path))
    assert len(found) == 32
    for path, x, expected in found:
        target = migrated(path, capsys)
        assert target.read_bytes()[0] == path.read_bytes()[0], "The compression is kept."
        thing, tolerance = opened(target), 5e-3 if isinstance(x, list) else 1e-4
        np.testing.assert_allclose(thing.predict_proba(x), expected, atol=tolerance, err_msg=str(path))
        np.testing.assert_array_equal(thing.predict(x), pickles.decisions(path), err_msg=str(path))
    assert sys.meta_path == finders
    assert "pclp_jax.model_files" not in sys.modules
    assert opened(tmp_path / "format2/new_instance_estimator.pickle").method == METHODS["cap"](0.9)

    x = next(x for path, x, _ in found if path.stem == "frame_estimator")
    model = opened(tmp_path / "format2/new_frame_estimator.pickle").model_
    assert model.predict_proba(x, known=[[np.nan, np.nan, 1, np.nan]] * 8)[:, 3].min() > 0.8
    assert model.predict_proba(x, known=[[1, np.nan, np.nan, np.nan]] * 8)[:, 1].max() == 0
    model.save(tmp_path / "saved")
    np.testing.assert_array_equal(pclp_jax.load(tmp_path / "saved").predict_proba(x), model.predict_proba(x))


def test_a_pickled_estimator_opens(table, tmp_path, capsys):
    estimator = opened(migrated(Path(shutil.copy(FIRST, tmp_path)), capsys))
    expected, x = np.load(RELEASED / "format1/estimator.npy"), table.test.inputs.matrix[:8]
    np.testing.assert_allclose(estimator.predict_proba(x), expected, atol=1e-4)
    assert estimator.predict(x).tolist() == (expected > estimator.thresholds_).tolist()


def test_an_unfitted_estimator_is_whole_with_or_without_the_migration(tmp_path, capsys):
    for path, parameters in pickles.unfitted(tmp_path):
        for each in (path, migrated(path, capsys)):
            assert clone(opened(each)).get_params() == {"classes": None, "backbone": None} | parameters


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_an_old_model_names_the_command_that_converts_it(tmp_path):
    for path, _, _ in pickles.fitted(tmp_path):
        if path.stem != "instance_estimator":  # It names its method's old module before any code of ours runs.
            with pytest.raises(UserError, match="pclp migrate"):
                joblib.load(path)


def test_the_tables_cover_each_released_method_and_head():
    methods, heads = (
        [key for keys in paths.values() for key in keys.values()] for paths in (migration._METHODS, migration._HEADS)
    )
    assert (len(set(methods) & METHODS.keys()), len(set(heads) & HEADS.keys())) == (28, 12)


def test_a_gzipped_file_of_several_pickles_keeps_them_all(fitted, rows, tmp_path, capsys):
    path = tmp_path / "several.gz"
    path.write_bytes(gzip.compress(FIRST.read_bytes() + pickle.dumps({"today": fitted})))
    with gzip.open(migrated(path, capsys)) as stream:
        assert pickle.load(stream).predict(rows[0]).shape == rows[1].shape
        np.testing.assert_array_equal(pickle.load(stream)["today"].predict(rows[0]), fitted.predict(rows[0]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cannot be migrated"),
        (b"file,tags\n", "cannot be migrated"),
        (FIRST.read_bytes()[:-100], "cannot be migrated"),
        (b"\x80\x02cpclp_jax.joint.rules\nRules\n)\x81.", "Rules outside a model"),
        (b"c__main__\nMine\n.", "Mine, from the script"),
        (b"cabsent\nMine\n.", "absent:Mine cannot be imported"),
    ],
    ids=["empty", "text", "cut", "inner_class", "script", "module"],
)
def test_a_file_that_cannot_be_migrated_leaves_no_output(content, message, tmp_path, capsys):
    (old := tmp_path / "old").write_bytes(content)
    assert message in pclp(capsys, "migrate", f"--input={old}", f"--output={tmp_path / 'new'}", status=2)
    assert list(tmp_path.iterdir()) == [old]


def test_no_file_is_replaced(tmp_path, capsys):
    old, other = Path(shutil.copy(FIRST, tmp_path)), write(tmp_path / "other", "mine")
    for target in (old, other):
        assert "not replaced" in pclp(capsys, "migrate", f"--input={old}", f"--output={target}", status=2)
    assert (old.read_bytes(), other.read_text()) == (FIRST.read_bytes(), "mine")
    assert "model folders" in pclp(capsys, "migrate", f"--input={tmp_path}", f"--output={tmp_path}/new", status=2)


def test_a_checkpoint_has_its_optimizer_state_renamed_and_its_memory_left_alone():
    kept = ("0-total-w", "0-total", "1-moments", "1-moments-mean", "0-params-moments_net", "2-opt_state-mu")
    renamed = {"0-moments-0-mu": "0-opt_state-0-mu", "0-moments-mu-moments": "0-opt_state-mu-moments"}
    upgraded = upgrade_checkpoint({name: name for name in (*kept, *renamed)})
    assert upgraded == {name: name for name in kept} | {new: old for old, new in renamed.items()}
