import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from pclp_jax.backbones import catalog
from pclp_jax.nets import heads, network, sagan, spectral
from pclp_jax.ops import attention, backend, conv, init, resizing

RNG = np.random.default_rng(0)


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
    forms = (lambda x, k, form=form: conv.conv(x, k, form, stride, padding) for form in ("cpu", "plain"))
    assert_same_with_gradients(*forms, normal(*shape), normal(size, size, shape[-1], max(shape[-1], 8)))


def test_a_large_batch_a_picture_at_a_time_equals_the_plain_convolution(monkeypatch):
    monkeypatch.setattr(conv, "_AT_ONCE", 1)
    x, kernel = normal(3, 24, 23, 32), normal(3, 3, 32, 32)
    looped, plain = (lambda x, k, form=form: conv.conv(x, k, form, 1, 1) for form in ("cpu", "plain"))
    assert "scan" in str(jax.make_jaxpr(looped)(x, kernel))
    assert_same_with_gradients(looped, plain, x, kernel)


@pytest.mark.parametrize("shape", [(2, 8, 6, 3), (2, 7, 9, 3)])
def test_the_cpu_max_pool_equals_the_plain_one_even_on_ties(shape):
    forms = (functools.partial(conv.max_pool, form=form) for form in ("cpu", "plain"))
    assert_same_with_gradients(*forms, normal(*shape).round())


@pytest.mark.parametrize(("form", "at_once"), [("cpu", 1), ("cpu", 2**23), ("plain", 1)])
def test_folded_resizes_equal_the_plain_ones(monkeypatch, form, at_once):
    monkeypatch.setattr(conv, "_AT_ONCE", at_once)
    x, kernel = normal(2, 6, 4, 5), normal(3, 3, 5, 7)
    assert_same_with_gradients(
        functools.partial(resizing.double_then_conv, form=form),
        lambda x, k: conv.conv(x.repeat(2, 1).repeat(2, 2), k, "plain", 1, 1),
        x,
        kernel,
    )
    assert_same_with_gradients(
        functools.partial(resizing.conv_then_halve, form=form),
        lambda x, k: conv.conv(x, k, "plain", 1, 1).reshape(2, 3, 2, 2, 2, 7).mean((2, 4)),
        x,
        kernel,
    )


def test_a_block_of_the_discriminator_a_picture_at_a_time_equals_the_plain_one(monkeypatch):
    monkeypatch.setattr(conv, "_AT_ONCE", 1)
    x = normal(3, 8, 8, 4)
    variables = init.variables(sagan.DownBlock(6, True, "plain"), RNG, x)
    flat, unravel = ravel_pytree(variables["params"])

    def block(x, flat, form):
        given = {**variables, "params": unravel(flat)}
        return ravel_pytree(sagan.DownBlock(6, True, form).apply(given, x, mutable=["spectral"]))[0]

    looped, plain = (functools.partial(block, form=form) for form in ("cpu", "plain"))
    assert str(jax.make_jaxpr(looped)(x, flat)).count("scan[") == 1
    assert_same_with_gradients(looped, plain, x, flat)


@pytest.mark.parametrize("batch_statistics", [False, True])
def test_a_large_batch_through_the_trunk_in_parts_equals_the_whole(monkeypatch, batch_statistics):
    trunk = network.Trunk(catalog.lookup("tiny", "random"), train_norm=batch_statistics, form="cpu")
    net, pixels = network.Network(heads.Linear(3), "none", trunk), 128 + 40 * normal(4, 16, 16, 3)
    variables = jax.jit(net.init)(jax.random.key(0), pixels)
    variables = jax.tree.map(lambda leaf: leaf + 0.1 * np.abs(normal(*leaf.shape)), variables)

    def pooled(large_batch):
        def run(pixels):
            monkeypatch.setattr(network, "_LARGE_BATCH", large_batch)
            return net.train_pass(variables, pixels, jax.random.key(0))[0]["pooled"]

        return run

    monkeypatch.setattr(network, "_PART", 2 * 16 * 16)
    assert ("scan" in str(jax.make_jaxpr(pooled(0))(pixels))) != batch_statistics
    assert_same_with_gradients(pooled(0), pooled(10**6), pixels)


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
    layer, x = spectral.Dense(6, backend.best_form()), np.eye(9, dtype=np.float32)
    variables = jax.tree.map(lambda leaf: 5 * leaf, init.variables(layer, RNG, x))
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
