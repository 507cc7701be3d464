"""Fits a block at a time, from disk and in float32. The limits are lowered, so that toy data counts as large."""

import gc
import os
import pickle
import platform
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.decomposition import NMF, PCA
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob._support import memory
from mi_prob.bags.stored import StoredRows
from mi_prob.batch import Dataset, Moments, blocks, moments
from mi_prob.classic import transformers
from mi_prob.estimators.linear import rule_starts
from tests.support import toy_bags

ARRAYS, Y = toy_bags()
ARRAYS = [bag.astype(np.float32) for bag in ARRAYS]
HOLED = [np.where(np.random.default_rng(k).random(bag.shape) < 0.1, np.nan, bag) for k, bag in enumerate(ARRAYS)]
SCORES = np.array([bag[:, 0].max() for bag in ARRAYS]) + np.random.default_rng(0).normal(0, 0.5, len(Y))
COVARIATES = {"age": np.arange(len(Y)) % 7, "site": np.array(list("abc"))[np.arange(len(Y)) % 3]}
thorough = pytest.mark.thorough


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_CELLS_PER_BLOCK", 150)


def on_disk(folder, arrays):
    for k, bag in enumerate(arrays):
        np.save(folder / f"{k:02}.npy", bag)
    return mi.read_bags(folder, in_memory=False)[0]


def predictions(model, bags):
    return model.predict_proba(bags) if hasattr(model, "predict_proba") else model.predict(bags)


def counting_reads(monkeypatch):
    reads, original = [], StoredRows._read
    monkeypatch.setattr(StoredRows, "_read", lambda *given: reads.append(given[1]) or original(*given))
    return reads


@pytest.mark.parametrize(
    ("model", "y", "arrays"),
    [
        (mi.MILogistic("noisy_or"), Y, HOLED),
        pytest.param(mi.MILogistic("learned", quadratic=True), Y, HOLED, marks=thorough),
        pytest.param(mi.MILogistic(mi.AtLeast(2)), Y * [len(bag) > 1 for bag in ARRAYS], ARRAYS, marks=thorough),
        pytest.param(mi.MILogistic("attention"), Y, ARRAYS, marks=thorough),
        pytest.param(mi.MILogistic(ridge="auto"), np.arange(len(Y)) % 3, ARRAYS, marks=thorough),
        pytest.param(mi.MIRegression("max", ridge=1, group_effects="site"), SCORES, ARRAYS, marks=thorough),
        pytest.param(mi.MISurvival("sum"), pd.DataFrame({"time": np.exp(-SCORES), "event": Y}), ARRAYS, marks=thorough),
    ],
    ids=lambda part: repr(part) if hasattr(part, "fit") else "",
)
def test_a_fit_from_disk_reaches_the_optimum_in_memory(tmp_path, model, y, arrays):
    weights = np.arange(len(Y)) % 3
    stored, loaded = (mi.Bags(each, covariates=COVARIATES) for each in (on_disk(tmp_path, arrays), arrays))
    streamed, whole = (clone(model).fit(bags, y, weights + (np.arange(len(Y)) < 9)) for bags in (stored, loaded))
    assert streamed.objective_ == pytest.approx(whole.objective_, abs=1e-6)
    assert_allclose(predictions(streamed, loaded), predictions(whole, loaded), atol=1e-4)


@thorough
def test_separable_bags_on_disk_get_their_warning(tmp_path):
    bags = on_disk(tmp_path, [bag + 20 * label for bag, label in zip(ARRAYS, Y, strict=True)])
    with pytest.warns(UserWarning, match="separa|ridge"):
        mi.MILogistic("geometric", ridge=0).fit(bags, Y)


@pytest.mark.thorough
def test_each_pass_serves_all_folds(tmp_path, monkeypatch):
    bags, model, reads = on_disk(tmp_path, HOLED), mi.MILogistic("noisy_or"), counting_reads(monkeypatch)
    clone(model).fit(bags, Y)
    of_one_fit = len(reads)
    found, expected = (mi.cross_validate(model, each, Y, cv=4, repeats=2) for each in (bags, HOLED))
    assert len(reads) - of_one_fit < 2 * of_one_fit
    assert_allclose(found.probabilities, expected.probabilities, atol=1e-5)


@thorough
def test_the_stack_on_disk_has_all_its_members(tmp_path):
    bags = on_disk(tmp_path, ARRAYS)
    streamed, whole = (mi.MIStack().fit(each, Y) for each in (bags, ARRAYS))
    found, expected = (mi.cross_validate(mi.MIStack(), each, Y, cv=4, repeats=1) for each in (bags, ARRAYS))
    pd.testing.assert_series_equal(streamed.weights_, whole.weights_, atol=1e-3)
    assert_allclose(streamed.explain(bags).contribution, whole.explain(ARRAYS).contribution, atol=1e-2)
    assert_allclose(found.probabilities, expected.probabilities, atol=1e-3)


@thorough
def test_the_stack_reads_large_bags_only_a_few_times(tmp_path, monkeypatch):
    arrays = list(np.random.default_rng(0).normal(size=(12, 600, 3)).astype(np.float32))
    monkeypatch.setattr(blocks, "_CELLS_PER_BLOCK", 2**20)
    bags, reads = on_disk(tmp_path, arrays), counting_reads(monkeypatch)
    mi.MIStack().fit(bags, np.arange(12) % 2)
    assert 0 < len(reads) < 40 * len(arrays)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_float32_agrees_with_float64(monkeypatch, offset):
    arrays, model = [bag + np.float32(offset) for bag in ARRAYS], mi.MILogistic("noisy_or")
    expected = clone(model).fit(arrays, Y).predict_proba(arrays)
    monkeypatch.setattr(blocks, "FEWEST_LARGE_CELLS", 1)
    assert 0 < np.abs(model.fit(arrays, Y).predict_proba(arrays) - expected).max() < 1e-4


def blocks_of(arrays):
    bags = mi.Bags(arrays)
    return Dataset.plain(bags.instances, bags.sizes).blocks


def test_large_float32_features_are_not_copied(monkeypatch):
    monkeypatch.setattr(blocks, "FEWEST_LARGE_CELLS", 1)
    found = blocks_of(ARRAYS * 3)
    assert sum(not np.shares_memory(own.values, found.features) for own in found.kept) <= 1 < len(found.plan) - 2
    for block, (values, _, first) in zip(found.plan, found.kept, strict=True):
        assert_array_equal(values[first:][: block.rows.stop - block.rows.start], found.features[block.rows])
    assert not blocks_of([1e-20 * bag for bag in ARRAYS]).is_single


def test_features_that_need_centring_get_no_second_copy(monkeypatch):
    monkeypatch.setattr(blocks, "FEWEST_LARGE_CELLS", 1)
    monkeypatch.setattr(blocks, "_MOST_BYTES_OF_SECOND_COPY", 0)
    found = blocks_of([bag + 100 for bag in HOLED])
    assert found.kept is None
    for block, (values, missing, _) in zip(found.plan, found.read(range(len(found.plan))), strict=True):
        own = found.features[block.rows] - found.origin
        assert_array_equal(np.where(missing, np.nan, values)[: len(own)], own)


def test_a_giant_bag_does_not_enlarge_the_other_blocks():
    plan = blocks_of([*ARRAYS * 20, np.ones((5000, 3))]).plan
    assert len({block.shape for block in plan}) == 2
    assert plan[0].shape[1] < 200 < 5000 < plan[-1].shape[1]


def test_the_moments_of_a_large_bag(monkeypatch):
    monkeypatch.setattr(moments, "_BLOCK_CELLS", 64)
    bag = np.c_[np.vstack(HOLED) + 1e9, np.full(sum(map(len, HOLED)), 0.1)]
    bag[0, 0] = np.nan
    found = Moments.of(bag, np.array([len(bag)]))
    assert_allclose(
        np.vstack(found)[:, :3], [np.isfinite(bag).sum(0)[:3], np.nanmean(bag, 0)[:3], np.nanvar(bag, 0)[:3]]
    )
    assert found.variance[0, 3] == 0


def test_the_outlying_instances_of_a_large_bag(monkeypatch):
    monkeypatch.setattr(rule_starts, "_CELLS_AT_A_TIME", 30)
    bag, (shifts, scales) = np.vstack(HOLED), np.random.default_rng(0).random((2, 2, 3))
    standardised = np.nan_to_num((bag - 1.0 - shifts[:, None]) * scales[:, None])
    expected = [softmax(np.sum(own**2, axis=1) / 2) @ own for own in standardised]
    assert_allclose(rule_starts._farthest(bag, np.ones(3), shifts, scales), expected, rtol=1e-5)


@pytest.mark.parametrize("transformer", [PCA(2), SelectKBest(k=1)])
def test_a_transformer_learns_from_all_of_small_bags_on_disk(tmp_path, transformer):
    step = mi.InstanceTransformer(transformer)
    found, expected = (step.fit_transform(bags, Y) for bags in (on_disk(tmp_path, ARRAYS), ARRAYS))
    assert not found.on_disk
    assert found.feature_names == expected.feature_names
    assert_allclose(found.instances, expected.instances, atol=1e-5)


def test_a_transformer_that_learns_in_parts_sees_each_instance_once(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers, "_CELLS_IN_SAMPLE", 60)
    monkeypatch.setattr(transformers, "_CELLS_PER_PART", 50)
    scaler, rows = mi.InstanceTransformer().fit(on_disk(tmp_path, HOLED)).transformer_, np.vstack(HOLED)
    assert_array_equal(scaler.n_samples_seen_, np.isfinite(rows).sum(axis=0))
    assert_allclose([scaler.mean_, scaler.var_], [np.nanmean(rows, 0), np.nanvar(rows, 0)], atol=1e-5)


def test_a_transformers_sample_stands_for_all_bags_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers, "_CELLS_IN_SAMPLE", 6000)
    arrays = np.random.default_rng(0).normal(size=(20, 1000, 3)) + np.linspace(-5, 5, 20)[:, None, None] * [0, 1, 2]
    bags = on_disk(tmp_path, arrays)
    found, turned = (mi.InstanceTransformer(PCA(1)).fit(each).transformer_ for each in (bags, bags[::-1]))
    assert found.n_samples_ == 2000
    assert_allclose(found.components_, turned.components_)
    assert_allclose(found.components_[0], np.array([0, 1, 2]) / 5**0.5, atol=0.02)


@pytest.mark.thorough
def test_a_large_transformed_result_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers, "_MOST_BYTES_LOADED", 0)
    model = make_pipeline(mi.InstanceTransformer(), mi.InstanceTransformer(PCA(2)), mi.MILogistic("noisy_or"))
    bags, whole = on_disk(tmp_path, ARRAYS), clone(model).fit(ARRAYS, Y)
    assert_allclose(model.fit(bags, Y).predict_proba(bags), whole.predict_proba(ARRAYS), atol=1e-4)
    reduced = model[:-1].transform(bags)
    assert reduced.on_disk
    assert_allclose(reduced[[5, 2]].instances, whole[:-1].transform(ARRAYS)[[5, 2]].instances, atol=1e-5)
    overwrite(tmp_path / "02.npy")
    with pytest.raises(ValueError, match=r"^02.npy: It has changed"):
        reduced[2]


@thorough
@pytest.mark.filterwarnings("ignore:The posterior cannot be trusted")
def test_a_posterior_is_not_saved_with_the_untransformed_files(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers, "_MOST_BYTES_LOADED", 0)
    bags = mi.InstanceTransformer().fit_transform(on_disk(tmp_path, ARRAYS))
    model = mi.MILogistic(inference=mi.SVI(50)).fit(bags, Y)
    with pytest.raises(ValueError, match="computed from files"):
        mi.save(model, tmp_path / "model")


def overwrite(path):
    np.save(path, np.load(path) + 1)
    os.utime(path, ns=(0, 0))  # A file system's clock may be too coarse for a test.


@pytest.mark.parametrize(("change", "message"), [(os.remove, "no longer in"), (overwrite, "has changed")])
def test_a_file_that_goes_or_changes_during_a_fit_is_named(tmp_path, monkeypatch, change, message):
    bags, reads, original = on_disk(tmp_path, HOLED), [], StoredRows.copy_bags

    def copy_bags(self, rows, out):
        reads.append(rows.start)
        if rows.start == 0 and reads.count(0) == 3:
            change(tmp_path / "01.npy")
        original(self, rows, out)

    monkeypatch.setattr(StoredRows, "copy_bags", copy_bags)
    with pytest.raises(ValueError, match=f"01.npy: It .*{message}"):
        mi.MILogistic("noisy_or").fit(bags, Y)


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "i2"])
def test_files_of_other_types_and_orders(tmp_path, dtype):
    arrays = [ARRAYS[0].astype(dtype), np.asfortranarray(np.vstack(ARRAYS))]
    assert_array_equal(on_disk(tmp_path, arrays).instances, np.vstack(arrays))


def test_threads_can_read_files_while_a_collection_interrupts_them(tmp_path):
    """Python 3.11 raises a SystemError if two threads parse a header at once, from different depths of calls."""
    bags, thresholds = on_disk(tmp_path, [bag.astype(">f4") for bag in ARRAYS]), gc.get_threshold()

    def read(depth):
        return read(depth - 1) if depth else bags.load().instances

    gc.callbacks.append(lambda *_: time.sleep(0))
    gc.set_threshold(3, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as threads:
            found = list(threads.map(read, range(4)))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert_array_equal(found, [np.vstack(ARRAYS)] * 4)


def test_too_much_is_refused_before_it_is_allocated(tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (2**15, 2**10))
    bags = mi.read_bags(tmp_path, in_memory=False)[0]
    monkeypatch.setattr(memory, "machine_bytes", lambda: 2**26)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"32,768 instances of 1,024 features need 0.1 GiB.*in_memory=False"):
            bags.load()
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("place", ["memory", "disk"])
def test_pca_of_float32_features_with_a_large_offset(tmp_path, place):
    arrays = (np.random.default_rng(0).normal(size=(10, 1000, 4)) * [3, 2, 1, 1] + 5000).astype(np.float32)
    bags, rows = on_disk(tmp_path, arrays) if place == "disk" else arrays, np.vstack(arrays).astype(float)
    step = mi.InstanceTransformer(PCA(2)).fit(bags)
    expected = np.linalg.eigvalsh(np.cov(rows.T))[:1:-1]
    assert_allclose(step.transform(bags).instances.var(axis=0, ddof=1), expected, rtol=1e-5)


def test_a_saved_transformer_gets_the_precision_that_it_was_fitted_in(tmp_path):
    shifted = [bag + 100 for bag in ARRAYS]
    step = mi.InstanceTransformer(NMF(1, tol=1)).fit(shifted)  # It refuses any other.
    mi.save(step, tmp_path / "step")
    assert_array_equal(mi.load(tmp_path / "step").transform(shifted).instances, step.transform(shifted).instances)
    assert mi.InstanceTransformer(PCA(2)).fit_transform(ARRAYS).instances.dtype == np.float32


def test_a_copy_of_bags_notices_a_changed_file_on_the_same_machine_only(tmp_path, monkeypatch):
    pickled = pickle.dumps(on_disk(tmp_path, ARRAYS))
    overwrite(tmp_path / "02.npy")
    with pytest.raises(ValueError, match=r"^02.npy: It has changed"):
        pickle.loads(pickled)[2]
    monkeypatch.setattr(platform, "node", lambda: "a worker with its own copies")
    assert_array_equal(pickle.loads(pickled)[2], ARRAYS[2] + 1)


@thorough
@pytest.mark.filterwarnings("ignore:The posterior cannot be trusted")
def test_a_saved_posterior_accepts_copied_files_but_not_new_features(tmp_path):
    model = mi.MILogistic(inference=mi.SVI(50)).fit(on_disk(tmp_path, ARRAYS), Y)
    mi.save(model, tmp_path / "model")
    expected = model.idata_.log_likelihood["y"]
    os.utime(tmp_path / "02.npy", ns=(1, 1))
    assert_allclose(mi.load(tmp_path / "model").idata_.log_likelihood["y"], expected)
    overwrite(tmp_path / "02.npy")
    with pytest.raises(ValueError, match=r"02.npy: It has changed"):
        _ = mi.load(tmp_path / "model").idata_


def test_describe_says_what_to_do_with_survival_times():
    times = pd.DataFrame({"time": np.exp(SCORES), "event": Y})
    with pytest.raises(ValueError, match="the events alone"):
        mi.Bags(ARRAYS).describe(times)


@pytest.mark.parametrize("make", [mi.Bags, lambda cube: mi.Bags.from_flat(cube.reshape(-1, 2**10), [2**10] * 8)])
@pytest.mark.parametrize(("given", "kept"), [(np.float16, "float32"), (np.uint8, "float64")])
def test_narrow_numbers_are_widened_only_if_they_fit(monkeypatch, make, given, kept):
    cube = np.ones((8, 2**10, 2**10), given)
    assert make(cube).instances.dtype == kept
    monkeypatch.setattr(memory, "machine_bytes", lambda: 2**24)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=f"8,192 instances .* as {kept}"):
            make(cube)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
