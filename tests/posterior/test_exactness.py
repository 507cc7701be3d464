"""Posteriors against ones that are computed another way."""

from functools import cache

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

import mi_prob as mi
from benchmarks.calibration import assess, logistic_ranks, tld_ranks
from tests.support import standardise

SIM = mi.simulate.rectangles(150, [0.5], "noisy_or", intercept=-2, sizes=(1, 6), random_state=0)


def noisy_or(intercept, coef, bag):
    return 1 - expit(-(intercept[:, None] + coef[:, None] * bag[:, 0])).prod(axis=1)


@cache
def grid_posterior():
    bags, mean, sd = standardise(list(SIM.bags))
    intercept, coef = (axis.ravel() for axis in np.meshgrid(np.linspace(-4.5, 0, 151), np.linspace(-0.5, 3, 151)))
    log_mass = stats.norm.logpdf(intercept, 0, 5) + stats.norm.logpdf(coef, 0, 0.5)
    log_mass += sum(
        stats.bernoulli.logpmf(y, noisy_or(intercept, coef, bag)) for bag, y in zip(bags, SIM.y, strict=True)
    )
    first_bag = noisy_or(intercept, coef, bags[0])
    return softmax(log_mass), np.column_stack([intercept - coef * mean / sd, coef / sd]), first_bag


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("inference", "tolerance"),
    # In posterior standard deviations. For chains it is four Monte Carlo errors at an effective sample size of 1,600.
    [("mcmc", 0.1), ("nuts", 0.1), ("laplace", 0.2), (mi.SVI(1500), 0.1), (mi.SVI(1500, max_instances=120), 0.1)],
)
def test_against_a_grid_in_two_dimensions(inference, tolerance):
    mass, points, first_bag = grid_posterior()
    mean, sd = mass @ points, np.sqrt(np.diag(np.cov(points.T, aweights=mass, ddof=0)))
    model = mi.MILogistic("noisy_or", ridge=2, inference=inference).fit(SIM.bags, SIM.y)
    table = model.summary()
    assert_allclose((table.estimate - mean) / sd, 0, atol=tolerance)
    assert_allclose(table.sd / sd, 1, atol=0.08)
    order = np.argsort(first_bag)
    ends = np.interp([0.1, 0.9], mass[order].cumsum(), first_bag[order])
    assert_allclose(model.predict_interval(SIM.bags, 0.8)[0], ends, atol=tolerance * np.ptp(ends))


def test_a_positive_unknown_gets_its_jacobian():
    effects, errors = np.array([0.1, 0.9, 0.4, -0.3, 1.4]), np.array([0.1, 0.3, 0.2, 0.2, 0.5])
    studies = effects[:, None, None]
    priors = {"m": dist.Normal(0, 1), "w": dist.Gamma(2, 2)}
    model = mi.EmpiricalBayes(priors=priors, inference=mi.NUTS(2000)).fit(studies, standard_errors=errors)
    m, w = (axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-4, 4, 201), np.linspace(0.005, 8, 800)))
    log_mass = stats.norm.logpdf(m[:, 0]) + stats.gamma.logpdf(w[:, 0], 2, scale=0.5)
    pointwise = stats.norm.logpdf(effects, m, np.sqrt(w + errors**2))
    mass = softmax(log_mass + pointwise.sum(axis=1))
    assert_allclose([model.params_["m"], model.params_["w"]], [mass @ m, mass @ w], atol=0.02)
    assert_allclose(model.idata_.log_likelihood["x"].mean(("chain", "draw")), mass @ pointwise, atol=0.04)

    precision = 1 / w + errors**-2
    centre, table = (m / w + effects / errors**2) / precision, model.posterior(studies, standard_errors=errors)
    assert_allclose(table["mean"], mass @ centre, atol=0.01)
    assert_allclose(table.sd**2, mass @ (1 / precision + centre**2) - (mass @ centre) ** 2, rtol=0.05)
    assert_allclose(mass @ stats.norm.cdf(table.upper.to_numpy(), centre, precision**-0.5), 0.95, atol=0.01)


@pytest.mark.slow
def test_quadrature_has_the_posterior_of_the_closed_form():
    rng = np.random.default_rng(0)
    bags = [rng.binomial(1, rate, (8, 1)) for rate in rng.beta(2, 3, 40)]
    prior = dist.LogNormal(1, 1)
    closed = mi.EmpiricalBayes("beta_binomial", priors={"alpha": prior, "beta": prior}, inference="nuts").fit(bags)
    priors = {"concentration1": prior, "concentration0": prior}
    numerical = mi.EmpiricalBayes((dist.Beta(1, 1), dist.Bernoulli), priors=priors, inference="nuts").fit(bags)
    assert_allclose(numerical.params_["concentration1"], closed.params_["alpha"], rtol=0.08)
    assert_allclose(numerical.posterior(bags), closed.posterior(bags), atol=0.02)
    assert_allclose(
        numerical.sample_posterior_predictive().std(), closed.sample_posterior_predictive().std(), rtol=0.02
    )


@pytest.mark.slow
def test_svi_has_the_means_of_nuts_with_correlated_features():
    sim = mi.simulate.rectangles(1000, [0.4, -0.3, 0.2, 0, 0, 0], random_state=0)
    bags = [bag @ np.triu(np.ones((6, 6))) for bag in sim.bags]
    exact, *others = (
        mi.MILogistic(ridge=2, inference=inference).fit(bags, sim.y).summary()
        for inference in ("nuts", mi.SVI(max_instances=1000), mi.SVI(max_instances=20_000))
    )
    for table in others:
        assert_allclose((table.estimate - exact.estimate) / exact.sd, 0, atol=0.15)
        assert_allclose(table.sd / exact.sd, 1, atol=0.15)


@pytest.mark.thorough
def test_calibration_holds_for_the_right_models_and_fails_for_a_wrong_one():
    assert assess(logistic_ranks(20, "noisy_or", "noisy_or"), n_tests=9).passes.all()
    assert assess(tld_ranks(20), n_tests=9).passes.all()
    assert not assess(logistic_ranks(20, "geometric", "noisy_or"), n_tests=9).passes.all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_the_horseshoe_ranks_the_relevant_features_first(seed):
    coef = np.zeros(50)
    coef[[4, 20, 41]] = 0.5, -0.4, 0.3
    sim = mi.simulate.rectangles(300, coef, sizes=(2, 6), random_state=seed)
    importance = mi.MILogistic(prior="horseshoe", inference="nuts").fit(sim.bags, sim.y).feature_importances_
    assert set(np.argsort(-importance)[:3]) == {4, 20, 41}
    assert np.median(importance) < 0.03


@pytest.mark.slow
def test_the_hierarchical_prior_finds_the_ridge():
    for true_sd in (0.15, 0.6):
        coef = stats.norm.ppf((np.arange(20) + 0.5) / 20) * true_sd
        sim = mi.simulate.rectangles(1500, coef / 3.1, "geometric", sizes=3, random_state=0)
        model = mi.MILogistic("geometric", prior="hierarchical", inference="nuts").fit(sim.bags, sim.y)
        row = model.summary(0.99).loc["global_scale"]
        assert row.lower < true_sd < row.upper < 3 * true_sd
        assert 0.5 / row.upper**2 < model.ridge_ < 0.5 / row.lower**2


@pytest.mark.slow
def test_the_posterior_of_t_places_the_data():
    def interval(t):
        sim = mi.simulate.rectangles(1500, [1, 1], "learned", t=t, random_state=0)
        return mi.MILogistic("learned", ridge=0.02, inference="nuts").fit(sim.bags, sim.y).summary(0.99).loc["t"]

    everyone, strongest = interval(0.0), interval(3.0)
    assert everyone.upper < 0.5 < strongest.lower < 3 < strongest.upper
