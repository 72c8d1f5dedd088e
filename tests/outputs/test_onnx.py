"""An exported file is run here by ONNX Runtime alone, and held to what the model or the JAX function gives."""

import dataclasses
import json
import shutil
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import pclp_jax
from benchmarks import export as benchmark
from pclp_jax.backbones import catalog
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.families.vit import ViTConfig
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.encoders.extractor import Extractor
from pclp_jax.encoders.frozen import FrozenEncoder
from pclp_jax.encoders.table import TableEncoder
from pclp_jax.errors import UserError
from pclp_jax.features import Features
from pclp_jax.joint import LabelPrior
from pclp_jax.joint.constraints import Constraints
from pclp_jax.methods import HEADS
from pclp_jax.model import Model
from pclp_jax.nets.heads import Head, Linear
from pclp_jax.nets.network import Network
from pclp_jax.numerics.calibration import Calibration
from pclp_jax.outputs.onnx import export, graph, primitives
from pclp_jax.outputs.onnx.translation import translate
from tests import tiny_backbones
from tests.data.test_decoding import SRGB, rgb_profile
from tests.support import NAN, ROOT, finish, fit, pclp, photo, spawn, write_table

RELEASED = ROOT / "tests/released"
TABLE_MODEL = RELEASED / "format1/table_model"
# The heads that are solved for have no initialiser, so they come from stored models.
STORED = {"blend": "format2/pard", "votes": "format1/particle_vls", "readouts": "format1/pclp_direct_table"}
FIELDS = {"width": 8, "latent": 2, "top": 2, "pool": 2, "root": False}


def released(name, folder):
    shutil.unpack_archive(RELEASED / f"{name}.zip", folder / "stored")
    return pclp_jax.load(folder / "stored")


def drawn(head, encoder=None, scaling="tamed"):
    """A model of three classes with random weights, by default of a table with 12 features."""
    encoder, network, rng = encoder or TableEncoder(12), Network(head, scaling), np.random.default_rng(0)
    example = Features(np.zeros((1, 12)))
    if encoder.backbones:
        example = Features(
            *(np.zeros((1, *shape)) for shape in encoder.backbones[0].shapes(encoder.spec.image_size)[:3])
        )
    shapes = jax.eval_shape(network.init, jax.random.key(0), example)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.1, leaf.shape).astype(np.float32), shapes)
    variables |= {name: jax.tree.map(abs, variables[name]) for name in variables if name != "params"}
    calibration = Calibration(np.array([1, 2, 0.5]), np.array([0, -1, 1.0]), np.full(3, 0.5))
    return Model("drawn", ("a", "b", "c"), encoder, network, variables, calibration, LabelPrior())


def run(path, inputs):
    session = onnxruntime.InferenceSession(path)
    (source,) = session.get_inputs()
    return session.run(None, {source.name: inputs})[0]


def metadata(path):
    stored = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    return {key: json.loads(value) for key, value in stored.items()}


def assert_same(path, model, inputs, atol=1e-5):
    wanted = model.predict_proba(inputs)
    assert np.ptp(wanted, axis=0).max() > 10 * atol  # Or mixed-up rows would pass.
    for count in (1, 2, 7):
        np.testing.assert_allclose(run(path, inputs[:count]), wanted[:count], atol=atol)


def photos(size):
    return np.stack([photo(seed, (size, size)) for seed in range(7)])


@pytest.fixture
def rows(table):
    rows = table.test.inputs.matrix[:7].copy()
    rows[0, 1], rows[2], rows[3], rows[4, 0] = NAN, NAN, 0, 500
    return rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out/model.onnx"


# The heads that read patches have tests below, and that for tokens has one in test_text_tagger.py.
@pytest.mark.parametrize("name", sorted(HEADS.keys() - {"tags", "patch_linear", "tokens"}))
def test_every_head_of_a_table(name, rows, path, tmp_path):
    if name in STORED:
        model = released(STORED[name], tmp_path)
    else:
        fields = {key: FIELDS[key] for key in ("width", "latent") if key in HEADS[name].__dataclass_fields__}
        model = drawn(HEADS[name](3, **fields))
    export(model, path)
    assert_same(path, model, rows, atol=1e-6 if name != "blend" else 1e-5)


@pytest.mark.parametrize("scaling", ["rows", "columns", "none"])
def test_the_other_scalings_of_a_table(scaling, rows, path):
    model = drawn(Linear(3), scaling=scaling)
    export(model, path)
    assert_same(path, model, rows)


@pytest.mark.parametrize("name", ["format2/tagger", "format1/pclp_pixels"])
def test_a_tagger_and_a_trained_resnet(name, path, tmp_path):
    model = released(name, tmp_path)
    export(model, path)
    onnx.checker.check_model(path, full_check=True)
    assert_same(path, model, photos(model.inputs.image_size), atol=2e-4)


def test_a_vit_in_bfloat16_with_a_head_on_its_best_regions(path):
    vit = Backbone("vit", ViTConfig(width=16, depth=1, heads=2, hidden=16, patch=4, grid=5, registers=1))
    variables = vit.random_variables(np.random.default_rng(0), 16)
    exact, rounded = (FrozenEncoder(Extractor(each, variables, 16)) for each in (vit, vit.at_precision("bfloat16")))
    model = drawn(HEADS["patch_linear"](3, top=2, pool=2, root=False), exact, "unit")
    assert "bfloat16" in export(dataclasses.replace(model, encoder=rounded), path)["not_carried"][-1]
    assert_same(path, model, photos(16), atol=2e-4)


def test_a_second_filter_is_named_only_where_the_head_reads_its_backbone(path):
    def encoder(resample, second=None):
        tiny = catalog.lookup("tiny")
        tiny = dataclasses.replace(tiny, preprocessing=dataclasses.replace(tiny.preprocessing, resample=resample))
        return FrozenEncoder(Extractor(tiny, tiny.random_variables(np.random.default_rng(0), 16), 16), second)

    class Both(Head):
        parts = ("second",)

        @nn.compact
        def __call__(self, x, train):
            return {"logits": self.linear(x.vector if x.second is None else x.vector + x.second.vector)}

    both = encoder("bilinear", encoder("bicubic"))
    assert "by the bicubic filter" in export(drawn(Both(3), both, "root"), path)["not_carried"][-1]
    assert metadata(path)["resize"] == {"size": 16, "filter": "bilinear", "crop": False}
    assert len(export(drawn(Linear(3), both, "root"), path)["not_carried"]) == 1


def test_both_backbones_of_a_new_run_read_the_same_pixels(tiny_weights, tmp_path):
    siglip = tiny_backbones.write_siglip(tmp_path / "siglip")  # It is bilinear, and the first is bicubic.
    encoder = FrozenEncoder.from_settings(BackboneSettings(name="tiny", weights=str(tiny_weights), second=str(siglip)))
    photo(0).save(tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    np.testing.assert_array_equal(encoder.second.extractor.pixels(data), encoder.extractor.pixels(data))


def test_the_example_reads_files_as_the_model_does_with_none_of_our_code(path, tmp_path):
    model = released("format1/pclp_pixels", tmp_path).with_thresholds(0)
    export(model, path)
    files = [tmp_path / "turned.jpg", tmp_path / "clear.png", tmp_path / "linear.png"]
    exif = Image.Exif()
    exif[0x0112] = 6
    photo(0, (400, 300)).save(files[0], exif=exif)
    Image.merge("RGBA", [*photo(1).split(), photo(2).convert("L")]).save(files[1])
    photo(3).save(files[2], icc_profile=rgb_profile(SRGB, gamma=1))
    script = "import runpy, sys; sys.modules.update(pclp_jax=None, jax=None, onnx=None); del sys.argv[0]; "
    script += "runpy.run_path(sys.argv[0], run_name='__main__')"
    printed = finish(spawn("-c", script, ROOT / "examples/standalone/tag_with_onnx.py", path, *files))
    got = [[json.loads(line)["tags"][name] for name in model.classes] for line in printed.splitlines()]
    np.testing.assert_allclose(got, model.predict_proba(files), atol=1e-5)


def test_the_command_stores_the_thresholds_of_a_precision_and_the_columns(table, rows, path, tmp_path, capsys):
    fitted = fit(table, method="ridge", **{"data.val_fraction": 0.4})[0].model
    columns = tuple(f"größe {j}" for j in range(12))
    model = dataclasses.replace(fitted, encoder=dataclasses.replace(fitted.encoder, columns=columns))
    model.save(tmp_path / "model")
    result = pclp(capsys, "export", f"--model={tmp_path / 'model'}", f"--output={path}", "--precision=0.95")
    stored = metadata(path)
    assert stored["thresholds"] == model.at_precision(0.95).thresholds.tolist() != model.thresholds.tolist()
    assert (stored["classes"], stored["columns"]) == (list(model.classes), list(columns))
    assert stored["version"] == pclp_jax.__version__
    assert "NaN" in result["input"] and 0 < result["checked"]["largest_difference"] < 1e-5
    assert_same(path, model, rows)


def test_a_withheld_class_is_never_above_its_threshold(path):
    model = drawn(Linear(3), scaling="columns").with_thresholds([1, 0.5, 0.5])
    assert export(model, path)["withheld"] == ("a",)
    probabilities = run(path, np.random.default_rng(0).normal(0, 100, (20_000, 12)).astype(np.float32))
    assert (probabilities.min(), probabilities.max()) == (0, 1)


def test_rules_are_named_and_left_out(rows, path):
    free = drawn(Linear(3))
    ruled = dataclasses.replace(free, prior=LabelPrior.independent(3, Constraints(implies=((2, 1),))))
    assert "c implies b" in export(ruled, path)["not_carried"][1]
    assert np.abs(ruled.predict_proba(rows) - free.predict_proba(rows)).max() > 0.01
    assert_same(path, free, rows)


@pytest.mark.parametrize("shift", [0, -30], ids=["usual", "all probabilities near 0"])
def test_a_wrong_graph_is_not_written_and_the_earlier_file_stays(shift, path, monkeypatch):
    model = drawn(Linear(3))
    model = dataclasses.replace(model, calibration=model.calibration._replace(shift=np.full(3, shift, float)))
    export(model, path)
    before = path.read_bytes()
    monkeypatch.setitem(primitives.RULES, "sub", primitives.RULES["add"])
    with pytest.raises(UserError, match="differs from the model"):
        export(model, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_only_an_earlier_export_is_replaced(path, capsys):
    command = ("export", f"--model={TABLE_MODEL}", f"--output={path}")
    assert pclp(capsys, *command) == pclp(capsys, *command)
    for content in (b"my notes", onnx.ModelProto(ir_version=8, producer_name="pytorch").SerializeToString()):
        path.write_bytes(content)
        assert "not an earlier export" in pclp(capsys, *command, status=2)
        assert path.read_bytes() == content
    assert "not an earlier export" in pclp(capsys, *command, f"--output={path.parent}", status=2)


def test_a_missing_extra_and_a_model_too_large_are_explained(path, capsys, monkeypatch):
    command = ("export", f"--model={TABLE_MODEL}", f"--output={path}")
    monkeypatch.setattr(graph, "MOST_BYTES", 100)
    assert "2 GB" in pclp(capsys, *command, status=2)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "start.py setup onnx" in pclp(capsys, *command, status=2)
    assert not list(path.parent.iterdir())


def test_a_model_with_the_users_own_backbone(path, tmp_path, capsys):
    name = "examples.own_backbone:small_net"
    backbone = catalog.lookup(name)
    model = drawn(Linear(3), FrozenEncoder(Extractor(backbone, backbone.pretrained_variables(16), 16)), "unit")
    model.save(tmp_path / "model")
    pclp(capsys, "export", f"--model={tmp_path / 'model'}", f"--output={path}", f"--allow={name}")
    assert_same(path, model, photos(16))


def translated(function, shape):
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *shape), np.float32)
    return translate(lambda x: [function(x)], {"x": batch}, ["y"]).SerializeToString()


def with_weights(layer):
    def apply(x):
        shapes, rng = (
            jax.eval_shape(layer.init, jax.random.key(0), np.zeros((1, *x.shape[1:]))),
            np.random.default_rng(0),
        )
        return layer.apply(jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(np.float32), shapes), x)

    return apply


LAYERS = {
    "convolution": with_weights(nn.Conv(6, (3, 2), (2, 1), "SAME", kernel_dilation=(1, 2), feature_group_count=2)),
    "group norm": with_weights(nn.GroupNorm(2)),
    "attention": with_weights(nn.MultiHeadDotProductAttention(2)),
    "max pool": lambda x: nn.max_pool(x - 9, (3, 3), (2, 2), ((1, 1), (1, 1))),
    "average pool": lambda x: nn.avg_pool(x, (3, 2), (2, 2), "SAME"),
    "activations": lambda x: nn.gelu(x, False) + nn.elu(x) + nn.softplus(x) + nn.hard_swish(x) + nn.log_softmax(x),
    "functions": lambda x: jnp.sin(x) + jnp.cos(x) * jnp.floor(x) + abs(x) ** 1.5 + x**3 + x.min(axis=1, keepdims=True),
    "logic": lambda x: jnp.where(~(x <= 0) & (x < 1) | (x >= 2), x, 5),
    "ranges": lambda x: x[:, 1:3, -2:, 0],
    "steps": lambda x: x[:, 1::2, ::3][..., ::-1],
    "lists": lambda x: x[:, :, np.array([[3, 0], [-1, 1]])],
    "padding": lambda x: jnp.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), constant_values=3),
    "parts": lambda x: jnp.stack(jnp.split(x, 2, axis=3)[::-1], axis=1),
    "product": lambda x: jnp.einsum("nabc,ndbc->nda", x, jnp.tanh(x)),
    "filled": lambda x: jnp.concatenate([x, jnp.ones_like(x)], axis=2),
    "best places": lambda x: jax.lax.top_k(x, 2)[1],
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_usual_layers_of_a_users_own_network(name):
    x = np.random.default_rng(0).normal(size=(3, 6, 5, 4)).astype(np.float32)
    got = run(translated(LAYERS[name], x.shape[1:]), x)
    np.testing.assert_allclose(got, jax.jit(LAYERS[name])(x), atol=2e-5, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.sort(x, axis=1), "`sort` is not translated"),
        (lambda x: x[:, x.sum(axis=0).astype(int)], "`gather` is not translated to ONNX at places that depend"),
        (lambda x: x.reshape(len(x), -1), r"write x.shape\[0\] for len"),
    ],
)
def test_what_has_no_translation_is_named(function, message):
    with pytest.raises(UserError, match=message):
        translated(function, (4,))


def test_the_benchmark_measures_a_table(tmp_path):
    row = benchmark.measure(str(TABLE_MODEL), str(write_table(tmp_path / "t.npz")), 50)
    assert row[1] == "50" and 0 < float(row[2]) < 1e-5 and row[4].startswith("0 of ")
