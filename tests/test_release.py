"""What a release promised: its names, and the files that it wrote."""

import dataclasses
import importlib
import inspect
import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

import pclp_jax
from pclp_jax import config, config_files
from pclp_jax.cli.flags import command_parsers
from pclp_jax.errors import UserError
from pclp_jax.methods import METHODS
from pclp_jax.methods.rule import Rule
from tests.support import ROOT, assert_trees_close, fit, pclp, picture, write_table

RELEASED = Path(__file__).parent / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
EXPECTED = json.loads((RELEASED / "format1/expected.json").read_text())


@pytest.mark.parametrize("name", INTERFACE["arguments"])
def test_functions_keep_their_arguments(name):
    module, *path = name.split(":")
    thing = importlib.import_module(module)
    for part in path:
        thing = getattr(thing, part)
    released, now = INTERFACE["arguments"][name], inspect.signature(thing).parameters
    assert list(now)[: len(released)] == released
    assert all(now[new].default is not inspect.Parameter.empty for new in list(now)[len(released) :])


def test_a_method_that_is_added_to_the_registry_gets_its_keys_and_trains(table, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Confident(Rule):
        reader = "teacher"
        threshold: float = 0.9

        def loss(self, seen, memory):
            return self.pseudo_labeled(seen, memory, jax.nn.sigmoid(seen.weak["logits"]) > self.threshold)

    monkeypatch.setitem(METHODS, "confident", Confident)
    assert fit(table, method="confident", **{"confident.threshold": 0.8, "data.labeled_fraction": 0.3})[1]["mAP"] > 90


def test_flags_keys_configs_and_methods_remain_and_new_ones_are_pinned():
    flags = {name: set(re.findall(r"--[a-z-]+", parser.format_usage())) for name, parser in command_parsers().items()}
    assert {name: set(pinned) for name, pinned in INTERFACE["flags"].items()} == flags
    assert set(INTERFACE["keys"]) == dict(config.flatten(config.base())).keys()
    assert set(INTERFACE["methods"]) == METHODS.keys()
    assert set(pclp_jax.__all__) <= {name.removeprefix("pclp_jax:") for name in INTERFACE["arguments"]}
    for name in INTERFACE["configs"]:
        config.validate(config_files.load(name))


def test_released_models_predict_what_they_did(table, tmp_path):
    shutil.unpack_archive(RELEASED / "format1/picture_model.zip", tmp_path / "model")
    of_table, of_pictures = pclp_jax.load(RELEASED / "format1/table_model"), pclp_jax.load(tmp_path / "model")
    np.testing.assert_allclose(of_table.predict_proba(table.test.inputs.matrix[:2]), EXPECTED["table"], atol=1e-4)
    np.testing.assert_allclose(of_pictures.predict_proba([picture(tmp_path / "a.png")]), EXPECTED["picture"], atol=5e-3)


def test_a_released_checkpoint_resumes(tmp_path, capsys, caplog):
    """It was stopped in the second epoch of `cap`, and `cap_model` is what it would have become."""
    run = shutil.copytree(RELEASED / "format1/run", tmp_path / "run")
    caplog.set_level("INFO", "pclp_jax")
    pclp(
        capsys,
        f"--config={run}/config.json",
        f"--config.data.path={write_table(tmp_path / 't.npz')}",
        f"--workdir={run}",
    )
    assert "Resuming train at step 6" in caplog.text
    assert_trees_close(pclp_jax.load(run).variables, pclp_jax.load(RELEASED / "format1/cap_model").variables, atol=1e-4)


def test_newer_and_damaged_models_are_refused(tmp_path):
    folder = shutil.copytree(RELEASED / "format1/table_model", tmp_path / "model")
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:-1] + b"?")
    with pytest.raises(UserError, match="damaged"):
        pclp_jax.load(folder)
    (folder / "model.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        pclp_jax.load(folder)


PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_manual_runs_and_names_real_keys_and_files(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    if page.parent.name != "guides":  # test_guides.py runs those, with the commands between their snippets.
        for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(snippet, {"__name__": __name__})
    named = re.findall(r"(?:`|--config\.)(data|train|backbone|pclp|pard)\.(?!py\b|yaml\b|csv\b)([a-z_]+)[`=]", text)
    keys = dict(config.flatten(config.base()))
    functions = {"pclp": dir(pclp_jax.pclp), "pard": dir(pclp_jax.pard)}
    assert [name for name in named if ".".join(name) not in keys and name[1] not in functions.get(name[0], ())] == []
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_citation_has_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == pclp_jax.__version__
