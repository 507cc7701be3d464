import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import mean_poisson_deviance

import mi_prob as mi
from tests.support import bag_means

SHAPE = {"n_bags": 120, "sizes": (1, 4), "random_state": 0}
RATES, SPREAD = mi.simulate.counts(**SHAPE), mi.simulate.counts(dispersion=0.5, **SHAPE)
SHARES = mi.simulate.counts(trials=12, **SHAPE)
EXPOSURE, TRIALS = RATES.bags.covariates.exposure.to_numpy(), SHARES.bags.covariates.trials.to_numpy()
DESIGN = sm.add_constant(bag_means(RATES.bags))


def coefficients(model):
    return [model.intercept_, *model.coef_]


def poisson(**settings):
    return mi.MIRegression(**{"noise": "poisson", "exposure": "exposure", "ridge": 0} | settings)


@pytest.mark.parametrize("factor", [1, 10**7])
def test_poisson_agrees_with_statsmodels(factor):
    model = poisson().fit(RATES.bags, RATES.y * factor)
    other = sm.GLM(RATES.y * factor, DESIGN, sm.families.Poisson(), exposure=EXPOSURE).fit()
    assert_allclose(coefficients(model), other.params, atol=1e-5)
    assert_allclose(model.predict(RATES.bags), other.mu, rtol=1e-5)
    assert model.score(RATES.bags, RATES.y * factor) == pytest.approx(1 - other.deviance / other.null_deviance)
    assert "exposure" not in model.summary().index


def test_the_negative_binomial_agrees_with_statsmodels():
    model = poisson(noise="negative_binomial").fit(SPREAD.bags, SPREAD.y)
    other = sm.NegativeBinomial(SPREAD.y, DESIGN, exposure=EXPOSURE).fit(disp=False, gtol=1e-8, maxiter=200)
    assert_allclose([*coefficients(model), model.dispersion_], other.params, atol=1e-4)


def test_counts_without_further_spread_make_it_poisson():
    y = np.round(RATES.expected)
    model = poisson(noise="negative_binomial").fit(RATES.bags, y)
    assert model.dispersion_ < 1e-4
    assert_allclose(coefficients(model), coefficients(poisson().fit(RATES.bags, y)), atol=1e-4)


def test_the_binomial_agrees_with_statsmodels():
    model = mi.MIRegression(noise="binomial", trials="trials", ridge=0).fit(SHARES.bags, SHARES.y)
    other = sm.GLM(np.c_[SHARES.y, TRIALS - SHARES.y], DESIGN, sm.families.Binomial()).fit()
    assert_allclose(coefficients(model), other.params, atol=1e-5)
    assert_allclose(model.predict(SHARES.bags), TRIALS * other.mu, rtol=1e-5)
    everything = np.arange(len(TRIALS))
    result = mi.cross_validate(model, SHARES.bags, SHARES.y, cv=[(everything[::2], everything[1::2])])
    held_out = SHARES.y[1::2], TRIALS[1::2]
    predicted = model.fit(SHARES.bags[::2], SHARES.y[::2]).predict(SHARES.bags[1::2])
    saturated, fitted = (stats.binom.logpmf(*held_out, mean / held_out[1]) for mean in (held_out[0], predicted))
    assert result.deviance == pytest.approx(2 * np.mean(saturated - fitted), rel=1e-5)


def test_the_exposure_can_be_the_bags_size_and_its_units_do_not_matter():
    plain = list(RATES.bags)
    in_days = mi.Bags(plain, covariates={"exposure": RATES.bags.sizes * 365e3})
    by_size, by_days = poisson(exposure="size").fit(plain, RATES.y), poisson().fit(in_days, RATES.y)
    assert_allclose(by_size.predict(plain), by_days.predict(in_days), rtol=1e-5)
    assert by_size.intercept_ - by_days.intercept_ == pytest.approx(np.log(365e3))


def test_cross_validation_scores_by_deviance_against_one_rate():
    train, test = np.arange(80), np.arange(80, 120)
    result = mi.cross_validate(poisson(), RATES.bags, RATES.y, cv=[(train, test)])
    predicted = poisson().fit(RATES.bags[train], RATES.y[train]).predict(RATES.bags[test])
    at_one_rate = EXPOSURE[test] * RATES.y[train].sum() / EXPOSURE[train].sum()
    assert result.deviance == pytest.approx(mean_poisson_deviance(RATES.y[test], predicted), rel=1e-5)
    assert result.baseline_deviance == pytest.approx(mean_poisson_deviance(RATES.y[test], at_one_rate))


@pytest.mark.thorough
def test_intervals_are_those_of_a_new_count():
    model = poisson().fit(RATES.bags, RATES.y)
    exact = stats.poisson.ppf([0.05, 0.95], model.predict(RATES.bags)[:, None])
    assert_allclose(model.predict_interval(RATES.bags), exact, atol=1, rtol=0.05)


@pytest.mark.parametrize(
    ("settings", "y", "size", "message"),
    [
        ({}, [1, -2, 3], [1, 1, 1], "Bag b has the count -2, which is negative"),
        ({}, [1, 2, 0.5], [1, 1, 1], "Bag c has the count 0.5, which is not a whole number"),
        ({}, [1, np.nan, 3], [1, 1, 1], "[Bb]ag b"),
        ({}, [0, 0, 0], [1, 1, 1], "count is 0"),
        ({"exposure": "n"}, [1, 2, 3], [1, 0, 1], "Bag b has the exposure 0"),
        ({"exposure": "n"}, [1, 2, 3], [1, 1, np.nan], "Bag c .*exposure"),
        ({"exposure": "n"}, [1, 2, 3], ["x", "y", "x"], "must hold numbers"),
        ({"exposure": "years"}, [1, 2, 3], [1, 1, 1], "'years'"),
        ({"exposure": [1, 2, 3]}, [1, 2, 3], [1, 1, 1], "a covariate's name"),
        ({"trials": "n"}, [1, 2, 3], [4, 4, 4], "trials"),
        ({"noise": "normal", "exposure": "n"}, [1, 2, 3], [1, 1, 1], "exposure"),
        ({"noise": "binomial"}, [1, 2, 3], [4, 4, 4], "needs trials"),
        ({"noise": "binomial", "trials": "n"}, [1, 5, 3], [4, 4, 4], "Bag b has 5 successes, which is more than its 4"),
        ({"noise": "binomial", "trials": "n"}, [1, 2, 3], [4, 4, 4.5], "Bag c has 4.5 trials"),
        ({"pooling": "noisy_or"}, [1, 2, 3], [1, 1, 1], "pooling must be one of"),
    ],
)
def test_bad_input_names_the_bag_and_the_cause(settings, y, size, message):
    bags = mi.Bags([[[0.0]], [[1.0]], [[3.0]]], ids=list("abc"), covariates={"n": size})
    with pytest.raises(ValueError, match=message):
        mi.MIRegression(**{"noise": "poisson", "ridge": 1} | settings).fit(bags, y)


def test_new_bags_need_their_exposure():
    with pytest.raises(ValueError, match="exposure"):
        poisson().fit(RATES.bags, RATES.y).predict(list(RATES.bags))
