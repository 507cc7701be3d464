"""Laplace and SVI: their check, and SVI's minibatches."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import mi_prob as mi
from mi_prob.batch.dataset import Dataset
from mi_prob.batch.minibatches import Minibatches
from mi_prob.inference import label_density
from mi_prob.posterior.approximation_check import Reading, agreement
from tests.support import toy_bags

BAGS, Y = toy_bags()


def judged(draws, reference, **allowed):
    own, other = ({"kind": Reading(pd.DataFrame(each), **allowed)} for each in (draws, reference))
    return agreement(own, other, 32).loc["kind"]


@pytest.mark.parametrize(("shift", "scale", "agrees"), [(0, 1, True), (0.8, 1, False), (0, 0.5, False), (0, 2, False)])
def test_one_wrong_quantity_is_found_among_hundreds_of_right_ones(shift, scale, agrees):
    draws, reference = (np.random.default_rng(count).normal(size=(count, 500)) for count in (2000, 768))
    draws[:, 7] = shift + scale * draws[:, 7]
    row = judged(draws, reference)
    assert (row.agrees, row.off) == (agrees, 1 - agrees)
    assert agrees or row.worst == "7"


@pytest.mark.parametrize("count", [32, 64, 128])
def test_few_draws_raise_no_false_alarm_among_many_quantities_and_find_a_gross_error(count):
    rng = np.random.default_rng(count)
    draws = rng.normal(size=(2000, 1024))
    assert all(judged(draws, rng.normal(size=(count, 1024))).agrees for _ in range(4))
    assert not judged(draws, rng.normal(3 * np.eye(1024)[0], size=(count, 1024))).agrees


def test_an_approximation_so_wide_that_the_chains_cannot_move_confirms_nothing():
    def flat_top(batch, y=None):
        point = numpyro.sample("point", dist.Normal(0, 1e4))
        numpyro.factor("walls", -(point**6))
        numpyro.sample("y", dist.Bernoulli(logits=0 * batch.sizes * point), obs=y)

    with pytest.warns(ConvergenceWarning, match="could not move"):
        model = mi.BagClassifier(flat_top, inference="laplace", init={"point": 0.0}).fit(BAGS, Y)
    assert model.diagnose().agreement is None


def test_chains_that_hardly_mix_accuse_nobody_and_a_tiny_error_is_none():
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(2000, 200))
    assert judged(draws, rng.normal(size=(32, 200)).repeat(24, axis=0)).agrees
    assert judged(draws / 1000 + 0.01, draws[:768] / 1000, negligible=0.02).agrees
    assert not judged(draws / 1000 + 0.03, draws[:768] / 1000, negligible=0.02).agrees


@pytest.mark.thorough
def test_a_poor_approximation_says_what_is_off_and_the_advice_works():
    bags = [bag + 6 * label for bag, label in zip(BAGS, Y, strict=True)]
    model = mi.MILogistic("geometric", ridge=1e-2, inference="laplace")
    with pytest.warns(ConvergenceWarning, match=r"approximation is poor for .*of 40 predictions.*inference='mcmc'"):
        rough = model.fit(bags, Y).predict_interval(bags)
    assert not model.diagnose().agreement.agrees["predictions"]
    assert np.abs(rough - model.set_params(inference="mcmc").fit(bags, Y).predict_interval(bags)).max() > 0.1


@pytest.mark.thorough
def test_a_good_approximation_passes_although_it_is_not_exact_in_all_parameters_together():
    bags, y = toy_bags(200, 60)
    # These classes are separable, so only a ridge makes the posterior nearly normal.
    model = mi.MILogistic("geometric", ridge=2, inference="svi").fit(bags, y)
    log_weights = model._posterior.sampling.stats["log_weight"].ravel()
    assert np.log(np.mean(np.exp(log_weights - log_weights.mean()))) > 0.1
    assert model.diagnose().agreement.index.tolist() == ["parameters", "predictions", "instance scores"]
    exact = mi.MILogistic("geometric", ridge=2, inference="mcmc").fit(bags, y)
    assert_allclose(model.predict_proba(bags), exact.predict_proba(bags), atol=0.02)


@pytest.mark.thorough
def test_the_check_streams_bags_on_disk_and_its_advice_suits_them(tmp_path, monkeypatch):
    monkeypatch.setattr(label_density, "_ROWS_PER_BATCH", 50)
    for k, bag in enumerate(BAGS):
        np.save(tmp_path / f"{k}.npy", bag)
    pd.DataFrame({"bag": range(40), "label": Y}).to_csv(tmp_path / "labels.csv", index=False)
    bags, y = mi.read_bags(tmp_path, in_memory=False)
    with pytest.warns(ConvergenceWarning, match=r"approximation is poor.*Try mi.SVI\(steps=40\)"):
        mi.MILogistic(ridge=2, inference=mi.SVI(10, max_instances=50)).fit(bags, y)
    assert mi.MILogistic(ridge=2, inference=mi.SVI(640, max_instances=50)).fit(bags, y).converged_


def minibatches(sizes, weights, budget):
    data = Dataset(np.repeat(np.arange(float(len(sizes))), sizes)[:, None], np.empty((len(sizes), 0)), sizes)
    return Minibatches(data, data.fold(1.0 * weights), budget)


@pytest.mark.parametrize("thrifty", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_an_epoch_stands_for_the_data_within_the_budget(seed, thrifty):
    rng = np.random.default_rng(seed)
    sizes, weights, budget = rng.geometric(0.1, 60), rng.integers(3, size=60), rng.integers(1, 700)
    sizes[:2] *= 30 ** (seed % 3)
    total, batches = np.zeros(60), list(minibatches(sizes, weights, budget).epoch(rng, thrifty))
    for layout, part, positions in batches:
        batch, bags = layout.batch(part), layout.pad_bags(positions)
        used = np.asarray(batch.weights) > 0
        assert_array_equal(batch.sizes[used], sizes[bags[used]])
        assert batch.sizes[used].sum() <= max(2 * budget, 4 * batch.sizes[used].min())
        assert batch._total_weight == weights.sum()
        total[bags[used]] += batch.weights[used] / len(batches)
    assert_allclose(total, weights)
    assert len({(len(layout.sizes), layout.sizes.sum()) for layout, _, _ in batches}) <= 4


@pytest.mark.parametrize("largest", [20_000, 200_000])
def test_one_huge_bag_does_not_set_the_cost_of_a_step(largest):
    batches = minibatches(np.r_[largest, np.full(119, 5)], np.ones(120), 4096).epoch(np.random.default_rng(0), True)
    rows = [layout.sizes.sum() for layout, _, _ in batches]
    assert np.median(rows) < 1000
    assert np.mean(rows) < largest / 10


@pytest.mark.slow
def test_a_huge_bag_that_few_steps_see_still_counts_in_full():
    bags, y = toy_bags(120)
    bags[y.argmin()] = np.random.default_rng(0).normal(-1, 1, (20_000, 3))
    rough, exact = (
        mi.MILogistic("noisy_or", ridge=2, inference=each).fit(bags, y).summary() for each in ("svi", "mcmc")
    )
    assert_allclose((rough.estimate - exact.estimate) / exact.sd, 0, atol=0.2)
    assert_allclose(rough.sd / exact.sd, 1, atol=0.15)
