import importlib.util
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pclp_jax.errors import UserError
from pclp_jax.nets import attention, backbones, cpu_conv, drawn, sagan, spectral, weights
from pclp_jax.nets.pixels import IMAGENET_MEAN, IMAGENET_STD
from tests.support import assert_trees_close

RNG = np.random.default_rng(0)
needs_torch = pytest.mark.skipif(
    importlib.util.find_spec("torch") is None and not os.environ.get("CI"), reason="needs the torch extra"
)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def assert_same_with_gradients(fast, plain, *inputs):
    def both(function):
        def run(*inputs):
            value, pull = jax.vjp(function, *inputs)
            return value, *pull(jnp.cos(jnp.arange(value.size, dtype=float)).reshape(value.shape))

        with jax.default_matmul_precision("highest"):
            return jax.jit(run)(*inputs)

    for got, expected in zip(both(fast), both(plain), strict=True):
        np.testing.assert_allclose(got, expected, atol=3e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding"),
    [
        ((2, 7, 7, 32), 1, 2, 0),
        ((2, 40, 30, 32), 1, 1, 0),
        ((2, 7, 6, 32), 3, 1, 1),
        ((2, 22, 19, 32), 3, 1, 1),
        ((2, 21, 21, 256), 3, 1, 1),
        ((2, 21, 21, 256), 2, 1, 1),
        ((2, 21, 21, 256), 2, 1, 0),
        ((2, 9, 9, 32), 3, 2, 1),
        ((2, 44, 44, 32), 3, 2, 1),
        ((2, 44, 44, 3), 7, 2, 3),
    ],
)
def test_every_cpu_form_equals_the_plain_convolution(shape, size, stride, padding):
    forms = (lambda x, k, form=form: form(x, k, stride, padding) for form in (cpu_conv.conv, cpu_conv.plain))
    assert_same_with_gradients(*forms, normal(*shape), normal(size, size, shape[-1], max(shape[-1], 8)))


def test_a_large_batch_a_picture_at_a_time_equals_the_plain_convolution(monkeypatch):
    monkeypatch.setattr(cpu_conv, "_AT_ONCE", 1)
    x, kernel = normal(3, 24, 23, 32), normal(3, 3, 32, 32)
    looped, plain = (lambda x, k, form=form: form(x, k, 1, 1) for form in (cpu_conv.conv, cpu_conv.plain))
    assert "scan" in str(jax.make_jaxpr(looped)(x, kernel))
    assert_same_with_gradients(looped, plain, x, kernel)


@pytest.mark.parametrize("shape", [(2, 8, 6, 3), (2, 7, 9, 3)])
def test_the_cpu_max_pool_equals_the_plain_one_even_on_ties(shape):
    assert_same_with_gradients(cpu_conv.max_pool, cpu_conv.plain_max_pool, normal(*shape).round())


def test_folded_resizes_equal_the_plain_ones():
    x, kernel = normal(2, 6, 4, 5), normal(3, 3, 5, 7)
    assert_same_with_gradients(
        spectral.double_then_conv, lambda x, k: cpu_conv.plain(x.repeat(2, 1).repeat(2, 2), k, 1, 1), x, kernel
    )
    assert_same_with_gradients(
        spectral.conv_then_halve,
        lambda x, k: cpu_conv.plain(x, k, 1, 1).reshape(2, 3, 2, 2, 2, 7).mean((2, 4)),
        x,
        kernel,
    )


def test_attention_in_chunks_equals_attention_at_once():
    def plain(q, k, v):
        return jax.nn.softmax(q @ k.swapaxes(1, 2)) @ v

    assert_same_with_gradients(
        lambda *qkv: attention.attend_in_chunks(*qkv, chunk=4),
        plain,
        normal(2, 16, 3),
        normal(2, 5, 3),
        normal(2, 5, 6),
    )


def test_spectral_norm_brings_the_largest_singular_value_to_one():
    layer, x = spectral.Dense(6), np.eye(9, dtype=np.float32)
    variables = jax.tree.map(lambda leaf: 5 * leaf, drawn.variables(layer, RNG, x))
    apply = jax.jit(lambda variables: layer.apply(variables, x, mutable=["spectral"]))
    for _ in range(60):
        kernel, updated = apply(variables)
        variables |= updated
    assert np.linalg.norm(kernel, 2) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("size", [32, 64, 128, 256])
def test_the_players_fit_together_at_every_size(size):
    def play(key):
        codes = jnp.zeros((2, 9))
        x, _ = sagan.Generator((size, size, 3), 8).init_with_output({"params": key, "noise": key}, codes, True)
        return x, sagan.Discriminator(8).init_with_output(key, x, codes)[0]

    assert [part.shape for part in jax.eval_shape(play, jax.random.key(0))] == [(2, size, size, 3), (2,)]


def test_frozen_stages_get_no_gradient_and_remat_changes_none():
    pixels = RNG.integers(256, size=(2, 16, 16, 3))
    variables = drawn.variables(backbones.trunk("tiny"), RNG, pixels, False)

    def gradient(**options):
        trunk = backbones.trunk("tiny", frozen_stages=3, **options)

        def loss(params):
            return trunk.apply({**variables, "params": params}, pixels, True, mutable=["batch_stats"])[0].vector.sum()

        return jax.jit(jax.grad(loss))(variables["params"])

    plain = gradient()
    moving = {name for name, part in plain.items() if any(leaf.any() for leaf in jax.tree.leaves(part))}
    assert moving == plain.keys() - set(backbones.frozen_modules("tiny", 3)) == {"stage4"}
    assert_trees_close(gradient(remat=True), plain, atol=1e-5)


@needs_torch
@pytest.mark.parametrize(
    ("name", "size"), [("resnet18", 96), ("resnet50", 128), ("dinov2_small", 224), ("dinov2_small", 98)]
)
def test_pretrained_features_match_pytorch(name, size):
    import torch

    from benchmarks.torch_nets import timm_model

    pixels = RNG.integers(256, size=(1, size // 2, size // 2, 3), dtype=np.uint8).repeat(2, 1).repeat(2, 2)
    x = torch.tensor((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        if name == "dinov2_small":
            import transformers

            tokens = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()(x).last_hidden_state
            expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
        else:
            expected = timm_model(f"{name}.a1_in1k", pretrained=True).eval()(x)
    with jax.default_matmul_precision("highest"):
        ours = jax.jit(lambda v: backbones.trunk(name).apply(v, pixels, False).vector)(weights.load(name).variables)
    np.testing.assert_allclose(ours, expected, atol=1e-3)


@needs_torch
def test_the_baseline_has_our_generator_and_discriminator():
    from benchmarks import torch_nets

    codes, x = np.zeros((1, 32), np.float32), np.zeros((1, 64, 64, 3), np.float32)
    ours = (
        drawn.variables(sagan.Generator((64, 64, 3), 8), RNG, codes, False),
        drawn.variables(sagan.Discriminator(8), RNG, x, codes),
    )
    for mine, theirs in zip(ours, (torch_nets.generator(64, 32, 8), torch_nets.Discriminator(64, 32, 8)), strict=True):
        assert sum(leaf.size for leaf in jax.tree.leaves(mine["params"])) == sum(p.numel() for p in theirs.parameters())


def test_wrong_damaged_and_unreachable_weights_are_named(tiny_weights, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="does not hold resnet18"):
        weights.load("resnet18", str(tiny_weights))
    (tmp_path / "cut.safetensors").write_bytes(tiny_weights.read_bytes()[:5000])
    with pytest.raises(UserError, match="damaged"):
        weights.load("tiny", str(tmp_path / "cut.safetensors"))

    def unreachable(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(UserError, match=r"no route.*backbone\.weights"):
        weights.load("tiny", "nobody/nothing")
