"""The defaults' intervals against fixed truths, and against statsmodels. benchmarks/coverage_linear.py has far more."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import mi_prob as mi
from tests.support import bag_means, standardise, toy_bags

BAGS, Y = toy_bags()
GROUPS = np.repeat(np.arange(10), 6)


def covered(model, truth):
    rows = model.summary().query("kind == 'feature'")
    return ((rows.lower <= truth) & (truth <= rows.upper)).to_numpy()


def share(simulate, count=60):
    return np.mean([simulate(np.random.default_rng(seed)) for seed in range(count)])


def test_an_effect_is_covered_when_instances_are_noisier_than_their_bags():
    def simulate(rng):
        bags = rng.normal(0, 0.75, (60, 1, 3)) + rng.normal(0, 6, (60, 50, 3))
        y = rng.random(60) < expit(bags.mean(axis=1) @ [0.7, -0.7, 0.5])
        return covered(mi.MILogistic("geometric").fit(bags, y), [0.7, -0.7, 0.5])

    assert 0.82 <= share(simulate) <= 0.97


@pytest.mark.parametrize("ridge", [None, pytest.param("auto", marks=pytest.mark.thorough)])
def test_a_weak_effects_interval_does_not_collapse(ridge):
    def simulate(rng):
        means = rng.normal(size=(60, 3))
        y = 0.1 * means[:, 0] + rng.normal(size=60)
        table = mi.MIRegression(ridge=ridge).fit(means[:, None], y).summary()
        return table.sd["x0"] / sm.OLS(y, sm.add_constant(means)).fit().bse[1]

    ratios = [simulate(np.random.default_rng(seed)) for seed in range(20)]
    assert 0.8 < min(ratios) < max(ratios) < 1.1


def test_large_effects_are_left_alone():
    def simulate(rng):
        means = rng.normal(size=(60, 3))
        y = means @ [300, 1, 0.3] + rng.normal(size=60)
        return covered(mi.MIRegression().fit(means[:, None], y), [300, 1, 0.3])

    assert 0.82 <= share(simulate) <= 0.97


@pytest.mark.parametrize("twin", ["feature", "covariate"])
def test_a_feature_that_resembles_another_column_keeps_its_effect(twin):
    def simulate(rng):
        means = rng.normal(size=(60, 4))
        means[:, 3] = 0.98 * means[:, 0] + 0.2 * means[:, 3]
        y = means @ [1.5, 0, 0, -1.5] + rng.normal(size=60)
        bags = means[:, None] if twin == "feature" else mi.Bags(means[:, None, :3], covariates={"age": means[:, 3]})
        return covered(mi.MIRegression().fit(bags, y), 1.5)[0]

    assert share(simulate) >= 0.8


def test_one_large_group_does_not_hide_what_groups_share():
    groups = np.maximum(np.arange(60) // 2 - 19, 0)

    def simulate(rng):
        means = rng.normal(size=(11, 3))[groups] + rng.normal(0, 0.2, (60, 3))
        y = rng.normal(size=11)[groups] + rng.normal(0, 0.3, 60)
        return covered(mi.MIRegression().fit(means[:, None], y, groups=groups), 0)

    assert share(simulate) >= 0.8


def test_slopes_that_differ_between_groups_widen_the_interval():
    def simulate(rng):
        means = rng.normal(size=(60, 3))
        y = (1.5 * stats.zscore(rng.normal(size=10)))[GROUPS] * means[:, 0] + rng.normal(0, 0.3, 60)
        return mi.MIRegression().fit(means[:, None], y, groups=GROUPS).summary().sd["x0"]

    assert share(simulate, 20) == pytest.approx(1.5 / np.sqrt(10), rel=0.25)


def test_the_instances_of_a_sum_have_finite_intervals_in_bags_of_one_size():
    bags = np.random.default_rng(0).normal(size=(60, 5, 3))
    y = bags[..., 0].sum(axis=1) + np.random.default_rng(1).normal(size=60)
    assert np.abs(mi.MIRegression("sum").fit(bags, y).predict_instance_intervals(bags[:5])).max() < 3 * y.std()


@pytest.mark.thorough
def test_a_tuned_estimate_lies_inside_its_intervals():
    model = mi.MILogistic("geometric", ridge="auto").fit(BAGS, Y)
    table, ends = model.summary(prob=0.01), model.predict_interval(BAGS, prob=0.01)
    assert table.estimate.between(table.lower, table.upper).all()
    assert pd.Series(model.predict_proba(BAGS)[:, 1]).between(ends[:, 0] - 1e-9, ends[:, 1] + 1e-9).all()


def test_related_bags_count_as_one_patient():
    def simulate(rng):
        bags = rng.normal(size=(10, 1, 3))[GROUPS] + rng.normal(0, 0.3, (60, 5, 3))
        return covered(mi.MILogistic("geometric").fit(bags, GROUPS % 2, groups=GROUPS), 0)

    assert share(simulate) >= 0.82


@pytest.mark.thorough
def test_copies_within_a_group_add_nothing_and_pairs_lose_nothing():
    once = mi.MILogistic("geometric", ridge=1e-3).fit(BAGS, Y).summary().sd
    twice = mi.MILogistic("geometric", ridge=1e-3).fit(BAGS * 2, np.tile(Y, 2), groups=np.tile(range(40), 2))
    assert_allclose(twice.summary().sd, once, rtol=0.01)
    pairs = np.argsort(np.argsort(Y, kind="stable")) % 20
    assert_allclose(mi.MILogistic("geometric", ridge=1e-3).fit(BAGS, Y, groups=pairs).summary().sd, once)


@pytest.mark.thorough
def test_class_weights_add_no_confidence():
    def simulate(rng):
        model = mi.MILogistic("geometric", class_weight={0: 3, 1: 30})
        return covered(model.fit(rng.normal(size=(60, 1, 3)), 1 * (np.arange(60) < 10)), 0)

    assert 0.82 <= share(simulate) <= 0.97


def test_standard_errors_and_odds_ratios_agree_with_statsmodels():
    model = mi.MILogistic("geometric", ridge=0).fit(BAGS, Y)
    table, design = model.summary(), sm.add_constant(bag_means(BAGS))
    expected = sm.GLM(Y, design, sm.families.Binomial()).fit()
    assert_allclose(table.sd, expected.bse, rtol=1e-4)
    assert_allclose(table[["lower", "upper"]], expected.conf_int(0.1), atol=1e-4)
    assert_allclose(table.odds_ratio_upper[1:], np.exp(expected.conf_int(0.1)[1:, 1]), rtol=1e-3)
    assert_allclose(table.odds_ratio_per_sd[1:], np.exp(expected.params[1:] * standardise(BAGS)[2]), rtol=1e-4)
    link = expected.get_prediction(design, which="linear").conf_int(alpha=0.1)
    assert_allclose(model.predict_interval(BAGS), expit(link), atol=1e-3)


@pytest.mark.thorough
def test_a_new_measurement_is_covered_with_many_features():
    def simulate(rng):
        means = rng.normal(size=(160, 40))
        y = means @ np.linspace(-1, 1, 40) + rng.normal(size=160)
        lower, upper = mi.MIRegression().fit(means[:60, None], y[:60]).predict_interval(means[60:, None]).T
        return np.mean((lower <= y[60:]) & (y[60:] <= upper))

    assert 0.82 <= share(simulate, 10) <= 0.97


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*levels that training lacked")
@pytest.mark.parametrize("inference", ["map", "mcmc"])
def test_a_new_sites_interval_includes_the_spread_of_sites(inference):
    rng, sites = np.random.default_rng(0), np.arange(60) % 20
    means = rng.normal(size=(60, 3))
    y = means[:, 0] + stats.norm.ppf((sites + 0.5) / 20) * 2 + rng.normal(0, 0.5, 60)
    model = mi.MIRegression(group_effects="site", inference=inference)
    model.fit(mi.Bags(means[:, None], covariates={"site": sites}), y)
    known, new = np.diff(model.predict_interval(mi.Bags(np.zeros((2, 1, 3)), covariates={"site": [3, 99]})))[:, 0]
    assert new == pytest.approx(2 * 1.645 * np.hypot(2, 0.5), rel=0.2)
    assert known < new / 2


@pytest.mark.thorough
def test_the_prior_predictive_of_large_bags_has_both_classes():
    bags = np.random.default_rng(0).normal(size=(20, 500, 3))
    shares = mi.MILogistic("noisy_or").sample_prior_predictive(bags, draws=300).mean(axis=1)
    assert 0.35 < shares.mean() < 0.65
    assert np.mean((shares == 0) | (shares == 1)) < 0.35


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [mi.MILogistic, mi.MIRegression])
def test_the_default_point_estimate_and_its_intervals_agree_with_the_posterior(kind):
    point, posterior = (kind(inference=each).fit(BAGS, Y).summary().loc["x0":"x2"] for each in ("map", "mcmc"))
    assert ((posterior.lower < point.estimate) & (point.estimate < posterior.upper)).all()
    # Under arithmetic pooling these labels set the coefficients no upper limit, so the posterior is far from normal.
    if kind is mi.MIRegression:
        assert_allclose(point.sd, posterior.sd, rtol=0.35)


@pytest.mark.thorough
def test_a_users_params_are_sampled():
    def with_param(batch, y=None):
        coef = numpyro.param("coef", jnp.zeros(batch.n_features))
        numpyro.factor("decay", -2 * coef @ coef)
        return numpyro.sample("intercept", dist.Normal(0, 5)) + batch.segment_mean(batch.dot(coef))

    own = mi.BagClassifier(with_param, inference="mcmc").fit(BAGS, Y)
    built_in = mi.MILogistic("geometric", ridge=2, inference="mcmc").fit(BAGS, Y)
    assert_allclose(own.predict_interval(BAGS), built_in.predict_interval(BAGS), atol=0.04)


@pytest.mark.thorough
def test_leave_one_out_leaves_out_whole_groups():
    rng = np.random.default_rng(1)
    bags = mi.Bags(rng.normal(size=(10, 1, 15))[GROUPS] + rng.normal(0, 0.3, (60, 5, 15)), groups=GROUPS)
    models = {rule: mi.MILogistic(rule, inference="mcmc").fit(bags, GROUPS % 2) for rule in ("geometric", "none")}
    table = mi.compare_loo(models)
    assert table.elpd_diff["none"] <= 2 * table.diff_se["none"]
    by_refits = 0
    for group in range(10):
        left_out = group == GROUPS
        others = mi.MILogistic("none", inference="mcmc").fit(bags, GROUPS % 2, sample_weight=1.0 * ~left_out)
        by_refits += others.predict_log_proba(bags[left_out])[:, group % 2].sum()
    assert table.elpd["none"] == pytest.approx(by_refits, abs=1.5)


@pytest.mark.parametrize("ridge", [None, pytest.param("auto", marks=pytest.mark.thorough)])
def test_one_wild_time_is_named_and_does_not_erase_the_effects(ridge):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(60, 3))
    y = pd.DataFrame({"time": np.minimum(rng.exponential(np.exp(-means[:, 0])), 2)})
    y["event"] = y.time < 2
    before = mi.MISurvival(ridge=ridge).fit(means[:, None], y).coef_[0]
    y.loc[y.time.idxmax(), "time"] = 999
    with pytest.warns(UserWarning, match="The time at position .* is 999"):
        assert mi.MISurvival(ridge=ridge).fit(means[:, None], y).coef_[0] > before / 2


def test_one_wild_count_is_named_unless_its_exposure_explains_it():
    counts = np.random.default_rng(0).poisson(3, 40)
    counts[3] = 999
    model = mi.MIRegression(noise="poisson", exposure="hours")
    with pytest.warns(UserWarning, match="The count at position 3 is 999"):
        model.fit(mi.Bags(BAGS, covariates={"hours": np.ones(40)}), counts)
    model.fit(mi.Bags(BAGS, covariates={"hours": np.where(counts > 900, 300, 1)}), counts)


def test_intervals_outlast_the_training_bags(tmp_path):
    model = mi.MILogistic("geometric").fit(BAGS, Y)
    mi.save(model, tmp_path / "model")
    for copy in (mi.load(tmp_path / "model"), pickle.loads(pickle.dumps(mi.MILogistic("geometric").fit(BAGS, Y)))):
        assert copy._state.uncertainty.recipe is None
        assert_array_equal(copy.predict_interval(BAGS), model.predict_interval(BAGS))
        assert copy.summary().equals(model.summary())


def test_training_bags_that_have_changed_are_noticed():
    bags = mi.Bags(BAGS)
    model = mi.MILogistic("geometric").fit(bags, Y)
    bags.instances.setflags(write=True)
    bags.instances[0] += 1
    with pytest.raises(ValueError, match="training bags have changed"):
        model.predict_interval(BAGS)
