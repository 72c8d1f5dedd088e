"""The form of a module is an argument, so that a CPU can trace the plain one."""

import jax
import numpy as np
import pytest

from pclp_jax.backbones import catalog
from pclp_jax.backbones.architecture import ModuleOptions
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.families import resnet, siglip, vit
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.encoders.trainable import TrainableEncoder
from pclp_jax.ops import backend
from tests.support import assert_trees_close

SIZES = {"width": 16, "depth": 2, "heads": 2, "hidden": 24, "patch": 8, "grid": 4}
ARCHITECTURES = [resnet.ResNetConfig((1, 1), (32, 32), (1, 2)), vit.ViTConfig(**SIZES), siglip.SiglipConfig(**SIZES)]
# The CPU's convolution and pooling have gradients of their own, and its attention loops over the heads.
CPU_ONLY = ("custom_vjp", "scan")


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=lambda architecture: architecture.family)
def test_the_plain_form_gives_the_same_features_with_none_of_the_cpus_rewrites(architecture):
    backbone, rng = Backbone("small", architecture), np.random.default_rng(0)
    pixels, variables = rng.integers(256, size=(2, 32, 32, 3)), backbone.random_variables(rng, 32)

    def run(form):
        module = backbone.module(ModuleOptions(form=form))
        forward = jax.jit(lambda variables: module.apply(variables, pixels, False))
        program = str(forward.trace(variables).jaxpr)
        return forward(variables), [name for name in CPU_ONLY if name in program]

    (plain, in_plain), (cpu, in_cpu) = run("plain"), run("cpu")
    assert in_cpu
    assert not in_plain
    assert_trees_close(plain, cpu, atol=1e-5, rtol=1e-5)


def test_a_module_takes_the_backends_form_by_default():
    options = catalog.lookup("tiny").module().options
    assert (options.form == "cpu") == backend.on_cpu()


@pytest.mark.parametrize(("on_cpu", "dtype"), [(True, "float32"), (False, "bfloat16")])
def test_the_automatic_precision_follows_the_backend(on_cpu, dtype, monkeypatch):
    monkeypatch.setattr(backend, "on_cpu", lambda: on_cpu)
    assert TrainableEncoder.from_settings(BackboneSettings(name="tiny")).trunk("auto").dtype == dtype
