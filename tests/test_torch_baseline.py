"""The PyTorch side of the throughput benchmark does the same work: from our weights and batch, it has our gradients."""

import dataclasses
import importlib
import re

import jax
import numpy as np
import optax
import pytest
from flax import traverse_util

from benchmarks import jax_steps
from pclp_jax.diagnostics import synthetic

pytestmark = pytest.mark.needs("torch")

KEY = jax.random.key(5)
LEAVES = {"kernel": "weight", "scale": "weight", "u": "weight_u", "mean": "running_mean", "var": "running_var"}


@pytest.fixture(scope="module")
def baseline():
    """Imported late, as PyTorch takes seconds."""
    return importlib.import_module("benchmarks.torch_steps")


@pytest.fixture(scope="module")
def settings():
    """The timed recipe, small, with an adversary that is strong enough to show in the encoder's gradient."""
    timed = jax_steps.voc(32).replace(backbone={"name": "resnet18"}, train={"precision": "float32"})
    return timed.with_method(dataclasses.replace(timed.pclp, width=4, head_width=16, weight=2.0))


def as_torch(variables, module, backbone):
    """Our arrays under PyTorch's names and in its shapes. The names of the two sides follow each other."""
    found, state = {}, module.state_dict()
    for (_, *path), array in traverse_util.flatten_dict(variables).items():
        if path[0] == "trunk":
            name = "trunk." + backbone.architecture.locate(tuple(path[1:]), ()).name
        else:
            modules = [re.sub(r"block(\d)(a|b)?", r"block.\1.\2", part).rstrip(".") for part in path[:-1]]
            name = ".".join([part for part in modules if part not in ("head", "g")] + [LEAVES.get(path[-1], path[-1])])
        name = f"{name}_orig" if f"{name}_orig" in state else name
        if path[-1] == "kernel":
            array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
        if name in state:  # The prior's h, and a scale that the scaling "root" does not read, are ours alone.
            found[name] = np.asarray(array).reshape(state[name].shape)
    return found


def load(module, variables, backbone):
    import torch

    arrays = as_torch(variables, module, backbone)
    assert arrays.keys() >= dict(module.named_parameters()).keys()
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, strict=False)


def unsettled(variables):
    """Moves all that starts at 0 or 1, so that it matters. G's noise stays off, since its draws cannot be shared."""
    rng = np.random.default_rng(0)

    def moved(path, leaf):
        name = jax.tree_util.keystr(path)
        is_kept = np.ptp(leaf) > 0 or "noise" in name or "['h']" in name
        return (
            leaf if is_kept else np.float32(leaf + rng.uniform(0.005, 0.3 if "gate" in name else 0.02, np.shape(leaf)))
        )

    return jax.tree.map_with_path(moved, jax.device_get(variables))


def gradients(learner):
    """After one step, Adam's first moment is the gradient times 1 - beta1. Groups hold masks in each other's places."""
    found = {}
    for _, moments in optax.tree.get_all_with_path(learner.opt_state, "mu"):
        leaves = traverse_util.flatten_dict(moments)
        found |= {path: np.asarray(leaf) for path, leaf in leaves.items() if not isinstance(leaf, optax.MaskedNode)}
    return traverse_util.unflatten_dict(found)


def assert_same_gradients(module, ours, beta1, backbone):
    ours = as_torch({"params": ours}, module, backbone)
    theirs = {name: each.grad.cpu().numpy() for name, each in module.named_parameters() if "noise" not in name}
    largest = max(np.abs(each).max() for each in theirs.values())
    assert largest > 1e-3
    for name, gradient in theirs.items():
        tolerance = 2e-3 * np.abs(gradient).max() + 1e-5 * largest
        np.testing.assert_allclose(ours[name] / (1 - beta1), gradient, atol=tolerance, err_msg=name)


def with_draws(step, shape):
    """Gives PyTorch the draws that our step makes from `KEY`."""
    import torch

    _, real_key, fake_key = jax.random.split(KEY, 3)
    noise, eps = (np.array(jax.random.normal(key, shape)) for key in (real_key, jax.random.split(fake_key)[0]))
    step.encoder_noise = lambda: torch.tensor(noise, device=step.weak.device)
    step.prior_noise = lambda: torch.tensor(eps, device=step.weak.device)
    return step


def test_the_adversarial_step(baseline, settings):
    case, backbone = synthetic.adversarial(settings), settings.backbone.backbone()
    learners = {"encoder": case.state.learner, **case.state.memory}
    learners = {name: each._replace(variables=unsettled(each.variables)) for name, each in learners.items()}
    encoder, generator, critic = (learners[name].variables for name in ("encoder", "generator", "critic"))
    before = case.state._replace(learner=learners.pop("encoder"), memory=learners)
    after, losses = jax.jit(case.step)(before, case.batch, KEY)

    step = with_draws(baseline.Adversarial(settings, case.batch), (len(case.batch.rows), 32))
    load(step.encoder, encoder, backbone)
    load(step.generator, {**generator, "params": generator["params"]["generator"]}, backbone)
    load(step.prior, {"params": generator["params"]["prior"]}, backbone)
    load(step.discriminator, critic, backbone)

    assert step.lean() == pytest.approx({name: float(losses[name]) for name in ("loss", "critic_loss")}, rel=1e-4)
    of_generator = gradients(after.memory["generator"])
    assert_same_gradients(step.encoder, gradients(after.learner), 0.9, backbone)
    assert_same_gradients(step.generator, of_generator["generator"], 0.5, backbone)
    assert_same_gradients(step.prior, of_generator["prior"], 0.5, backbone)
    assert_same_gradients(step.discriminator, gradients(after.memory["critic"]), 0.5, backbone)


def test_the_authors_schedule_has_the_same_gradients_as_ours(baseline, settings):
    """It differs by design in what extra passes and updates change: batch statistics, power iterations and weights."""
    import torch

    torch.manual_seed(0)
    batch = synthetic.adversarial(settings).batch
    step = with_draws(baseline.Adversarial(settings, batch), (len(batch.rows), 32))
    for _ in range(5):  # The spectral norms settle, and are then held.
        step.discriminator(step.generator(step.prior_noise()), step.prior_noise())
    modules = [step.encoder, torch.nn.ModuleList([step.generator, step.prior]), step.discriminator]
    taken = {}
    for number, (module, optimizer) in enumerate(zip(modules, step.optimizers, strict=True)):
        used = [each for name, each in module.eval().named_parameters() if "noise" not in name]
        optimizer.step = lambda n=number, used=used: taken.update({n: torch.cat([p.grad.flatten() for p in used])})

    losses, wanted = step.lean(), dict(taken)
    assert step.released() == pytest.approx(losses, rel=1e-4)
    for number, gradient in wanted.items():
        assert (taken[number] - gradient).norm() < 1e-3 * gradient.norm()


def test_the_predictors_step(baseline, settings):
    case, backbone = synthetic.predictor(settings, rows=(2, 6)), settings.backbone.backbone()
    variables, targets = unsettled(case.state.learner.variables), np.random.default_rng(0).random((8, 20), np.float32)
    before = case.state._replace(
        learner=case.state.learner._replace(variables=variables), memory={**case.state.memory, "targets": targets}
    )
    after, losses = jax.jit(case.step)(before, case.batch, KEY)

    step = baseline.Predictor(settings, case.batch, targets)
    load(step.network, variables, backbone)
    assert step.step()["loss"] == pytest.approx(float(losses["loss"]), rel=1e-4)
    assert_same_gradients(step.network, gradients(after.learner), 0.9, backbone)
