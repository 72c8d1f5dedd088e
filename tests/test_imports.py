"""What importing a module loads. `.importlinter` holds the layers."""

import json

from tests.support import finish, spawn

BEYOND_A_MODEL = ("readers", "labelling", "answers", "outputs", "training", "pipeline", "runs", "cli")


def loaded_by(statement):
    program = f"import json, sys; {statement}; print(json.dumps(list(sys.modules)))"
    return json.loads(finish(spawn("-c", program)))


def test_a_program_can_still_set_up_its_devices_after_it_imports_any_module():
    program = """
import importlib, pkgutil, jax, pclp_jax
names = [module.name for module in pkgutil.walk_packages(pclp_jax.__path__, "pclp_jax.")]
assert "pclp_jax.methods.closed_form.tagger.method" in names
for name in names:
    importlib.import_module(name)
jax.config.update("jax_num_cpu_devices", 3)
print(jax.device_count("cpu"))"""
    assert finish(spawn("-c", program)).strip() == "3"


def test_the_model_loads_no_reader_page_report_or_loop():
    modules = loaded_by("import pclp_jax.model")
    assert "pclp_jax.model" in modules
    assert [name for name in modules if name.startswith(tuple(f"pclp_jax.{each}" for each in BEYOND_A_MODEL))] == []
    assert "jax" not in modules


def test_opening_a_model_and_predicting_loads_no_reader_page_report_or_loop():
    modules = loaded_by("import pclp_jax; pclp_jax.load('tests/released/format1/table_model').predict([[0] * 12])")
    unwanted = ("readers", "labelling", "answers", "outputs", "training.loop", "pipeline", "runs", "cli")
    assert [name for name in modules if name.startswith(tuple(f"pclp_jax.{each}" for each in unwanted))] == []
