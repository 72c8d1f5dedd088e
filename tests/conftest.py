import os
import tempfile

import jax
import pytest
import threadpoolctl

from pclp_jax import runtime
from pclp_jax.data import scenes as generated
from pclp_jax.ops import backend
from tests import needs, support

# Tests and the programs that they start share compiled steps, and leave the user's cache alone.
_cache = tempfile.TemporaryDirectory(prefix="pclp-tests-")
os.environ["PCLP_CACHE"] = os.environ.setdefault("PCLP_TEST_CACHE", _cache.name)
# Nothing listens on the discard port, so no test can fetch a data set from its real host.
os.environ["PCLP_DATA_MIRROR"] = "http://127.0.0.1:9"
# These steps are small and run a few times, so compiling them well would take longer than running them.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):  # As in `backend.compiler_options`.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
# The workers keep every core busy, so further threads of a matrix product would only wait, and they wait by spinning.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
threadpoolctl.threadpool_limits(1)
# The programs that tests start share the package's bytecode, which takes each half a second to make.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
runtime.prepare()
if jax.default_backend() != "cpu":  # Tolerances are float32's, and by default a GPU multiplies with 10 bits.
    jax.config.update("jax_default_matmul_precision", "highest")


@pytest.hookimpl(tryfirst=True)  # Before the fixtures, which may import what is missing.
def pytest_runtest_setup(item: pytest.Item) -> None:
    for mark in item.iter_markers("needs"):
        needs.require(*mark.args)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if lines := needs.summary(terminalreporter.stats.get("skipped", [])):
        terminalreporter.section("what was skipped")
        for line in lines:
            terminalreporter.line(line)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which are not ours to ship."""
    needs.require("data")
    return needs.data_folder()


@pytest.fixture
def optimized(monkeypatch):
    """Compiles with the cheapest optimisations, since a real backbone runs for far longer than it compiles."""
    options, usual = backend.compiler_options, {"xla_backend_optimization_level": 1}
    monkeypatch.setattr(backend, "compiler_options", lambda *given, **named: usual | options(*given, **named))


@pytest.fixture(scope="session")
def table():
    """400 rows of 12 features, with four labels that can be learned, and 200 more to test on."""
    return support.table()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "scenes"
    generated.write(folder, train=60, test=24)
    return folder


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    """A file of weights for the tiny backbone, in PyTorch's names, so that frozen runs need no download."""
    return support.write_tiny_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")
