"""What importing a module loads. `.importlinter` holds the layers."""

import json

from tests.support import finish, spawn

BEYOND_A_MODEL = ("readers", "labelling", "answers", "outputs", "training", "pipeline", "runs", "cli")


def loaded_by(statement):
    program = f"import json, sys; {statement}; print(json.dumps(list(sys.modules)))"
    return json.loads(finish(spawn("-c", program)))


def test_the_model_loads_no_reader_page_report_or_loop():
    modules = loaded_by("import pclp_jax.model")
    assert "pclp_jax.model" in modules
    assert [name for name in modules if name.startswith(tuple(f"pclp_jax.{each}" for each in BEYOND_A_MODEL))] == []
    assert "jax" not in modules


def test_opening_a_model_and_predicting_loads_no_reader_page_report_or_loop():
    modules = loaded_by("import pclp_jax; pclp_jax.load('tests/released/format1/table_model').predict([[0] * 12])")
    unwanted = ("readers", "labelling", "answers", "outputs", "training.loop", "pipeline", "runs", "cli")
    assert [name for name in modules if name.startswith(tuple(f"pclp_jax.{each}" for each in unwanted))] == []
