import os
import tempfile

import jax
import pytest

import mi_prob as mi

os.environ.setdefault("MPLBACKEND", "agg")


def pytest_configure(config):
    # The quick tests spend nearly all their time compiling, for data that takes no time to run.
    if "not slow" in config.getoption("markexpr"):
        # The workers inherit this, and so share what they compile.
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache.name)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
        os.environ.setdefault(
            "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
        )


@pytest.fixture(scope="session")
def musk():
    return {"musk1": mi.datasets.load_musk1(), "musk2": mi.datasets.load_musk2()}


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
