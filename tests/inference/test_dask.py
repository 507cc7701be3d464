"""On a real cluster of two worker processes on loopback."""

import os
import threading
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score

import mi_prob as mi
from mi_prob.bags.stored import StoredRows
from mi_prob.batch import blocks
from tests.support import toy_bags

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")]

BAGS, Y = toy_bags()


@pytest.fixture(scope="module")
def client():
    # Any free port, since the usual one may be another cluster's.
    settings = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        yield client


def on_and_off_the_cluster(run):
    with joblib.parallel_config(backend="dask"):
        remote = run()
    return remote, run()


def test_compare_gives_the_results_of_one_process(client):
    models = {
        "batched": mi.MILogistic(),
        "plain": mi.CitationKNN(),
        "nested": mi.MIBagging(mi.CitationKNN(), 2, n_jobs=2),
    }
    remote, local = on_and_off_the_cluster(lambda: mi.compare(models, BAGS, Y, cv=4, repeats=2).drop(columns="seconds"))
    assert remote.index.equals(local.index)
    assert_allclose(remote, local, atol=1e-6)


def test_the_workers_share_the_passes_over_bags_on_disk(client, tmp_path, monkeypatch):
    for k, bag in enumerate(BAGS):
        np.save(tmp_path / f"{k:02}.npy", bag)
    bags, model = mi.read_bags(tmp_path, in_memory=False)[0], mi.MILogistic("noisy_or")
    expected = mi.cross_validate(model, BAGS, Y, cv=4, repeats=1).probabilities
    monkeypatch.setattr(blocks, "_CELLS_PER_BLOCK", 150)
    monkeypatch.setattr(StoredRows, "copy_bags", lambda *_: pytest.fail("A pass ran in the caller."))
    with joblib.parallel_config(backend="dask"), get_task_stream() as tasks:
        assert_allclose(mi.cross_validate(model, bags, Y, cv=4, repeats=1).probabilities, expected, atol=1e-5)
    assert len({task["worker"] for task in tasks.data if task["key"].startswith("with_shared")}) == 2


def test_scikit_learns_folds_fit_bags_on_disk_inside_the_workers(client, tmp_path):
    for k, bag in enumerate(BAGS):
        np.save(tmp_path / f"{k:02}.npy", bag)
    bags, found = mi.read_bags(tmp_path, in_memory=False)[0], []
    # As many folds as the cluster has threads, so that none is free for a task that a fold submits.
    score = partial(
        cross_val_score,
        mi.MIBagging(mi.MILogistic("noisy_or"), 2),
        y=Y,
        cv=4,
        scoring="neg_log_loss",
        error_score="raise",
    )

    def on_the_cluster():
        with joblib.parallel_config(backend="dask"):
            found.extend(score(bags, n_jobs=-1))

    (thread := threading.Thread(target=on_the_cluster, daemon=True)).start()
    thread.join(120)
    assert_allclose(found, score(BAGS), atol=1e-5)


def test_bagging_gives_the_results_of_one_process(client):
    remote, local = on_and_off_the_cluster(lambda: mi.MIBagging(n_estimators=6).fit(BAGS, Y).predict_proba(BAGS))
    assert_allclose(remote, local, atol=1e-12)


def test_a_workers_warnings_reach_the_user(client):
    with joblib.parallel_config(backend="dask"), pytest.warns(ConvergenceWarning, match="iteration limit"):
        mi.cross_validate(mi.MILogistic(max_iter=1), BAGS, Y, cv=4, repeats=2)


def test_each_worker_gets_the_data_once(client, tmp_path):
    class Counted(mi.Bags):
        def __copy__(self):
            return mi.Bags(self)

        def __setstate__(self, state):
            vars(self).update(state)
            with Path(tmp_path, str(os.getpid())).open("a") as file:
                file.write("x")

    with joblib.parallel_config(backend="dask"):
        result = mi.cross_validate(mi.CitationKNN(), Counted(BAGS), Y, scoring=lambda *_: os.getpid())
    assert result.scores.score.nunique() == 2
    assert [Path(tmp_path, str(pid)).read_text() for pid in result.scores.score.unique()] == ["x", "x"]


@pytest.mark.parametrize(("model", "cv", "repeats"), [(mi.CitationKNN(), 10, 4), (mi.MIStack(), 4, 2)])
def test_a_worker_that_dies_midway_changes_nothing(client, tmp_path, model, cv, repeats):
    def stop_one_worker(model, bags, y):
        (tmp_path / f"fold {np.random.default_rng().integers(2**62)}").touch()
        if len(list(tmp_path.iterdir())) >= cv * repeats // 4:
            try:
                (tmp_path / "stopped").mkdir()
            except FileExistsError:
                return 0
            os._exit(1)
        return 0

    client.wait_for_workers(2)
    run = partial(mi.cross_validate, model, BAGS, Y, cv=cv, repeats=repeats)
    with joblib.parallel_config(backend="dask"):
        remote = run(scoring=stop_one_worker)
    assert (tmp_path / "stopped").is_dir()
    assert_allclose(remote.probabilities, run().probabilities, atol=1e-9)
