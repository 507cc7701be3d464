import gc
import os
import subprocess
import sys
import tempfile

import jax
import pytest

import mi_prob as mi

os.environ.setdefault("MPLBACKEND", "agg")

UNOPTIMISED = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
UNOPTIMISED += " --xla_disable_hlo_passes=simplify-while-loops,while-loop-invariant-code-motion"
# XLA's older code generator compiles in half the time.
OLDER_GENERATOR = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
# Each worker has one core. Source locations are a good part of tracing.
LEAN = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0"}


def xla_knows(flags):
    """A flag that it has dropped ends the process."""
    command = [sys.executable, "-c", "import jax; jax.devices()"]
    return not subprocess.run(command, env=os.environ | {"XLA_FLAGS": flags}, capture_output=True).returncode


def pytest_configure(config):
    """Most tests spend their time compiling, for data that takes no time to run. The workers inherit these settings."""
    gc.set_threshold(100_000)
    if config.getoption("markexpr") in ("slow", "optimised") or hasattr(config, "workerinput"):
        return
    if "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = UNOPTIMISED + f" {OLDER_GENERATOR}" * xla_knows(OLDER_GENERATOR)
    os.environ.update(LEAN)
    cache = tempfile.TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache.name)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def case_of(params):
    return params.get("name") or id(params.get("estimator"))


def pytest_collection_modifyitems(items):
    """The common tests take one estimator at a time, so that its programs stay in the library's bounded cache."""
    places = [
        place for place, item in enumerate(items) if item.path.name == "test_common.py" and hasattr(item, "callspec")
    ]
    common, first_seen = [items[place] for place in places], {}
    common.sort(key=lambda item: first_seen.setdefault(case_of(item.callspec.params), len(first_seen)))
    for place, item in zip(places, common, strict=True):
        items[place] = item


@pytest.fixture(scope="session")
def musk():
    return {"musk1": mi.datasets.load_musk1(), "musk2": mi.datasets.load_musk2()}


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
