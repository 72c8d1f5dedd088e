"""What lets PCLP's predictor pass its guide: the start as a copy of it, the quarters, and the mosaics."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

from pclp_jax import config, config_files, pipeline
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.data.sources import Pixels
from pclp_jax.methods.adversarial import direct_start, predictor
from pclp_jax.methods.closed_form import patches
from pclp_jax.methods.rule import BatchOutputs
from tests import tiny_backbones
from tests.support import NAN, divide, flags, pclp


@pytest.fixture
def small(scenes, tiny_weights):
    return {
        "data": {"path": scenes, "labeled_fraction": 0.5},
        "backbone": {"name": "tiny", "weights": tiny_weights, "image_size": 32},
        "pclp": {"guide_size": 0, "width": 2, "head_width": 16},
    }


def trained(name, *changes):
    chosen = config_files.load(name)
    for each in changes:
        chosen = config.updated(chosen, each)
    settings = config.resolve(chosen)
    dataset = divide(pipeline.read(settings.data), settings)
    return pipeline.train(settings, dataset, pipeline.open_sources(settings, dataset))


@pytest.mark.parametrize("loss", ["bce", "asl"])
def test_the_start_is_an_exact_copy_of_the_guide(loss, small):
    guide = trained("voc", small, {"method": "pclp_direct"})
    assert np.any(guide.fit.variables["params"]["head"]["patch_kernel"])
    untrained = {"pclp": {"epochs": 0, "loss": loss, "quarters": False}, "train.epochs": 0, "prior": "none", "alpha": 9}
    logits = trained("voc", small, untrained).scores
    np.testing.assert_allclose(expit(logits if loss == "bce" else 2 * logits - 2.85), guide.probabilities, atol=5e-3)


def test_the_recipe_runs_on_pixels_and_scores_each_stage(small, scenes, tmp_path, capsys):
    results = pclp(capsys, "--config=voc", *flags(small), f"--workdir={tmp_path}/run")
    guide = pclp(capsys, "--config=voc", *flags(small), "--config.method=pclp_direct", f"--workdir={tmp_path}/guide")
    stages = results["stages"]
    assert list(stages) == ["guide", "start", "adversarial", "predictor"]
    assert stages["guide"] == pytest.approx(guide["test"]["mAP"], abs=0.01)
    assert stages["start"] == pytest.approx(stages["guide"], abs=0.3)
    assert stages["predictor"] == results["test"]["mAP"] != stages["adversarial"]
    assert json.loads((tmp_path / "run/model/model.json").read_text())["network"]["head"] == "patch_linear"
    scores = pclp(capsys, "evaluate", f"--model={tmp_path}/run", f"--input={scenes}")
    assert scores["mAP"] == pytest.approx(results["test"]["mAP"], abs=0.01)


def test_names_guide_a_run_with_no_labels(small, tmp_path, monkeypatch):
    tiny = {"name": str(tiny_backbones.write_siglip(tmp_path / "siglip")), "second": "", "image_size": 32}
    load = config_files.load
    monkeypatch.setattr(
        config_files, "load", lambda name: config.updated(load(name), {"backbone": tiny} if "tagger" in name else {})
    )
    unlabeled = {"data": {"path": small["data"]["path"], "labeled_fraction": 0}}
    tagger, student = trained("tagger", unlabeled), trained("voc:names", small, unlabeled, {"train.epochs": 0})
    np.testing.assert_allclose(student.guides.probabilities("tagger"), tagger.probabilities, atol=1e-5)
    assert student.model.withheld == tagger.model.withheld
    assert np.mean([np.corrcoef(*pair)[0, 1] for pair in zip(student.scores.T, tagger.scores.T, strict=True)]) > 0.3


def test_a_guides_probabilities_become_as_many_tags_as_they_add_up_to():
    probabilities = np.array([[0.4, 0.01], [0.45, 0.03], [0.7, 0.02], [0.3, 0.0]])
    assert direct_start.likeliest_tags(probabilities).T.tolist() == [[0, 1, 1, 0], [0, 1, 0, 0]]


def test_quarters_are_read_row_by_row_at_full_size(tmp_path):
    for number in range(2):
        shades = np.array([[0, 50], [100, 150]], np.uint8) + number
        Image.fromarray(np.kron(shades, np.ones((30, 50), np.uint8))).save(tmp_path / f"{number}.png")
    quarters = Pixels(PictureFiles(sorted(tmp_path.iterdir())), 16).quarters.plain(np.arange(8))
    assert quarters.shape == (8, 16, 16, 3)
    assert quarters[:, 8, 8, 0].tolist() == [0, 50, 100, 150, 1, 51, 101, 151]
    assert predictor.with_quarters(np.array([[1.0]]), np.array([[[0.0], [6], [1], [1]]])).tolist() == [[3]]


def test_the_quarters_reach_the_soft_labels(small):
    untrained = {"pclp.epochs": 0, "train.epochs": 0, "pclp.targets": "plain"}
    run = trained("voc", small, untrained)
    rows = run.guides.dataset.train
    pictures = [Image.open(rows.inputs.paths[row]).convert("RGB") for row in np.flatnonzero(~rows.labeled)]
    boxes = [(left, top, left + 32, top + 32) for top in (0, 32) for left in (0, 32)]
    parts = np.array([run.model.scores([picture.crop(box) for picture in pictures]) for box in boxes])
    wanted = expit((run.model.scores(pictures) + parts.max(axis=0) + parts.mean(axis=0)) / 3)
    np.testing.assert_allclose(run.loop.remember("pseudo_labels", None)["targets"][~rows.labeled], wanted, atol=1e-3)


def test_a_mosaic_has_four_pictures_at_half_size_and_all_their_labels():
    pictures = np.arange(4.0)[None, :, None, None, None] * np.ones((1, 4, 4, 4, 3))
    assert predictor.mosaic(pictures)[0, ..., 0].tolist() == [[0, 0, 1, 1]] * 2 + [[2, 2, 3, 3]] * 2

    labels, soft = jnp.array([[1, 0], [NAN, NAN], [0, 1]]), jnp.array([[0.0, 0.9], [0.2, 0.25], [0, 0]])
    plain = BatchOutputs(jnp.arange(3), labels, {"logits": jnp.zeros((3, 2))}, {})
    mosaics = {"mosaic_logits": jnp.array([[2.0, 2.0]]), "tiles": jnp.array([[0, 1, 1, 0]])}
    rule, memory = predictor.Predictor("bce", 0), {"targets": soft, "alpha": 0.5}
    added = rule.loss(plain._replace(strong=plain.strong | mosaics), memory).value - rule.loss(plain, memory).value
    assert added == pytest.approx(0.5 * (0.126928 + 0.25 * 0.126928 + 0.75 * 2.126928), abs=1e-5)


def test_patches_that_are_zero_pass_a_finite_gradient():
    for root in (True, False):
        gradient = jax.grad(lambda x, root=root: patches.regions(x, root, 1).sum())(jnp.array([[[0.0, 4.0]]]))
        assert gradient[0, 0].tolist() == pytest.approx([0, 0.25] if root else [1, 1], abs=1e-4)
