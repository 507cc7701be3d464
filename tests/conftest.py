import jax
import pytest

import mi_prob as mi


@pytest.fixture(scope="session")
def musk():
    return {"musk1": mi.datasets.load_musk1(), "musk2": mi.datasets.load_musk2()}


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
