"""Settings: what their declarations allow, and methods from outside the package."""

import dataclasses
import json
import sys
import textwrap
from collections.abc import Callable

import numpy as np
import pytest

import pclp_jax
from pclp_jax import config, config_files
from pclp_jax.errors import UserError
from pclp_jax.methods import METHODS
from pclp_jax.methods.baselines.semi.cap import Cap
from pclp_jax.methods.baselines.supervised import RidgeRegression
from tests.support import fit, pclp, write, write_table

MINE = '''
import dataclasses
from pydantic import PositiveInt
import jax.numpy as jnp
import numpy as np
from pclp_jax.methods.base import FitResult, Method
from pclp_jax.nets.heads import Head


class Columns(Head):
    columns: tuple[int, ...]
    dtype: type = jnp.float32

    def __call__(self, x, train):
        return {"logits": x.vector[:, jnp.array(self.columns)] * self.variables["params"]["gain"]}


@dataclasses.dataclass(frozen=True)
class Copy(Method):
    columns: tuple[int, ...] = (3, 2, 1, 0)
    """The feature that
    stands for each class."""
    gain: float = 2
    repeats: PositiveInt = 1

    def faults(self):
        return ["gain must not be 0"] * (self.gain == 0)

    def fit(self, task):
        network = task.network.clone(head=Columns(task.network.classes, self.columns))
        variables = {"params": {"head": {"gain": np.float32(self.gain)}}, "scaling": task.scaled[0]}
        return FitResult(network, variables, "raw")
'''


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """A module of the user's in the working directory."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "mine.py", textwrap.dedent(MINE))
    yield "mine:Copy"
    sys.modules.pop("mine", None)


def refusal(**changes):
    with pytest.raises(UserError) as caught:
        config.validate(config.updated(config.base(), changes))
    return str(caught.value)


def test_every_key_has_a_meaning_and_its_default():
    keys = config.documented()
    assert {key.name: key.default for key in keys} == dict(config.flatten(config.base()))
    assert [key.name for key in keys if not key.meaning] == []
    assert (
        config.Key(
            "train.dropout",
            0.5,
            "The dropout rate in the strong view of a table's or a frozen backbone's features.",
            "from 0 to 0.95",
        )
        in keys
    )


def test_no_number_may_be_negative_or_infinite():
    numbers = {key.name: type(key.default) for key in config.documented() if type(key.default) in (int, float)}
    message = refusal(**dict.fromkeys(numbers, -7))
    assert [name for name in numbers if f"{name} must be" not in message] == []
    floats = [name for name, kind in numbers.items() if kind is float]
    for value in ("inf", "nan"):
        assert refusal(**dict.fromkeys(floats, value)).count(f"not {value}") == len(floats)


def test_no_number_may_be_too_large_to_compute_with():
    numbers = {key.name: type(key.default) for key in config.documented() if type(key.default) in (int, float)}
    never = {"train.checkpoint_seconds": 1e12, "train.quick_compile": 10**12}
    config.validate(config.updated(config.base(), never))
    message = refusal(**{name: 10**12 if kind is int else 1e300 for name, kind in numbers.items()})
    assert [name for name in numbers if f"{name} must be" not in message] == ["train.quick_compile"]
    assert refusal(**{"tagger.penalty": 1e-300}) == "tagger.penalty must be at least 1e-12, not 1e-300."
    assert "alpha must be a number" in refusal(alpha=10**400)


def test_a_stage_of_too_many_steps_is_refused(table):
    with pytest.raises(UserError, match="40,000,000 steps"):
        fit(table, method="bce", **{"train.warmup_epochs": 10**5, "train.warmup_batch": 1})


def test_a_refusal_says_what_came_and_what_is_allowed():
    assert refusal(prior="flat") == "prior must be one of scm, factorized, none, not 'flat'."
    assert refusal(**{"train.ema": 0}) == "train.ema must be from 0 (excluded) to 1, not 0.0."
    assert refusal(**{"train.epochs": 2.5}) == "train.epochs must be a whole number, not 2.5."


def test_a_method_from_outside_has_a_section_with_its_own_checks(mine):
    settings = config.updated(config.base(), {"custom.gain": "-0.5", "method": mine})
    config.validate(settings)
    assert config.method(settings).gain == -0.5
    assert config.documented(settings)[-3][:3] == (
        "custom.columns",
        (3, 2, 1, 0),
        "The feature that stands for each class.",
    )
    assert "custom" not in config.updated(settings, {"method": "ridge"})
    assert refusal(method=mine, **{"custom.gain": 0}) == "custom.gain must not be 0."
    assert refusal(method=mine, **{"custom.repeats": 0}) == "custom.repeats must be above 0, not 0."
    assert "Did you mean custom.gain?" in refusal(method=mine, **{"copy.gain": 1})
    assert "No module named 'absent'" in refusal(method="absent:Copy")
    assert "a subclass of pclp_jax.methods.base.Method" in refusal(method="mine:Columns")


def test_an_instance_brings_its_settings():
    @dataclasses.dataclass(frozen=True)
    class Local(RidgeRegression):
        table: np.ndarray
        size: int = 1

    assert config.updated(config.base(), {"method": Cap(positive_share=0.5)}).cap.positive_share == 0.5
    settings = config.updated(config.base(), {"method": Local(np.ones(3), 2)})
    config.validate(settings)
    assert config.method(settings).size == 2
    changed = config.method(config.updated(settings, {"custom.size": 5}))
    assert (changed.size, changed.table.sum()) == (5, 3)


def test_a_config_file_may_define_its_method(tmp_path, capsys):
    lines = """
    from pclp_jax import config

    def get_config():
        return config.updated(config.base(), {"method": Copy(columns=(0, 1, 2, 3))})
    """
    file = write(tmp_path / "mine.py", MINE + textwrap.dedent(lines))
    data = f"--config.data.path={write_table(tmp_path / 't.npz')}"
    assert pclp(capsys, f"--config={file}", data, f"--workdir={tmp_path / 'run'}")["test"]["mAP"] > 90


def test_a_model_with_an_outside_head_runs_no_code_unless_that_is_allowed(mine, table, tmp_path, capsys):
    flags = f"--config.method={mine}", "--config.custom.columns=0,1,2,3", f"--config.data.path={write_table('t.npz')}"
    results = pclp(capsys, "--config=fast", *flags, "--workdir=run")
    assert results["test"]["mAP"] > 90  # The default columns would give chance.
    assert config.method(config_files.load("run/config.json")).columns == (0, 1, 2, 3)

    head = sys.modules.pop("mine").Columns
    for allow in ((), ["mine:Copy"]):
        with pytest.raises(UserError, match="--allow=mine:Columns"):
            pclp_jax.load("run", allow=allow)
    passed = pclp_jax.load("run", allow=[head]).predict_proba(table.test.inputs.matrix)
    assert "mine" not in sys.modules
    np.testing.assert_array_equal(
        pclp_jax.load("run", allow="mine:Columns").predict_proba(table.test.inputs.matrix), passed
    )
    assert pclp_jax.metrics.mean_average_precision(table.test.labels, passed) == pytest.approx(results["test"]["mAP"])

    # A file that names another module, with the same class in it, gets the caller's class and no import.
    about = json.loads((tmp_path / "run/model/model.json").read_text())
    about["network"]["head"] = "other:Columns"
    write(tmp_path / "run/model/model.json", json.dumps(about))
    write(tmp_path / "other.py", "raise SystemExit")
    assert type(pclp_jax.load("run", allow=[head]).network.head) is head


@pytest.mark.parametrize("name", config_files.shipped())
def test_the_typed_settings_hold_every_key_of_a_config(name):
    loaded = config_files.load(name)
    assert config.resolve(loaded).as_dict() == loaded.to_dict()


@dataclasses.dataclass(frozen=True)
class WithAFunction(METHODS["cap"]):
    activation: Callable = np.tanh
    """The function of the hidden layer."""
    depth: int = 2
    """The number of
    hidden layers."""


def test_a_users_keys_have_their_meanings_beside_a_field_that_is_no_key(recwarn):
    keys = {
        key.name: key.meaning for key in config.documented(config.updated(config.base(), {"method": WithAFunction()}))
    }
    assert keys["custom.depth"] == "The number of hidden layers."
    assert keys["custom.positive_share"] == keys["cap.positive_share"] != ""
    assert "custom.activation" not in keys
    assert not recwarn
