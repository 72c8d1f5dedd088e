"""PCLP's step against the equations written out plainly, and the same update however it is divided."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

from benchmarks import jax_steps
from pclp_jax import config_files, losses, pipeline, scm
from pclp_jax.data.dataset import hide_labels
from pclp_jax.learner import Learner, Recipe
from pclp_jax.methods import adversarial, start
from pclp_jax.methods.pclp import Pclp
from pclp_jax.nets import conv
from pclp_jax.training.loop import Loop
from tests.support import assert_trees_close, finish, fit, settings, spawn, table


@dataclasses.dataclass(frozen=True)
class Descent(Recipe):
    """Plain gradient descent, so that an update shows the gradient."""

    def _optimizer(self):
        return optax.sgd(25 * self.rate)  # The schedule starts at 1/25.


def small_game(**changes):
    chosen, dataset = settings(), table()
    dataset = dataclasses.replace(dataset, train=hide_labels(dataset.train, 0.3, 0))
    task = pipeline.make_task(chosen, dataset, pipeline.open_sources(chosen, dataset), Loop(chosen))
    method = Pclp(width=4, head_width=8, **{"hold": 0, "bound": 0, "weight": 0.5, **changes})
    step = dataclasses.replace(method.step(task), recipe=Descent(1.0), players_recipe=Descent(1.0))
    state = method.state(step, start.initial(task, step.game.encoder, "bce"), scm.init(task.key(0), 4), 10, task.rng(0))
    return step, state, task.joint_batches(step.game.encoder, weak=True).at(0)


@pytest.mark.parametrize(("order", "codes"), [("simultaneous", "logits"), ("alternating", "probabilities")])
def test_the_step_follows_the_gradients_of_equations_12_to_16(order, codes):
    step, state, batch = small_game(order=order, codes=codes)
    game, key = step.game, jax.random.key(1)
    new, _ = jax.jit(step)(state, batch, key)
    before, after = (
        [s.learner.variables, s.memory["generator"].variables, s.memory["critic"].variables] for s in (state, new)
    )
    keys = jax.random.split(key, 3)

    def scores(encoder, generator, critic):
        encoded, (x, _) = game.encode(encoder, before[0], batch, keys[0])
        fake, _ = game.generate(generator, before[1], len(x), keys[2])
        return (game.critic.apply(critic, x, game.draw(encoded, keys[1])), game.critic.apply(critic, *fake), encoded)

    @jax.jit
    def gradients(encoder, generator, critic):
        faced = after[2] if order == "alternating" else before[2]

        def for_encoder(params):
            real, _, encoded = scores(params, generator, faced)
            return game.supervised(encoded, batch.labels) + 0.5 * losses.encoder_loss(real)

        return [
            jax.grad(for_encoder)(encoder),
            jax.grad(lambda params: losses.generator_loss(scores(encoder, params, faced)[1]))(generator),
            jax.grad(
                lambda params: losses.discriminator_loss(
                    *scores(encoder, generator, {**before[2], "params": params})[:2]
                )
            )(critic),
        ]

    expected = gradients(*(each["params"] for each in before))
    assert all(optax.tree.norm(each) > 1e-3 for each in expected)
    moved = [optax.tree.sub(old["params"], young["params"]) for old, young in zip(before, after, strict=True)]
    assert_trees_close(moved, expected, atol=2e-5, rtol=1e-3)


def test_the_adversarial_gradient_is_held_then_ramped_and_bounded():
    assert [float(adversarial.ramp(p, 0.2)) for p in (0.1, 0.3, 0.9)] == pytest.approx([0, 0.5, 1])
    total, metrics = adversarial.blend(np.array([3.0, 0]), np.array([0, 100.0]), 1.0, 0.5)
    assert total.tolist() == pytest.approx([3, 1.5])
    assert metrics["adversarial_share"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("prior", ["scm", "factorized", "none"])
def test_each_prior(prior):
    trained, scores = fit(table(), prior=prior, **{"data.labeled_fraction": 0.3})
    assert scores["mAP"] > 90
    assert any(point.get("adversarial_share", 0) > 0.05 for point in trained.loop.curves.points) == (prior != "none")
    assert np.any(trained.fit.details.get("adjacency", 0)) == (prior == "scm")


def test_accumulated_steps_equal_one_large_one():
    variables, gradients = {"params": {"w": np.ones(2, np.float32)}}, np.array([[1, -2], [3, 1]], np.float32)
    whole, parts = Recipe(1.0), Recipe(1.0, accumulate=2)
    learner: Learner = parts.start(variables, 10**9)
    for gradient in gradients:
        learner = parts.update(learner, {"w": gradient})
    assert_trees_close(
        learner.variables,
        whole.update(whole.start(variables, 10**9), {"w": gradients.mean(axis=0)}).variables,
        atol=1e-6,
    )


def test_a_short_run_has_a_teacher_close_to_its_student():
    recipe = Recipe(0.1, ema=0.9997)
    learner = recipe.start({"params": {"w": np.zeros(1, np.float32)}}, 100)
    update = jax.jit(lambda learner: recipe.update(learner, {"w": learner.variables["params"]["w"] - 1}))
    for _ in range(100):
        learner = update(learner)
    assert learner.average["params"]["w"] == pytest.approx(1, abs=0.03)


def test_one_device_four_devices_and_pmap_give_the_same_update():
    assert finish(spawn("-m", "tests.four_devices", JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")).strip() == "same"


@pytest.mark.parametrize(("name", "classes"), [("voc", 20), ("coco", 80), ("nus", 81)])
def test_the_paper_size_steps_lower_for_cuda(name, classes, monkeypatch):
    monkeypatch.setattr(conv, "on_cpu", lambda: False)
    chosen = config_files.load(name)
    for case in (jax_steps.adversarial(chosen, classes), jax_steps.predictor(chosen, classes, (16, 48))):
        text = (
            jax.jit(case.step)
            .trace(case.state, case.batch, jax.random.key(0))
            .lower(lowering_platforms=("cuda",))
            .as_text()
        )
        assert "stablehlo.convolution" in text
        assert "x256x256x3xbf16" in text
