"""What a GPU needs, as far as a CPU can show it."""

import os
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mi_prob as mi
from mi_prob._support.parallel import run_jobs
from mi_prob.batch import Dataset, Encoding, blocks
from mi_prob.inference import compiling, lbfgsb, passes
from mi_prob.inference.mcmc import leapfrog
from tests.support import toy_bags

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def spy_on_uploads(monkeypatch, module):
    uploads = []
    monkeypatch.setattr(module, "on_device", lambda tree: uploads.append(tree) or compiling.on_device(tree))
    return uploads


@pytest.mark.thorough
@pytest.mark.parametrize(("n_jobs", "expected"), [(1, None), (2, "false")])
def test_only_workers_are_told_to_take_memory_as_they_need_it(monkeypatch, n_jobs, expected):
    monkeypatch.delenv(PREALLOCATE, raising=False)
    assert list(run_jobs(os.getenv, PREALLOCATE, [(), ()], n_jobs)) == [expected] * 2
    assert PREALLOCATE not in os.environ


def test_blocks_that_a_device_cannot_hold_stay_behind_and_give_the_same_fit(monkeypatch):
    monkeypatch.setattr(blocks, "FEWEST_LARGE_CELLS", 1)
    uploads = spy_on_uploads(monkeypatch, passes)
    found = []
    for limit in (10**9, 100):
        stats = {"bytes_limit": limit, "bytes_in_use": 0}
        monkeypatch.setattr(
            compiling, "current_device", lambda own=stats: SimpleNamespace(platform="cpu", memory_stats=own.copy)
        )
        uploads.clear()
        found.append(mi.MILogistic("noisy_or", ridge=2).fit(*toy_bags()).coef_)
        assert any(isinstance(tree, list) for tree in uploads) == (limit > 100)
    assert_array_equal(*found)


def pretend_platform(monkeypatch, platform):
    monkeypatch.setattr(blocks, "current_device", lambda: SimpleNamespace(platform=platform))


def test_a_gpu_gets_fewer_blocks_unless_they_are_read_from_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "_CELLS_PER_BLOCK", 300)
    arrays = np.random.default_rng(0).normal(size=(160, 10, 3))
    for k, bag in enumerate(arrays):
        np.save(tmp_path / f"{k:03}.npy", bag)
    both = mi.Bags(list(arrays)), mi.read_bags(tmp_path, in_memory=False)[0]
    counts = {}
    for platform in ("cpu", "gpu"):
        pretend_platform(monkeypatch, platform)
        counts[platform] = [len(Dataset.of(bags, Encoding.of(bags)).blocks.plan) for bags in both]
    assert counts == {"cpu": [16, 16], "gpu": [2, 16]}


def test_the_blocks_of_a_gpu_give_the_same_fit(monkeypatch):
    monkeypatch.setattr(blocks, "FEWEST_LARGE_CELLS", 1)
    monkeypatch.setattr(blocks, "_CELLS_PER_BLOCK", 150)
    found = []
    for platform in ("cpu", "gpu"):
        pretend_platform(monkeypatch, platform)
        found.append(mi.MILogistic("noisy_or", ridge=2).fit(*toy_bags()).coef_)
    assert_allclose(*found, atol=1e-5)


def test_the_solver_asks_for_full_precision_in_every_product():
    program = str(jax.make_jaxpr(lambda start: lbfgsb(lambda x: x @ x, start, upper=2).x)(np.ones(3, np.float32)))
    assert program.count("dot_general[") == program.count("precision=(Precision.HIGHEST, Precision.HIGHEST)") > 0


@pytest.mark.thorough
def test_the_preconditioner_is_handed_over_only_when_it_changes(monkeypatch):
    uploads = spy_on_uploads(monkeypatch, leapfrog)
    model = mi.MILogistic("geometric", ridge=2, inference="mcmc", random_state=0).fit(*toy_bags())
    roots = [tree for tree in uploads if isinstance(tree, np.ndarray)]
    assert model.converged_
    assert 1 < len(roots) < 20


@pytest.mark.other_versions
def test_the_compiler_knows_the_option_that_makes_a_gpu_repeat_itself(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert compiling._options("gpu", compiling.Effort.USUAL) == {"xla_gpu_deterministic_ops": True}


@pytest.mark.other_versions
def test_the_users_flags_win_and_unknown_options_are_left_out(monkeypatch):
    level = "xla_backend_optimization_level"
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert compiling._options("cpu", compiling.Effort.LEAST)[level] == 0
    assert level not in compiling._options("cpu", compiling.Effort.MOST)
    monkeypatch.setenv("XLA_FLAGS", f"--{level}=3")
    assert level not in compiling._options("cpu", compiling.Effort.LEAST)
    assert not compiling._xla_knows("xla_no_such_option", True)
