"""Compiled code is never stale, is safe in threads, and does not pile up."""

import gc
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import mi_prob as mi
from mi_prob.inference import caching, compiling
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import float64
from tests.support import compilations, toy_bags

BAGS, Y = toy_bags()
SETTING = 3.0


def reads_a_global(batch, y=None):
    coef = numpyro.sample("coef", dist.Normal(0, SETTING).expand([batch.n_features]).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=batch.segment_mean(batch.dot(coef))), obs=y)


def change_the_global(monkeypatch, value):
    monkeypatch.setitem(globals(), "SETTING", value)


def test_a_users_model_sees_a_global_as_it_is_now_and_compiles_only_when_that_changes(monkeypatch):
    model = mi.BagClassifier(reads_a_global)
    first = model.fit(BAGS, Y).params_["coef"]
    with compilations() as names:
        clone(model).fit(BAGS, 1 - Y)
    assert names == []
    change_the_global(monkeypatch, 0.001)
    assert np.abs(model.fit(BAGS, Y).params_["coef"]).max() < 1e-4 < 0.5 < np.abs(first).max()


class ReadsAnAttribute(mi.models.Pooling):
    def __init__(self):
        self.factors = np.ones(2000)

    def pool(self, scores, batch):
        return batch.segment_mean(scores) * jnp.sum(jax.jit(lambda: jnp.asarray(self.factors))())


class ReadsAGlobal(dist.Normal):
    def log_prob(self, value):
        return SETTING * super().log_prob(value)


def through_a_helper(log_p, log_not_p, batch):
    return mi.MostLikely(SETTING)(log_p, log_not_p, batch)


def program_of(**hyper):
    """What the cache goes by."""
    with float64():
        batch = mi.Batch.from_bags(BAGS)
    return jax.tree.structure(Call.of(mi.models.logistic, batch, Y, hyper))


@pytest.mark.parametrize("hyper", [{"pooling": through_a_helper}, {"prior": ReadsAGlobal().expand([3])}])
def test_a_users_part_of_a_built_in_model_is_watched_too(hyper, monkeypatch):
    before = program_of(**hyper)
    assert program_of(**hyper) == before
    change_the_global(monkeypatch, 3 + 1e-12)
    assert program_of(**hyper) != before


def test_an_array_that_changes_in_place_is_noticed_and_a_copy_is_the_same():
    rule = ReadsAnAttribute()
    before = program_of(pooling=rule)
    assert program_of(pooling=ReadsAnAttribute()) == before
    rule.factors[1000] = 2
    assert program_of(pooling=rule) != before


def test_a_likelihood_of_empirical_bayes_sees_a_global_as_it_is_now(monkeypatch):
    model = mi.EmpiricalBayes((dist.Normal(0, 1), lambda theta: dist.Normal(theta, SETTING)))
    family = model._prepare(mi.Bags(BAGS), None, None, None)[1]
    before = family._as_it_is_now()
    assert family._as_it_is_now() == before
    change_the_global(monkeypatch, 0.5)
    assert family._as_it_is_now() != before


def test_refitting_or_cloning_a_built_in_model_neither_compiles_nor_traces(monkeypatch):
    models = [mi.MILogistic("geometric"), mi.TLDSimple()]
    for model in models:
        model.fit(BAGS, Y).predict(BAGS)
    monkeypatch.setattr(compiling, "_TRACING", None)
    for model in models:
        clone(model).fit(BAGS[1:], np.where(Y, "b", "a")[1:]).predict(BAGS[:3])


@pytest.mark.thorough
def test_threads_get_the_serial_results():
    model = mi.MILogistic("geometric").fit(BAGS, Y)
    # Each job needs a program that no other test has compiled.
    jobs = [
        lambda sd=sd: mi.MILogistic("geometric", intercept_prior=sd).fit(BAGS, Y).coef_
        for sd in [dist.Cauchy(), dist.Gumbel()]
    ]
    jobs += [lambda n=n: model.predict_proba(BAGS * n) for n in (2, 4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda job: job(), jobs))
    finally:
        sys.setswitchinterval(interval)
    for job, result in zip(jobs, found, strict=True):
        assert_array_equal(result, job())


def report_a_fit(connection):
    try:
        mi.MILogistic("geometric").fit(BAGS, Y)
    except RuntimeError as error:
        connection.send(str(error))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_use_spawn():
    mi.MILogistic("geometric").fit(BAGS, Y)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=report_a_fit, args=[theirs])
    child.start()
    try:
        assert ours.poll(60)
        assert "spawn" in ours.recv()
    finally:
        child.kill()
        child.join()


FORKS = """
import os, signal, sys, jax.numpy as jnp, mi_prob as mi

model = mi.load(sys.argv[1])
for _ in range(2):
    if not os.fork():
        signal.alarm(60)
        try:
            print(model.predict([[[0.0, 0, 0]]]).shape, flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    jnp.zeros(3) + 1
"""


@pytest.mark.thorough
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system does not fork")
def test_a_fork_after_loading_works_and_one_after_the_users_own_jax_is_refused(tmp_path):
    mi.save(mi.MILogistic("geometric", prior=dist.Normal(0, 1)).fit(BAGS, Y), tmp_path / "model")
    done = subprocess.run([sys.executable, "-c", FORKS, tmp_path / "model"], capture_output=True, text=True)
    first, second = done.stdout.splitlines()
    assert first == "(1,)"
    assert "spawn" in second


def test_code_runs_step_by_step_when_jit_is_disabled():
    with jax.disable_jit():
        assert compiling.compiled()(lambda x: float(jnp.asarray(x) + 1e-12))(np.ones(())) == 1 + 1e-12


class LogGamma(dist.Distribution):
    support = dist.constraints.real

    def log_prob(self, value):
        return SETTING * jax.lax.lgamma(value + 1)


@pytest.mark.parametrize("y", [None, np.ones(())])
def test_a_users_density_may_need_floats_and_is_watched(y, monkeypatch):
    def model(batch, y):
        numpyro.sample("y", LogGamma(), obs=y)

    before = Call.of(model, None, y, {}).meaning
    change_the_global(monkeypatch, 0.1)
    assert Call.of(model, None, y, {}).meaning != before


def test_the_least_recently_used_program_is_freed(monkeypatch):
    assert compiling._program_slot.cache_info().maxsize < 100
    monkeypatch.setattr(compiling, "_program_slot", lru_cache(3)(lambda key: []))
    double, backend = compiling.compiled()(lambda x: 2 * x), jax.devices()[0].client
    gc.collect()
    before = len(backend.live_executables())
    for size in range(1, 9):
        assert_allclose(double(np.ones(size)), 2)
    gc.collect()
    assert len(backend.live_executables()) == before + 3


@pytest.mark.thorough
def test_a_new_process_finds_the_code_that_another_kept(tmp_path):
    code = """
import sys, jax, mi_prob as mi
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jax.numpy.ones(2).sum()
print(mi.cache_compiled_code().name)
mi.MILogistic("geometric").fit(*mi.datasets.load_musk1())
print(any(event.endswith("cache_hits") for event in events))
"""
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    runs = [subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True) for _ in "12"]
    assert [run.stdout.split() for run in runs] == [["mi-prob", "False"], ["mi-prob", "True"]]


def test_a_cache_in_the_place_of_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError, match="file"):
        mi.cache_compiled_code(tmp_path / "file")


def test_only_the_librarys_own_cache_has_a_limit(tmp_path, monkeypatch):
    settings = {"jax_compilation_cache_max_size": -1}
    monkeypatch.setattr(
        caching, "jax", SimpleNamespace(config=SimpleNamespace(values=settings, update=settings.__setitem__))
    )
    monkeypatch.setattr(caching.compilation_cache, "reset_cache", lambda: None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_MAX_SIZE", raising=False)

    def limit_after(*folder):
        mi.cache_compiled_code(*folder)
        return settings["jax_compilation_cache_max_size"]

    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "jax"))
    assert limit_after() == -1
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    assert [limit_after(), limit_after(tmp_path / "other")] == [200 * 2**20, -1]
    settings["jax_compilation_cache_max_size"] = 12345
    assert limit_after(tmp_path / "other") == 12345
