"""Empirical Bayes on tables of studies: REML, successes and trials, and priors in the data's units."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mi_prob as mi
from mi_prob._support.logspace import log_rising
from tests.support import SHARED, needs_shared

# Rubin 1981.
SCHOOLS = pd.DataFrame(
    {"effect": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]}, list("ABCDEFGH")
)
RNG = np.random.default_rng(0)
TRIALS = RNG.integers(1, 40, 50)
TABLE = pd.DataFrame({"hits": RNG.binomial(TRIALS, RNG.beta(2, 6, 50)), "shots": TRIALS})


@needs_shared
def test_reml_gives_the_published_figures_of_the_bcg_trials():
    trials = pd.read_csv(SHARED / "bcg.csv")
    table = mi.EmpiricalBayes(method="reml").fit(trials.yi, standard_errors=trials.vi**0.5).summary(0.95)
    assert table.loc["m[yi]"].round(4).tolist() == [-0.7145, 0.1798, -1.0669, -0.3622]
    assert table.estimate["w[yi]"].round(4) == 0.3132


def test_reml_and_its_intervals_against_the_mixed_models_equations():
    rng = np.random.default_rng(1)
    variances = rng.uniform(0.05, 0.6, 12)
    y = rng.normal(1, np.sqrt(3 + variances))
    contrasts = np.eye(12)[1:] - np.eye(12)[0]

    def restricted(w):
        return -stats.multivariate_normal(cov=contrasts * (w + variances) @ contrasts.T).logpdf(contrasts @ y)

    w = optimize.minimize_scalar(restricted, bounds=(0, 9), options={"xatol": 1e-9}).x
    model = mi.EmpiricalBayes(method="reml").fit(y, standard_errors=variances**0.5)
    table, each = model.summary(), model.posterior(y, standard_errors=variances**0.5)
    assert table.estimate["w[x0]"] == pytest.approx(w, rel=1e-5)
    # Henderson's equations, for the mean and each study's distance from it.
    design = np.column_stack([np.ones(12), np.eye(12)])
    covariance = np.linalg.inv(design.T / variances @ design + np.diag([0] + [1 / w] * 12))
    assert_allclose(each["mean"], design @ covariance @ design.T @ (y / variances), rtol=1e-5)
    assert table.sd["m[x0]"] ** 2 == pytest.approx(covariance[0, 0], rel=1e-5)
    q = np.linalg.lstsq(variances[:, None] ** -0.5, y / variances**0.5)[1].item()
    assert_allclose(table.estimate[["Q[x0]", "Q_p_value[x0]", "I2[x0]"]], [q, stats.chi2.sf(q, 11), 1 - 11 / q])


def test_reml_of_equal_bags_is_the_analysis_of_variance():
    rng = np.random.default_rng(2)
    cube = rng.normal(rng.normal(size=(6, 1, 1)), 1, (6, 4, 1))
    params, within = mi.EmpiricalBayes(method="reml").fit(cube).params_, cube.var(axis=1, ddof=1).mean()
    assert_allclose([params["v"], params["w"]], [[within], [cube.mean(axis=1).var(ddof=1) - within / 4]], rtol=1e-5)


def test_eight_schools_get_the_pooled_mean_and_a_warning_but_wider_intervals():
    with pytest.warns(UserWarning, match="on its bound of 0 for 'effect'"):
        model = mi.EmpiricalBayes().fit(SCHOOLS, standard_errors="se")
    pooled = stats.norm(np.average(SCHOOLS.effect, weights=SCHOOLS.se**-2.0), (SCHOOLS.se**-2.0).sum() ** -0.5)
    found = model.posterior(SCHOOLS.effect, 0.95, SCHOOLS.se[::-1]).loc[("A", "effect")]
    assert found["mean"] == pytest.approx(pooled.mean(), abs=1e-3)
    assert found.upper > pooled.ppf(0.975) + 10
    assert model.summary().lower["w[effect]"] == 0


@pytest.mark.filterwarnings("ignore:.*on its bound")
@pytest.mark.parametrize("unit", [1, 1e5])
def test_with_known_errors_a_prior_is_in_the_datas_units(unit):
    model = mi.EmpiricalBayes(priors={"m": dist.Normal(0, 5 * unit), "w": dist.LogNormal(np.log(30 * unit**2), 1)})
    model.fit(SCHOOLS * unit, standard_errors="se")

    def loss(point):
        m, w = point
        log_prior = stats.norm.logpdf(m, 0, 5) + stats.lognorm.logpdf(w, 1, scale=30)
        return -log_prior - stats.norm.logpdf(SCHOOLS.effect, m, np.sqrt(w + SCHOOLS.se**2)).sum()

    best = optimize.minimize(loss, [5, 10], method="Nelder-Mead").x
    assert_allclose([model.params_["m"][0] / unit, model.params_["w"][0] / unit**2], best, rtol=1e-3)
    m, w = np.meshgrid(np.linspace(-20, 30, 201), np.geomspace(0.1, 3000, 200))
    log_mass = stats.norm.logpdf(m, 0, 5) + stats.norm.logpdf(np.log(w), np.log(30), 1)
    log_mass += sum(stats.norm.logpdf(effect, m, np.sqrt(w + se**2)) for effect, se in SCHOOLS.to_numpy())
    mass = special.softmax(log_mass).sum(axis=0)
    ends = np.interp([0.05, 0.95], mass.cumsum() - mass / 2, m[0])
    assert_allclose(model.summary().loc["m[effect]", ["lower", "upper"]] / unit, ends, atol=0.3)


@pytest.mark.thorough
def test_that_prior_holds_for_every_column_whatever_its_spread():
    model = mi.EmpiricalBayes(priors={"m": dist.Normal(2, 5), "w": dist.Gamma(1100, 100)})
    means = model.sample_prior_predictive(SCHOOLS.assign(other=40 * SCHOOLS.effect), 4000, standard_errors="se")
    assert_allclose(means[:, 1].mean(axis=0), 2, atol=0.6)
    assert_allclose(means[:, 1].var(axis=0), 25 + 11 + 100, rtol=0.08)


@pytest.mark.parametrize(
    "family",
    ["beta_binomial", "gamma_poisson", pytest.param((dist.Beta(1, 1), dist.Bernoulli), marks=pytest.mark.thorough)],
)
def test_fair_coins_converge_on_the_bound_and_say_so(family):
    for seed in (2, 3, 4):
        flips = np.random.default_rng(seed).random((60, 5, 1)) > 0.5
        # These bags vary less than chance would have them, so the maximum is at a variance of 0.
        flips = flips[np.abs(flips.mean(axis=(1, 2)) - 0.5) < 0.4]
        with pytest.warns(UserWarning, match="on its bound of 0"):
            model = mi.EmpiricalBayes(family).fit(flips)
        assert model.converged_
        variance = flips.mean() if family == "gamma_poisson" else flips.var()
        assert_allclose(model.transform(flips), flips.mean(), rtol=1e-3)
        assert_allclose(model.summary().sd["mean[x0]"], np.sqrt(variance / flips.size), rtol=0.1)


def test_the_rising_factorial_keeps_its_digits(x64):
    for start in (1e-3, 3.0, 99.0, 101.0, 1e6, 1e12):
        assert log_rising(start, 7.0) == pytest.approx(np.log(start + np.arange(7)).sum(), rel=1e-13)


def test_a_floor_under_the_variance_within_bags_warns():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="'x0', the estimate of v lies on its bound"):
        mi.EmpiricalBayes().fit(rng.normal(size=(30, 1, 1)) + 1e-6 * rng.normal(size=(30, 5, 1)))


def test_successes_and_trials_equal_their_rows_of_0_and_1():
    rows = [(np.arange(n) < k)[:, None] for k, n in TABLE.to_numpy()]
    expanded, model = mi.EmpiricalBayes("beta_binomial").fit(rows), mi.EmpiricalBayes("beta_binomial")
    for table, trials in ((TABLE, "shots"), (pl.DataFrame(TABLE.to_dict("list")), "shots"), (TABLE.hits, TABLE.shots)):
        assert_allclose(model.fit(table, trials=trials).summary(), expanded.summary(), rtol=1e-6)
        assert_allclose(model.posterior(table, trials=trials), expanded.posterior(rows), rtol=1e-6)
    exact = stats.betabinom.logpmf(TABLE.hits, TABLE.shots, model.params_["alpha"], model.params_["beta"])
    assert_allclose(model.score_samples(TABLE, trials="shots"), exact)


def test_millions_of_trials_and_a_bag_without_any():
    rng = np.random.default_rng(0)
    trials = np.append(0, rng.integers(10**8, 10**9, 59))
    model = mi.EmpiricalBayes("beta_binomial").fit(hits := rng.binomial(trials, rng.beta(9, 9e7, 60)), trials=trials)
    mean = model.summary(0.99).loc["mean[x0]"]
    assert 0.8e-7 < mean.lower < 1e-7 < mean.upper < 1.2e-7
    assert model.transform(hits, trials=trials)[0, 0] == pytest.approx(mean.estimate)


@pytest.mark.parametrize(
    ("table", "given", "message"),
    [
        (TABLE.assign(hits=TABLE.shots + (TABLE.index == 7)), {"trials": "shots"}, "0 to their trials, but bag 7 has"),
        (TABLE.assign(hits=0.5), {"trials": "shots"}, "whole numbers from 0"),
        (TABLE.assign(shots=-1), {"trials": "shots"}, "not negative, but bag 0 has -1"),
        (TABLE, {"trials": "n"}, "must name a column.*'hits', 'shots'"),
        (TABLE, {}, "name its column of standard_errors= or trials="),
        (TABLE.to_numpy()[:, None, :1], {}, "give EmpiricalBayes their trials="),
    ],
)
def test_bad_tables(table, given, message):
    with pytest.raises(ValueError, match=message):
        mi.EmpiricalBayes("beta_binomial").fit(table, **given)
