"""The method `pclp`: that its settings reach the step, its recipes, its precision and its guides."""

import dataclasses
import json
import re

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from pclp_jax import config, config_files, losses, pclp, pipeline, scm
from pclp_jax.backbones import catalog
from pclp_jax.data.dataset import hide_labels
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.data.sources import Pixels
from pclp_jax.diagnostics import synthetic
from pclp_jax.errors import UserError
from pclp_jax.features import Features
from pclp_jax.methods import start
from pclp_jax.methods.adversarial import heads
from pclp_jax.methods.adversarial.method import Pclp
from pclp_jax.nets.network import Network, Trunk
from pclp_jax.training.loop import Loop
from pclp_jax.training.optimizer import Optimizer
from tests import support
from tests.support import assert_trees_close, fit, flags, settings, table


@dataclasses.dataclass(frozen=True)
class Descent(Optimizer):
    """Plain gradient descent, so that an update shows the gradient."""

    def _at_peak(self, beta1):
        return optax.sgd(25 * self.learning_rate)  # The schedule starts at 1/25.


def small_task(**changes):
    chosen, dataset = settings(**changes), table()
    dataset = dataclasses.replace(dataset, train=hide_labels(dataset.train, 0.3, 0))
    return pipeline.make_task(chosen, dataset, pipeline.open_sources(chosen, dataset), Loop(chosen.train, chosen.seed))


def small_game(**changes):
    task, method = small_task(), Pclp(width=4, head_width=8, **{"hold": 0, "bound": 0, "weight": 0.5, **changes})
    step = dataclasses.replace(method.step(task), optimizer=Descent(1.0), gan_optimizer=Descent(1.0))
    state = step.start(start.initial(task, step.encoder, "bce"), scm.init(task.key(0), 4), 10, task.rng(0))
    return step, state, task.joint_batches(step.encoder, weak=True).at(0)


@pytest.mark.parametrize(
    "head", [heads.AuthorsEncoder(20, 64, 12), heads.PaperEncoder(20, 64, 12), heads.RandomLinear(20)]
)
def test_the_random_heads_start_as_pytorch_s_linear_layers_do(head):
    """Those are uniform between -1 and 1, over the root of the number of inputs."""
    params = jax.jit(head.init, static_argnums=2)(jax.random.key(0), Features(np.ones((2, 128))), False)["params"]
    kernels = [layer["kernel"] * len(layer["kernel"]) ** 0.5 for layer in params.values() if "kernel" in layer]
    assert kernels
    for kernel in kernels:
        assert np.abs(kernel).max() <= 1
        assert np.std(kernel) == pytest.approx(3**-0.5, rel=0.1)


def test_every_setting_reaches_the_pure_step(monkeypatch):
    same = {"latent": 3, "reduction": "mean", "consistency": 0.2, "weight": 0.3, "bound": 0.4, "hold": 0.25}
    same |= {"rows": "unlabeled", "order": "alternating", "codes": "probabilities", "learn_h": False}
    method = Pclp(loss="asl", clip=False, passes="authors", labeled_batch=5, **same)
    monkeypatch.setattr(pclp, "build", lambda *_, **options: options)
    options = method.step(small_task(**{"train.ema_ramp": False, "train.ema": 0.5})).algorithm
    del options["observe"]
    assert options == {
        **same,
        "loss": losses.asymmetric,
        "clip": None,
        "labeled_first": 5,
        "ema": 0.5,
        "ema_ramp": False,
    }


def test_the_discriminator_is_shown_the_real_rows():
    task = small_task()
    task = dataclasses.replace(
        task, source=Pixels(PictureFiles([]), 64), network=task.network.clone(trunk=Trunk(catalog.lookup("tiny")))
    )
    step = Pclp(resolution=32).step(task)
    pixels = np.broadcast_to(np.array([0, 51, 255], np.uint8), (2, 64, 64, 3))
    np.testing.assert_allclose(step._observe(pixels, {}), np.broadcast_to([-1, -0.6, 1], (2, 32, 32, 3)), atol=1e-5)
    assert Pclp().step(small_task())._observe(None, {"scaled": np.full((1, 4), 0.5)}).tolist() == [[1, 1, 1, 1]]


@pytest.mark.parametrize("prior", ["scm", "factorized", "none"])
def test_each_prior(prior):
    trained, scores = fit(table(), prior=prior, **{"data.labeled_fraction": 0.3})
    assert scores["mAP"] > 90
    assert any(point.get("adversarial_share", 0) > 0.05 for point in trained.loop.metrics_log.points) == (
        prior != "none"
    )
    assert np.any(trained.fit.details.get("adjacency", 0)) == (prior == "scm")


@pytest.mark.parametrize(("prior", "links"), [("none", True), ("scm", False)])
def test_the_links_have_their_own_key(prior, links):
    dataset = table()
    dataset.train.labels[:, 3] = dataset.train.labels[:, 2] = np.random.default_rng(0).random(400) < 0.5
    model = fit(dataset, method="ridge", prior=prior, links=links)[0].model
    given = model.predict_proba(dataset.test.inputs.matrix, known=np.tile([np.nan, np.nan, 1, np.nan], (200, 1)))
    assert (given[:, 3].mean() > 0.8) == links


@pytest.mark.parametrize(
    ("stored", "links"), [({"prior": "none"}, False), ({}, True), ({"prior": "none", "links": True}, True)]
)
def test_a_config_from_before_that_key_keeps_its_meaning(stored, links, tmp_path):
    path = support.write(tmp_path / "config.json", json.dumps({"format": 1, "config": stored}))
    assert config_files.load(str(path)).links == links


def test_a_run_with_no_labels_follows_another_runs_model(tmp_path):
    fit(table(), method="ridge")[0].model.save(tmp_path / "guide")
    changes = {"pclp.guide": str(tmp_path / "guide"), "pclp.epochs": 0, "data.labeled_fraction": 0}
    reordered = table()
    reordered = dataclasses.replace(
        reordered,
        classes=reordered.classes[::-1],
        test=dataclasses.replace(reordered.test, labels=reordered.test.labels[:, ::-1]),
    )
    scores = fit(reordered, **changes)[1]
    assert scores["mAP"] > 90
    assert scores["macro_f1"] > 80
    with pytest.raises(UserError, match="does not know these classes of the data: e"):
        fit(dataclasses.replace(table(), classes=tuple("abce")), **changes)


def test_labelled_rows_can_keep_the_weak_view(scenes):
    changes = {"data.path": scenes, "data.labeled_fraction": 0.2, "train.labeled_view": "weak"}
    chosen = config.resolve(config.updated(config_files.load("demo"), changes))
    dataset = support.divide(pipeline.read(chosen.data), chosen)
    task = pipeline.make_task(chosen, dataset, pipeline.open_sources(chosen, dataset), Loop(chosen.train, chosen.seed))
    batch = task.joint_batches(task.network, weak=True).at(0)
    assert (batch.strong == batch.weak).all(axis=(1, 2, 3)).tolist() == [True] * 8 + [False] * 24


@pytest.mark.parametrize("variant", ["", ":authors", ":paper"])
def test_each_recipe_runs_and_its_model_stands_alone(variant, tmp_path, capsys):
    """On a table, where it compiles in seconds. What differs on pixels is traced below."""
    path = support.write_table(tmp_path / "t.npz")
    changes = {
        "data": {"path": path, "labeled_fraction": 0.5},
        "train": {"warmup_epochs": 0, "epochs": 20, "head_rate": 0.01, "ema": 0.9, "dropout": 0},
        "pclp": {"epochs": 1, "width": 2, "head_width": 16},
    }
    run = tmp_path / "run"
    results = support.pclp(capsys, f"--config=configs/voc.py{variant}", *flags(changes), f"--workdir={run}")
    assert {path.name for path in (run / "checkpoints").iterdir()} >= {"adversarial", "predictor"}
    # Chance is 30. The paper's adversary acts on S at its full weight, with nothing to keep it from doing harm.
    assert results["test"]["mAP"] > (60 if variant == ":paper" else 85)
    scores = support.pclp(capsys, "evaluate", f"--model={run}/model", f"--input={path}")
    assert scores["mAP"] == pytest.approx(results["test"]["mAP"], abs=0.01)


@pytest.mark.parametrize("variant", ["", ":names", ":authors", ":paper"])
def test_the_three_data_sets_share_each_recipe(variant):
    voc, coco, nus = (dict(config.flatten(config_files.load(name + variant))) for name in ("voc", "coco", "nus"))
    for other in (coco, nus):
        differing = {key for key in voc if voc[key] != other[key]} - {"pclp.epochs"}
        assert differing == {"data.path", "train.epochs", "pclp.latent"}
        assert other["pclp.epochs"] == (0 if variant == ":names" else 1)


def in_plain_form(step):
    """Returns the step with its networks as a GPU would have them."""

    def plain(module):
        if isinstance(module, Network):
            return module.clone(trunk=dataclasses.replace(module.trunk, form="plain"))
        return module.clone(form="plain")

    modules = {name: value for name, value in vars(step).items() if isinstance(value, nn.Module)}
    return dataclasses.replace(step, **{name: plain(module) for name, module in modules.items()})


@pytest.mark.parametrize(("name", "classes"), [("voc", 20), ("coco:authors", 80), ("nus:paper", 81)])
def test_the_paper_size_steps_lower_for_cuda_with_no_sum_in_bfloat16(name, classes):
    for build in (synthetic.adversarial, synthetic.predictor):
        case = build(config.resolve(config.updated(config_files.load(name), {"train.precision": "bfloat16"})), classes)
        traced = jax.jit(in_plain_form(case.step)).trace(case.state, case.batch, jax.random.key(0))
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo.convolution" in text
        assert "x256x256x3xbf16" in text
        sums = re.findall(r"stablehlo\.reduce\(.*applies stablehlo\.add.*-> tensor<(.*)>", text)
        assert len(sums) > 50
        assert [shape for shape in sums if shape.endswith("bf16")] == []


def test_accumulated_steps_equal_one_large_one():
    variables, gradients = {"params": {"w": np.ones(2, np.float32)}}, np.array([[1, -2], [3, 1]], np.float32)
    whole, parts = Optimizer(1.0), Optimizer(1.0, accumulate=2)
    learner = parts.start(variables, 10**9)
    for gradient in gradients:
        learner = parts.update(learner, {"w": gradient})
    expected = whole.update(whole.start(variables, 10**9), {"w": gradients.mean(axis=0)})
    assert_trees_close(learner.variables, expected.variables, atol=1e-6)


def test_a_short_run_has_a_teacher_close_to_its_student_unless_its_decay_is_fixed():
    def teacher(optimizer):
        learner = optimizer.start({"params": {"w": np.zeros(1, np.float32)}}, 100)
        update = jax.jit(lambda learner: optimizer.update(learner, {"w": learner.variables["params"]["w"] - 1}))
        for _ in range(100):
            learner = update(learner)
        return learner.average["params"]["w"]

    assert teacher(Optimizer(0.1, ema=0.9997)) == pytest.approx(1, abs=0.03)
    assert 0.02 < teacher(Optimizer(0.1, ema=0.9997, ema_ramp=False)) < 0.035  # 1 - 0.9997 ** 100 is 0.03.


def test_adams_first_beta_can_cycle_against_the_rate():
    optimizer = Optimizer(1.0, cycle_beta1=True)
    learner = optimizer.start({"params": {"w": np.zeros(1, np.float32)}}, 10)
    for count, beta in ((0, 0.95), (1, 0.9), (2, 0.85), (6, 0.9)):
        opt_state = optimizer.update(learner._replace(count=np.int32(count)), {"w": np.ones(1, np.float32)}).opt_state
        assert opt_state.inner_states["rest"].inner_state[0].mu["w"] == pytest.approx(1 - beta, abs=1e-5)
